"""Pickling a job together with the user's own code, which a worker then never has to import."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from tfedit.batches.fingerprint import CachedFunction, is_users
from tfedit.errors import EditError


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # These would go by name, and a script has none that a worker could import.
        if isinstance(value, CachedFunction) and is_users(value.__module__):
            return cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def pack(job: object, modules: Iterable[str]) -> bytes:
    """Sends what the job uses of `modules` by value. If that cannot be pickled, workers import them."""
    with contextlib.suppress(Exception):
        return dumps(job, set(modules))
    try:
        return dumps(job, set())
    except Exception as error:
        raise EditError(
            f"the job cannot be sent to a worker process ({error}); make that object inside the function,"
            " or pass a ThreadPoolExecutor"
        ) from error


def dumps(job: object, by_value: set[str]) -> bytes:
    with contextlib.ExitStack() as stack:
        for name in (by_value & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        Pickler(out := io.BytesIO()).dump(job)
        return out.getvalue()
