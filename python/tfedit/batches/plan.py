"""Which models there are and where each result goes, settled before any work starts."""

from __future__ import annotations

import glob
import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from tfedit.errors import EditError, MissingFileError
from tfedit.graph import Path
from tfedit.saving import TEXT_SUFFIXES
from tfedit.storage import (
    CHECKPOINT_PART,
    OWN_PREFIX,
    SAVED_MODEL_NAMES,
    Store,
    is_url,
    is_within,
    locate,
    model_files,
)

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 32
GLOB = re.compile(r"[*?[]")
# What a search of a folder takes for a graph.
GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")
SUFFIXES = {"binary": ".pb", "text": ".pbtxt", "saved_model": ""}


class Model(NamedTuple):
    store: Store
    path: str
    is_folder: bool
    base: str
    """The folder that the source which gave the model stands for."""
    is_named: bool
    """Whether the source was its very path, rather than a glob or a folder."""

    @property
    def location(self) -> str:
        return self.store.location(self.path)


class Task(NamedTuple):
    source: str
    output: str
    name: str
    """The output's path within the output folder."""
    format: str | None
    size: int
    key: str
    """Changes with the job and with the source."""


def look_up(function: Callable[[T], R], items: Iterable[T], *, is_remote: bool) -> list[R]:
    """`map`, for calls that ask a store something. A remote one is slow to answer, so it is asked at once."""
    if not is_remote:
        return list(map(function, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return list(threads.map(function, items))


def find_models(sources: Iterable[Path]) -> list[Model]:
    """Each model once, in the order of the sources."""
    listed = list(expand_lists(sources))
    models: dict[str, Model] = {}
    for found in look_up(models_at, listed, is_remote=any(map(is_url, listed))):
        for model in found:
            models.setdefault(model.location, model)
    folders = {location for location, model in models.items() if model.is_folder}

    def is_part(location: str) -> bool:
        """A glob also matches the other files of a SavedModel or a checkpoint."""
        meta = meta_of(location)
        return not folders.isdisjoint(parents(location)) or (
            location not in folders and meta != location and meta in models
        )

    return [model for location, model in models.items() if model.is_named or not is_part(location)]


def meta_of(location: str) -> str:
    return f"{CHECKPOINT_PART.sub('', location)}.meta"


def expand_lists(sources: Iterable[Path]) -> Iterator[Path]:
    for source in sources:
        if isinstance(source, str) and source.startswith("@"):
            store, path = locate(source[1:])
            lines = (line.strip() for line in os.fsdecode(store.read(path)).lstrip("\ufeff").splitlines())
            yield from (line for line in lines if line and not line.startswith("#"))
        else:
            yield source


def models_at(source: Path) -> list[Model]:
    store, path = locate(source)
    if store.is_folder(path):
        found = models_in(store, path, path)
    elif not GLOB.search(os.fspath(source)) or store.stat(path):
        # A missing file fails in its turn, like any other bad model.
        found = [model_of(store, path, posixpath.dirname(path), is_named=True)]
    else:
        # The part that exists is taken as it stands, even if it holds a bracket.
        base = next((p for p in parents(path) if not GLOB.search(p) or store.is_folder(p)), "")
        matches = sorted(store.glob(glob.escape(base) + path[len(base) :]))

        def expand(match: str) -> list[Model]:
            return models_in(store, match, base) if store.is_folder(match) else [model_of(store, match, base)]

        found = [model for models in look_up(expand, matches, is_remote=is_url(source)) for model in models]
    if not found:
        raise MissingFileError(f"{os.fspath(source)}: there is no model here")
    return found


def models_in(store: Store, folder: str, base: str) -> list[Model]:
    names = sorted(name for name in store.files(folder) if name.endswith(GRAPH_SUFFIXES))
    if own := [name for name in names if name in SAVED_MODEL_NAMES]:
        return [model_of(store, f"{folder}/{own[0]}", base, is_named=folder == base)]
    return [model_of(store, f"{folder}/{name}", base) for name in names if f"/{OWN_PREFIX}" not in f"/{name}"]


def model_of(store: Store, file: str, base: str, *, is_named: bool = False) -> Model:
    folder, name = posixpath.split(file)
    if name in SAVED_MODEL_NAMES:
        return Model(store, folder, True, posixpath.dirname(folder) if base == folder else base, is_named)
    return Model(store, file, False, base, is_named)


def parents(path: str) -> Iterator[str]:
    """The folders above the path, nearest first."""
    while "/" in path:
        path = path.rpartition("/")[0]
        yield path


def relative_names(models: list[Model], root: Path | None) -> list[str]:
    """Each model's path within `root`, or within the deepest folder that holds all sources of its store."""
    if root is not None:
        store, path = locate(root)
        start = store.location(path).rstrip("/") + "/"
        if outside := next((model for model in models if not model.location.startswith(start)), None):
            raise EditError(f"{outside.location} is not under the root {start}")
        return [model.location.removeprefix(start) for model in models]
    bases: dict[str, list[list[str]]] = {}
    for model in models:
        bases.setdefault(model.store.location(""), []).append(model.base.rstrip("/").split("/"))
    depths = {store: len(os.path.commonprefix(parts)) for store, parts in bases.items()}  # noqa: RUF071
    return [
        "/".join(model.path.split("/")[depths[model.store.location("")] :]).lstrip("/") for model in models
    ]


def output_name(model: Model, name: str, format: str | None, freezes: bool) -> tuple[str, str | None]:
    """The name of the output, and its format unless the name tells."""
    if ".." in name.split("/"):
        raise EditError(f"{model.location}: the output would lie outside the output folder")
    stem, suffix = posixpath.splitext(name)
    if model.is_folder or suffix.lower() not in (*GRAPH_SUFFIXES, *TEXT_SUFFIXES, ".index"):
        stem, suffix = name, ""
    if format or freezes:
        return stem + SUFFIXES[format or "binary"], format or "binary"
    if model.is_folder:
        return name, "saved_model"
    is_checkpoint = suffix == ".index" or (not suffix and model.store.stat(f"{model.path}.index"))
    return f"{stem}.meta" if is_checkpoint else name, None


def stamp(store: Store, path: str) -> tuple[int, str | None]:
    """The size of the model at `path`, and a digest that changes with any of its files."""
    files = sorted(model_files(store, path)[1].items())
    digest = hashlib.sha256(ascii(files).encode()).hexdigest()[:32]
    return sum(file.size for _, file in files), digest if files else None


def make_tasks(
    models: list[Model],
    out: tuple[Store, str],
    root: Path | None,
    job_digest: str,
    name_output: Callable[[Model, str], tuple[str, str | None]],
) -> list[Task]:
    def task(named: tuple[Model, str]) -> Task:
        model, relative = named
        name, format = name_output(model, relative)
        size, digest = stamp(model.store, model.path)
        key = hashlib.sha256(ascii([job_digest, digest, relative]).encode()).hexdigest()[:32]
        return Task(model.location, out[0].location(posixpath.join(out[1], name)), name, format, size, key)

    is_remote = any(is_url(model.location) for model in models)
    return look_up(task, zip(models, relative_names(models, root), strict=True), is_remote=is_remote)


def refuse_clashes(models: list[Model], targets: list[tuple[str, str]]) -> None:
    """`targets` holds the real location of everything to be written, and what it comes from."""
    inputs = {model.store.real(model.path): model.location for model in models}
    # A checkpoint is written through its `.meta` name, whichever of its names the source was.
    inputs |= {meta_of(real): location for real, location in inputs.items()}
    holders = {folder: location for real, location in inputs.items() for folder in parents(real)}
    outputs: dict[str, str] = {}
    for real, origin in targets:
        if real in outputs:
            raise EditError(f"{outputs[real]} and {origin} would share the output {real}")
        outputs[real] = origin
    for real, origin in targets:
        touched = holders.get(real) or next((inputs[p] for p in (real, *parents(real)) if p in inputs), None)
        if touched:
            raise EditError(f"the output {real} would overwrite the input {touched}; choose another folder")
        if outer := next((folder for folder in parents(real) if folder in outputs), None):
            raise EditError(f"the output of {origin} would lie inside that of {outputs[outer]}")


def without_outputs(models: list[Model], out: tuple[Store, str], written: Mapping[str, str]) -> list[Model]:
    """Leaves out what earlier runs wrote, where a search takes in the output folder.

    `written` gives the source of each output. Outputs that are searched for on their own stay.
    """
    folder, found = out[0].location(out[1]), {model.location for model in models}
    sources = {posixpath.join(folder, name): source for name, source in written.items()}

    def is_output(model: Model) -> bool:
        if model.is_named or model.location not in sources:
            return False
        return sources[model.location] in found or not is_within(model.store.location(model.base), folder)

    return [model for model in models if not is_output(model)]
