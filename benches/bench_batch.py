"""Run two jobs over 200 mixed models. tfedit's time includes starting its workers; TensorFlow's does not."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import tfedit
from harness import Bench, call, timed

OUTPUT_NAME = "result"
SCALING_FLOOR = 1.6
# The most that the peak may grow with ten times the models.
GROWTH_CEILING = 1.25


def output_of(has: Callable[[str], bool]) -> str:
    return "output" if has("output") else "replica_0/loss"


def rename_and_prune(graph: tfedit.Graph) -> tfedit.Graph:
    graph.rename(output_of(graph.__contains__), OUTPUT_NAME)
    return graph.extract(OUTPUT_NAME)


def ours(job_name: str, sources: Path, target: Path, cores: int | None = None) -> None:
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    job = None if job_name == "freeze" else rename_and_prune
    with timed():
        report = tfedit.batch(job, sources, target, freeze=job is None, progress=False)
    if report.failed:
        raise SystemExit(report.failed[0].error)


def mix(out: Path, kinds: Path, count: int) -> None:
    """`count` models, which are links to those in `kinds` in turn."""
    out.mkdir()
    models = sorted(kinds.iterdir())
    for index in range(count):
        model = models[index % len(models)]
        target = out / f"{index:04}_{model.name}"
        shutil.copytree(model, target, copy_function=os.link) if model.is_dir() else os.link(model, target)


def run(bench: Bench) -> None:
    count, target = bench.size(200), bench.scratch / "batch"

    def models(kind: str, count: int) -> Path:
        return bench.cached(f"{kind}-{count}", mix, bench.cached(kind, f"batch_peers.{kind}"), count)

    jobs = [
        ("rename_and_prune", "graph_kinds", "graphs_digest"),
        ("freeze", "saved_model_kinds", "results_digest"),
    ]
    for job, kind, digest in jobs:
        sources, title = models(kind, count), f"{count:,} models: {job.replace('_', ' ')}"
        peer = call("TensorFlow, warm pool", "batch_peers.in_warm_pool", job, sources, target)
        side = call("tfedit", ours, job, sources, target)
        few = bench.race(title, side, [peer], target=target, digest=f"batch_peers.{digest}", floor=10)

        one, two = bench.measure([call("tfedit", ours, job, sources, target, n) for n in (1, 2)], target)
        ratio, wanted = one.seconds / two.seconds, f"floor {SCALING_FLOOR}x"
        result = f"{ratio:.2f}x as fast"
        bench.record(
            f"{title}, two cores", two, f"one core: {one}", result, wanted, held=ratio >= SCALING_FLOOR
        )

        (many,) = bench.measure([call("tfedit", ours, job, models(kind, 10 * count), target)], target)
        growth, wanted = many.peak_mb / few.peak_mb, f"at most {GROWTH_CEILING}x"
        result = f"{growth:.2f}x the largest process"
        title = f"{10 * count:,} models: {job.replace('_', ' ')}"
        bench.record(title, many, f"{count:,} models: {few}", result, wanted, held=growth <= GROWTH_CEILING)
