"""TensorFlow refuses a graph whose recorded shapes are wrong, so edits drop those that may be."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, run, tf1, v1_control_flow


def loop(x):
    return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, -x), [0, x])[1]


def cond(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: -x, lambda: x * 2)


def case(x):
    return tf.switch_case(tf.size(x), [lambda: -x, lambda: x * 2])


MODELS = {
    "plain": tf.negative,
    "call": lambda x: tf.function(tf.negative)(x),
    "if": cond,
    "case": case,
    "while": loop,
    "nested": lambda x: tf.function(lambda x: cond(tf.function(loop)(x)))(x),
    "v1 if": cond,
    "v1 while": loop,
}


def model(kind, value=(1.0, 2.0), add_shapes=True):
    def make():
        tf.identity(MODELS[kind](tf.square(tf.constant(value, name="c"))), name="out")
        tf.negative(tf1.placeholder(tf.float32, [5]), name="aside")

    with v1_control_flow() if kind.startswith("v1") else contextlib.nullcontext():
        return build(make, add_shapes=add_shapes)


@pytest.mark.parametrize("edit", ["value", "replace_uses"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_new_shape_flows_through(kind, edit):
    graph, value = model(kind), [1.0, 2.0, 3.0]
    assert graph.tensor("out").shape == (2,)
    if edit == "value":
        graph["c"].value = value
    else:
        graph.replace_uses("c", value)
    assert graph.tensor("out").shape is None and graph.tensor("aside").shape == (5,)
    assert run(graph, "out:0").tolist() == run(model(kind, value), "out:0").tolist()


@pytest.mark.parametrize("add_shapes", [False, True])
@pytest.mark.parametrize("kind", ["plain", "call", "if", "while"])
def test_shapes_that_a_rollback_restores_can_go_stale_again(kind, add_shapes):
    graph = model(kind, add_shapes=add_shapes)
    before = graph.to_bytes()
    with pytest.raises(ZeroDivisionError), graph.transaction():
        graph["c"].value = [1.0]
        graph.to_bytes()
        raise ZeroDivisionError
    assert graph.to_bytes() == before
    graph["c"].value = [1.0]
    assert run(graph, "out:0").shape == (1,)
    direct = tfedit.load(before)
    direct["c"].value = [1.0]
    assert graph.to_bytes() == direct.to_bytes()


def test_edits_that_keep_shapes_keep_the_records():
    graph = model("plain")
    graph["c"].value = [3.0, 4.0]
    graph.replace_uses("c", [5.0, 6.0])
    graph.replace_uses("Square", graph.add("Identity", "Square"))
    graph.rename("Square", "square")
    graph["square"].attrs["_note"] = "text"
    graph.add_control_input("square", "c")
    assert graph.tensor("out").shape == (2,)


@pytest.mark.parametrize("edit", ["value", "replace_uses"])
@pytest.mark.parametrize("sizes", [np.array([2, 3], np.int32), np.array([2, 3], np.float32)])
def test_values_that_decide_shapes(sizes, edit):
    def make():
        tf.reshape(tf.range(6), tf.cast(tf.constant(sizes, name="sizes") * 1, tf.int32), name="out")

    graph = build(make)
    graph["out"].attrs["_output_shapes"] = [[2, 3]]
    if edit == "value":
        graph["sizes"].value = sizes[::-1]
    else:
        graph.replace_uses("sizes", sizes[::-1])
    assert graph.tensor("out").shape is None
    assert run(graph, "out:0").shape == (3, 2)


def test_attributes_and_input_counts_decide_shapes():
    def make():
        x = tf1.placeholder(tf.float32, [2], name="x")
        tf.negative(tf.stack([x, x], name="stack"), name="out")

    graph = build(make, add_shapes=True)
    for edit, size, shape in [
        (lambda graph: graph["x"].attrs.update(shape=[3]), 3, (2, 3)),
        (lambda graph: graph.insert_input("stack", 0, "x"), 2, (3, 2)),
        (lambda graph: graph.remove_input("stack", 0), 2, (1, 2)),
        (lambda graph: setattr(graph["stack"], "op", "AddN"), 2, (2,)),
        (lambda graph: graph.bypass("stack"), 2, (2,)),
    ]:
        edited = graph.copy()
        edit(edited)
        assert run(edited, "out:0", {"x:0": np.ones(size)}).shape == shape
