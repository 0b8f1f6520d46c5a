"""One run of a batch: plan, skip what is up to date, run the rest, report."""

from __future__ import annotations

import functools
import glob
import posixpath
import sys
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing, contextmanager

import tfedit
from tfedit.batches import BatchReport, BatchResult, plan
from tfedit.batches.dispatch import dispatch
from tfedit.batches.fingerprint import Fingerprint
from tfedit.batches.jobs import Job, Parcel, describe
from tfedit.batches.plan import Task
from tfedit.batches.pools import Settings, open_pool
from tfedit.batches.records import Records, append, json_lines
from tfedit.batches.worker import Outcome, run_tasks
from tfedit.graph import Path
from tfedit.storage import OWN_PREFIX, Local, Store, locate

REPORT_NAME = "report.jsonl"


def run(
    job: Job,
    sources: list[Path],
    out_dir: Path,
    settings: Settings,
    *,
    root: Path | None,
    force: bool,
    report: Path | None,
    progress: bool,
) -> BatchReport:
    store, folder = out = locate(out_dir)
    report_store, report_path = (
        (store, posixpath.join(folder, REPORT_NAME)) if report is None else locate(report)
    )
    fingerprint = Fingerprint([tfedit.__version__, *job])
    records = Records(store, folder)
    written = {name: receipt.source for name, receipts in records.receipts.items() for receipt in receipts}
    models = plan.without_outputs(plan.find_models(sources), out, written)
    name_output = functools.partial(plan.output_name, format=job.format, freezes=job.freeze is not None)
    tasks = plan.make_tasks(models, out, root, fingerprint.digest, name_output)
    targets = [(store.real(posixpath.join(folder, task.name)), task.source) for task in tasks]
    plan.refuse_clashes(models, [*targets, (report_store.real(report_path), "the report")])

    results = {} if force else up_to_date(tasks, records, store, folder)
    pending = [task for task in tasks if task.name not in results]
    parcel = Parcel(job, fingerprint.modules)
    # A job that cannot be sent is refused once, not for each model.
    if pending and settings.executor is None and not is_in_memory(pending):
        parcel.pack()
    store.make_folder(records.loose_folder)
    report_store.make_folder(posixpath.dirname(report_path))
    report_store.write(report_path, json_lines(results.values()))

    receipts = store.location(records.loose_folder)
    with (
        progress_bar(len(tasks), len(results), progress) as advance,
        closing(outcomes(pending, parcel, receipts, settings)) as finished,
    ):
        for bundle, done in finished:
            for task, (result, receipt) in zip(bundle, done, strict=True):
                results[task.name] = result
                if receipt:
                    records.receipts[task.name] = {receipt}
                advance(result)
            if isinstance(report_store, Local):
                append(report_path, (result for result, _ in done))

    remove_unfinished_files(tasks, store, folder)
    ordered = BatchReport(results[task.name] for task in tasks)
    report_store.write(report_path, json_lines(ordered))
    records.close()
    return ordered


def up_to_date(tasks: list[Task], records: Records, store: Store, folder: str) -> dict[str, BatchResult]:
    """The results of the tasks whose outputs stand as this job made them from these sources."""

    def skipped(task: Task) -> BatchResult | None:
        for receipt in records.receipts.get(task.name, ()):
            if receipt.key == task.key and receipt.stamp == plan.stamp(store, f"{folder}/{task.name}")[1]:
                counts = receipt.nodes_before, receipt.nodes_after
                return BatchResult(task.source, task.output, "skipped", None, 0.0, *counts)
        return None

    results = plan.look_up(skipped, tasks, is_remote=not isinstance(store, Local))
    return {task.name: result for task, result in zip(tasks, results, strict=True) if result}


def outcomes(
    tasks: list[Task], parcel: Parcel, receipts: str, settings: Settings
) -> Generator[tuple[list[Task], list[Outcome]], None, None]:
    if not tasks:
        return
    stranded = []
    with open_pool(settings, in_process=is_in_memory(tasks)) as pool:
        for bundle, done in dispatch(
            tasks, pool, lambda bundle: pool.submit(run_tasks, parcel, bundle, receipts)
        ):
            if not isinstance(done, BaseException):
                yield bundle, done
            elif isinstance(done, BrokenExecutor) and isinstance(settings.executor, ProcessPoolExecutor):
                stranded += bundle
            else:
                error = f"its worker died or was lost, twice: {' '.join(describe(done).split())}"
                yield (
                    bundle,
                    [(BatchResult(task.source, task.output, "failed", error), None) for task in bundle],
                )
    # One death ends the standard library's pool for good, so local processes of our own go on.
    yield from outcomes(stranded, parcel, receipts, settings._replace(executor=None))


def is_in_memory(tasks: list[Task]) -> bool:
    return any("memory://" in place for task in tasks for place in (task.source, task.output))


def remove_unfinished_files(tasks: list[Task], store: Store, folder: str) -> None:
    """Killed workers, of this run or an earlier one, leave them beside the outputs."""
    if isinstance(store, Local):
        for parent in {posixpath.dirname(f"{folder}/{task.name}") for task in tasks}:
            for path in store.glob(f"{glob.escape(parent)}/{OWN_PREFIX}*.tmp"):
                store.remove(path)


@contextmanager
def progress_bar(total: int, done: int, wanted: bool) -> Iterator[Callable[[BatchResult], None]]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich import console, progress

    failures = 0

    def advance(result: BatchResult) -> None:
        nonlocal failures
        failures += result.status == "failed"
        bar.update(row, advance=1, description=f"{failures:,} failed" if failures else "")

    columns = [progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()]
    terminal = console.Console(stderr=True)
    with progress.Progress(
        *columns, "[red]{task.description}", console=terminal, redirect_stdout=False
    ) as bar:
        row = bar.add_task("", total=total, completed=done)
        yield advance
