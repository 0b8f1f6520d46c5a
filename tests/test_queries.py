"""Finding nodes and reading what they are."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, imported, tf1, v1_control_flow
from sketch import names, sketch


@pytest.fixture
def graph():
    return sketch(
        "out AddN block1/a block10/a:0 block1/a ^ready",
        "x Placeholder",
        "block1 Neg x /cpu:0",
        "block1/a Relu block1",
        "block10/a Relu x @block1",
        "ready NoOp",
    )


def test_by_name(graph):
    assert len(graph) == 6 and graph.names() == names(graph)
    assert "x" in graph and graph["x"] in graph and "y" not in graph and 3 not in graph
    assert graph.get("y") is None and {graph["x"], graph.get("x")} == {graph.tensor("x:0").node}
    with pytest.raises(KeyError, match="nearest: 'block1/a'"):
        graph["block1/A"]
    with pytest.raises(KeyError, match="its node is 'x'"):
        graph["x:0"]
    with pytest.raises(ValueError, match="no output 1"):
        graph.tensor("x:1")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"op": "Relu"}, "block1/a block10/a"),
        ({"op": ["Neg", "AddN", "Absent"]}, "out block1"),
        ({"name": "block1*"}, "block1 block1/a block10/a"),
        ({"name": "block1?/[a-c]"}, "block10/a"),
        ({"name": "[!b]*", "op": "NoOp"}, "ready"),
        ({"name": "block."}, ""),
        ({"regex": r"\d\d"}, "block10/a"),
        ({"scope": "block1/"}, "block1 block1/a"),
        ({"device": "/cpu:0"}, "block1"),
    ],
)
def test_find(graph, query, found):
    assert names(graph.find(**query)) == found.split()


def test_find_follows_edits_and_refuses_bad_patterns(graph):
    graph.find(op="Relu")
    graph["block1"].op, graph["block1/a"].op = "Relu", "Tanh"
    graph.add("Relu", "x")
    assert names(graph.find(op="Relu")) == ["block1", "block10/a", "Relu"]
    with pytest.raises(ValueError, match="pattern"):
        graph.find(regex="(")


def test_neighbours(graph):
    assert names(graph["out"].inputs) == ["block1/a:0", "block10/a:0", "block1/a:0"]
    assert names(graph["out"].control_inputs) == ["ready"]
    assert names(graph["block1"].consumers) == ["block1/a"]
    assert graph["ready"].consumers == graph["ready"].control_consumers == [graph["out"]]
    assert graph.tensor("block1/a").consumers == [graph["out"]]
    assert names(graph.ancestors("out")) == graph.names()[1:]
    assert names(graph.ancestors("out", control=False)) == graph.names()[1:-1]
    assert names(graph.descendants(["block1", "ready"])) == ["out", "block1/a"]
    with pytest.raises(TypeError, match="set_input"):
        graph["out"].inputs[0] = "x"


def test_order_copes_with_v1_loops():
    with v1_control_flow():
        message = build(lambda: tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])).to_proto()
    graph = tfedit.load(tf1.GraphDef(node=reversed(message.node)))
    order = graph.topological_order()
    assert sorted(names(order)) == sorted(graph.names())
    for position, node in enumerate(order):
        sources = [tensor.node for tensor in node.inputs] + node.control_inputs
        assert all(source in order[:position] or source.op == "NextIteration" for source in sources)


def test_dtypes_and_shapes_are_tensorflows():
    def make():
        x = tf1.placeholder(tf.float16, [None, 4])
        tf.math.top_k(x), tf.split(x, 2, axis=1), tf.identity_n([x, "a"]), tf.shape_n([x, x], tf.int64)
        tf.unique(tf1.placeholder(tf.int8)), tf.raw_ops.VariableV2(shape=[2], dtype=tf.int64)
        tf.function(lambda x: (x, x > 0))(x)

    graph = build(make, add_shapes=True)
    for op in imported(graph).get_operations():
        wanted = [
            (t.name, t.dtype.name, None if t.shape.rank is None else tuple(t.shape)) for t in op.outputs
        ]
        assert [(t.name, t.dtype, t.shape) for t in graph[op.name].outputs] == wanted
    dtype = graph.tensor("Placeholder").dtype
    assert dtype == np.float16 and dtype == tf.float16 and dtype != np.float32


def test_an_unknown_op_has_the_outputs_that_are_used():
    graph = sketch("a Custom", "b Neg a:2")
    assert [(t.index, t.dtype, t.shape) for t in graph["a"].outputs] == [(i, None, None) for i in range(3)]


def test_iteration_while_editing(graph):
    seen = []
    for node in graph:
        seen.append(node.name)
        node.name += "_seen"
        graph.const(1.0)
        if "ready" in graph:
            graph.remove("ready", drop_control=True)
    assert seen == ["out", "x", "block1", "block1/a", "block10/a"]


def test_handles_to_removed_and_foreign_nodes_raise(graph):
    node, tensor = graph["out"], graph.tensor("out")
    with pytest.raises(ValueError, match="another graph"):
        graph.copy().remove(node)
    graph.remove(node)
    graph.add("NoOp", name="out")
    assert node not in graph
    for use in [lambda: node.op, lambda: tensor.dtype, lambda: node.attrs["T"], lambda: graph.remove(node)]:
        with pytest.raises(tfedit.Error, match="'out' has been removed"):
            use()


def test_reprs(graph):
    assert "6 nodes" in repr(graph)
    assert repr(graph["block1"]) == "<Node 'block1' = Neg(x:0) on /cpu:0>"
    assert repr(graph.const([1, 2]).outputs[0]) == "<Output 'Const:0' int32 [2]>"
    assert repr(graph["x"].attrs) == "{'dtype': 'float32'}"
