"""Freezing a model into a graph that stands alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfedit import _core
from tfedit.body import Ref
from tfedit.errors import EditError, Error
from tfedit.graph import Graph, Path, load
from tfedit.inlining import Engine, uses_grappler

if TYPE_CHECKING:
    from numpy.typing import NDArray

State: TypeAlias = Literal["refuse", "io", "keep"]

DEFAULT_SIGNATURE = "serving_default"


class FrozenGraph(Graph):
    """What `freeze` returns: a Graph, and what there is to say of it."""

    __slots__ = ("initial_state", "notes")

    initial_state: dict[str, NDArray[Any]]
    """With `state="io"`, the first value to feed for each key that is both an input and an output."""
    notes: list[str]
    """The writes that were dropped, and the like."""


def freeze(
    source: Any,
    signature: str = DEFAULT_SIGNATURE,
    outputs: Ref | Iterable[Ref] | None = None,
    checkpoint: Path | None = None,
    set: Mapping[Any, Any] | None = None,
    state: State = "refuse",
    *,
    tags: str | Iterable[str] | None = None,
    variables: Ref | Iterable[Ref] | None = None,
    spare: Ref | Iterable[Ref] | None = None,
    keep_devices: bool = False,
    engine: Engine = "native",
    lower_control_flow: bool = False,
    aggressive: bool = True,
) -> FrozenGraph:
    """One signature, or some `outputs`, of a model as an inlined and pruned graph with constant weights.

    `source` is whatever `load` takes, a Graph, which stays as it is, or a ConcreteFunction. `set`
    pins inputs to values. A variable whose value carries over between calls is refused, unless
    `state` makes it an input and output (`"io"`) or has it initialise itself (`"keep"`). So do the
    variables in `spare`, or all that are not among `variables`. Without `aggressive`, functions
    marked `_noinline` stay calls.

    The weights stay in the checkpoint until the result is saved.
    """
    if variables is not None and spare is not None:
        raise EditError("give either the variables to freeze or those to spare")
    model = open_source(source, tags, checkpoint)
    target = choose_signature(model, signature) if outputs is None else _names(outputs)
    keys = model.signatures[target].inputs if isinstance(target, str) else {}
    pins = [(_name(keys.get(key, key)), value) for key, value in (set or {}).items()]
    if uses_grappler(engine, lower_control_flow):
        model = model.copy()
        model.inline(
            "grappler",
            outputs=[*(() if isinstance(target, str) else target), *dict(pins)],
            aggressive=aggressive,
        )

    chosen = _names(variables if variables is not None else spare or ()), variables is not None
    store, initial_state, notes = _core.freeze_graph(
        model, target, pins, state, chosen, (keep_devices, aggressive)
    )
    frozen = FrozenGraph(store)
    frozen.initial_state, frozen.notes = dict(initial_state), notes
    if lower_control_flow:
        frozen.inline("grappler", lower_control_flow=True)
    if notes:
        import logging

        for note in notes:
            logging.getLogger("tfedit").warning("%s", note.encode("unicode_escape").decode())
    return frozen


def obstacles(model: Graph) -> dict[str, str]:
    """For each signature that `freeze` would refuse by default, the reason. No weights are read."""
    found = {}
    for name in model.signatures:
        try:
            _core.freeze_graph(model, name, [], "refuse", ([], False), (False, True))
        except Error as error:
            found[name] = str(error)
    return found


def open_source(source: Any, tags: str | Iterable[str] | None, checkpoint: Path | None) -> Graph:
    if hasattr(source, "captured_inputs"):
        from tfedit.tf.live import capture

        return capture(source)
    if not isinstance(source, Graph):
        return load(source, tags, lazy=True, checkpoint=checkpoint)
    if checkpoint is None:
        return source
    attached = source.copy()
    _core.attach_checkpoint(attached, checkpoint)
    return attached


def choose_signature(model: Graph, name: str) -> str:
    names = list(model.signatures)
    if not names:
        likely = ", ".join(repr(output["name"]) for output in model.summary()["outputs"][:8])
        raise EditError(
            f"the graph has no signature, so name its outputs; likely ones are {likely or 'none'}"
        )
    return names[0] if name == DEFAULT_SIGNATURE and len(names) == 1 else name


def _name(item: Any) -> str:
    """By name, a node is found in a copy of its graph too."""
    if not isinstance(item, Ref):
        raise EditError(f"expected a node, a dense tensor or its name, not {item!r}")
    return item if isinstance(item, str) else item.name


def _names(items: Ref | Iterable[Ref]) -> list[str]:
    return [_name(item) for item in ([items] if isinstance(items, Ref) else items)]
