"""Load a graph of a million nodes, rename every tenth, and save it."""

from pathlib import Path

import tfedit
from harness import Bench, Measure, Side, call, megabytes, timed


def rename(source: Path, target: Path) -> None:
    with timed():
        graph = tfedit.load(source)
        graph.rename({name: name + "_renamed" for name in graph.names()[::10]})
        graph.save(target)


def race_rename(bench: Bench, job: str, source: Path, **bounds: float) -> Measure:
    target = bench.scratch / "out.pb"
    grappler = bench.cached("grappler_peer", "peers.build_grappler")
    peers = [
        call("Python protobuf", "peers.rename", source, target),
        Side("Grappler's C++ view", [grappler, source, target]),
    ]
    ours = call("tfedit", rename, source, target)
    return bench.race(job, ours, peers, target=target, digest="peers.digest", **bounds)


def run(bench: Bench) -> None:
    source = bench.workload("training", 1_000_000)
    job = f"{bench.size(1_000_000):,} nodes: load, rename a tenth, save"
    race_rename(bench, job, source, floor=6, goal=10, memory_mb=3 * megabytes(source))
