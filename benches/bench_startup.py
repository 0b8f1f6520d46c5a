"""`tfedit info` on a small graph, with the start of Python."""

import sys

from harness import Bench, Side, cli


def run(bench: Bench) -> None:
    sides = [cli("info", bench.workload("training", 1)), Side("Python", [sys.executable, "-c", ""])]
    info, python = bench.measure(sides)
    job = "`tfedit info` on a small graph, start to finish"
    bench.record(job, info, f"starting Python: {python}", wanted="under 0.2 s", held=info.seconds < 0.2)
