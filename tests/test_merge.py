"""Joining graphs, and copying nodes under a new scope."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, imported, run, session, tf1, v1_control_flow


def model(factor, steps):
    """Whatever the arguments, its variable, table, loop and functions have the same names."""

    def make():
        @tf.function(autograph=False)
        def scale(x):
            return x * factor

        @tf.function(autograph=False)
        def negate(x):
            return -x

        @tf.function(autograph=False)
        def stored():
            handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="v")
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        x, variable = tf1.placeholder(tf.float32, [], name="x"), tf.Variable(factor, name="v")
        with v1_control_flow():
            looped = tf.while_loop(lambda i, _: i < steps, lambda i, v: (i + 1, v + variable), [0, x])[1]
        with tf1.colocate_with(x):
            tf.add(negate(scale(looped)), stored(), name="y")

    graph = build(make)
    for name in list(graph.functions):
        graph.functions[name].name = name.split("_")[-2]
    return graph


def results(graph, fetches, feeds):
    with session(graph) as running:
        running.run([node.name for node in graph.find(op="AssignVariableOp")])
        return running.run(fetches, feeds)


def test_equal_names_do_not_mix_the_two_graphs():
    graph, other = model(2.0, 3), model(5.0, 1)
    expected, untouched = [results(each, "y:0", {"x:0": 1}) for each in (graph, other)], other.to_bytes()
    added = graph.merge(other, prefix="b")
    assert results(graph, ["y:0", "b/y:0"], {"x:0": 1, "b/x:0": 1}) == expected
    assert (len(added), other.to_bytes(), graph["b/y"].colocation) == (len(other), untouched, ["b/x"])
    assert sorted(graph.functions) == ["negate", "scale", "scale_1", "stored", "stored_1"]


def test_one_graph_after_another_and_in_front_of_it():
    first, second = model(2.0, 3), model(5.0, 1)
    expected = results(second, "y:0", {"x:0": results(first, "y:0", {"x:0": 1})})
    after = first.copy()
    after.merge(second, prefix="net", input_map={"x": "y:0"})
    second.merge(first, prefix="pre", output_map={"x": "y:0"})
    assert results(after, "net/y:0", {"x:0": 1}) == results(second, "y:0", {"pre/x:0": 1}) == expected
    assert ("net/x" in after, "x" in second) == (False, False)


def test_a_signature_moves_to_the_inputs_of_what_is_put_in_front():
    graph = model(2.0, 3)
    graph.signatures["serve"] = tfedit.Signature({"value": "x"}, {"result": "y"})
    graph.merge(model(5.0, 1), prefix="pre", output_map={"x": "y"})
    assert (dict(graph.signatures["serve"].inputs), "x" in graph) == ({"value": "pre/x:0"}, False)


def test_variables_bring_their_values():
    graph, other = model(2.0, 3), model(5.0, 1)
    graph.variables["v"], other.variables["v"] = 7.0, 8.0
    graph.merge(other, prefix="b")
    assert [graph.variables[name] for name in ("v", "b/v")] == [7, 8]


def test_a_graph_merges_with_itself():
    graph = build(lambda: tf.square(tf1.placeholder(tf.float32, [], name="x"), name="y"))
    graph.merge(graph, prefix="again", input_map={"x": "y"})
    assert run(graph, "again/y:0", {"x:0": 3}) == 81


def test_what_waited_for_a_replaced_placeholder_waits_for_its_replacement():
    graph, other = tfedit.Graph(), tfedit.Graph()
    graph.const(1.0, name="one")
    other.add(
        "NoOp", name="done", control_inputs=other.add("Placeholder", name="x", attrs={"dtype": "float32"})
    )
    graph.merge(other, input_map={"x": "one"})
    assert (graph.names(), graph["done"].control_inputs) == (["one", "done"], [graph["one"]])


def test_withdrawn_ops_of_an_older_graph_stay_legal():
    old = tfedit.load(b'node {name: "a" op: "Placeholder" attr {key: "dtype" value {type: DT_FLOAT}}}')
    old.add("BatchMatrixDiag", ["a"], name="y")
    graph = model(2.0, 1)
    graph.merge(old, prefix="old")
    assert run(graph, "old/y:0", {"old/a:0": [3]}) == [[3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give another prefix"),
        ({"prefix": "a b"}, "not a legal node name"),
        ({"prefix": "p", "input_map": {"absent": "y"}}, "keys of input_map.*no node named 'absent'"),
        ({"prefix": "p", "input_map": {"x": "count"}}, "needs float32"),
        ({"prefix": "p", "input_map": {"x": "vector"}}, "has the shape"),
        ({"prefix": "p", "input_map": {"x": "y"}, "output_map": {"x": "y"}}, "cycle"),
    ],
)
def test_a_refused_merge_changes_nothing(options, message):
    graph = model(2.0, 3)
    graph.const(1, name="count"), graph.const([1.0, 2.0], name="vector")
    before = graph.to_bytes()
    with pytest.raises(tfedit.Error, match=message):
        graph.merge(model(5.0, 1), **options)
    assert graph.to_bytes() == before


def towers():
    def make():
        x, shared = tf1.placeholder(tf.float32, [], name="x"), tf.Variable(2.0, name="shared")
        tf1.placeholder(tf.float32, [], name="x1")
        with tf.name_scope("tower_0"), v1_control_flow():
            own = tf.Variable(1.0, name="own")
            tf.add(tf.while_loop(lambda v: v < 20, lambda v: v * shared, [x])[0], own, name="y")

    return build(make)


def test_a_replica_shares_what_is_outside_its_scope():
    graph = towers()
    graph.copy_nodes(graph.find(scope="tower_0"), "tower_1", old_prefix="tower_0", input_map={"x": "x1"})
    graph["tower_1/own/Initializer/initial_value"].value = 100
    assert results(graph, ["tower_0/y:0", "tower_1/y:0"], {"x:0": 1, "x1:0": 3}) == [33, 124]
    assert len({node.attrs["frame_name"] for node in graph.find(op="Enter")}) == 2


def test_part_of_a_loop_is_copied_within_that_loop():
    graph = towers()
    product, enter = graph.find(op="Mul")[0], graph.find(op="Enter")[-1]
    copies = graph.copy_nodes([product, enter], "again")
    graph.replace_uses(product, next(node for node in copies if node.op == "Mul"))
    assert results(graph, "tower_0/y:0", {"x:0": 1}) == 33
    with pytest.raises(ValueError, match="copy the whole loop"):
        graph.copy_nodes([*graph.find(op="Enter"), product], "half")
    imported(graph)


def test_weights_are_shared_with_the_copy():
    graph = tfedit.Graph()
    weights = graph.const(np.ones(100_000))
    (copy,) = graph.copy_nodes(weights, "copy")
    assert np.shares_memory(copy.value, weights.value)
