"""The large inputs. Each function writes one to `out`; `Bench.workload` calls it by name."""

from pathlib import Path

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1


def training(out: Path, nodes: int, seed: int = 0) -> None:
    """One tower built by TensorFlow (forward, gradients, Adam), copied under replica scopes."""
    rng = np.random.default_rng(seed)
    with tf.Graph().as_default() as tower:
        x = tf1.placeholder(tf.float32, [None, 16], name="input")
        for layer in range(30 + int(rng.integers(10))):
            with tf1.variable_scope(f"encoder/layer_{layer}"):
                with tf.device(f"/job:ps/task:{layer % 4}"):
                    kernel = tf1.get_variable("dense/kernel", [16, 16], use_resource=True)
                    bias = tf1.get_variable("dense/bias", [16], use_resource=True)
                y = tf.nn.relu(tf.nn.bias_add(tf.matmul(x, kernel), bias))
                mean, variance = tf.nn.moments(y, [-1], keepdims=True)
                x = x + (y - mean) * tf.math.rsqrt(variance + 1e-6)
        loss = tf.reduce_mean(tf.square(x), name="loss")
        tf1.train.AdamOptimizer().minimize(loss, name="train")
    template = tower.as_graph_def()
    graph = tf1.GraphDef(versions=template.versions)
    for replica in range(max(1, round(nodes / len(template.node)))):
        scope = f"replica_{replica}/"
        for source in template.node:
            node = graph.node.add()
            node.CopyFrom(source)
            node.name = scope + source.name
            node.input[:] = ["^" + scope + i[1:] if i[0] == "^" else scope + i for i in source.input]
            if "_class" in node.attr:
                groups = node.attr["_class"].list.s
                groups[:] = [b"loc:@" + scope.encode() + g[5:] for g in groups]
    out.write_bytes(graph.SerializeToString())


def weights(out: Path, mebibytes: int, seed: int = 0) -> None:
    """A frozen MLP with this much in constants."""
    rng = np.random.default_rng(seed)
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, 1024], name="input")
        for layer in range(max(1, mebibytes // 4)):
            kernel = rng.standard_normal((1024, 1024), dtype=np.float32) / 32
            with tf.name_scope(f"replica_0/layer_{layer}/"):
                x = tf.tanh(tf.matmul(x, tf.constant(kernel, name="kernel")))
        tf.identity(x, name="output")
    out.write_bytes(graph.as_graph_def().SerializeToString())


class Block(tf.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        shapes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
        self.kernels = [tf.Variable(tf.random.normal(s, stddev=0.02)) for s in shapes]

    @tf.function  # type: ignore[untyped-decorator]
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        q, k, v, o, up, down = self.kernels
        x += tf.nn.softmax((x @ q) @ tf.transpose(x @ k, [0, 2, 1])) @ (x @ v) @ o
        x += tf.nn.gelu(x @ up) @ down
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-6)


def transformer(out: Path, layers: int, seed: int = 0) -> None:
    """48 MiB a layer after 125 MiB of embedding: 12 layers are 0.7 GiB, 64 are 3.1 GiB."""
    tf.random.set_seed(seed)
    model = tf.Module()
    model.embedding = tf.Variable(tf.random.normal((32000, 1024)))
    model.blocks = [Block(1024) for _ in range(layers)]

    def serve(tokens: tf.Tensor) -> dict[str, tf.Tensor]:
        x = tf.gather(model.embedding, tokens)
        for block in model.blocks:
            x = block(x)
        return {"hidden": x}

    signature = [tf.TensorSpec([None, None], tf.int32, name="tokens")]
    tf.saved_model.save(model, str(out), signatures=tf.function(serve, input_signature=signature))


def resnet50(out: Path) -> None:
    tf.keras.applications.ResNet50(weights=None).export(str(out), verbose=False)


def efficientnet(out: Path) -> None:
    model = tf.keras.applications.EfficientNetB4(weights=None)
    model.export(str(out), verbose=False)


def library(out: Path, functions: int) -> None:
    """A tree of small functions, each of which calls up to ten others."""

    def layer(x: tf.Tensor) -> tf.Tensor:
        return tf.tanh(tf.matmul(x, x) * 0.5 + x)

    traced = tf.function(layer, autograph=False).get_concrete_function(tf.TensorSpec([4, 4]))
    with tf.Graph().as_default() as main:
        tf.identity(traced(tf1.placeholder(tf.float32, [4, 4], name="input")), name="output")
    graph = main.as_graph_def()
    template, call = graph.library.function.pop(), graph.node[1]
    call.attr["f"].func.name = "layer_0"
    for index in range(functions):
        function = graph.library.function.add()
        function.CopyFrom(template)
        function.signature.name = f"layer_{index}"
        for callee in range(10 * index + 1, min(10 * index + 11, functions)):
            node = function.node_def.add(name=f"call_{callee}", op=call.op, attr=call.attr)
            node.attr["f"].func.name = f"layer_{callee}"
            node.input.append(function.ret["identity"])
            function.ret["identity"] = f"{node.name}:output:0"
    out.write_bytes(graph.SerializeToString())
