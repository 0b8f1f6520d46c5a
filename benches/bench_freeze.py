"""Freezing SavedModels, file to file, beside TensorFlow and beside a plain copy of the weights."""

from pathlib import Path

import tfedit
from harness import Bench, Side, call, cli, megabytes, timed


def freeze(source: Path, target: Path) -> None:
    with timed():
        tfedit.freeze(source).save(target)


def freeze_in_tensorflow(source: Path, target: Path) -> None:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    with timed():
        model = tf.saved_model.load(str(source))
        frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
        target.write_bytes(frozen.graph.as_graph_def().SerializeToString())


def weights(path: Path) -> str:
    """A digest of the large constants, since the two tools name nodes differently."""
    import hashlib

    values = (node.value for node in tfedit.load(path, lazy=True).find("Const", functions=True))
    digests = {hashlib.sha256(value.tobytes()).digest() for value in values if value.size > 1000}
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def verify(original: Path, frozen: Path) -> tuple[bool, str]:
    result = tfedit.verify(original, frozen)
    return bool(result), str(result)


def run(bench: Bench) -> None:
    target = bench.scratch / "frozen.pb"
    for name, layers in ("resnet50", None), ("efficientnet", None), ("transformer", 12):
        # The Keras models have one size only.
        if layers is None and bench.scale < 1:
            continue
        source = bench.workload(name, layers)
        job = f"{name}, {megabytes(source):,.0f} MB: load, freeze, save"
        ours = bench.race(
            job,
            call("tfedit", freeze, source, target),
            [call("TensorFlow", freeze_in_tensorflow, source, target)],
            target=target,
            digest=weights,
            floor=25,
            memory_mb=200,
        )
        (shard,) = source.glob("variables/*.data-*")
        (copy,) = bench.measure([Side("cp", ["cp", shard, target])], target)
        ratio = f"{ours.seconds / copy.seconds:.1f}x the time"
        bench.record(job, ours, f"cp of the weights: {copy.seconds:.3g} s", ratio, "goal 2x")

    source, target = bench.workload("transformer", 48), bench.scratch / "frozen"
    (ours,) = bench.measure([cli("freeze", source, "-o", target, "--format", "saved_model")], target)
    agrees, report = bench.compute(verify, source, target)
    bench.record(
        f"transformer, {megabytes(source):,.0f} MB: `tfedit freeze` to a SavedModel",
        ours,
        "the original, both run in TensorFlow",
        report,
        "the same outputs, at most 300 MB",
        held=agrees and ours.peak_mb <= 300,
    )
