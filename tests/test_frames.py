"""Constants that are connected inside v1 loops and branches."""

import pytest
import tensorflow as tf
from judge import build, run, session, tf1, v1_control_flow
from sketch import names, refused


def loop(body, start, name="while"):
    return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, body(x)), [0, start], name=name)[1]


def cond(x, then):
    return tf.cond(x > 0, lambda: then(x), lambda: x - 1.0)


def step(x):
    return tf.multiply(x, 2.0, name="step")


MODELS = {
    "loop": lambda x: loop(step, x),
    "invariant": lambda x: loop(lambda y: step(y) + x * x, x),
    "cond": lambda x: cond(x, step),
    "loop in loop": lambda x: loop(lambda y: loop(step, y) + 1.0, x),
    "cond in loop": lambda x: loop(lambda y: cond(y, step) * 3.0, x),
    "loop in cond": lambda x: cond(x, lambda y: loop(step, y) + 1.0),
    "cond in cond": lambda x: cond(x, lambda y: cond(y - 2.0, step)),
    "constant branch": lambda x: cond(x, lambda _: step(tf.constant(4.0))),
}


def model(make):
    with v1_control_flow():
        return build(lambda: tf.identity(make(tf1.placeholder(tf.float32, [], name="x")), name="out"))


def results(graph):
    with session(graph) as running:
        return [running.run("out:0", {"x:0": x}) for x in (-1, 1, 3)]


@pytest.mark.parametrize("kind", MODELS)
def test_a_new_op_with_a_literal_after_every_tensor(kind):
    graph = model(MODELS[kind])
    wanted = results(graph)
    for node in graph:
        for tensor in node.outputs:
            # TensorFlow wants the nodes that make up a loop next to each other.
            is_joint = any(user.op in ("Exit", "Merge") for user in tensor.consumers) and "while" in node.name
            if tensor.dtype != "bool" and tensor.consumers and not is_joint:
                graph.replace_uses(tensor, graph.add("AddV2", [tensor, 0]))
    assert results(graph) == wanted


@pytest.mark.parametrize("kind", MODELS)
def test_every_constant_replaced_by_one_for_each_value(kind):
    graph = model(MODELS[kind])
    wanted, shared = results(graph), {}
    for node in graph.find(op="Const"):
        key = (node.attrs["dtype"], node.value.item())
        if key not in shared:
            shared[key] = graph.const(node.value)
        graph.replace_uses(node, shared[key])
        graph.remove(node)
    assert results(graph) == wanted


@pytest.mark.parametrize("kind", MODELS)
def test_a_computation_on_constants_moves_as_a_whole(kind):
    graph = model(MODELS[kind])
    wanted = results(graph)
    graph.set_input(graph.find(name="*step")[0], 1, graph.add("Sqrt", graph.add("Mul", [8.0, 0.5])))
    assert results(graph) == wanted


def test_the_first_frame_takes_the_constant_and_a_second_gets_a_copy():
    graph = model(lambda x: loop(step, loop(step, x, "a"), "b"))
    three = graph.const(3.0, name="three")
    graph.set_input("a/step", 1, three)
    graph.set_input("b/step", 1, three)
    graph.add("Neg", three, name="outside")
    assert names(graph["a/step"].inputs[1:] + graph["b/step"].inputs[1:]) == ["three:0", "three_1:0"]
    assert three.control_inputs[0].name.startswith("a/")
    assert run(graph, "out:0", {"x:0": 1}) == 3**6


def test_a_constant_that_is_used_outside_stays_there():
    graph = model(MODELS["loop"])
    three = graph.const(3.0, name="three")
    graph.add("Neg", three, name="outside")
    graph.set_input("while/step", 1, three)
    assert run(graph, ["out:0", "outside:0", "three:0"], {"x:0": 1}) == [27, -3, 3]


def test_a_constant_as_the_result_of_a_branch():
    graph = model(MODELS["cond"])
    graph.replace_uses("cond/step", 7)
    assert results(graph) == [-2, 7, 7]


def test_other_tensors_cannot_cross_frames():
    graph = model(MODELS["loop"])
    for edit in [
        lambda: graph.set_input("while/step", 1, "x"),
        lambda: graph.set_input("out", 0, "while/step"),
        lambda: graph.add("Mul", ["while/step", "x"]),
        lambda: graph.add_control_input("while/step", "x"),
        lambda: graph.bypass("while/Exit_1"),
    ]:
        with refused(graph, "loop frame"):
            edit()


def test_a_constant_cannot_be_cut_loose_from_its_loop():
    graph = model(MODELS["loop"])
    constant = graph["while/step"].inputs[1].node
    pivot = constant.control_inputs[0]
    anchor = graph.add("NoOp", "^while/Identity_1")
    graph.add_control_input(constant, anchor)
    graph.remove_control_input(constant, pivot)
    with refused(graph, "fall out of its loop"):
        graph.remove_control_input(constant, anchor)
    with refused(graph, "fall out of its loop"):
        graph.remove(anchor, drop_control=True)
    graph.bypass(anchor)
    assert results(graph) == [-8, 8, 24]
