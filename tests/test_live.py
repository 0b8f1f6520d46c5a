"""Live functions frozen by `freeze` and by the drop-in, judged by the functions themselves."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import run, session, tf1
from tensorflow.python.framework import convert_to_constants
from tfedit.tf import convert_variables_to_constants_v2

X = tf.constant([2, 0])
WEIGHTS = tf.Variable(np.arange(6, dtype=np.float32).reshape(2, 3).T, name="weights")
TEXT = tf.Variable("text")
CONSTANT = tf.constant(np.arange(300.0))


def static_table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


STATIC = static_table([0, 1], ["zero", "one"], "other")
MUTABLE = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0, 0.0])
MUTABLE.insert(tf.constant([2], tf.int64), [[1.0, 2.0]])
EMPTY = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 7)


def gather_in_loop(x):
    step = lambda i, total: (i + 1, total + tf.gather(WEIGHTS, x[i]))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 2, step, (0, tf.zeros(2)))[1]


CASES = {
    "gather_in_loop": gather_in_loop,
    "gather_in_branch": lambda x: tf.cond(x[0] > 1, lambda: tf.gather(WEIGHTS, x), lambda: tf.zeros((2, 2))),
    "case": lambda x: tf.switch_case(x[1], [lambda: tf.gather(WEIGHTS, 1), lambda: WEIGHTS[0]]),
    "gather_in_xla": lambda x: tf.function(lambda i: tf.gather(WEIGHTS, i), jit_compile=True)(x),
    "batch_dims": lambda x: (
        WEIGHTS.sparse_read(x)
        + tf.raw_ops.ResourceGather(
            resource=WEIGHTS.handle, indices=[1, 0, 1], dtype=tf.float32, batch_dims=1
        )[:2]
    ),
    "shape": lambda x: x + tf.raw_ops.VariableShape(input=WEIGHTS.handle),
    "is_initialized": lambda x: tf.raw_ops.VarIsInitializedOp(resource=WEIGHTS.handle),
    "identity_n": lambda x: tf.raw_ops.ReadVariableOp(
        resource=tf.identity_n([WEIGHTS.handle, x])[0], dtype=tf.float32
    ),
    "scalar_string": lambda x: TEXT + tf.as_string(x),
    "captured_tensor": lambda x: tf.gather(CONSTANT, x),
    "static_table": lambda x: STATIC.lookup(x),
    "table_of_vectors": lambda x: MUTABLE.lookup(tf.cast(x, tf.int64)),
    "empty_table": lambda x: EMPTY.lookup(x),
}


def traced(function, *arguments, **keywords):
    return tf.function(function, autograph=False).get_concrete_function(*arguments, **keywords)


def outputs_of(frozen, **feeds):
    signature = frozen.signatures["serving_default"]
    return run(frozen, dict(signature.outputs), {signature.inputs[k]: v for k, v in feeds.items()})


def ops_of(function):
    return {node.op for node in function.graph.as_graph_def().node}


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_the_drop_in_computes_the_same(name, lower):
    function = traced(CASES[name], X)
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=lower)
    assert frozen.captured_inputs == []
    np.testing.assert_array_equal(frozen(X)[0], function(X))
    if name == "gather_in_loop":
        assert ("Enter" in ops_of(frozen)) == lower
        loops = [op for op in frozen.graph.get_operations() if op.type.endswith("While")]
        assert [op.get_attr("_lower_using_switch_merge") for op in loops] == ([] if lower else [False])


@pytest.mark.parametrize("name", CASES)
def test_freeze_computes_the_same(name):
    function = traced(CASES[name], X)
    np.testing.assert_array_equal(outputs_of(tfedit.freeze(function), x=X.numpy())["output_0"], function(X))


def test_the_drop_in_has_the_interface_of_tensorflows():
    def model(pair, unused, *, scale):
        return {"b": pair["x"] @ WEIGHTS * scale, "a": (pair["y"], None, pair["y"])}

    pair, scalar = {"x": tf.ones((1, 3)), "y": X}, tf.constant(2.0)
    function = traced(model, pair, X, scale=scalar)
    ours = convert_variables_to_constants_v2(function)
    theirs = convert_to_constants.convert_variables_to_constants_v2(function)
    for side in "inputs", "outputs":
        described = [[(t.name, t.dtype, t.shape) for t in getattr(f, side)] for f in (ours, theirs)]
        assert described[0] == described[1]
    arguments = {t.op.name: v for t, v in zip(theirs.inputs, [pair["x"], X, X, scalar], strict=True)}
    np.testing.assert_equal([t.numpy() for t in ours(**arguments)], [t.numpy() for t in theirs(**arguments)])


@pytest.mark.parametrize("aggressive", [True, False])
def test_only_aggressive_inlining_overrides_noinline(aggressive):
    inner = tf.function(lambda x: tf.gather(WEIGHTS, x), experimental_attributes={"_noinline": True})
    function = traced(lambda x: inner(x), X)
    frozen = convert_variables_to_constants_v2(function, aggressive_inlining=aggressive)
    assert any("Call" in op for op in ops_of(frozen)) != aggressive
    np.testing.assert_array_equal(frozen(X)[0], function(X))


def test_keys_follow_arguments_and_results():
    def model(features, bias, *, z, a):
        return {"sum": features["left"] - 2 * features["right"] + bias, "more": [z, a]}

    spec = tf.TensorSpec([], tf.float32)
    named = tf.TensorSpec([], tf.float32, "Offset")
    frozen = tfedit.freeze(traced(model, {"right": spec, "left": spec}, named, z=spec, a=spec))
    feeds = {"features_left": 1, "features_right": 10, "Offset": 100, "z": 3, "a": 4}
    assert outputs_of(frozen, **feeds) == {"sum": 81, "more/0": 3, "more/1": 4}


def test_composite_inputs_and_outputs():
    def model(rows, sparse):
        return rows * WEIGHTS[1, 0], sparse * WEIGHTS[2, 0]

    rows, sparse = tf.ragged.constant([[1.0], [2.0, 3.0]]), tf.sparse.from_dense([[0.0, 5.0]])
    function = traced(model, rows, sparse)
    flat = tf.nest.flatten([rows, sparse], expand_composites=True)
    expected = [t.numpy() for t in tf.nest.flatten(function(rows, sparse), expand_composites=True)]
    np.testing.assert_equal([t.numpy() for t in convert_variables_to_constants_v2(function)(*flat)], expected)

    frozen = tfedit.freeze(function)
    inputs, outputs = (dict(getattr(frozen.signatures["serving_default"], s)) for s in ("inputs", "outputs"))
    feeds = zip([*inputs["rows"].components, *inputs["sparse"][:3]], [t.numpy() for t in flat], strict=True)
    fetches = [*outputs["output_0"].components, *outputs["output_1"][:3]]
    np.testing.assert_equal(run(frozen, fetches, dict(feeds)), expected)


def test_keras_model_and_its_loaded_signature(tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input([3], dtype="int32"), layers.Embedding(5, 4), layers.LSTM(3, dropout=0.5)]
    )
    tokens = tf.constant([[1, 4, 2]])
    model.export(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    for function in traced(lambda x: model(x), tokens), loaded.signatures["serving_default"]:
        np.testing.assert_allclose(
            convert_variables_to_constants_v2(function)(tokens)[0], model(tokens), 1e-5
        )
        frozen = tfedit.freeze(function)
        (key,) = frozen.signatures["serving_default"].inputs
        np.testing.assert_allclose(
            outputs_of(frozen, **{key: tokens.numpy()})["output_0"], model(tokens), 1e-5
        )


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_loaded_tf1_signature(tmp_path, use_resource):
    with tf.Graph().as_default(), tf1.Session() as session:
        word = tf1.placeholder(tf.string, [None])
        scale = tf1.get_variable("scale", initializer=3, use_resource=use_resource)
        result = static_table(["a", "b"], [1, 2], 0).lookup(word) * scale
        session.run(scale.initializer)
        tf1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"Word": word}, {"id": result}, tf1.tables_initializer()
        )
    loaded = tf.saved_model.load(str(tmp_path / "m"))
    frozen = tfedit.freeze(loaded.signatures["serving_default"])
    assert outputs_of(frozen, Word=["b", "?"])["id"].tolist() == [6, 0]


def test_mirrored_variables(tmp_path):
    """In a process of its own, since devices are fixed once TensorFlow has started."""
    script = """if True:
        import sys, tfedit
        assert tfedit.tf.convert_variables_to_constants_v2 and "tensorflow" not in sys.modules
        import tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy, model = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), tf.Module()
        with strategy.scope():
            model.v = tf.Variable(3.0)
        spec = [tf.TensorSpec([])]
        model.f = tf.function(lambda x: x * model.v, input_signature=spec)
        both = tf.function(lambda x: strategy.reduce("MEAN", strategy.run(lambda: x * model.v), None))
        tf.saved_model.save(model, sys.argv[1], model.f)
        with strategy.scope():
            loaded = tf.saved_model.load(sys.argv[1])
        live = model.f.get_concrete_function(), both.get_concrete_function(*spec)
        for f in *live, loaded.signatures["serving_default"]:
            frozen = tfedit.tf.convert_variables_to_constants_v2(f)
            assert not frozen.captured_inputs and frozen(tf.constant(2.0))[0] == 6
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_state_is_refused_by_name_or_kept():
    count = tf.Variable(10, name="count")
    seen = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0)
    seen.insert(1, 5)

    def step():
        seen.insert(1, seen.lookup(1) + 1)
        return count.assign_add(1) + 100 * seen.lookup(1)

    with pytest.raises(tfedit.EditError, match="'count'"):
        convert_variables_to_constants_v2(traced(lambda: count.assign_add(1)))
    with session(tfedit.freeze(traced(step), state="keep")) as running:
        assert [running.run("output_0:0") for _ in "12"] == [611, 712]


def test_control_outputs_still_run():
    def checked(x):
        tf.debugging.assert_positive(x, "not positive")
        return x

    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        convert_variables_to_constants_v2(traced(checked, X))(X)


def test_weights_stay_out_of_the_graph_def():
    large = tf.Variable(tf.ones(100_000), name="large")
    graph = tfedit.tf.capture(traced(lambda: large * 2))
    assert len(graph.to_bytes()) < 2000
    assert graph.variables["large"].sum() == 100_000


def test_what_cannot_be_captured_is_refused():
    iterator, dataset = iter(tf.data.Dataset.range(3)), tf.data.Dataset.range(3)
    dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2)
    for function, message in [
        (traced(lambda: next(iterator)), "the capture '.+' is neither a variable"),
        (traced(lambda: dataset.cardinality()), "the capture '.+' has no value"),
        (traced(lambda: dense.lookup(tf.constant([1], tf.int64))), "DenseHashTable"),
        (traced(lambda v: v + 1, WEIGHTS), "the argument 'v' is a resource"),
        (traced(lambda: None), "returns no tensor"),
        (tf.function(lambda: X), "get_concrete_function"),
    ]:
        with pytest.raises(tfedit.EditError, match=message):
            convert_variables_to_constants_v2(function)
