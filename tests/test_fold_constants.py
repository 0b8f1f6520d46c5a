"""Folded constants equal what TensorFlow's kernels compute, and folding never inflates a graph."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, run, session, tf1, v1_control_flow
from tfedit.transforms import fold_constants

FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
INTEGERS = [tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64]
NO_GRAPPLER = tf1.GraphOptions(
    optimizer_options=tf1.OptimizerOptions(opt_level=tf1.OptimizerOptions.L0),
    rewrite_options={"disable_meta_optimizer": True},
)


def samples(dtype):
    numpy = dtype.as_numpy_dtype
    if dtype == tf.bool:
        return np.array([False, True])
    if dtype.is_integer:
        values = [
            0,
            1,
            -1,
            2,
            -2,
            7,
            -7,
            100,
            2**24 + 1,
            2**53 + 2**29 + 1,
            dtype.min,
            min(dtype.max, 2**63 - 1),
        ]
        return np.array([value for value in values if dtype.min <= value <= dtype.max], numpy)
    tiny = 1e-310 if dtype == tf.float64 else 1e-40
    with np.errstate(all="ignore"):
        values = [0.0, -0.0, 1, -1.5, 0.1, 3, 255.9, -129.5, 1e-20, 3e38, 1e-7, tiny, np.inf, -np.inf, np.nan]
        return np.array(values).astype(numpy)


def assert_folds_like_tensorflow(graph, nodes, *, ulps=0, at_least=1.0):
    folded = graph.copy()
    fold_constants(folded)
    names = [node.name for node in nodes if folded[node.name].op == "Const"]
    assert len(names) >= at_least * len(nodes)
    with session(graph.extract(names), graph_options=NO_GRAPPLER) as running:
        expected = running.run([f"{name}:0" for name in names])
    for name, want in zip(names, expected, strict=True):
        got, want = folded[name].value, np.asarray(want, folded[name].value.dtype)
        case = (name, [tensor.node.value for tensor in graph[name].inputs], got, want)
        assert got.shape == want.shape, case
        if got.dtype.kind in "biuO":
            assert np.array_equal(got, want), case
            continue
        bits = f"i{got.itemsize}"
        distance = np.abs(got.view(bits).astype(object) - want.view(bits).astype(object))
        assert np.all((distance <= ulps) | (np.isnan(got) & np.isnan(want))), case


ARITHMETIC = ["AddV2", "Sub", "Mul", "Maximum", "Minimum", "Equal", "NotEqual"]
ARITHMETIC += ["Less", "LessEqual", "Greater", "GreaterEqual"]


@pytest.mark.parametrize(
    ("dtype", "ops"),
    [(dtype, [*ARITHMETIC, "RealDiv"]) for dtype in FLOATS]
    + [(dtype, [*ARITHMETIC, "Div", "FloorDiv", "FloorMod", "TruncateDiv"]) for dtype in INTEGERS]
    + [(tf.int32, ["Mod", "TruncateMod"]), (tf.bool, ["LogicalAnd", "LogicalOr", "Equal", "NotEqual"])],
    ids=str,
)
def test_binary_ops(dtype, ops):
    graph = tfedit.Graph()
    values = [graph.const(value) for value in samples(dtype)]
    nodes = [graph.add(op, [a, b]) for op in ops for a, b in itertools.product(values, values)]
    assert_folds_like_tensorflow(graph, nodes, at_least=0.9)


@pytest.mark.parametrize("dtype", [*FLOATS, tf.int32, tf.int64], ids=str)
def test_unary_ops(dtype):
    graph = tfedit.Graph()
    values = [graph.const(value) for value in samples(dtype)]
    exact = ["Neg", "Abs", "Square", *(["Floor", "Ceil"] if dtype.is_floating else [])]
    assert_folds_like_tensorflow(graph, [graph.add(op, [value]) for op in exact for value in values])
    if dtype.is_floating:
        values.append(graph.const(np.random.default_rng(0).uniform(0, 9, 100).astype(dtype.as_numpy_dtype)))
        nodes = [graph.add(op, [value]) for op in ("Sqrt", "Rsqrt", "Reciprocal") for value in values]
        assert_folds_like_tensorflow(graph, nodes, ulps=4)


def test_casts():
    graph, dtypes = tfedit.Graph(), [*FLOATS, *INTEGERS, tf.bool]
    values = [graph.const(value) for dtype in dtypes for value in samples(dtype)]
    nodes = [graph.add("Cast", [value], attrs={"DstT": to}) for value in values for to in dtypes]
    assert_folds_like_tensorflow(graph, nodes, at_least=0.75)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("FloorDiv", [1, 0], {}),
        ("Div", [np.int32(-(2**31)), -1], {}),
        ("Cast", [float("nan")], {"DstT": "int32"}),
        ("Cast", [3e9], {"DstT": "int32"}),
        ("Maximum", [float("nan"), 1.0], {}),
        ("Reshape", [np.zeros(6), np.int32([4, -1])], {}),
        ("GatherV2", [np.zeros(3), 3, 0], {}),
        ("Exp", [1.0], {}),
        ("Fill", [np.int32([1000, 1000]), 1.0], {}),
        ("Range", [0, 10**9, 1], {}),
        ("Mul", [np.ones((1000, 1)), np.ones((1, 1000))], {}),
        ("Cast", [np.arange(4096, dtype=np.float16)], {"DstT": "float32"}),
    ],
)
def test_what_would_fail_vary_or_grow_is_left_alone(op, inputs, attrs):
    graph = tfedit.Graph()
    graph.add(op, inputs, attrs=attrs)
    before = graph.to_bytes()
    assert fold_constants(graph) == 0
    assert graph.to_bytes() == before


def test_shape_ops():
    names = []

    def make():
        x = tf.constant(np.arange(24, dtype=np.float32).reshape(2, 3, 4))
        words, flags = tf.constant([["a", "b"], ["c", "d"]]), tf.constant([True, False])
        parts = [
            0,
            -1,
            slice(None),
            slice(1, None),
            slice(None, None, -1),
            slice(-9, 9, 2),
            slice(2, 0),
            None,
        ]
        results = [x[a, b] for a, b in itertools.product([*parts, ...], parts)] + [
            x[1, ...],
            x[1, ..., None, 2],
        ]
        results += [tf.transpose(x, order) for order in itertools.permutations(range(3))]
        for axis in (0, 1, -1):
            results += [tf.concat([x, x * 2], axis), tf.stack([x, -x], axis), tf.expand_dims(x, axis)]
            results += [tf.gather(x, [[1, 0]], axis=axis), *map(tf.identity, tf.unstack(x, axis=axis))]
        results += [tf.reshape(x, [-1, 2]), tf.squeeze(x[:1, :, :1]), tf.squeeze(x[:1, :, :1], [-1])]
        results += [tf.slice(x, [1, 1, 0], [1, -1, 2]), tf.raw_ops.Fill(dims=[2, 3], value=7)]
        results += [
            tf.range(9, 0, -2),
            tf.range(3, 3),
            tf.raw_ops.Prod(input=tf.raw_ops.Shape(input=x), axis=0),
        ]
        results += [tf.raw_ops.Size(input=x, out_type=tf.int64), tf.raw_ops.Rank(input=x), x + x[0, :, :1]]
        results += [tf.where(x > 9, x, 0.0), tf1.where(flags, x, -x), tf.logical_not(flags), x[:0] * 2]
        results += [tf.transpose(words), tf.equal(words, "c"), tf.reshape(words, [4])]
        names.extend(tf.identity(result).op.name for result in results)

    graph = build(make)
    expected = run(graph, [f"{name}:0" for name in names])
    fold_constants(graph)
    assert {node.op for node in graph} == {"Const"}
    for name, want in zip(names, expected, strict=True):
        np.testing.assert_array_equal(graph[name].value, want, strict=True)


def test_shapes_of_placeholders_fold_when_fully_known():
    def make():
        for name, shape in ("fixed", [2, 3]), ("open", [None, 3]):
            tf.identity(tf.raw_ops.Shape(input=tf1.placeholder(tf.float32, shape))[1:], name=name)

    graph = build(make)
    fold_constants(graph)
    assert graph["fixed"].value.tolist() == [3]
    assert graph["open"].op == "Identity"


def test_repeated_values_stay_short_and_shared_weights_single():
    def make():
        tf.multiply(tf.constant(2.0, shape=[300, 300]), 3.0, name="short")
        tf.multiply(tf.constant(2.0, shape=[30000, 30000]), 3.0, name="vast")
        weights = tf.constant(np.random.default_rng(0).random((200, 200)))
        tf.transpose(weights, name="a"), tf.negative(weights, name="b")

    graph = build(make)
    size = len(graph.to_bytes())
    fold_constants(graph)
    assert len(graph.to_bytes()) <= size
    assert [graph[name].op for name in ("short", "vast", "a", "b")] == ["Const", "Mul", "Transpose", "Neg"]
    assert np.all(graph["short"].value == 6)


def test_inputs_are_not_constants_and_outputs_stay():
    graph = build(lambda: tf.negative(tf.add(tf.constant(1, name="fed"), tf.abs(-2, name="seen")), name="y"))
    fold_constants(graph, inputs="fed", outputs=["y", "seen"])
    assert run(graph, ["y:0", "seen:0"], {"fed:0": 5}) == [-7, 2]


def test_folded_nodes_stay_in_their_loop_and_branch():
    def make():
        x = tf1.placeholder(tf.int32, [], name="x")
        total = tf.while_loop(lambda i: i < x, lambda i: i + tf.constant(2) * tf.constant(3), [0])[0]
        picked = tf.cond(x > 9, lambda: tf.constant(1) + tf.constant(1), lambda: -tf.constant(5))
        tf.add(total, picked, name="y")

    with v1_control_flow():
        graph = build(make)
    assert fold_constants(graph) == 3
    assert [run(graph, "y:0", {"x:0": x}) for x in (7, 13)] == [7, 20]


def test_effects_that_a_folded_node_waited_for_still_happen():
    def make():
        check = tf.Assert(tf1.placeholder(tf.bool, [], name="ok"), ["refused"])
        with tf.control_dependencies([check]):
            two = tf.constant(2)
        tf.negative(two, name="y")

    graph = build(make)
    assert fold_constants(graph, outputs="y") == 1
    assert run(graph, "y:0", {"ok:0": True}) == -2
    with pytest.raises(tf.errors.InvalidArgumentError, match="refused"):
        run(graph, "y:0", {"ok:0": False})


def test_inside_functions():
    inner = tf.function(lambda x: x * tf.sqrt(tf.constant(4.0) + 5.0), autograph=False)
    graph = build(lambda: tf.identity(inner(tf1.placeholder(tf.float32, [], name="x")), name="y"))
    assert fold_constants(graph) == 2
    assert run(graph, "y:0", {"x:0": 2}) == 6
