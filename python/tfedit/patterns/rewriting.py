"""Replacing a pattern's matches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from tfedit import _core
from tfedit._core import Node, Output
from tfedit.errors import LimitError
from tfedit.patterns.matching import Match, Search, bodies
from tfedit.patterns.terms import Pattern

if TYPE_CHECKING:
    from tfedit.body import Body

# A rewrite that is repeated until nothing matches may grow a body this many times over.
MOST_GROWTH = 100

Replacement: TypeAlias = Callable[["Body", Match], Any]


class _Declined(Exception):
    """Rolls back what a replacement built before it returned None."""


def rewrite(
    body: Body,
    pattern: Pattern,
    replace: Replacement,
    *,
    repeat: bool = False,
    max_rounds: int = 1000,
    outputs: Node | Output | str | Iterable[Node | Output | str] = (),
    functions: bool = True,
) -> int:
    """Calls `replace(body, match)` for each match, in a graph's functions too, and returns how many changed.

    It returns what the root's output becomes (a tensor or a value, or a tuple for several outputs),
    `True` if it has edited the match itself, or `None` to leave that alone. Matched nodes go once
    nothing uses them, but `outputs`, signatures and unused nodes keep their names. With `repeat`,
    this goes on until nothing changes. If anything raises, all is undone.
    """
    search, total = Search(pattern), 0
    kept = [
        body.tensor(name).node.name if isinstance(name, str) and ":" in name else body[name].name
        for name in ([outputs] if isinstance(outputs, Node | Output | str) else outputs)
    ]
    with body.transaction():
        for each in bodies(body, functions):
            largest, spared = MOST_GROWTH * max(len(each), 1000), kept if each is body else []
            for rounds in itertools.count(1):
                count = sum(_rewrite_at(m.root, each, search, replace, spared) for m in search.find(each))
                total += count
                if not (repeat and count):
                    break
                if rounds > max_rounds or len(each) > largest:
                    raise LimitError(
                        f"the rewrite still matches after {rounds} rounds, at {len(each):,} nodes, and was"
                        " undone; return None where there is nothing to change, or raise max_rounds"
                    )
    return total


def _rewrite_at(root: Node, body: Body, search: Search, replace: Replacement, kept: list[str]) -> bool:
    # Earlier replacements may have changed what was matched.
    for match in search.find(body, root):
        first_new, nodes = _core.id_limit(body), match.nodes
        try:
            with body.transaction():
                result = replace(body, match)
                if result is None:
                    raise _Declined
                if result is not True:
                    _core.substitute(body, root, nodes, _tensors(body, root, result), first_new, kept)
        except _Declined:
            return False
        return True
    return False


def _tensors(body: Body, root: Node, result: Any) -> list[Node | Output | str | None]:
    """What each output of the root becomes."""
    outputs = root.outputs
    if isinstance(result, Node) and 1 < len(outputs) == len(result.outputs):
        return list(result.outputs)
    results = result if isinstance(result, tuple) else (result,)
    dtypes = itertools.chain((output.dtype for output in outputs), itertools.repeat(None))
    return [
        item if isinstance(item, Node | Output | str | None) else body.const(item, dtype=dtype)
        for item, dtype in zip(results, dtypes, strict=False)
    ]
