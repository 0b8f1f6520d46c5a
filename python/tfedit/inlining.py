"""Inlining function calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from tfedit import _core
from tfedit.errors import EditError

if TYPE_CHECKING:
    from tfedit.body import Ref

Engine: TypeAlias = Literal["native", "grappler"]


class KeptCall(NamedTuple):
    """A call that had to stay one. `function` is the one that it is in, if any."""

    node: str
    function: str | None
    callee: str
    reason: str

    def __str__(self) -> str:
        place = f" in function '{self.function}'" if self.function else ""
        return f"'{self.node}'{place} still calls '{self.callee}': {self.reason}"


class InlineReport(NamedTuple):
    inlined: int
    kept: list[KeptCall]


def uses_grappler(engine: Engine, lower_control_flow: bool) -> bool:
    if engine not in ("native", "grappler"):
        raise EditError(f"engine must be 'native' or 'grappler', not {engine!r}")
    if lower_control_flow and engine == "native":
        raise EditError("only Grappler lowers control flow; pass engine='grappler' too")
    return engine == "grappler"


def inline(
    body: _core.Body,
    engine: Engine,
    calls: Ref | Iterable[Ref] | None,
    outputs: Ref | Iterable[Ref],
    lower_control_flow: bool,
    aggressive: bool,
    max_nodes: int,
) -> InlineReport:
    if not uses_grappler(engine, lower_control_flow):
        inlined, kept = _core.inline_calls(body, calls, outputs, aggressive, max_nodes)
    elif calls is None:
        from tfedit.tf.grappler import optimize_functions

        trip = _core.GrapplerTrip(body, outputs, aggressive, max_nodes, lower_control_flow)
        inlined, kept = trip.finish(optimize_functions(trip.graph_def, trip.fetches, aggressive))
    else:
        raise EditError("Grappler inlines all calls or none; use the native engine to choose")
    return InlineReport(inlined, [KeptCall(*fields) for fields in kept])
