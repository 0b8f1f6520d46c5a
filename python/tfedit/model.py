"""What a SavedModel, a MetaGraph or a checkpoint adds to a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tfedit import _core
from tfedit._core import Node
from tfedit.body import Body
from tfedit.signatures import Signatures
from tfedit.variables import Checkpoint, Table, Variables

if TYPE_CHECKING:
    import pathlib

    from numpy.typing import NDArray


class Asset(NamedTuple):
    """A file of the model, whose path the loader feeds to `tensor`."""

    name: str
    tensor: str
    path: pathlib.Path | None


class Collections(Mapping[str, list[str]]):
    """For each of a MetaGraph's collections, the names of the nodes that it refers to."""

    def __init__(self, graph: Model) -> None:
        self._graph = graph

    def __getitem__(self, key: str) -> list[str]:
        return _core.collection_nodes(self._graph, key)

    def __delitem__(self, key: str) -> None:
        _core.remove_collection(self._graph, key)

    def __iter__(self) -> Iterator[str]:
        return iter(_core.collection_names(self._graph))

    def __len__(self) -> int:
        return len(_core.collection_names(self._graph))

    def __repr__(self) -> str:
        return f"<Collections {list(self)}>"


class Model(Body):
    """The part of `Graph` that a GraphDef cannot hold. In a plain graph, all of it starts empty."""

    __slots__ = ()

    @property
    def signatures(self) -> Signatures:
        """The signatures by name. They can be edited, added and deleted."""
        return Signatures(self)

    @property
    def variables(self) -> Variables:
        """The variables' saved values by node name, as read-only arrays. They can be replaced."""
        return Variables(self)

    @property
    def checkpoint(self) -> Checkpoint:
        """All that the checkpoint holds, by key, as read-only arrays. They can be replaced."""
        return Checkpoint(self)

    @property
    def collections(self) -> Collections:
        """The nodes that each collection names. A collection can be deleted."""
        return Collections(self)

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags of the MetaGraph. A graph without any is saved as `serve`."""
        return tuple(_core.tags(self))

    @tags.setter
    def tags(self, tags: str | Iterable[str]) -> None:
        _core.set_tags(self, split_tags(tags))

    @property
    def assets(self) -> list[Asset]:
        """The model's files, such as vocabularies."""
        return [Asset(*fields) for fields in _core.assets(self)]

    @property
    def init_ops(self) -> list[str]:
        """The ops that set up tables and the like once the variables are restored."""
        return _core.init_ops(self)

    @property
    def tables(self) -> list[Table]:
        """The top-level lookup tables."""
        return [Table(*fields) for fields in _core.describe_tables(self)]

    def read_table(self, table: Node | str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The keys and values that the checkpoint holds for a mutable table."""
        return _core.read_table(self, table)

    def release(self, nodes: Node | str | Iterable[Node | str]) -> None:
        """Takes nodes out of the collections, saver, assets and init op, so that they can be removed.

        A record that cannot do without one of them, such as a variable's, goes too.
        """
        _core.release(self, nodes)

    @property
    def has_object_graph(self) -> bool:
        """Whether `tf.saved_model.load` rebuilds Python objects from this model."""
        return _core.has_object_graph(self)

    def drop_object_graph(self) -> None:
        """Has `tf.saved_model.load` run the top-level graph and offer the signatures alone."""
        _core.drop_object_graph(self)


def split_tags(tags: str | Iterable[str]) -> list[str]:
    """From a collection of tags or a comma-separated string."""
    if isinstance(tags, str):
        return [tag.strip() for tag in tags.split(",") if tag.strip()]
    return sorted(tags) if isinstance(tags, set | frozenset) else list(tags)
