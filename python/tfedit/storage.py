"""The places where models are kept: the local disk and, through `remote`, object stores."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tfedit import _core
from tfedit.errors import Error, FileError, FilePermissionError, MissingFileError

if TYPE_CHECKING:
    from tfedit.remote import Remote

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
# What tfedit keeps beside its outputs: unfinished files, and the records of a batch.
OWN_PREFIX = ".tfedit-"
CHECKPOINT_PART = re.compile(r"\.(meta|index|data-\d+-of-\d+)$")
URL = re.compile(r"([a-zA-Z][\w+.-]+::)*[a-zA-Z][\w+.-]+://")


class Stat(NamedTuple):
    size: int
    version: str
    """Changes when the file does."""


class Local:
    """The local disk. Like `Remote`, it takes and gives paths with forward slashes."""

    def location(self, path: str) -> str:
        return path

    def real(self, path: str) -> str:
        """The same for all ways to spell one place."""
        return slashed(os.path.realpath(path))

    def stat(self, path: str) -> Stat | None:
        """`None` unless there is a file."""
        try:
            found = os.stat(path)
        except OSError:
            return None
        return Stat(found.st_size, str(found.st_mtime_ns)) if stat.S_ISREG(found.st_mode) else None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def files(self, folder: str) -> dict[str, Stat]:
        """All files under the folder, by their paths within it."""
        found = {}
        for parent, folders, names in os.walk(folder, followlinks=True):
            # A link back up would never end.
            here = self.real(parent)
            folders[:] = [name for name in folders if not is_within(here, self.real(f"{parent}/{name}"))]
            for path in (slashed(os.path.join(parent, name)) for name in names):
                if file := self.stat(path):
                    found[path[len(folder) :].lstrip("/")] = file
        return found

    def glob(self, pattern: str) -> list[str]:
        import glob

        return [slashed(path).rstrip("/") for path in glob.glob(pattern, recursive=True)]

    def read(self, path: str) -> bytes:
        with file_errors(path), open(path, "rb") as file:
            return file.read()

    def write(self, path: str, data: bytes) -> None:
        """A failure leaves any old file whole."""
        _core.write_file(path, data)

    def make_folder(self, path: str) -> None:
        with file_errors(path):
            os.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        """Removes a file or a whole folder."""
        import shutil

        with file_errors(path):
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)


Store: TypeAlias = "Local | Remote"


def is_url(location: object) -> bool:
    return isinstance(location, str) and URL.match(location) is not None


def locate(location: str | os.PathLike[str]) -> tuple[Store, str]:
    """The store that a path or URL is in, and its absolute path there."""
    if not is_url(location):
        return Local(), slashed(os.path.abspath(location))
    from tfedit.remote import Remote

    store = Remote(os.fspath(location))
    return (Local() if store.is_local else store), store.path


def slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def is_within(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies under it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def model_files(store: Store, path: str) -> tuple[str, dict[str, Stat]]:
    """A folder, and the files within it that make up the model at `path`. None do if it is missing."""
    folder, name = posixpath.split(path)
    file = store.stat(path)
    if file and name in SAVED_MODEL_NAMES:
        return folder, store.files(folder)
    if file and not CHECKPOINT_PART.search(name):
        return folder, {name: file}
    if not file and store.is_folder(path):
        return path, store.files(path)
    import glob

    prefix = CHECKPOINT_PART.sub("", path) if file else path
    parts = [f"{prefix}.meta", f"{prefix}.index", *store.glob(f"{glob.escape(prefix)}.data-*-of-*")]
    files = {posixpath.basename(part): file for part in parts if (file := store.stat(part))}
    # Estimators keep the graph of all their checkpoints under this name.
    if files and not store.stat(parts[0]) and (graph := store.stat(posixpath.join(folder, "graph.pbtxt"))):
        files["graph.pbtxt"] = graph
    return folder, files


@contextmanager
def file_errors(location: str) -> Iterator[None]:
    """Turns the failure of a read or a write into tfedit's error, naming the place.

    Each object store's client has exceptions of its own, so any will do.
    """
    try:
        yield
    except Error:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{location}: no such file or folder") from error
    except Exception as error:
        kind = FilePermissionError if isinstance(error, PermissionError) else FileError
        raise kind(f"{location}: {getattr(error, 'strerror', None) or error}") from error
