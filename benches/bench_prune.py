"""Load a graph of a million nodes, keep what one output needs, and save that."""

from pathlib import Path

import tfedit
from harness import Bench, call, megabytes, timed

OUTPUT = "replica_0/loss"


def prune(source: Path, target: Path) -> None:
    with timed():
        graph = tfedit.load(source)
        graph.extract([OUTPUT]).save(target)


def run(bench: Bench) -> None:
    source, target = bench.workload("training", 1_000_000), bench.scratch / "out.pb"
    peers = [
        call("`extract_sub_graph`", "peers.extract_sub_graph", source, target, OUTPUT),
        call(
            "Graph Transform Tool", "peers.transform_tool", source, target, "", OUTPUT, "strip_unused_nodes"
        ),
    ]
    bench.race(
        f"{bench.size(1_000_000):,} nodes: load, prune, save",
        call("tfedit", prune, source, target),
        peers,
        target=target,
        digest="peers.digest",
        floor=8,
        goal=10,
        memory_mb=3 * megabytes(source),
    )
