"""Where a batch runs: its own processes, a Dask cluster, or the caller's executor."""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import loky
import psutil

from tfedit._extras import require
from tfedit.errors import EditError, Error

# The share of the available memory that a local batch plans to use.
DEFAULT_MEMORY_SHARE = 0.75
# An executor does not say how wide it is, so it gets a long queue of parts cut for this many.
ASSUMED_WIDTH, QUEUE_LENGTH = 16, 4096
SIZE = re.compile(r"(\d+(?:\.\d+)?) *([KMGT]?)i?B?", re.IGNORECASE)


class Pool(NamedTuple):
    submit: Callable[..., Future[Any]]
    width: int
    """How many calls run at once."""
    window: int
    """How many calls may be out at once."""
    memory: int | None


class Settings(NamedTuple):
    executor: Executor | None
    scheduler: str | None
    workers: int | None
    memory: int | None

    @classmethod
    def of(
        cls, executor: Executor | None, scheduler: str | None, workers: int | None, memory: int | str | None
    ) -> Settings:
        if executor is not None and scheduler is not None:
            raise EditError("give an executor or a scheduler, not both")
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
        if workers is not None and workers < 1:
            raise EditError(f"workers must be 1 or more, not {workers}")
        return cls(executor, scheduler, workers, None if memory is None else parse_size(memory))


def parse_size(size: int | str) -> int:
    match = SIZE.fullmatch(str(size).strip())
    if not match or not float(match[1]):
        raise EditError(f"memory must be a size such as 512M or 8G, not {size!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


@contextmanager
def open_pool(settings: Settings, *, in_process: bool) -> Iterator[Pool]:
    """With `in_process`, the files exist only in this process, so the default is threads."""
    executor, scheduler, workers, memory = settings
    if scheduler is not None:
        with dask_client(scheduler) as client:
            width = workers or sum(client.nthreads().values()) or ASSUMED_WIDTH
            yield Pool(client.get_executor(pure=False).submit, width, workers or QUEUE_LENGTH, memory)
    elif executor is not None:
        yield Pool(executor.submit, workers or ASSUMED_WIDTH, workers or QUEUE_LENGTH, memory)
    else:
        width = workers or loky.cpu_count()
        with ThreadPoolExecutor(width) if in_process else Workers() as own, warnings.catch_warnings():
            # loky renews a worker that has kept much memory, which is wanted and no cause for alarm.
            warnings.filterwarnings("ignore", "A worker (stopped|was restarted)", module="loky")
            yield Pool(
                own.submit,
                width,
                width,
                memory or int(DEFAULT_MEMORY_SHARE * psutil.virtual_memory().available),
            )


def dask_client(address: str) -> Any:
    distributed = require("distributed", "dask", "running on a cluster")
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from error


class Workers(Executor):
    """A process for each call that is out. Each is a pool of its own, so that one's death spares the rest.

    loky starts them afresh, without the caller's main module or anything that it has imported.
    """

    def __init__(self) -> None:
        self._last_calls: dict[Any, Future[Any]] = {}
        self._lifeline, self._held_end = Pipe(duplex=False)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        pool = next((pool for pool, call in self._last_calls.items() if call.done()), None) or self._start()
        try:
            self._last_calls[pool] = pool.submit(function, *arguments, **keywords)
        except BrokenExecutor:
            self._last_calls.pop(pool, None)
            pool.shutdown()
            pool = self._start()
            self._last_calls[pool] = pool.submit(function, *arguments, **keywords)
        return self._last_calls[pool]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool, call in self._last_calls.items():
            pool.shutdown(wait, kill_workers=not call.done())
        self._held_end.close()
        self._lifeline.close()

    def _start(self) -> Any:
        # Endpoints and credentials that were set in code must hold in the workers too.
        stores = sys.modules["fsspec.config"].conf if "fsspec.config" in sys.modules else {}
        return loky.ProcessPoolExecutor(1, initializer=prepare_worker, initargs=(self._lifeline, stores))


def prepare_worker(lifeline: Connection, stores: dict[str, Any]) -> None:
    """Leaves Ctrl-C to the caller, and ends the worker when the caller is gone, however it went."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    if stores:
        import fsspec.config

        fsspec.config.conf.update(stores)
