"""One edit called from Python should cost the same in a large graph as in a small one."""

import random
from pathlib import Path

import tfedit
from harness import Bench, call, timed

EDITS = ("rename", "replace_uses", "const", "remove")
CALLS = 200


def edit(source: Path, kind: str) -> None:
    """Edits by name, at places spread over the whole graph."""
    graph = tfedit.load(source)
    reads = [node.name for node in graph.find(op="ReadVariableOp") if node.consumers]
    names = random.Random(0).sample(reads, CALLS)
    # Each read is replaced by a twin, which leaves it unused.
    twins = [graph.add("ReadVariableOp", graph[name].inputs, attrs={"dtype": "float32"}) for name in names]
    graph.const(0.0)  # Imports NumPy.
    with timed(CALLS):
        if kind == "rename":
            for name in names:
                graph.rename(name, name + "_renamed")
        elif kind == "replace_uses":
            for name, twin in zip(names, twins, strict=True):
                graph.replace_uses(name, twin)
        elif kind == "const":
            for _ in names:
                graph.const(1.5)
        else:
            for twin in twins:
                graph.remove(twin)
    assert not graph.check()


def run(bench: Bench) -> None:
    small, large = (bench.workload("training", nodes) for nodes in (10_000, 1_000_000))
    for kind in EDITS:
        in_small, in_large = bench.measure([call(kind, edit, source, kind) for source in (small, large)])
        ratio = in_large.seconds / in_small.seconds
        bench.record(
            f"One `{kind}` among {bench.size(1_000_000):,} nodes",
            in_large,
            f"among {bench.size(10_000):,}: {in_small}",
            f"{ratio:.1f}x as long",
            "at most 3x",
            held=ratio <= 3,
        )
