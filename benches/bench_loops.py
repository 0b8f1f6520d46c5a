"""Plain Python loops over a loaded graph, beside the same loops over a protobuf message."""

from pathlib import Path

import tfedit
from harness import Bench, call, timed


def ours(source: Path, kind: str) -> int:
    graph = tfedit.load(source)
    with timed():
        if kind == "names and ops":
            return sum(len(node.name) + len(node.op) for node in graph)
        if kind == "inputs":
            return sum("/dense/" in tensor.name for node in graph for tensor in node.inputs)
        if kind == "one attribute":
            return sum(node.attrs.get("T") == "float32" for node in graph)
        return sum(len(key) for node in graph for key in node.attrs)


def protobuf(source: Path, kind: str) -> int:
    from peers import load

    nodes, float32 = load(source).node, 1
    with timed():
        if kind == "names and ops":
            return sum(len(node.name) + len(node.op) for node in nodes)
        if kind == "inputs":
            return sum("/dense/" in name and name[0] != "^" for node in nodes for name in node.input)
        if kind == "one attribute":
            return sum("T" in node.attr and node.attr["T"].type == float32 for node in nodes)
        return sum(len(key) for node in nodes for key in node.attr)


def run(bench: Bench) -> None:
    source = bench.workload("training", 1_000_000)
    for kind in ("names and ops", "inputs", "one attribute", "attribute names"):
        bench.race(
            f"{bench.size(1_000_000):,} nodes: Python loop over {kind}",
            call("tfedit", ours, source, kind),
            [call("Python protobuf", protobuf, source, kind)],
        )
