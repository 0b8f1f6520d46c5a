"""What runs in a worker. It gets paths, and only numbers and messages go back."""

from __future__ import annotations

import posixpath
import time
import traceback
from contextlib import AbstractContextManager, nullcontext

from tfedit.batches import BatchResult
from tfedit.batches.jobs import Parcel, describe
from tfedit.batches.plan import Task, stamp
from tfedit.batches.records import Receipt, ReceiptBook
from tfedit.errors import Error
from tfedit.graph import load
from tfedit.storage import is_url, locate

Outcome = tuple[BatchResult, Receipt | None]


def run_tasks(parcel: Parcel, tasks: list[Task], receipts: str) -> list[Outcome]:
    book = ReceiptBook(receipts)
    return [run_task(parcel, task, book) for task in tasks]


def run_task(parcel: Parcel, task: Task, book: ReceiptBook) -> Outcome:
    start, result, receipt = time.perf_counter(), BatchResult(task.source, task.output, "ok"), None
    try:
        job = parcel.open()
        with on_disk(task.source) as source:
            graph = load(source, tags=job.tags, lazy=True)
            result = result._replace(nodes_before=(before := len(graph)))
            graph = job.apply(graph)
            store, output = locate(task.output)
            store.make_folder(posixpath.dirname(output))
            graph.save(task.output, task.format)  # type: ignore[arg-type]
        result = result._replace(nodes_after=len(graph))
        receipt = Receipt(task.name, task.source, task.key, stamp(store, output)[1], before, len(graph))
        book.add(receipt)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Even `sys.exit` in a job fails only its model.
        where = None if isinstance(error, Error) else traceback.format_exc()
        result = result._replace(status="failed", error=describe(error), traceback=where)
    return result._replace(seconds=round(time.perf_counter() - start, 6)), receipt


def on_disk(source: str) -> AbstractContextManager[str]:
    if not is_url(source):
        return nullcontext(source)
    from tfedit.remote import local_copy

    return local_copy(source)
