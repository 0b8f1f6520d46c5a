"""The models for bench_batch.py, and the same jobs as TensorFlow scripts in a warm process pool."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import peers
import tensorflow as tf
import workloads
from bench_batch import OUTPUT_NAME, output_of
from harness import timed
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

WIDTH = 32


def graph_kinds(out: Path) -> None:
    """Training graphs of 5,000 to 80,000 nodes, and frozen networks of 4 and 8 MiB."""
    out.mkdir()
    for nodes in (5_000, 10_000, 20_000, 40_000, 80_000):
        workloads.training(out / f"training_{nodes}.pb", nodes, seed=nodes)
    for mebibytes in (4, 8):
        workloads.weights(out / f"weights_{mebibytes}.pb", mebibytes)


def saved_model_kinds(out: Path) -> None:
    """Keras networks: MobileNetV2, and small dense, convolutional and attention ones at two depths."""
    layers = tf.keras.layers
    blocks: dict[str, Callable[[Any], Any]] = {
        "dense": lambda x: layers.Dense(256, "relu")(x),
        "conv": lambda x: layers.ReLU()(
            layers.BatchNormalization()(layers.Conv1D(128, 3, padding="same")(x))
        ),
        "attention": lambda x: layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x)),
    }
    mobile = tf.keras.applications.MobileNetV2((96, 96, 3), alpha=0.5, include_top=False, weights=None)
    mobile.export(str(out / "mobilenet"), verbose=False)
    for name, block in blocks.items():
        for depth in (3, 10):
            x = source = tf.keras.Input((WIDTH, WIDTH), name="x")
            for _ in range(depth):
                x = block(x)
            tf.keras.Model(source, x).export(str(out / f"{name}_{depth}"), verbose=False)


def rename_and_prune(source: Path, folder: Path) -> None:
    graph = peers.load(source)
    output = output_of({node.name for node in graph.node}.__contains__)
    graph = tf.compat.v1.graph_util.extract_sub_graph(graph, [output])
    # Nothing uses the output of a pruned graph, so only its own name needs to change.
    next(node for node in graph.node if node.name == output).name = OUTPUT_NAME
    (folder / source.name).write_bytes(graph.SerializeToString())


def freeze(source: Path, folder: Path) -> None:
    model = tf.saved_model.load(str(source))
    graph = convert_variables_to_constants_v2(model.signatures["serving_default"]).graph.as_graph_def()
    (folder / f"{source.name}.pb").write_bytes(graph.SerializeToString())


def in_warm_pool(job_name: str, sources: Path, target: Path) -> None:
    job, models = globals()[job_name], sorted(sources.iterdir())
    target.mkdir()
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores, get_context("spawn"), job, (models[0], target)) as pool:
        # Each worker has imported TensorFlow and done one model before the clock starts.
        seen: set[int] = set()
        while len(seen) < cores:
            seen.update(call.result() for call in [pool.submit(os.getpid) for _ in range(cores)])
        with timed():
            list(pool.map(job, models, [target] * len(models)))


def graphs_digest(folder: Path) -> str:
    digests = [f"{path.name} {peers.digest(path)}" for path in sorted(folder.glob("*.pb"))[:12]]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def results_digest(folder: Path) -> list[float]:
    """What the first frozen graphs compute, to three figures."""
    results = []
    for path in sorted(folder.glob("*.pb"))[:7]:
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            tf.import_graph_def(peers.load(path), name="")
            ops = graph.get_operations()
            (source,) = (op.outputs[0] for op in ops if op.type == "Placeholder")
            (output,) = (
                op.outputs[0]
                for op in ops
                if op.type != "Const" and op.outputs and not any(t.consumers() for t in op.outputs)
            )
            value = np.random.default_rng(0).random((1, *source.shape[1:]), np.float32)
            results.append(float(f"{np.abs(session.run(output, {source: value})).sum():.3g}"))
    return results
