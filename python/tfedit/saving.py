"""Choosing what to write, from the format that was asked for or else the name."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from tfedit import _core
from tfedit.errors import EditError
from tfedit.model import Model
from tfedit.storage import SAVED_MODEL_NAMES, is_url

Format: TypeAlias = Literal["binary", "text", "saved_model", "meta", "checkpoint"]
ObjectGraph: TypeAlias = Literal["keep", "drop"]

FORMATS: tuple[Format, ...] = get_args(Format)
TEXT_SUFFIXES = (".pbtxt", ".pbtext", ".prototxt", ".textproto", ".txtpb", ".txt")


def save(
    graph: Model,
    path: str,
    format: Format | None,
    *,
    drop_unknown: bool,
    graph_only: bool,
    object_graph: ObjectGraph,
    size_limit: int | None,
) -> None:
    if format not in (None, *FORMATS):
        raise EditError(f"format must be one of {', '.join(map(repr, FORMATS))}, not {format!r}")
    if object_graph not in get_args(ObjectGraph):
        raise EditError(f"object_graph must be 'keep' or 'drop', not {object_graph!r}")
    chosen = format or format_of(graph, path, graph_only)
    if chosen in ("binary", "text") and not graph_only:
        require_plain(graph)
    if chosen in ("saved_model", "checkpoint") and graph_only:
        raise EditError(f"graph_only does not go with the format {chosen!r}")

    def write(local: str) -> None:
        if chosen == "saved_model":
            _core.save_model(graph, local, object_graph == "drop", size_limit)
        elif chosen == "meta":
            prefix = None if graph_only else local.removesuffix(".meta")
            _core.save_meta_graph(graph, local, prefix)
        elif chosen == "checkpoint":
            _core.save_checkpoint(graph, local)
        else:
            _core.save(graph, local, chosen == "text", drop_unknown)

    if is_url(path):
        from tfedit.remote import save_url

        # The index tells whose checkpoint is there.
        index = f"{Path(path).name.removesuffix('.meta')}.index"
        save_url(path, write, [index] if chosen == "meta" and not graph_only else [])
    else:
        write(path)


def format_of(graph: Model, path: str, graph_only: bool) -> Format:
    target = Path(path)
    suffix, names_folder = target.suffix.lower(), path.endswith(("/", os.sep)) or target.is_dir()
    if suffix == ".meta":
        return "meta"
    if not graph_only and _core.is_from_saved_model(graph):
        if target.name in SAVED_MODEL_NAMES:
            raise EditError(f"{path} would hold a bare graph; to save the model, name its folder")
        if names_folder or not (suffix in (".pb", *TEXT_SUFFIXES) or target.exists()):
            return "saved_model"
    if not graph_only and names_folder and graph.signatures:
        return "saved_model"
    return "text" if suffix in TEXT_SUFFIXES else "binary"


def require_plain(graph: Model) -> None:
    """Refuses a graph whose GraphDef would leave its variables' values behind."""
    if _core.has_saved_state(graph):
        raise EditError(
            "the model has variables, and a GraphDef cannot hold their values; freeze it first"
            ' (tfedit.freeze, tfedit freeze), save it with format="saved_model" or as a .meta file, or ask'
            " for the graph alone (graph_only=True, --graph-only)"
        )
