"""The parts that patterns are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from types import EllipsisType
from typing import Any, NamedTuple

from tfedit._core import Node, attr_or_default
from tfedit.errors import EditError


class Test(NamedTuple):
    """A condition on a node that only Python can decide."""

    holds: Callable[[Node], object]
    failure: str


class Pattern:
    """Any tensor. A pattern that appears twice, or a name that does, stands for one tensor."""

    def __init__(self, name: str | None = None, parts: Iterable[Pattern | str] = ()) -> None:
        self.name = name
        self.parts = [_as_pattern(part) for part in parts]
        self.tests: list[Test] = []

    def __or__(self, other: Pattern | str) -> OneOf:
        return OneOf(self, other)


class OneOf(Pattern):
    """The first of the options with which the whole pattern matches. `a | b` makes one too."""

    def __init__(self, first: Pattern | str, *others: Pattern | str, name: str | None = None) -> None:
        super().__init__(name, (first, *others))


class Op(Pattern):
    """A node of an op, of one of several (`"Add|AddV2"` or a list), or of any (`"*"`).

    Each input is a pattern, a name to capture any tensor under, or `"*"`; a last `...` allows more,
    as does giving none. Each of `attrs` is a value, a set of values or a predicate. `where` is a
    predicate on the node. The inputs of a commutative op match in any order, unless `commutative`
    says otherwise. `port` is the output that must be taken, or `None` for any. With `single_use`,
    nothing else may use the node.
    """

    def __init__(
        self,
        op: str | Iterable[str],
        *inputs: Pattern | str | EllipsisType,
        name: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        where: Callable[[Node], object] | None = None,
        commutative: bool | None = None,
        port: int | None = 0,
        single_use: bool = False,
    ) -> None:
        if ... in inputs[:-1]:
            raise EditError("... can only stand for the last inputs of an op")
        super().__init__(name, (part for part in inputs if part is not ...))
        ops = [part.strip() for part in op.split("|")] if isinstance(op, str) else list(op)
        if not ops or not all(ops):
            raise EditError(f"{op!r} names no op; '*' stands for any")
        self.ops = [] if "*" in ops else ops
        self.is_open = not inputs or inputs[-1] is ...
        self.commutative, self.port, self.single_use = commutative, port, single_use
        self.attr_values: list[tuple[str, list[Any]]] = []
        for key, wanted in (attrs or {}).items():
            # A type, such as `np.float32`, is a value although it can be called.
            if callable(wanted) and not isinstance(wanted, type):
                self.tests.append(_attr_test(key, wanted))
            else:
                self.attr_values.append((key, list(wanted) if isinstance(wanted, Set) else [wanted]))
        if where:
            self.tests.append(Test(where, "fails its `where` test"))


class Const(Op):
    """A constant. `value` is an array that it equals, one value for all its elements, or a predicate."""

    def __init__(self, name: str | None = None, *, value: Any = None, single_use: bool = False) -> None:
        super().__init__(("Const", "HostConst"), name=name, single_use=single_use)
        if value is not None:
            holds = value if callable(value) else lambda array: _equals(array, value)
            self.tests.append(Test(lambda node: holds(node.value), "does not have the wanted value"))


def _as_pattern(part: object) -> Pattern:
    if isinstance(part, Pattern):
        return part
    if isinstance(part, str):
        return Pattern(None if part == "*" else part)
    raise TypeError(
        f"expected a pattern or a name to capture, not {part!r}; for a value, use Const(value=...)"
    )


def _attr_test(key: str, predicate: Callable[[Any], object]) -> Test:
    def holds(node: Node) -> object:
        found = attr_or_default(node, key)
        return found and predicate(found[0])

    return Test(holds, f"does not have a wanted value for the attribute '{key}'")


def _equals(array: Any, value: Any) -> bool:
    import numpy as np

    wanted = np.asarray(value.encode() if isinstance(value, str) else value)
    if wanted.dtype.kind == "f" and array.dtype.kind not in "biuO":
        wanted = wanted.astype(array.dtype)
    return bool(wanted.shape in ((), array.shape) and array.size and np.all(array == wanted))
