"""Object stores, through fsspec. The core reads and writes local copies, which this module moves."""

from __future__ import annotations

import atexit
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tfedit._extras import require
from tfedit.errors import EditError, Error, MissingExtraError, MissingFileError
from tfedit.storage import OWN_PREFIX, SAVED_MODEL_NAMES, Local, Stat, file_errors, locate, model_files

T = TypeVar("T")

# Stores where an upload appears whole or not at all, and a rename would be a second copy.
OBJECT_STORES = {"s3", "gs", "abfs", "oci", "oss", "memory"}
# What the stores call the field that changes with a file's contents, best first.
VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "last_modified", "LastModified", "created")


class Remote:
    """The file system that a URL is in, with the methods of `Local`."""

    def __init__(self, url: str) -> None:
        fsspec = require("fsspec", "remote", f"the URL {url}")
        with file_errors(url):
            try:
                self.fs, path = fsspec.core.url_to_fs(url)
            except ImportError as error:
                raise MissingExtraError(
                    f"{url}: {error}; tfedit's `remote` extra covers s3 and gs"
                ) from error
        # Others write to the store too, so what it listed earlier may no longer hold.
        self.fs.invalidate_cache()
        self.path: str = path.rstrip("/") or path
        protocol = self.fs.protocol
        self.protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        self.is_local = "file" in self.protocols
        self._before, _, after = url.rpartition(self.path) if self.path else (url, "", "")
        self._after = after.lstrip("/")

    def location(self, path: str) -> str:
        return f"{self._before}{path}{self._after}"

    def real(self, path: str) -> str:
        return str(self.fs.unstrip_protocol(path))

    def stat(self, path: str) -> Stat | None:
        with file_errors(self.location(path)):
            try:
                info = self.fs.info(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return stat_of(info) if info["type"] == "file" else None

    def is_folder(self, path: str) -> bool:
        with file_errors(self.location(path)):
            return bool(self.fs.isdir(path))

    def files(self, folder: str) -> dict[str, Stat]:
        with file_errors(self.location(folder)):
            found = self.fs.find(folder, detail=True)
        start = posixpath.join(folder, "")
        # A key that ends in a slash only marks a folder.
        keys = (key for key in found if key.startswith(start) and not key.endswith("/"))
        return {key[len(start) :].lstrip("/"): stat_of(found[key]) for key in keys}

    def glob(self, pattern: str) -> list[str]:
        with file_errors(self.location(pattern)):
            return [path.rstrip("/") for path in self.fs.glob(pattern)]

    def read(self, path: str) -> bytes:
        with file_errors(self.location(path)):
            return bytes(self.fs.cat_file(path))

    def write(self, path: str, data: bytes) -> None:
        self._replace(path, lambda target: self.fs.pipe_file(target, data))

    def upload(self, local: str, path: str) -> None:
        self._replace(path, lambda target: self.fs.put_file(local, target))

    def make_folder(self, path: str) -> None:
        """Object stores have no folders, and a bucket is never made by accident."""
        if not self.protocols & OBJECT_STORES:
            with file_errors(self.location(path)):
                self.fs.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        import glob

        with file_errors(self.location(path)):
            self.fs.rm_file(path) if self.stat(path) else self.fs.rm(glob.escape(path), recursive=True)

    def _replace(self, path: str, write: Callable[[str], object]) -> None:
        with file_errors(self.location(path)):
            if self.protocols & OBJECT_STORES:
                write(path)
                return
            temporary = posixpath.join(posixpath.dirname(path), f"{OWN_PREFIX}{uuid.uuid4().hex}.tmp")
            write(temporary)
            self.fs.mv(temporary, path)


def stat_of(info: dict[str, Any]) -> Stat:
    version = next((info[key] for key in VERSION_KEYS if info.get(key)), "")
    return Stat(info["size"] or 0, str(version))


@contextmanager
def local_copy(url: str) -> Iterator[str]:
    """The local path of the model at `url`. Errors inside the block name the URL instead."""
    store, path = locate(url)
    if isinstance(store, Local):
        yield path
        return
    folder, files = model_files(store, path)
    if not files:
        raise MissingFileError(f"{url}: no such file or folder")
    with scratch(store, folder) as copy:
        for name in files:
            target = os.path.normpath(os.path.join(copy, name))
            if not target.startswith(os.path.join(copy, "")):
                raise EditError(f"{url}: the key {name!r} leads out of the model's folder")
            with file_errors(store.location(posixpath.join(folder, name))):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                store.fs.get_file(posixpath.join(folder, name), target)
        yield copy if path == folder else os.path.join(copy, posixpath.basename(path))


@contextmanager
def scratch(store: Remote, folder: str) -> Iterator[str]:
    """A temporary stand-in for a remote folder."""
    owner, copy = os.getpid(), tempfile.mkdtemp(prefix="tfedit-")
    try:
        yield copy
    except Error as error:
        error.args = (str(error).replace(copy, store.location(folder)),)
        raise
    finally:
        if os.getpid() == owner:
            shutil.rmtree(copy, ignore_errors=True)


def load_url(url: str, load: Callable[[str], T]) -> T:
    """What `load` makes of a local copy.

    Variables and assets are read on demand, by whatever is made of the model too, so a copy that
    has several files stays until the process ends.
    """
    with ExitStack() as stack:
        path = stack.enter_context(local_copy(url))
        model = load(path)
        if os.path.isdir(path) or os.listdir(os.path.dirname(path)) != [os.path.basename(path)]:
            atexit.register(stack.pop_all().close)
        return model


def save_url(url: str, save: Callable[[str], None], consulted: Iterable[str] = ()) -> None:
    """Uploads what `save` writes to a local path of the same name, beside copies of the files `consulted`."""
    store, path = locate(url)
    if isinstance(store, Local):
        save(path)
        return
    folder, name = posixpath.split(path)
    with scratch(store, folder) as copy:
        written = os.path.join(copy, name)
        for part in consulted:
            if store.stat(posixpath.join(folder, part)):
                Path(copy, part).write_bytes(store.read(posixpath.join(folder, part)))
        save(written)
        if os.path.isdir(written):
            replace_folder(store, written, path)
            return
        if store.is_folder(path):
            raise EditError(f"cannot write {url}: it is a folder")
        # Whatever came with the file is there before it is.
        for part in sorted(Local().files(copy), key=lambda part: part == name):
            store.upload(os.path.join(copy, part), posixpath.join(folder, part))


def replace_folder(store: Remote, local: str, path: str) -> None:
    """No store replaces a folder at once, so the file that makes it a model goes first and comes last."""
    old, new = store.files(path), Local().files(local)
    unfinished = f"{OWN_PREFIX}unfinished"
    if store.stat(path) or (old and old.keys().isdisjoint([*SAVED_MODEL_NAMES, unfinished])):
        raise EditError(f"{store.location(path)} exists and is not a SavedModel, so it is not replaced")
    store.make_folder(path)
    store.write(f"{path}/{unfinished}", b"")
    for name in sorted(old.keys() - {unfinished}, key=lambda name: name not in SAVED_MODEL_NAMES):
        if name in SAVED_MODEL_NAMES or name not in new:
            store.remove(f"{path}/{name}")
    for name in sorted(new, key=lambda name: name in SAVED_MODEL_NAMES):
        store.make_folder(posixpath.dirname(f"{path}/{name}"))
        store.upload(os.path.join(local, name), f"{path}/{name}")
    store.remove(f"{path}/{unfinished}")
