"""A whole graph: loading, saving, checking and extracting."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tfedit import _core, merging, saving
from tfedit.body import Body, Ref, cut_points
from tfedit.functions import Functions
from tfedit.inlining import Engine, InlineReport, inline
from tfedit.model import Model, split_tags
from tfedit.storage import is_url
from tfedit.transforms import pipeline, steps
from tfedit.values import message_name

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef

Path: TypeAlias = str | os.PathLike[str]


class Problem(NamedTuple):
    """A fault that `Graph.check` found."""

    kind: str
    node: str
    function: str | None
    message: str

    def __str__(self) -> str:
        return self.message


class Graph(Model):
    """A TensorFlow graph with its function library. `Graph()` is empty; `load` opens one."""

    __slots__ = ("__weakref__",)

    def save(
        self,
        path: Path,
        format: saving.Format | None = None,
        *,
        drop_unknown: bool = False,
        graph_only: bool = False,
        object_graph: saving.ObjectGraph = "keep",
        size_limit: int | None = None,
    ) -> None:
        """Writes the graph or the model. A failure leaves what was there whole.

        The name tells the format: `.pbtxt` text, `.meta` a MetaGraph with its checkpoint, a folder a
        SavedModel, and anything else a binary GraphDef. A GraphDef holds no values of variables, so
        a model that has some needs `graph_only`; text holds no unknown fields, so a graph that has
        some needs `drop_unknown`.

        A SavedModel's object graph follows the edits, unless `object_graph` is `"drop"`. From
        `size_limit` bytes on, which is at most 2 GiB, its largest constants move to its checkpoint.
        """
        saving.save(
            self,
            os.fspath(path),
            format,
            drop_unknown=drop_unknown,
            graph_only=graph_only,
            object_graph=object_graph,
            size_limit=size_limit,
        )

    def to_bytes(self) -> bytes:
        """The binary GraphDef. If nothing was edited, these are the bytes that were loaded."""
        return _core.to_bytes(self)

    def to_text(self, *, drop_unknown: bool = False) -> str:
        """The GraphDef in text format, laid out as TensorFlow prints it."""
        return _core.to_text(self, drop_unknown)

    def to_proto(self) -> GraphDef:
        """The `tf.compat.v1.GraphDef`. This needs TensorFlow."""
        from tfedit.tf.loader import tensorflow

        return tensorflow("to_proto").compat.v1.GraphDef.FromString(self.to_bytes())

    def copy(self) -> Graph:
        """An independent graph. It shares the weights, which no edit changes in place."""
        return Graph(_core.copy(self))

    @property
    def functions(self) -> Functions:
        """The function library, by name."""
        return Functions(self)

    def inline(
        self,
        engine: Engine = "native",
        *,
        calls: Ref | Iterable[Ref] | None = None,
        outputs: Ref | Iterable[Ref] = (),
        lower_control_flow: bool = False,
        aggressive: bool = False,
        max_nodes: int = _core.MAX_INLINED_NODES,
    ) -> InlineReport:
        """Replaces calls by their functions' bodies, and reports those that have to stay.

        `calls` limits that to some calls and those nested in them. Signatures, unused outputs and
        `outputs` keep their names. `aggressive` overrides `_noinline`. If, While and Case stay as
        they are, unless `engine="grappler"` is to lower them.
        """
        return inline(self, engine, calls, outputs, lower_control_flow, aggressive, max_nodes)

    def check(self, *, strict: bool = False) -> list[Problem]:
        """The structural faults that would stop TensorFlow importing the graph; empty when sound.

        `strict` adds what the import lets through: faults in any function, and calls that do not
        fit their callee.
        """
        return [Problem(*fields) for fields in _core.check(self, strict)]

    def extract(
        self, outputs: Ref | Iterable[Ref], inputs: Ref | Iterable[Ref] | Mapping[Any, Any] = ()
    ) -> Graph:
        """A new graph with just what `outputs` need, in which each of `inputs` is a Placeholder.

        A Placeholder has the name of the node that it replaces, or `node_1` for the tensor `node:1`.
        `inputs` may map each tensor to a dtype or a `(dtype, shape)` pair, where `None` leaves
        either to the graph.
        """
        return Graph(_core.extract(self, outputs, cut_points(inputs)))

    def summary(self, *, constants: int = 5) -> dict[str, Any]:
        """What `tfedit info` shows: likely inputs and outputs, counts, and the largest constants."""
        return _core.summary(self, constants)

    transform = pipeline.transform
    optimize_for_inference = steps.run_inference_steps
    merge = merging.merge

    def _function_bodies(self) -> Iterable[Body]:
        return self.functions.values()

    def __copy__(self) -> Graph:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Graph:
        return self.copy()

    def __reduce__(self) -> tuple[Callable[[Any], Graph], tuple[Any]]:
        files = _core.pack(self)
        return (load, (self.to_bytes(),)) if files is None else (_unpack, (files,))

    def __repr__(self) -> str:
        return f"<Graph with {len(self):,} nodes>"


def _unpack(files: list[tuple[str, bytes]]) -> Graph:
    return Graph(_core.unpack(files))


def load(
    source: Path | bytes | bytearray | memoryview | GraphDef,
    tags: str | Iterable[str] | None = None,
    lazy: bool = False,
    checkpoint: Path | None = None,
) -> Graph:
    """Opens a GraphDef, a MetaGraph, a SavedModel or a checkpoint, from a path, bytes or a message.

    `tags` picks one of a SavedModel's MetaGraphs. `checkpoint` gives the variables their values,
    where those are not beside the graph. With `lazy`, large constants stay in the file until they
    are read or saved. The file may then be replaced, as `save` does, but not written to in place.
    """
    if is_url(source):
        from tfedit.remote import load_url

        return load_url(str(source), lambda local: load(local, tags, lazy, checkpoint))
    if is_url(checkpoint):
        from tfedit.remote import load_url

        return load_url(str(checkpoint), lambda local: load(source, tags, lazy, local))
    wanted = None if tags is None else split_tags(tags)
    if isinstance(source, str | os.PathLike):
        return Graph(_core.load_file(source, wanted, lazy, checkpoint))
    if isinstance(source, bytes | bytearray | memoryview):
        return Graph(_core.load_bytes(bytes(source), wanted, checkpoint))
    if message_name(source):
        # Without `deterministic`, attributes come in another order in each process.
        return load(source.SerializeToString(deterministic=True), tags, checkpoint=checkpoint)
    raise TypeError(f"load takes a path, bytes or a GraphDef, not {type(source).__name__}")
