"""Rename nodes in a graph that is nearly all weights, from Python and from the command line."""

from bench_edit import race_rename
from harness import Bench, Side, cli, megabytes


def run(bench: Bench) -> None:
    source, target = bench.workload("weights", 1024), bench.scratch / "out.pb"
    size = megabytes(source)
    job = f"{size:,.0f} MiB of weights"
    ours = race_rename(bench, f"{job}: load, rename a tenth, save", source, floor=2.5, memory_mb=size + 100)
    sides = [cli("rename", source, "output=scores", "-o", target), Side("cp", ["cp", source, target])]
    command, copy = bench.measure(sides, target)
    bench.record(
        f"{job}: the same", ours, f"`cp`: {copy}", f"{ours.seconds / copy.seconds:.1f}x as long", "goal 1.5x"
    )
    bench.record(
        f"{job}: `tfedit rename`, start to finish",
        command,
        f"`cp`: {copy}",
        f"{command.seconds / copy.seconds:.1f}x as long",
        "under 150 MB",
        held=command.peak_mb < 150,
    )
