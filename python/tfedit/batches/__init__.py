"""Running one job over many models. The machinery is imported only when a batch starts."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tfedit.graph import Graph, Path

if TYPE_CHECKING:
    from concurrent.futures import Executor


class BatchResult(NamedTuple):
    """What became of one model: a line of the report."""

    source: str
    output: str
    status: Literal["ok", "skipped", "failed"]
    error: str | None = None
    seconds: float = 0.0
    nodes_before: int | None = None
    nodes_after: int | None = None
    traceback: str | None = None
    """Where a job's own code raised."""


class BatchReport(list[BatchResult]):
    """The results, in the order of the sources."""

    @property
    def failed(self) -> list[BatchResult]:
        return [result for result in self if result.status == "failed"]

    def __repr__(self) -> str:
        counts = Counter(result.status for result in self)
        return f"{counts['ok']:,} done, {counts['skipped']:,} up to date, {counts['failed']:,} failed"


def batch(
    job: Callable[[Graph], Graph | None] | str | None,
    sources: Path | Iterable[Path],
    out_dir: Path,
    executor: Executor | None = None,
    *,
    freeze: bool | Mapping[str, Any] = False,
    transforms: str | None = None,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    tags: Iterable[str] | None = None,
    format: Literal["binary", "text", "saved_model"] | None = None,
    root: Path | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    report: Path | None = None,
    progress: bool = True,
) -> BatchReport:
    """Runs a job on each model, and writes the results under `out_dir` at the same relative paths.

    A model is frozen if `freeze` is true or holds options for `tfedit.freeze`, then goes through the
    pipeline `transforms`, and then through `job`: a function, or `"file.py:function"`, that returns a
    Graph or edits its argument. `inputs` and `outputs` name tensors for the first two.

    `sources` are files, folders, globs, URLs and `"@list.txt"`. Relative paths start at `root`; by
    default, the deepest folder that holds all sources. Models that are up to date are skipped, unless
    `force` is set. One that fails stops no other and raises nothing: see the result's `failed`.

    The work runs in `workers` local processes, by default one for each core; or on `executor`; or on
    the Dask cluster at `scheduler`. `memory`, in bytes or as `"8G"`, bounds the estimated need of the
    models that run at once. `report` is where the JSON Lines go, by default `out_dir/report.jsonl`.
    """
    from tfedit.batches import engine, jobs, pools

    work = jobs.Job.of(job, freeze, transforms, inputs, outputs, tags, format)
    where = pools.Settings.of(executor, scheduler, workers, memory)
    listed = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    return engine.run(work, listed, out_dir, where, root=root, force=force, report=report, progress=progress)
