"""Small models for the tests of SavedModels and checkpoints, and both of TensorFlow's loaders."""

import numpy as np
import tensorflow as tf
import tfedit
from judge import tf1, v1_control_flow

X = np.array([[1.0, -2.0, 3.0], [0.5, 0.25, -1.0]], np.float32)
WORDS = np.array([b"elm", b"fir", b"oak"], object)


def weights(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def export(path, root, function, options=None, **feeds):
    """Saves a TF2 model, and returns the feeds of its signature."""
    specs = {
        key: tf.TensorSpec([None, *value.shape[1:]], tf.as_dtype(value.dtype), name=key)
        for key, value in feeds.items()
    }
    signature = tf.function(function, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(root, str(path), {"serving_default": signature}, options=options)
    return feeds


def export_v1(path, build, **feeds):
    """Saves a TF1 model whose variables no longer hold their initial values."""
    with tf.Graph().as_default(), tf1.Session() as session:
        inputs = {k: tf1.placeholder(tf.as_dtype(v.dtype), [None, *v.shape[1:]], k) for k, v in feeds.items()}
        outputs = build(**inputs)
        for seed, variable in enumerate(tf1.global_variables()):
            session.run(
                variable.initializer, {variable.initializer.inputs[1]: weights(seed, *variable.shape)}
            )
        signature = tf1.saved_model.predict_signature_def(inputs, outputs)
        builder = tf1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            assets_collection=tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS),
            main_op=tf1.tables_initializer(),
        )
        builder.save()
    return feeds


def vocabulary(path):
    file = path.with_name(f"{path.name}-trees.txt")
    file.write_text("oak\nelm\n")
    return tf.lookup.TextFileInitializer(str(file), tf.string, -2, tf.int64, -1)


def dense(path, options=None):
    """Two variables of one name, a captured constant, and a method beside the signature."""
    root = tf.Module()
    root.kernel, root.bias = tf.Variable(weights(1, 3, 2), name="w"), tf.Variable(weights(2, 2), name="w")
    root.scale = tf.constant(weights(3, 2))
    root.twice = tf.function(lambda: 2 * root.bias, input_signature=[], autograph=False)
    return export(path, root, lambda x: {"y": (x @ root.kernel + root.bias) * root.scale}, options, x=X)


def tables(path):
    root = tf.Module()
    root.ids = tf.lookup.StaticHashTable(vocabulary(path), 2)
    root.heights = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    root.heights.insert(["oak", "fir"], [30.0, 50.0])
    root.embedding = tf.Variable(weights(4, 3))

    def serve(words):
        return {"y": tf.gather(root.embedding, root.ids.lookup(words)) * root.heights.lookup(words)}

    return export(path, root, serve, words=WORDS)


def loop(path):
    root = tf.Module()
    root.kernel = tf.Variable(weights(5, 3, 3))

    def serve(x):
        return {"y": tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h @ root.kernel), (0, x))[1]}

    return export(path, root, serve, x=X)


def v1_partitioned(path):
    def build(x):
        halves = tf1.fixed_size_partitioner(2, axis=1)
        kernel = tf1.get_variable("kernel", [3, 4], partitioner=halves, use_resource=True)
        return {"y": x @ tf.convert_to_tensor(kernel) + tf1.get_variable("bias", [4], use_resource=True)}

    return export_v1(path, build, x=X)


def v1_loop(path):
    def build(x):
        kernel = tf1.get_variable("kernel", [3, 3], use_resource=False)

        def step(i, h):
            return i + 1, tf.cond(i > 0, lambda: tf.identity(h @ kernel, "kept"), lambda: h + 1)

        return {"y": tf1.while_loop(lambda i, _: i < 3, step, (0, x))[1]}

    with v1_control_flow():
        return export_v1(path, build, x=X)


def v1_table(path):
    def build(words):
        ids = tf1.lookup.StaticHashTable(vocabulary(path), 2).lookup(words)
        return {"y": tf.gather(tf1.get_variable("embedding", [3], use_resource=True), ids)}

    return export_v1(path, build, words=WORDS)


MODELS = {make.__name__: make for make in (dense, tables, loop, v1_partitioned, v1_loop, v1_table)}


def run_session(path, feeds, key="serving_default", tags=("serve",)):
    with tf.Graph().as_default(), tf1.Session() as session:
        signature = tf1.saved_model.load(session, tags, str(path)).signature_def[key]
        fetch = tf1.saved_model.get_tensor_from_tensor_info
        outputs = {name: fetch(info) for name, info in signature.outputs.items()}
        return session.run(outputs, {fetch(signature.inputs[name]): value for name, value in feeds.items()})


def run_eager(path, feeds, key="serving_default", tags=("serve",)):
    model = tf.saved_model.load(str(path), tags)
    outputs = model.signatures[key](**{name: tf.constant(value) for name, value in feeds.items()})
    return {name: value.numpy() for name, value in outputs.items()}


def assert_serves(path, feeds, expected, **which):
    for run in (run_session, run_eager):
        got = run(path, feeds, **which)
        assert got.keys() == expected.keys()
        for key, value in expected.items():
            np.testing.assert_allclose(got[key], value, rtol=1e-5, err_msg=run.__name__)


def negate_output(graph, key="y"):
    output = graph.signatures["serving_default"].outputs[key]
    graph.replace_uses(output, graph.add("Neg", [output], name="negated"))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def frozen_mlp():
    """A plain graph with a signature, and what it gives for `X`."""
    graph, first, second = tfedit.Graph(), weights(1, 3, 800), weights(2, 800, 2)
    x = graph.add("Placeholder", [], name="x", attrs={"dtype": "float32", "shape": (None, 3)})
    hidden = graph.add("MatMul", [x, graph.const(first, name="first")])
    y = graph.add("MatMul", [hidden, graph.const(second, name="second")], name="y")
    graph.signatures["serving_default"] = tfedit.Signature({"x": x}, {"y": y})
    return graph, {"y": tf.matmul(tf.matmul(X, first), second).numpy()}
