"""Matching patterns and rewriting their matches."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, run, session, tf1, v1_control_flow
from tfedit.patterns import Const, OneOf, Op

SWISH = Op("Mul", "x", Op("Sigmoid", "x", name="gate"))
TIMES_ONE = Op("Mul", "x", Const(value=1))


def scalar(name="x"):
    return tf1.placeholder(tf.float32, [], name=name)


def roots(graph, pattern):
    return [match.root.name for match in graph.match(pattern)]


def as_division(body, match):
    return body.add(
        "RealDiv", [match["x"], body.add("AddV2", [1.0, body.add("Exp", body.add("Neg", match["x"]))])]
    )


def test_a_name_that_appears_twice_is_one_tensor_in_either_order():
    def make():
        x, z = scalar(), scalar("z")
        tf.multiply(x, tf.sigmoid(x), name="a"), tf.multiply(tf.sigmoid(z), z, name="b")
        tf.multiply(x, tf.sigmoid(z), name="c"), tf.subtract(tf.sigmoid(x), x, name="d")

    graph = build(make)
    first, second = graph.match(SWISH)
    assert dict(first) == {"x": graph.tensor("x"), "gate": graph["Sigmoid"]}
    assert (first.nodes, second["x"].name) == ([graph["Sigmoid"], graph["a"]], "z:0")
    assert roots(graph, Op("Mul", "x", Op("Sigmoid", "x"), commutative=False)) == ["a"]
    assert roots(graph, Op("Sub", "x", Op("Sigmoid", "x"))) == []
    assert roots(graph, Op("Sub|Mul", "x", Op("Sigmoid", "x"), commutative=True)) == ["a", "b", "d"]


def test_an_early_choice_is_revised_when_a_later_part_needs_it():
    graph = build(lambda: tf.subtract((x := scalar()) * (z := scalar("z")), z + x * 0, name="y"))
    (match,) = graph.match(Op("Sub", Op("Mul", "a", "b"), Op("AddV2", "a", Op("Mul", "b", Const()))))
    assert (match["a"].name, match["b"].name) == ("z:0", "x:0")
    (match,) = graph.match(Op("Mul", Op("*", name="p", where=lambda node: node.name == "z"), "*"))
    assert match["p"].name == "z"


def test_alternatives_attributes_constants_and_ports():
    def make():
        x = tf1.placeholder(tf.float32, [2, 2])
        tf.nn.relu(tf.matmul(x, tf.constant(0.1, shape=[2, 2]), name="plain"), name="a")
        tf.nn.relu(tf.nn.bias_add(tf.matmul(x, x, transpose_a=True, name="turned"), [1.0, 2.0]), name="b")
        tf.subtract(*tf.split(x, 2), name="halves")

    graph = build(make)
    graph.transform("strip_default_attributes")
    product = Op("MatMul", name="product")
    bare, biased = graph.match(Op("Relu", product | Op("BiasAdd", product, Const("bias"))))
    assert ("bias" in bare, biased["bias"].value.tolist()) == (False, [1, 2])
    assert roots(graph, Op("MatMul", attrs={"transpose_a": False, "T": np.float32})) == ["plain"]
    assert roots(graph, Op("MatMul", attrs={"transpose_a": lambda turned: not turned})) == ["plain"]
    assert roots(graph, Op("MatMul", attrs={"T": {"float16", "float32"}})) == ["plain", "turned"]
    assert roots(graph, Op("*", "*", Const(value=0.1))) == ["plain"]
    assert roots(graph, OneOf(Op("BiasAdd", "*", Const(value=[1, 2])), Op("Sub", ...))) == [
        "BiasAdd",
        "halves",
    ]
    assert roots(graph, Op("Sub", Op("Split"), Op("Split"))) == []
    assert roots(graph, Op("Sub", Op("Split", name="s"), Op("Split", name="s", port=1))) == ["halves"]
    assert roots(graph, Op("MatMul", Op("Placeholder", single_use=True), ...)) == []


def test_why_not():
    graph = build(lambda: tf.multiply(scalar(), tf.sigmoid(scalar("z")), name="y"))
    assert graph.why_not(SWISH, "y") == "'x' would have to be both 'x:0' and 'z:0'"
    assert graph.why_not(SWISH, "x") == "node 'x' (Placeholder) is no Mul"
    assert "has 2 data input(s), not 1" in graph.why_not(Op("Mul", "*"), "y")
    assert "attribute 'T'" in graph.why_not(Op("Mul", attrs={"T": "int32"}), "y")
    assert "`where`" in graph.why_not(Op("Mul", where=lambda node: False), "y")
    assert graph.why_not(Op("Mul"), "y") is None


def test_the_replacement_takes_the_roots_name_and_place():
    def make():
        x = scalar()
        with tf.device("/device:CPU:0"):
            y = tf.multiply(x, tf.sigmoid(x), name="y")
        with tf1.colocate_with(y), tf.control_dependencies([y]):
            tf.negative(x, name="after")

    graph = build(make)
    expected = run(graph, "y:0", {"x:0": 0.5})
    assert graph.rewrite(SWISH, as_division) == 1
    assert (graph["y"].op, graph["y"].device, graph.find(op="Sigmoid")) == ("RealDiv", "/device:CPU:0", [])
    assert (graph["after"].control_inputs, graph["after"].colocation) == ([graph["y"]], ["y"])
    assert run(graph, "y:0", {"x:0": 0.5}) == pytest.approx(expected)


def test_inner_nodes_with_outside_users_stay():
    def make():
        x = scalar()
        gates = [tf.sigmoid(x, name=name) for name in ("shared", "fetched", "private")]
        tf.add_n([x * gate for gate in gates] + [gates[0]], name="y")

    graph = build(make)
    expected = run(graph, "y:0", {"x:0": 2})
    assert graph.rewrite(SWISH, as_division, outputs="fetched") == 3
    assert [node.name for node in graph.find(op="Sigmoid")] == ["shared", "fetched"]
    assert run(graph, "y:0", {"x:0": 2}) == pytest.approx(expected)


def test_an_output_that_becomes_an_existing_tensor_keeps_its_name():
    graph = build(lambda: tf.multiply(scalar() * 1.0 * 1.0, tf.constant(1.0), name="y"))
    assert graph.rewrite(TIMES_ONE, lambda _, match: match["x"]) == 3
    assert [(node.name, node.op) for node in graph] == [("x", "Placeholder"), ("y", "Identity")]


def test_named_nodes_values_tuples_and_edits_in_place():
    def make():
        x = tf1.placeholder(tf.int64, [2], name="x")
        first, second = tf.unstack(x)
        tf.identity(tf.abs(first - second) + tf.square(first), name="y")

    def edit(_, match):
        match.root.op = "Mul"
        return True

    graph = build(make)
    graph.rewrite(Op("Square"), lambda *_: 10)
    graph.rewrite(Op("Abs", "x"), lambda body, match: body.add("Neg", match["x"], name="mine"))
    graph.rewrite(Op("Unpack"), lambda body, match: (None, body.add("Neg", match.root.outputs[1])))
    graph.rewrite(Op("AddV2"), edit)
    assert ("mine" in graph, "Abs" in graph) == (True, False)
    assert run(graph, "y:0", {"x:0": [1, 2]}) == -30


@pytest.mark.parametrize("replace", [lambda _, m: m["x"], lambda body, m: body.add("Snapshot", m["x"])])
def test_control_inputs_of_the_match_are_kept(replace):
    def make():
        x, check = scalar(), tf.Assert(tf1.placeholder(tf.bool, [], name="ok"), ["refused"])
        with tf.control_dependencies([check]):
            product = x * 1.0
        tf.negative(product, name="y")

    graph = build(make)
    assert graph.rewrite(TIMES_ONE, replace) == 1
    with session(graph) as running:
        assert running.run("y:0", {"x:0": 2, "ok:0": True}) == -2
        with pytest.raises(tf.errors.InvalidArgumentError, match="refused"):
            running.run("y:0", {"x:0": 2, "ok:0": False})


@pytest.mark.parametrize("v1", [False, True])
def test_inside_loops_and_branches(v1):
    def make():
        def step(i, x):
            return i + 1, tf.cond(i < 1, lambda: x * 1.0, lambda: x * tf.sigmoid(x) + 1)

        tf.identity(tf.while_loop(lambda i, _: i < 3, step, [0, scalar()])[1], name="y")

    if v1:
        with v1_control_flow():
            graph = build(make)
    else:
        graph = build(make)
    expected = run(graph, "y:0", {"x:0": 2})
    assert graph.rewrite(SWISH, as_division) == graph.rewrite(TIMES_ONE, lambda _, match: match["x"]) == 1
    assert graph.match(Op("Mul")) == []
    assert run(graph, "y:0", {"x:0": 2}) == pytest.approx(expected)


def test_to_a_fixed_point():
    def push_down(body, match):
        return body.add("Tanh", body.add("Neg", match["x"]))

    graph = build(lambda: tf.negative(tf.tanh(tf.tanh(tf.tanh(scalar()))), name="y"))
    pattern = Op("Neg", Op("Tanh", "x"))
    assert graph.copy().rewrite(pattern, push_down) == 1
    assert graph.rewrite(pattern, push_down, repeat=True) == 3
    assert [node.op for node in graph["x"].consumers] == ["Neg"]
    assert run(graph, "y:0", {"x:0": 1}) == pytest.approx(-np.tanh(np.tanh(np.tanh(1))))


def test_declining_failing_and_never_ending_change_nothing():
    def decline(body, match):
        as_division(body, match)

    def fail_second(body, match):
        return as_division(body, match) if match.root.name == "a" else body.const(1)

    graph = build(lambda: [tf.abs(tf.multiply(x := scalar(), tf.sigmoid(x), name=name)) for name in "ab"])
    before = graph.to_bytes()
    assert graph.rewrite(SWISH, decline) == 0
    with pytest.raises(ValueError, match="needs float32"):
        graph.rewrite(SWISH, fail_second)
    with pytest.raises(tfedit.LimitError, match="still matches after 21 rounds"):
        graph.rewrite(
            Op("Abs", "x"), lambda body, match: body.add("Abs", match["x"]), repeat=True, max_rounds=20
        )
    assert graph.to_bytes() == before


def test_bad_patterns_are_refused():
    with pytest.raises(TypeError, match="Const"):
        Op("Mul", "x", 1.0)
    deep = Op("Neg")
    for _ in range(5000):
        deep = Op("Neg", deep)
    with pytest.raises(tfedit.LimitError, match="at most"):
        tfedit.Graph().match(deep)
