"""Copying out what some outputs need."""

import pytest
import tensorflow as tf
from judge import build, imported, run, tf1, v1_control_flow
from sketch import inputs, sketch


@pytest.fixture
def graph():
    def make():
        left, right = tf.split(tf1.placeholder(tf.int64, [None, 2], name="x"), 2, axis=1, name="split")
        tf.subtract(tf.function(lambda x: x * 10)(left), right, name="out")
        tf.negative(right, name="other")

    return build(make, add_shapes=True)


def test_it_keeps_what_tensorflow_keeps_and_leaves_the_source_alone(graph):
    before = graph.to_bytes()
    wanted = tf1.graph_util.extract_sub_graph(graph.to_proto(), ["out"])
    for outputs in ["out", ["out:0"], graph["out"], graph["out"].outputs]:
        assert graph.extract(outputs).to_proto() == wanted
    graph.extract("out").rename("x", "y")
    assert graph.to_bytes() == before


def test_cuts_at_any_port_become_typed_placeholders(graph):
    part = graph.extract("out", ["split", "split:1"])
    assert [(n.name, dict(n.attrs)) for n in part.find(op="Placeholder")] == [
        (name, {"dtype": "int64", "shape": (None, 1)}) for name in ["split", "split_1"]
    ]
    assert run(part, "out:0", {"split:0": [[1]], "split_1:0": [[2]]}) == 8


def test_a_node_with_one_port_cut_stays_for_the_other(graph):
    part = graph.extract("out", "split:0")
    assert run(part, "out:0", {"x:0": [[0, 2]], "split_0:0": [[1]]}) == 8


def test_a_given_shape_replaces_the_recorded_ones(graph):
    part = graph.extract("out", {"x": (None, [1, 4])})
    assert run(part, "out:0", {"x:0": [[1, 2, 3, 4]]}).tolist() == [[7, 16]]


def test_dtypes_come_from_consumers_or_the_caller():
    graph = sketch("a Custom", "b Neg a:1", "c Custom a")
    assert graph.extract("b", "a:1")["a_1"].attrs["dtype"] == "float32"
    with pytest.raises(ValueError, match="dtype of the input 'a:0' is unknown"):
        graph.extract("c", "a")
    assert graph.extract("c", {"a": "int8"})["a"].attrs["dtype"] == "int8"
    with pytest.raises(ValueError, match="needs float32"):
        graph.extract("b", {"a:1": "int8"})


def test_control_edges_keep_nodes_and_colocation_does_not():
    graph = sketch("x Placeholder", "a Neg x", "group NoOp", "first NoOp ^a", "out Neg a ^first @group @a")
    part = graph.extract("out", "a")
    assert part.names() == ["a", "first", "out"] and inputs(part, "first") == ["^a"]
    assert "_class" not in part["out"].attrs
    imported(part)


def test_a_variable_can_be_cut_where_it_is_only_read():
    graph = sketch("v VariableV2", "read Identity v @v", "set Assign v read")
    assert run(graph.extract("read", "v"), "read:0", {"v:0": 2}) == 2
    with pytest.raises(ValueError, match="float32_ref"):
        graph.extract("set", "v")


def test_a_v1_loop_comes_whole():
    with v1_control_flow():
        graph = build(lambda: tf.while_loop(lambda i: i < 5, lambda i: i * 2, [tf.constant(1, name="start")]))
    assert run(graph.extract("while/Exit", "start"), "while/Exit:0", {"start:0": 3}) == 6
    with pytest.raises(ValueError, match="inside a v1 loop"):
        graph.extract("while/Exit", "while/mul")
