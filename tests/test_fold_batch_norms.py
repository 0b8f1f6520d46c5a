"""Batch normalization goes into the weights wherever nobody can tell, and only there."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, run, tf1, v1_control_flow
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.tools import optimize_for_inference_lib
from tfedit.transforms import fold_batch_norms

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(size=(2, 4, 4, 4)).astype(np.float32)
ARITHMETIC = {"Mul", "Rsqrt", "Sub", "FusedBatchNorm", "FusedBatchNormV3"}


def values(*shape):
    return tf.identity(tf.constant(RNG.uniform(0.5, 1.5, shape).astype(np.float32)))


def image():
    return tf1.placeholder(tf.float32, IMAGE.shape, name="x")


def conv(x, weights=None, **options):
    return tf.nn.conv2d(x, values(3, 3, 4, 4) if weights is None else weights, 1, "SAME", **options)


def fused(x, is_training=False, **options):
    return tf1.nn.fused_batch_norm(x, *(values(4) for _ in range(4)), is_training=is_training, **options)[0]


def spelled_out(x, *shape):
    return tf.nn.batch_normalization(x, *(values(*shape or [4]) for _ in range(4)), 1e-3)


def folded(make, count, fetches=("y:0",)):
    graph = build(make, add_shapes=True)
    expected = run(graph, fetches, {"x:0": IMAGE})
    assert fold_batch_norms(graph, outputs=fetches) == count
    for got, want in zip(run(graph, fetches, {"x:0": IMAGE}), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    return graph


LINEAR = {
    "conv": conv,
    "biased": lambda x: tf.nn.bias_add(conv(x), values(4)),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x[..., :2], values(3, 3, 2, 2), [1] * 4, "SAME"),
    "dilated": lambda x: tf.nn.atrous_conv2d(x, values(2, 2, 4, 4), 2, "SAME"),
}


@pytest.mark.parametrize("normalize", [fused, spelled_out])
@pytest.mark.parametrize("linear", LINEAR)
def test_convolutions(linear, normalize):
    graph = folded(lambda: tf.identity(normalize(LINEAR[linear](image())), name="y"), 1)
    assert not graph.find(op=ARITHMETIC)
    assert len(graph.find(op="BiasAdd")) == 1


@pytest.mark.parametrize("transposed", [False, True])
def test_matrix_products(transposed):
    def make():
        weights = values(3, 64) if transposed else values(64, 3)
        product = tf.matmul(tf.reshape(image(), [2, 64]), weights, transpose_b=transposed)
        tf.identity(spelled_out(product, 3), name="y")

    assert not folded(make, 1).find(op=ARITHMETIC)


def with_channels_last(graph):
    """The CPU has no kernel for NCHW convolutions, so each goes between two transposes."""
    graph = graph.copy()
    for node in graph.find(op="Conv2D"):
        graph.set_input(node, 0, graph.add("Transpose", [node.inputs[0], [0, 2, 3, 1]]))
        node.attrs["data_format"] = "NHWC"
        graph.replace_uses(node, graph.add("Transpose", [node, [0, 3, 1, 2]]))
    return graph


@pytest.mark.parametrize(
    ("normalize", "count"),
    [
        (lambda x: fused(x, data_format="NCHW"), 1),
        (lambda x: spelled_out(x, 4, 1, 1), 1),
        (fused, 0),
        (spelled_out, 0),
    ],
)
def test_channels_first(normalize, count):
    graph = build(lambda: tf.nn.relu(normalize(conv(image(), data_format="NCHW")), name="y"))
    transposed = with_channels_last(graph)
    expected = run(transposed, "y:0", {"x:0": IMAGE})
    assert fold_batch_norms(graph) == fold_batch_norms(transposed) == count
    for result in with_channels_last(graph), transposed:
        np.testing.assert_allclose(run(result, "y:0", {"x:0": IMAGE}), expected, rtol=1e-4, atol=1e-4)


def test_a_plain_scale_leaves_the_convolution_under_its_name():
    graph = folded(lambda: tf.multiply(values(4), conv(image()), name="y"), 1)
    assert graph["y"].op == "Conv2D"
    assert len(graph) == 3


def test_shared_weights_are_left_for_their_other_consumer():
    def make():
        x, weights = image(), values(3, 3, 4, 4)
        tf.add(fused(conv(x, weights)), conv(-x, weights), name="y")

    folded(make, 1)


def statistics_are_used():
    y, mean, _ = tf1.nn.fused_batch_norm(conv(image()), *(values(4) for _ in range(4)), is_training=False)
    tf.add(y, mean, name="y")


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.add(fused(y := conv(image())), y, name="y"),
        lambda: tf.identity(fused(conv(image()), is_training=True), name="y"),
        lambda: tf.multiply(conv(image()), values(4, 4), name="y"),
        lambda: tf.multiply(conv(image()), values(1, 1, 1, 1, 4), name="y"),
        lambda: fused(tf.identity(conv(image()), name="y")),
        statistics_are_used,
    ],
    ids=["second consumer", "training", "not per channel", "higher rank", "fetched", "statistics"],
)
def test_what_must_not_be_folded(make):
    folded(make, 0)


def test_inside_functions_and_v1_branches():
    def branch():
        x = image()
        tf.identity(
            tf.cond(tf.reduce_sum(x) < 1e9, lambda: fused(conv(x)), lambda: spelled_out(conv(x))), name="y"
        )

    folded(branch, 2)
    with v1_control_flow():
        folded(branch, 2)


def frozen(model):
    for variable in model.variables:
        if "kernel" not in variable.path:
            variable.assign(RNG.uniform(0.5, 1.0, variable.shape))
    spec = tf.TensorSpec([None, *model.input_shape[1:]], name="x")
    function = tf.function(lambda x: model(x, training=False), autograph=False).get_concrete_function(spec)
    return convert_variables_to_constants_v2(function).graph.as_graph_def()


def test_keras_layers_are_optimized_to_their_bare_ops():
    layers, stack = tf.keras.layers, [tf.keras.Input(IMAGE.shape[1:])]
    for group in (
        [layers.Conv2D(4, 1)],
        [layers.DepthwiseConv2D(2, use_bias=False)],
        [layers.Reshape((9, 4)), layers.Conv1D(3, 2)],
        [layers.Flatten(), layers.Dense(3)],
    ):
        stack += [*group, layers.BatchNormalization(), layers.ReLU()]
    graph = tfedit.load(frozen(tf.keras.Sequential(stack)))
    expected = run(graph, "Identity:0", {"x:0": IMAGE})
    graph.optimize_for_inference()
    np.testing.assert_allclose(run(graph, "Identity:0", {"x:0": IMAGE}), expected, rtol=1e-4, atol=1e-5)
    ops = Counter(node.op for node in graph)
    assert (ops["BiasAdd"], ops["Identity"], ops["NoOp"], ops["AddV2"]) == (4, 1, 0, 0)
    assert not ARITHMETIC & set(ops)


def test_resnet50_ends_up_smaller_than_with_tensorflow():
    graph_def = frozen(
        tf.keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), include_top=False)
    )
    theirs = optimize_for_inference_lib.optimize_for_inference(
        graph_def, ["x"], ["Identity"], tf.float32.as_datatype_enum
    )
    graph, feeds = tfedit.load(graph_def), {"x:0": RNG.normal(size=(1, 32, 32, 3))}
    expected = run(graph, "Identity:0", feeds)
    graph.optimize_for_inference(inputs="x", outputs="Identity")
    assert not graph.find(op=ARITHMETIC)
    assert len(graph.find(op="AddV2")) == 16
    assert len(graph) <= len(theirs.node)
    np.testing.assert_allclose(run(graph, "Identity:0", feeds), expected, rtol=1e-4, atol=1e-4)
