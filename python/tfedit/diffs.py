"""What differs between two graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from tfedit import _core
from tfedit._terminal import printable
from tfedit.drawing import MAX_NODES, Drawing, check_bounds
from tfedit.errors import NotFoundError
from tfedit.graph import Graph, Path, load

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef

MOST_ROWS = 20
LONGEST_VALUE = 160
BLOCK = 4096

TITLES = {
    "signature": "Signatures",
    "function_removed": "Functions removed",
    "function_added": "Functions added",
    "function_renamed": "Functions renamed",
    "removed": "Nodes removed",
    "added": "Nodes added",
    "renamed": "Nodes renamed",
    "op": "Ops changed",
    "rewired": "Inputs rewired",
    "attribute": "Attributes changed",
    "device": "Devices changed",
    "weights": "Weights changed",
    "asset": "Assets changed",
    "collection": "Collections changed",
    "shapes": "Recorded shapes changed",
}


class Change(NamedTuple):
    """One difference. What both graphs have goes by its name in the second."""

    kind: str
    node: str | None
    function: str | None
    key: str | None
    """The attribute, the input, the variable or the part of a signature."""
    before: str | None
    after: str | None
    max_difference: float | None
    changed_elements: int | None

    @property
    def sign(self) -> str:
        """`+` for something added, `-` for something removed, and otherwise `~`."""
        return {"added": "+", "removed": "-"}.get(self.kind.removeprefix("function_"), "~")

    def __str__(self) -> str:
        place = f" (in function {self.function})" if self.function else ""
        if self.kind == "function_renamed":
            text = f"{self.before} -> {self.after}"
        elif self.kind == "renamed":
            text = f"{self.before} -> {self.after}{place}"
        elif self.node is None and self.function:
            text = f"function {self.function}: {self._what()}"
        else:
            text = f"{self.node}{place}: {self._what()}" if self.node is not None else self._what()
        return printable(f"{self.sign} {text}")

    def _what(self) -> str:
        if self.sign != "~":
            return abridged(self.before or "", self.after or "")[self.sign == "+"]
        before, after = abridged(self.before or "(none)", self.after or "(none)")
        parts = [before if before == after else f"{before} -> {after}"]
        if self.changed_elements is not None:
            parts.append(f"{self.changed_elements:,} changed")
        if self.max_difference is not None:
            parts.append(f"largest difference {self.max_difference:.6g}")
        is_plain_value = self.kind == "weights" and self.key == "value"
        return (f"{self.key}: " if self.key and not is_plain_value else "") + ", ".join(parts)


def abridged(*texts: str) -> list[str]:
    """Long texts, cut to where they start to differ."""
    if max(map(len, texts)) <= LONGEST_VALUE:
        return list(texts)
    shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False)))
    start = max(0, shared - LONGEST_VALUE // 4)
    stop = start + LONGEST_VALUE
    return ["..." * bool(start) + text[start:stop] + "..." * (len(text) > stop) for text in texts]


class Diff:
    """The changes from one graph to another, by kind. It is falsy when there are none."""

    def __init__(self, a: Graph, b: Graph, ignore: Iterable[str] = ()) -> None:
        self._compared = a, b, [ignore] if isinstance(ignore, str) else list(ignore)
        self._changes = _core.diff(*self._compared)
        self.counts = dict(self._changes.counts())
        """How many changes there are of each kind that occurs."""

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __iter__(self) -> Iterator[Change]:
        for start in range(0, len(self), BLOCK):
            yield from map(Change._make, self._changes.fields(start, start + BLOCK))

    def of_kind(self, kind: str, most: int | None = None) -> list[Change]:
        """The changes of one kind, or the first `most` of them."""
        kinds = list(TITLES)
        if kind not in kinds:
            raise NotFoundError(f"no kind of change named {kind!r}; the kinds are {', '.join(kinds)}")
        start = sum(self.counts.get(earlier, 0) for earlier in kinds[: kinds.index(kind)])
        count = self.counts.get(kind, 0)
        stop = start + (count if most is None else min(count, most))
        return list(map(Change._make, self._changes.fields(start, stop)))

    @property
    def added(self) -> list[str]:
        """The names of the top-level nodes that only the second graph has."""
        return [c.node for c in self.of_kind("added") if c.node and not c.function]

    @property
    def removed(self) -> list[str]:
        """The names of the top-level nodes that only the first graph has."""
        return [c.node for c in self.of_kind("removed") if c.node and not c.function]

    @property
    def renamed(self) -> dict[str, str]:
        """The new name of each top-level node that has one."""
        return {c.before: c.after for c in self.of_kind("renamed") if c.before and c.after and not c.function}

    def lines(self, most: int | None = MOST_ROWS) -> Iterator[str]:
        """The report: a heading for each kind, then up to `most` indented changes."""
        for kind, count in self.counts.items():
            yield f"{TITLES[kind]} ({count:,})"
            yield from (f"  {change}" for change in self.of_kind(kind, most))
            if most is not None and count > most:
                yield f"  ... and {count - most:,} more"

    def to_dict(self) -> dict[str, Any]:
        """What `tfedit diff --json` prints. JSON has no infinity, so that is the string `"inf"`."""
        changes = [change._asdict() for change in self]
        for change in changes:
            if change["max_difference"] == float("inf"):
                change["max_difference"] = "inf"
        return {"equal": not self, "counts": self.counts, "changes": changes}

    def draw(self, path: Path | None = None, *, depth: int = 1, max_nodes: int = MAX_NODES) -> Drawing:
        """The changed nodes and all within `depth` edges of them, as the two graphs now stand."""
        check_bounds(depth, max_nodes)
        picture = _core.picture_of_diff(*self._compared, depth, max_nodes)
        if not picture["items"]:
            picture["notes"].append("No node has changed" if self else "No differences")
        return Drawing(picture, path)

    def __str__(self) -> str:
        return "\n".join(self.lines()) or "No differences."

    __repr__ = __str__


def diff(
    a: Graph | Path | bytes | GraphDef, b: Graph | Path | bytes | GraphDef, *, ignore: Iterable[str] = ()
) -> Diff:
    """What differs from `a` to `b`, each a Graph or anything that `load` opens.

    The order of nodes, attributes and control inputs, stripped defaults, the encoding of tensors and
    `a` against `a:0` make no difference. Attributes named in `ignore` are not compared.
    """
    first, second = (graph if isinstance(graph, Graph) else load(graph, lazy=True) for graph in (a, b))
    return Diff(first, second, ignore)
