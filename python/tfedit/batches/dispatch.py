"""Handing models to a pool: large ones first and within the memory budget, small ones in bundles."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any, NamedTuple

from tfedit.batches.plan import Task
from tfedit.batches.pools import Pool

# Memory for each byte of a model's files: the bytes, their index, and an edited copy.
MEMORY_PER_BYTE = 3
# A bundle is large enough that sending it costs little beside running it.
BUNDLE_BYTES, BUNDLE_MODELS = 16 << 20, 32
# Bundles shrink towards the end, so that the workers finish together.
BUNDLES_PER_WORKER = 4


class Call(NamedTuple):
    tasks: list[Task]
    memory: int
    is_retry: bool = False


def dispatch(
    tasks: list[Task], pool: Pool, submit: Callable[[list[Task]], Future[Any]]
) -> Iterator[tuple[list[Task], Any]]:
    """Yields tasks with what their call returned, or with the exception that ended it a second time.

    The tasks of a lost call are tried again one by one, each with the whole budget.
    """
    waiting = bundles(tasks, pool.width)
    retries: deque[Call] = deque()
    running: dict[Future[Any], Call] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def take(free: float) -> Call | None:
        queue = waiting or retries
        if queue and (not running or queue[0].memory <= free):
            return queue.popleft()
        return queue.pop() if queue and queue[-1].memory <= free else None

    used = 0
    try:
        while waiting or retries or running:
            while len(running) < pool.window and (call := take((pool.memory or math.inf) - used)):
                future = submitted(submit, call.tasks)
                running[future], used = call, used + call.memory
                future.add_done_callback(finished.put)
            future = finished.get()
            call = running.pop(future)
            used -= call.memory
            error = CancelledError() if future.cancelled() else future.exception()
            if isinstance(error, KeyboardInterrupt):
                raise error
            if error is None or call.is_retry:
                yield call.tasks, error or future.result()
            else:
                retries.extend(Call([task], pool.memory or 0, is_retry=True) for task in call.tasks)
    finally:
        for future in running:
            future.cancel()


def submitted(submit: Callable[[list[Task]], Future[Any]], tasks: list[Task]) -> Future[Any]:
    """A broken executor refuses at once, where others fail the call."""
    try:
        return submit(tasks)
    except Exception as error:
        refused: Future[Any] = Future()
        refused.set_exception(error)
        return refused


def bundles(tasks: list[Task], width: int) -> deque[Call]:
    waiting, calls = deque(sorted(tasks, key=lambda task: -task.size)), deque[Call]()
    bytes_left = sum(task.size for task in tasks)
    while waiting:
        shares = BUNDLES_PER_WORKER * width
        most, most_bytes = min(BUNDLE_MODELS, len(waiting) // shares), min(BUNDLE_BYTES, bytes_left // shares)
        bundle = [waiting.popleft()]
        size = bundle[0].size
        while len(bundle) < most and size + waiting[0].size <= most_bytes:
            bundle.append(waiting.popleft())
            size += bundle[-1].size
        bytes_left -= size
        # Its models run one after another, so it needs what its largest does.
        calls.append(Call(bundle, MEMORY_PER_BYTE * bundle[0].size))
    return calls
