"""Compare two graphs of a million nodes, against the time that loading them takes."""

from pathlib import Path

import tfedit
from harness import Bench, call, timed

CEILING = 3
# How many nodes are renamed: one in this many.
EDITS = {"one edit": 0, "a tenth renamed": 10, "all renamed": 1}


def write_edited(out: Path, source: Path, step: int) -> None:
    graph = tfedit.load(source)
    graph.replace_uses("replica_0/input", graph.add("Tanh", ["replica_0/input"]))
    if step:
        graph.rename({name: name + "_renamed" for name in graph.names()[::step]})
    graph.save(out)


def load_both(a: Path, b: Path) -> int:
    with timed():
        graphs = tfedit.load(a), tfedit.load(b)
    return len(graphs)


def compare(a: Path, b: Path, step: int) -> None:
    graphs = tfedit.load(a), tfedit.load(b)
    with timed():
        diff = tfedit.diff(*graphs)
    expected = len(graphs[1].names()[::step]) if step else 0
    # The new node may be among those renamed.
    if len(diff.added) != 1 or expected - len(diff.renamed) not in (0, 1):
        raise SystemExit(f"the diff is wrong: {diff.counts}")


def run(bench: Bench) -> None:
    a = bench.workload("training", 1_000_000)
    for edit, step in EDITS.items():
        b = bench.cached(f"{a.name}-edited-{step}", write_edited, a, step)
        ours, loading = bench.measure([call("diff", compare, a, b, step), call("load", load_both, a, b)])
        ratio = ours.seconds / loading.seconds
        bench.record(
            f"{bench.size(1_000_000):,} nodes: diff, {edit}",
            ours,
            f"loading both: {loading}",
            f"{ratio:.1f}x the time",
            f"at most {CEILING}x",
            held=ratio <= CEILING,
        )
