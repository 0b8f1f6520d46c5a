"""The saved values of a model's variables and tables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tfedit import _core
from tfedit._core import Node
from tfedit.values import DType, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tfedit.model import Model


class VariableInfo(NamedTuple):
    """A variable, with the checkpoint's `key` for it or else the `problem` that leaves it no value."""

    name: str
    dtype: DType | None
    shape: Shape | None
    key: str | None
    problem: str | None


class Table(NamedTuple):
    """A lookup table. One that `is_saved` is filled from the checkpoint, and not by an initializer."""

    name: str
    op: str
    key_dtype: DType | None
    value_dtype: DType | None
    is_saved: bool


class Checkpoint(Mapping[str, "NDArray[Any]"]):
    """Saved tensors by key. Each is read, and its checksum tested, when it is asked for."""

    _by_key = True

    def __init__(self, graph: Model) -> None:
        self._graph = graph

    def describe(self) -> list[VariableInfo]:
        """Names, dtypes and shapes. No value is read."""
        return [VariableInfo(*fields) for fields in _core.describe_checkpoint(self._graph)]

    def __getitem__(self, name: str | Node) -> NDArray[Any]:
        return _core.read_value(self._graph, name, self._by_key)

    def __setitem__(self, name: str | Node, value: Any) -> None:
        _core.set_value(self._graph, name, self._by_key, value)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str | Node) and _core.has_value(self._graph, name, self._by_key)

    def __iter__(self) -> Iterator[str]:
        return (info.name for info in self.describe() if info.key is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self):,} values>"


class Variables(Checkpoint):
    """The variables that have values, by node name. A checkpoint's key works as a name too."""

    _by_key = False

    def describe(self) -> list[VariableInfo]:
        """Every variable, with a value or not; for a checkpoint without a graph, its keys."""
        if not len(self._graph):
            return super().describe()
        return [VariableInfo(*fields) for fields in _core.describe_variables(self._graph)]

    @property
    def missing(self) -> dict[str, str]:
        """The variables that have no value, each with the reason."""
        return {info.name: info.problem for info in self.describe() if info.problem}

    def __iter__(self) -> Iterator[str]:
        # A damaged checkpoint must not pass for an empty one.
        _core.require_checkpoint(self._graph)
        return super().__iter__()
