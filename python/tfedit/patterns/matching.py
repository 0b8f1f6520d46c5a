"""Finding a pattern's matches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tfedit import _core
from tfedit._core import Node, Output
from tfedit.errors import NotFoundError
from tfedit.patterns.terms import OneOf, Op, Pattern

if TYPE_CHECKING:
    from tfedit.body import Body

Bindings: TypeAlias = Sequence[Output | None]


class Match(Mapping[str, Any]):
    """The captures of one match: a `Node` for each named op, and an `Output` for any other name.

    A name in an option that was not taken is absent.
    """

    __slots__ = ("_bindings", "_search", "body")

    def __init__(self, search: Search, body: Body, bindings: Bindings) -> None:
        self._search, self.body, self._bindings = search, body, bindings

    @property
    def root(self) -> Node:
        """The node that the whole pattern stands for."""
        tensor = self._bindings[-1]
        assert tensor
        return tensor.node

    @property
    def nodes(self) -> list[Node]:
        """The nodes that the pattern's ops stand for, the root last."""
        pairs = zip(self._search.terms, self._bindings, strict=True)
        ops = [tensor.node for term, tensor in pairs if tensor and isinstance(term, Op)]
        return [*dict.fromkeys(node for node in ops if node != self.root), self.root]

    def tensor(self, name: str) -> Output:
        """The output that was matched under this name."""
        return self._capture(name)[1]

    def _capture(self, name: str) -> tuple[Pattern, Output]:
        for position in self._search.positions.get(name, ()):
            if tensor := self._bindings[position]:
                return self._search.terms[position], tensor
        raise NotFoundError(f"the match has no capture named '{name}'; it has {list(self)}")

    def __getitem__(self, name: str) -> Any:
        term, tensor = self._capture(name)
        return tensor.node if _is_node(term) else tensor

    def __iter__(self) -> Iterator[str]:
        named = self._search.positions.items()
        return (name for name, positions in named if any(self._bindings[p] for p in positions))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Match at {self.root!r}: {dict(self)}>"


def _is_node(term: Pattern) -> bool:
    return isinstance(term, Op) or (isinstance(term, OneOf) and all(map(_is_node, term.parts)))


class Search:
    """A pattern, compiled. The core matches its structure; the predicates then sift what that finds."""

    def __init__(self, pattern: Pattern) -> None:
        if not isinstance(pattern, Pattern):
            raise TypeError(f"expected a pattern from tfedit.patterns, not {pattern!r}")
        places: dict[Pattern, int] = {}
        stack = [pattern]
        while stack:
            if waiting := [part for part in stack[-1].parts if part not in places]:
                stack.extend(reversed(waiting))
            else:
                places.setdefault(stack.pop(), len(places))
        self.terms = list(places)
        self.positions: dict[str, list[int]] = {}
        for term, position in places.items():
            if term.name is not None:
                self.positions.setdefault(term.name, []).append(position)
        self._tests = [(position, test) for term, position in places.items() for test in term.tests]
        self._matcher = _core.Matcher(
            [(t.name, [places[part] for part in t.parts], t if isinstance(t, Op) else None) for t in places]
        )

    def _failure(self, bindings: Bindings) -> str | None:
        for position, test in self._tests:
            if (tensor := bindings[position]) and not test.holds(tensor.node):
                return f"node '{tensor.node.name}' ({tensor.node.op}) {test.failure}"
        return None

    def find(self, body: Body, root: Node | None = None) -> list[Match]:
        found = self._matcher.find(body, root, bool(self._tests))
        if self._tests:
            by_root = itertools.groupby(found, lambda bindings: bindings[-1])
            firsts = (next((way for way in ways if not self._failure(way)), None) for _, ways in by_root)
            found = [bindings for bindings in firsts if bindings]
        return [Match(self, body, bindings) for bindings in found]

    def why_not(self, body: Body, root: Node) -> str | None:
        failures = [self._failure(bindings) for bindings in self._matcher.find(body, root, True)]
        if not failures:
            return self._matcher.explain(body, root)
        return failures[0] if all(failures) else None


def bodies(body: Body, functions: bool) -> list[Body]:
    """The body and, for a graph, its functions if they are wanted."""
    return [body, *(body._function_bodies() if functions else ())]


def match(body: Body, pattern: Pattern, *, functions: bool = True) -> list[Match]:
    """The first match at each node, in order, and then those in a graph's functions. They may overlap."""
    search = Search(pattern)
    return [found for each in bodies(body, functions) for found in search.find(each)]


def why_not(body: Body, pattern: Pattern, node: Node | Output | str) -> str | None:
    """Why the pattern does not match with this node as its root; `None` if it does."""
    return Search(pattern).why_not(body, body[node])
