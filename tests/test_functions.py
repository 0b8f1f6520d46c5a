import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, imported, run, tf1
from tensorflow.python.framework import function as legacy
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

X = {"x:0": np.float32([1, 2, 3, 4])}


def placeholder():
    return tf1.placeholder(tf.float32, [4], name="x")


def function_named(graph, part):
    (name,) = (name for name in graph.functions if part in name)
    return graph.functions[name]


@pytest.fixture
def called():
    """y = (2 * first half of x) - second half."""

    @tf.function
    def halves(v):
        first, second = tf.split(v, 2, name="split")
        return tf.multiply(first, 2.0, name="double"), second

    graph = build(lambda: tf.subtract(*halves(placeholder()), name="y"))
    return graph, function_named(graph, "halves")


@pytest.fixture
def branched():
    def make():
        x = placeholder()
        tf.identity(tf.cond(x[0] > 0, lambda: x + 1, lambda: x - 1), name="y")

    return build(make)


@pytest.fixture
def looped():
    def make():
        _, y = tf.while_loop(
            lambda i, _: i < 3, lambda i, v: (i + 1, tf.multiply(v, 2.0, name="step")), (0, placeholder())
        )
        tf.identity(y, name="y")

    return build(make)


@pytest.fixture
def by_name():
    """`outer` calls `inner` as an op."""

    @legacy.Defun(tf.float32, func_name="inner", out_names=["low", "high"])
    def inner(v):
        return v - 1, v + 1

    @legacy.Defun(tf.float32, func_name="outer")
    def outer(v):
        low, high = inner(v)
        return low * high

    return build(lambda: tf.identity(outer(placeholder()), name="y"))


def y(graph, feeds=X):
    assert graph.check(strict=True) == []
    for function in graph.functions.values():
        function._audit()
    return run(graph, "y:0", feeds).tolist()


def test_reading_functions_changes_no_byte(called):
    graph, function = called
    before = graph.to_bytes()
    assert function["double"].inputs[0].name == "split:output:0"
    assert function.tensor("split:output:1") == function.tensor("split:1") == function["split"].outputs[1]
    assert list(function.arguments) == ["v"] and "v" in function and "v" not in function.names()
    assert function.input_shapes == [(4,)]
    assert [node.op for node in function.callers] == ["PartitionedCall"]
    assert graph.find(op="Split") == []
    assert graph.find(op="Split", functions=True)[0].function == function
    assert graph.to_bytes() == before


def test_edits_keep_spelling_and_returns(called):
    graph, function = called
    function.rename({name: f"new/{name}" for name in [*function.names(), "v"]})
    for output in function.outputs.values():
        function.replace_uses(output, function.add("Square", output))
    assert function.names()[-2:] == ["Square", f"Square/_{len(function)}"]
    assert y(graph) == [4 - 9, 16 - 16]


def test_another_op_respells_its_outputs(called):
    graph, function = called
    function["double"].op = "Pow"
    node = function.add("Neg", "double")
    function.replace_uses("double", node)
    node.op = "Identity"
    assert y(graph) == [1 - 3, 4 - 4]


def test_a_returned_node_cannot_be_removed(called):
    _, function = called
    with pytest.raises(tfedit.EditError, match=r"output 'identity' in function"):
        function.remove(function.outputs["identity"].node)


def test_outputs_follow_into_callers(called):
    graph, function = called
    name = function.add_output("split:output:1")
    assert name == "split" and function.add_output("split") == "split/_3"
    (call,) = function.callers
    graph.set_input("y", 0, call.outputs[2])
    with pytest.raises(tfedit.EditError, match="uses it"):
        function.remove_output(1)
    function.remove_output(0)
    function.rename_output(name, "second")
    assert list(function.outputs) == ["identity_1", "second", "split/_3"]
    assert y(graph) == [0, 0]


def test_renaming_an_output_respells_calls_by_name(by_name):
    by_name.functions["inner"].rename_output("high", "top")
    assert ":top:0" in by_name.to_text()
    assert y(by_name) == [0, 3, 8, 15]


def test_new_argument_reaches_both_branches(branched):
    then = function_named(branched, "true")
    with pytest.raises(tfedit.EditError, match="must pass the new argument"):
        then.add_argument("scale", "float32")
    scale = then.add_argument("scale", "float32", 10.0)
    then.set_output(0, then.add("Mul", [next(iter(then.outputs.values())), scale]))
    assert y(branched) == [20, 30, 40, 50]
    assert y(branched, {"x:0": [0, 0, 0, 0]}) == [-1] * 4
    with pytest.raises(tfedit.EditError, match="uses it"):
        function_named(branched, "false").remove_argument("scale")


def test_a_loop_carries_a_new_argument(looped):
    body = function_named(looped, "body")
    factor = body.add_argument("factor", np.float32, {body.callers[0]: "x"})
    body.set_input("step_0", 1, factor)
    assert y(looped) == [1, 16, 81, 256]
    body.set_input("step_0", 1, 3.0)
    body.remove_argument("factor")
    assert y(looped) == [27, 54, 81, 108]


def test_retyping_is_refused_unless_all_fits(called):
    graph, function = called
    before = graph.to_bytes()
    with pytest.raises(tfedit.EditError, match="float16"):
        function.retype_argument("v", "float16")
    assert graph.to_bytes() == before
    function.retype_argument("v", "int32", cast=True)
    function.retype_output(1, "float64", cast=True)
    assert function.arguments["v"].outputs[0].dtype == "int32"
    assert y(graph, {"x:0": [1.5, 2.5, 3.5, 4.5]}) == [-1, 0]


