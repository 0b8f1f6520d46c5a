"""What is done to each model, and how that gets to a worker."""

from __future__ import annotations

import functools
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import tfedit
from tfedit import _core
from tfedit.errors import EditError, Error, NotFoundError
from tfedit.graph import Graph
from tfedit.storage import locate
from tfedit.transforms import pipeline

SCRIPT_MODULE = "tfedit_script"


class Job(NamedTuple):
    function: Callable[[Graph], Graph | None] | None
    freeze: dict[str, Any] | None
    transforms: str | None
    inputs: list[str]
    outputs: list[str]
    tags: list[str] | None
    format: Any
    script: bytes | None
    """The text of the file that the function is from, so that any change to it counts."""
    ops: bytes
    steps: dict[str, Callable[..., Any]]
    """The custom ops and steps that the caller has registered, which a worker needs too."""

    @classmethod
    def of(
        cls,
        function: Callable[[Graph], Graph | None] | str | None,
        freeze: bool | Mapping[str, Any],
        transforms: str | None,
        inputs: Iterable[str],
        outputs: Iterable[str],
        tags: Iterable[str] | None,
        format: str | None,
    ) -> Job:
        """Refuses what would fail on every model."""
        script = None
        if isinstance(function, str):
            function, script = load_script(function)
        if not (function is None or callable(function)):
            raise TypeError(f"a job is a function, 'file.py:function' or None, not {type(function).__name__}")
        if format not in (None, "binary", "text", "saved_model"):
            raise EditError(f"format must be 'binary', 'text' or 'saved_model', not {format!r}")
        options = dict(freeze) if isinstance(freeze, Mapping) else {} if freeze else None
        chosen = None if tags is None else sorted(names(tags))
        if transforms:
            pipeline.checked_stages(transforms)
        steps = {name: step for name, step in pipeline.registered().items() if not pipeline.is_built_in(step)}
        ends, ops = (names(inputs), names(outputs)), _core.registered_ops()
        return cls(function, options, transforms, *ends, chosen, format, script, ops, steps)

    def apply(self, graph: Graph) -> Graph:
        if self.freeze is not None:
            graph = tfedit.freeze(graph, **{"outputs": self.outputs or None, **self.freeze})
        if self.transforms:
            graph.transform(self.transforms, inputs=self.inputs, outputs=self.outputs)
        result = self.function(graph) if self.function else None
        if not (result is None or isinstance(result, Graph)):
            raise EditError(f"a job must return a Graph or None, not {type(result).__name__}")
        return graph if result is None else result


def names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def load_script(spec: str) -> tuple[Callable[[Graph], Graph | None], bytes]:
    """The function that `file.py:function` names, and the file's text. The file runs once, here."""
    location, _, name = spec.rpartition(":")
    if not location or not name.isidentifier():
        raise EditError(f"a script is given as 'file.py:function', not {spec!r}")
    store, path = locate(location)
    text = store.read(path)
    module = types.ModuleType(SCRIPT_MODULE)
    module.__file__ = path
    # As under `python file.py`, it can import its neighbours; now, or when the function runs.
    if os.path.dirname(path) not in sys.path:
        sys.path.insert(0, os.path.dirname(path))
    sys.modules[SCRIPT_MODULE] = module
    try:
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        lines = [
            f", line {f.lineno}" for f in traceback.extract_tb(error.__traceback__) if f.filename == path
        ]
        raise EditError(f"{location}{''.join(lines[-1:])}: {describe(error)}") from error
    finally:
        del sys.modules[SCRIPT_MODULE]
    if not callable(function := getattr(module, name, None)):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == SCRIPT_MODULE
        ]
        raise NotFoundError(
            f"{location} has no function named '{name}'; it defines: {', '.join(own) or 'none'}"
        )
    return function, text


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}".removesuffix(": ")


class Parcel:
    """A job on its way. Any pickler can send it, and a worker unpacks it once for all its models."""

    def __init__(self, job: Job, modules: Iterable[str]) -> None:
        self._job: Job | None = job
        self._modules = modules
        self._payload = b""

    def pack(self) -> bytes:
        from tfedit.batches.packing import pack

        self._payload = self._payload or pack(self._job, self._modules)
        return self._payload

    def __getstate__(self) -> dict[str, Any]:
        return {"_job": None, "_payload": self.pack()}

    def open(self) -> Job:
        return self._job or unpack(self._payload)


@functools.lru_cache(maxsize=2)
def unpack(payload: bytes) -> Job:
    job: Job = pickle.loads(payload)
    _core.register_ops(job.ops)
    for name, step in job.steps.items():
        pipeline.register(step, name)
    return job
