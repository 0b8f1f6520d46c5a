"""New ops, with the attributes and constants that their inputs imply."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, run, tf1
from sketch import inputs, names, refused


@pytest.fixture
def graph():
    graph = tfedit.Graph()
    graph.const(np.array([1, 2], np.float64), name="x")
    graph.const(np.int64(1), name="i")
    return graph


@pytest.mark.parametrize(
    ("op", "given", "attrs", "result"),
    [
        ("Neg", "x", {"T": "float64"}, [-1, -2]),
        ("Mul", [2, "x"], {"T": "float64"}, [2, 4]),
        ("Mul", ("x", np.float32(2)), {"T": "float64"}, [2, 4]),
        ("Add", [1, 2.5], {"T": "float32"}, 3.5),
        ("Add", [1, np.int8(2)], {"T": "int8"}, 3),
        ("Sqrt", 4, {"T": "float32"}, 2),
        ("AddN", ["x", "x", [1, 1]], {"T": "float64", "N": 3}, [3, 5]),
        ("ConcatV2", ["x", [3], 0], {"T": "float64", "N": 2, "Tidx": "int32"}, [1, 2, 3]),
        ("ConcatV2", [["x", "x"], 0], {"T": "float64", "N": 2, "Tidx": "int32"}, [1, 2, 1, 2]),
        ("Reshape", ["x", [-1, 1]], {"T": "float64", "Tshape": "int32"}, [[1], [2]]),
        ("Sum", ["x", []], {"T": "float64", "Tidx": "int32"}, [1, 2]),
        ("GatherV2", ["x", "i", 0], {"Tparams": "float64", "Tindices": "int64", "Taxis": "int32"}, 2),
        ("IdentityN", ["i", b"a", "x"], {"T": ["int64", "string", "float64"]}, 1),
        ("DynamicStitch", [[1], [0], [5.0], [6.0]], {"T": "float32", "N": 2}, [6, 5]),
        ("LogicalNot", True, {}, False),
    ],
)
def test_types_and_counts_are_inferred(graph, op, given, attrs, result):
    node = graph.add(op, given)
    assert node.name == op and node.attrs == attrs
    assert run(graph, f"{op}:0").tolist() == result


def test_names_devices_and_control_inputs(graph):
    with graph.name_scope("s"):
        first = graph.add("Mul", ["x", 2, "^i"])
        second = graph.add("Mul", ["x", first], control_inputs=first, device="/cpu:0")
    assert names(graph)[2:] == ["s/Const", "s/Mul", "s/Mul_1"]
    assert inputs(graph, "s/Mul") == ["x", "s/Const", "^i"]
    assert inputs(graph, "s/Mul_1") == ["x", "s/Mul", "^s/Mul"] and second.device == "/cpu:0"


def test_a_const_is_an_op_like_any_other(graph):
    graph.add("Const", attrs={"value": 1, "dtype": "float64"})
    graph.add("Const", attrs={"value": [2]})
    assert [value.dtype for value in run(graph, ["Const:0", "Const_1:0"])] == [np.float64, np.int32]


def test_an_unknown_op_gives_no_dtype_to_guess_from(graph):
    custom = graph.add("Custom", ["x", 1.5], attrs={"sizes": [1, 2]})
    assert custom.attrs == {"sizes": [1, 2]} and graph.check() == []
    for op in ["Neg", "Relu", "BiasAddGrad", "Complex"]:
        with refused(graph, "'Custom:0' is unknown; pass the attribute 'T'"):
            graph.add(op, [custom] * (2 if op == "Complex" else 1))
    assert graph.add("Mul", ["Custom:3", "x"]).attrs == {"T": "float64"}
    assert graph.add("Neg", custom, attrs={"T": "int32"}).outputs[0].dtype == "int32"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("Mul", ["x", "i"]), "needs float64"),
        (("Mul", ["i", 0.5]), "cannot be used as int64"),
        (("Mul", [1.0]), r"takes the inputs \(x, y\)"),
        (("Cast", 1.0), "DstT"),
        (("Sqrt", "i"), "cannot be int64"),
        (("Neg", 1.0, "x"), "taken"),
        (("Neg", "x:1"), "no output 1"),
        (("Neg", "x", None, {"T": "float32"}), "needs float32"),
        (("Assign", ["x", "x"]), "float64_ref"),
        (("", "x"), "needs an op"),
    ],
)
def test_a_bad_node_leaves_nothing_behind(graph, arguments, cause):
    with refused(graph, cause):
        graph.add(*arguments)
    assert graph.const(0).name == "Const"


def test_calls_get_their_output_types_from_the_function():
    graph = build(lambda: tf.function(lambda x: x > 0)(tf1.placeholder(tf.float32, name="x")))
    function = graph["PartitionedCall"].attrs["f"]
    graph.add("PartitionedCall", 1.0, "call", {"f": function})
    graph.add("If", [True, -1.0], "if", {"then_branch": function, "else_branch": function.name})
    graph.add(function.name, 2, "direct")
    assert run(graph, ["call:0", "if:0", "direct:0"]) == [True, False, True]