def test_renaming_and_swapping_functions(by_name, branched):
    by_name.functions.rename({"inner": "outer", "outer": "inner"})
    assert [f.name for f in by_name.functions["inner"].callees] == ["outer"]
    assert y(by_name) == [0, 3, 8, 15]
    function_named(branched, "true").name = "yes"
    assert y(branched) == [2, 3, 4, 5]
    with pytest.raises(tfedit.EditError, match="taken by an op"):
        branched.functions.rename("yes", "MatMul")


def test_a_transaction_restores_the_library(by_name):
    before = by_name.to_bytes()
    with pytest.raises(RuntimeError), by_name.transaction():
        by_name.functions.rename({"inner": "outer", "outer": "third"})
        by_name.functions.clone("third", "inner").add_argument("extra", "int32")
        by_name.functions["outer"].add_output("v")
        by_name.inline()
        raise RuntimeError
    assert by_name.to_bytes() == before
    assert list(by_name.functions) == ["inner", "outer"]
    assert len(by_name.add("inner", "x").outputs) == 2


def test_unused_functions_go_and_gradients_stay():
    @legacy.Defun(tf.float32, tf.float32, func_name="slope")
    def slope(v, dy):
        return dy * v

    @legacy.Defun(tf.float32, func_name="value", grad_func=slope)
    def value(v):
        return v * v

    graph = build(lambda: tf.identity(value(placeholder()), name="y"))
    graph.functions.clone("value", "spare")
    graph.functions.rename("slope", "derivative")
    assert graph.functions.remove_unused() == ["spare"]
    assert [(g.function_name, g.gradient_func) for g in graph.to_proto().library.gradient] == [
        ("value", "derivative")
    ]
    assert set(graph.extract("y").functions) == {"value", "derivative"}
    assert not graph.extract("x").functions
    with pytest.raises(tfedit.EditError, match="needs it"):
        graph.functions.remove("value")


def test_to_graph_agrees_with_tensorflow(called, by_name, looped):
    for graph in called[0], by_name, looped:
        with imported(graph).as_default():
            for definition in graph.to_proto().library.function:
                expected, expected_names = function_def_to_graph_def(definition)
                body, names = graph.functions[definition.signature.name].to_graph()
                assert names == expected_names
                assert list(body.to_proto().node) == list(expected.node)
    assert list(by_name.functions.to_graphs()["outer"][0].functions) == ["inner"]


def test_given_shapes_win_and_drop_stale_ones(called):
    _, function = called
    function["double"].attrs["_output_shapes"] = [(2,)]
    body, names = function.to_graph([(6,)])
    assert body["v"].outputs[0].shape == (6,)
    assert run(body, names["double:z:0"], {"v:0": np.arange(6)}).tolist() == [0, 2, 4]


def test_a_graph_becomes_a_function_and_back(by_name):
    other = tfedit.Graph()
    function = other.functions.add("whole", by_name, inputs="x", outputs={"result": "y"})
    other.add("whole", other.add("Placeholder", name="x", attrs={"dtype": "float32"}), name="y")
    assert y(other) == [0, 3, 8, 15]
    assert y(function.to_graph()[0]) == [0, 3, 8, 15]
    with pytest.raises(tfedit.EditError, match="name it as an input"):
        by_name.functions.add("open", by_name, outputs="y")


def test_a_function_from_nothing():
    graph = tfedit.Graph()
    function = graph.functions.add("twice")
    function.add_output(function.add("Mul", [function.add_argument("v", "float32"), 2]))
    graph.add("PartitionedCall", graph.const([1.0, 2.0]), name="y", attrs={"f": function})
    assert y(graph, {}) == [2, 4]
    with pytest.raises(tfedit.EditError, match=r"passes \(int32\), but 'twice' takes \(float32\)"):
        graph.add("PartitionedCall", graph.const(1), attrs={"f": "twice"})


CUSTOM = b"""library { function {
  signature { name: "f" input_arg { name: "v" type: DT_FLOAT } output_arg { name: "r" type: DT_FLOAT } }
  node_def { name: "c" op: "FunctionTestPair" input: "v" }
  ret { key: "r" value: "c:second:0" }
} }"""


def test_an_unknown_op_matters_only_when_flattened():
    function = tfedit.load(CUSTOM).functions["f"]
    function.rename("c", "pair")
    assert function.outputs["r"].name == "pair:second:0"
    with pytest.raises(tfedit.EditError, match=r"FunctionTestPair.*register_ops"):
        function.to_graph()
    tfedit.register_ops("""op { name: "FunctionTestPair" input_arg { name: "v" type: DT_FLOAT }
        output_arg { name: "first" type: DT_INT32 } output_arg { name: "second" type: DT_FLOAT } }""")
    assert function.to_graph()[1]["pair:second:0"] == "pair:1"


def test_strict_check_finds_what_the_import_lets_through(branched):
    proto = branched.to_proto()
    proto.library.function[0].node_def[-1].input[0] = "nowhere"
    proto.library.function[1].signature.output_arg.add(name="extra", type=1)
    graph = tfedit.load(proto)
    imported(graph)
    assert {problem.kind for problem in graph.check(strict=True)} == {
        "missing-input",
        "missing-return",
        "call-mismatch",
    }


@pytest.mark.parametrize("text", ["a", "a:1", "^a/b", "a:output", "a:output:12"])
def test_tensor_references_round_trip(text):
    assert str(tfedit.TensorRef.parse(text)) == text


@pytest.mark.parametrize("text", ["", "a:", "^a:0", "a:b:c"])
def test_bad_tensor_references(text):
    with pytest.raises(tfedit.EditError):
        tfedit.TensorRef.parse(text)


def test_a_stateful_op_makes_its_function_stateful(called):
    graph, function = called
    function.add("RandomUniform", [[2]], attrs={"dtype": "float32"})
    assert graph.to_proto().library.function[0].signature.is_stateful
