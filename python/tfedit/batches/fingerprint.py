"""A digest of a job that is the same in every process, and changes with what the job would do.

A pickle will not serve: it varies with the order of sets, with line numbers and with object identity.
"""

import copyreg
import dis
import functools
import hashlib
import io
import logging
import os
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

from tfedit.storage import is_within, slashed

CachedFunction: Any = type(functools.cache(len))
ATOMS = (type(None), type(...), bool, int, float, complex, str)
# Bookkeeping that differs between two runs of the same code.
INCIDENTAL = {
    *("__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__", "__loader__"),
    *(
        "__module__",
        "__path__",
        "__slotnames__",
        "__spec__",
        "__warningregistry__",
        "__weakref__",
        "_abc_impl",
    ),
}


@functools.cache
def library_folders() -> list[str]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [
        slashed(os.path.realpath(folder)) for folder in [*folders, os.path.dirname(os.path.dirname(__file__))]
    ]


def is_users(module_name: str | None) -> bool:
    """Whether the module is the user's own Python code, rather than an installed library."""
    module = sys.modules.get(module_name or "")
    return module is None or module_name == "__main__" or is_users_file(vars(module).get("__file__") or "")


def is_users_file(file: str) -> bool:
    real = slashed(os.path.realpath(file))
    return file.endswith(".py") and not any(is_within(real, folder) for folder in library_folders())


class Fingerprint:
    """Follows the user's code through its constants, defaults, closures and the globals that it reads."""

    def __init__(self, value: object) -> None:
        self.modules: set[str] = set()
        """The user's modules that the value draws on."""
        # Holding each object keeps its id from being used again.
        self._known: dict[int, tuple[object, bytes]] = {}
        self._is_users = functools.cache(is_users)
        self.digest = self._digest(value).hex()

    def _digest(self, root: object) -> bytes:
        stack = [self._enter(root)]
        while True:
            value, parts, digests = stack[-1]
            for part in parts:
                if type(part) in ATOMS:
                    digests.append(hashed(ascii(hex(part) if type(part) is int else [part]).encode()))
                elif type(part) in (bytes, bytearray, pickle.PickleBuffer):
                    digests.append(hashed(part.raw() if isinstance(part, pickle.PickleBuffer) else part))
                elif id(part) in self._known:
                    digests.append(self._known[id(part)][1])
                else:
                    stack.append(self._enter(part))
                    break
            else:
                digest = hashed(b"".join(sorted(digests) if isinstance(value, set | frozenset) else digests))
                self._known[id(value)] = value, digest
                stack.pop()
                if not stack:
                    return digest
                stack[-1][2].append(digest)

    def _enter(self, value: object) -> tuple[object, Iterator[Any], list[bytes]]:
        self._known[id(value)] = value, b"cycle"
        return value, iter([type(value).__name__, *self._parts(value)]), []

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple) or isinstance(value, set | frozenset):
            return list(value)
        if type(value) in (dict, types.MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, types.CodeType):
            counts = [value.co_argcount, value.co_kwonlyargcount, value.co_flags]
            return [
                value.co_code,
                value.co_exceptiontable,
                value.co_consts,
                value.co_names,
                value.co_varnames,
                *counts,
            ]
        if isinstance(value, types.ModuleType):
            return [members(value)] if self._follows(value.__name__) else library(value.__name__)
        if isinstance(value, type):
            if self._follows(value.__module__):
                return [value.__qualname__, value.__bases__, members(value)]
            return [*library(value.__module__), value.__qualname__]
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, CachedFunction | staticmethod | classmethod):
            return [value.__wrapped__]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, logging.Logger | io.IOBase) or value is os.environ:
            return []
        return state(value)

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        # A library's function may still have been made around the user's values, as by a decorator.
        made = [function.__defaults__, function.__kwdefaults__, *map(contents, function.__closure__ or ())]
        module = function.__globals__.get("__name__", "")
        if not self._follows(module):
            is_made = "<locals>" in function.__code__.co_qualname
            return [*library(module), function.__qualname__, function.__code__, *(made if is_made else [])]
        read, imported = names_used(function.__code__)
        scope = function.__globals__
        used = {name: scope[name] for name in read if name in scope and name not in INCIDENTAL}
        return [function.__code__, *made, used, vars(function), *map(users_source, imported)]

    def _follows(self, module: str | None) -> bool:
        if follows := self._is_users(module):
            self.modules.add(module or "")
        return follows


def hashed(data: bytes | bytearray | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


def members(namespace: object) -> dict[str, Any]:
    return {name: value for name, value in sorted(vars(namespace).items()) if name not in INCIDENTAL}


def library(module: str) -> list[Any]:
    package = sys.modules.get(module.partition(".")[0])
    return [module, str(getattr(package, "__dict__", {}).get("__version__"))]


def contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def names_used(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that the code reads, and the modules that it imports as it runs."""
    codes, read, imported = [code], set(), set()
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME" and instruction.argval:
                imported.add(instruction.argval.partition(".")[0])
    return sorted(read), sorted(imported)


def users_source(module: str) -> bytes | None:
    """The text of a top-level module of the user's, found without importing it."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec(module)
    if not (spec and spec.origin and is_users_file(spec.origin)):
        return None
    with open(spec.origin, "rb") as file:
        return file.read()


def state(value: Any) -> list[Any]:
    """What pickle would store of the object. One that it cannot store, such as a lock, has no state."""
    try:
        reducer: Any = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(5)
    except Exception:
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
