"""Describe a large SavedModel, and load, rename and save it."""

import sys
from pathlib import Path

import tfedit
from harness import Bench, Side, call, cli, megabytes, timed


def rename_all(source: Path, target: Path) -> None:
    with timed():
        graph = tfedit.load(source)
        graph.rename_scope("", "model")
        graph.save(target, format="saved_model")


def run(bench: Bench) -> None:
    source, target = bench.workload("transformer", 12), bench.scratch / "renamed"
    job = f"{megabytes(source):,.0f} MiB SavedModel"

    show = [sys.executable, "-m", "tensorflow.python.tools.saved_model_cli", "show", "--all", "--dir"]
    ours, peer = bench.measure([cli("info", source), Side("saved_model_cli", [*show, source])])
    ratio = peer.seconds / ours.seconds
    bench.record(
        f"{job}: `tfedit info`, start to finish",
        ours,
        f"`saved_model_cli show --all`: {peer}",
        f"{ratio:.1f}x as fast",
        "floor 10x, under 0.3 s and 100 MB",
        held=ratio >= 10 and ours.seconds < 0.3 and ours.peak_mb < 100,
    )

    sides = [call("tfedit", rename_all, source, target), Side("cp", ["cp", "-r", source, target])]
    ours, copy = bench.measure(sides, target)
    ratio = ours.seconds / copy.seconds
    bench.record(
        f"{job}: load, rename every node, save",
        ours,
        f"`cp -r`: {copy}",
        f"{ratio:.1f}x as long",
        "at most 2x, under 200 MB",
        held=ratio <= 2 and ours.peak_mb < 200,
    )
