"""The registry of steps, and running a pipeline of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from tfedit._core import Node, Output, Steps
from tfedit.errors import EditError, Error, NotFoundError
from tfedit.transforms.syntax import Call, parse

if TYPE_CHECKING:
    from inspect import Parameter

    from tfedit.graph import Graph

Refs: TypeAlias = Node | Output | str | Iterable[Node | Output | str]
Step = TypeVar("Step", bound=Callable[..., int | None])

_STEPS: dict[str, Callable[..., int | None]] = {}
_ENDS = ("inputs", "outputs")
_UNSUPPORTED = {
    "backport_concatv2",
    "backport_tensor_array_v3",
    "flatten_atrous_conv",
    "freeze_requantization_ranges",
    "fuse_convolutions",
    "fuse_pad_and_conv",
    "fuse_resize_and_conv",
    "fuse_resize_pad_and_conv",
    "insert_logging",
    "quantize_nodes",
    "quantize_weights",
    "round_weights",
    "sparsify_gather",
}


class Report(NamedTuple):
    """What one step did. The node counts are those of the top-level graph."""

    step: str
    changed: int | None
    """How many nodes it changed or removed, functions included; `None` if it does not tell."""
    nodes_before: int
    nodes_after: int
    error: str | None = None
    """Why a step with `ignore_errors=true` was undone."""

    def __str__(self) -> str:
        if self.error is not None:
            return f"{self.step}: skipped: {self.error}"
        changed = "" if self.changed is None else f"{self.changed:,} changed, "
        return f"{self.step}: {changed}{self.nodes_before:,} -> {self.nodes_after:,} nodes"


def register(step: Step, name: str | None = None) -> Step:
    """Makes `step(graph, **options)` available to pipelines, by default under its own name.

    An option comes as its parameter's annotation or default asks: `bool`, `int`, `float`, a list of
    strings, or else a string. Parameters called `inputs` and `outputs` get the pipeline's as names,
    or else those of the signatures.
    """
    name = name or step.__name__
    if not re.fullmatch(r"\w+", name):
        raise EditError(f"{name!r} cannot be the name of a step; give another")
    if name in _STEPS and is_built_in(_STEPS[name]):
        raise EditError(f"'{name}' is a built-in step; give yours another name")
    _STEPS[name] = step
    return step


def is_built_in(step: Callable[..., object]) -> bool:
    return step.__module__.startswith("tfedit.")


def registered() -> dict[str, Callable[..., int | None]]:
    """Every step that a pipeline can name."""
    return dict(sorted(_STEPS.items()))


def _find_step(name: str) -> Callable[..., int | None]:
    if name in _STEPS:
        return _STEPS[name]
    if name in _UNSUPPORTED:
        raise EditError(f"the Graph Transform Tool's step '{name}' is not supported")
    import difflib

    nearest = difflib.get_close_matches(name, _STEPS)
    hint = f"nearest: {', '.join(nearest)}" if nearest else f"there are: {', '.join(registered())}"
    raise NotFoundError(f"no step named '{name}'; {hint}")


def _convert(key: str, texts: list[str], kind: str) -> Any:
    """`kind` is an annotation as it is spelled, since one may name what is not imported."""
    if re.search(r"\b(list|tuple|Sequence|Iterable)\b", kind):
        return texts
    if len(texts) > 1:
        raise EditError(f"the option '{key}' can only be given once")
    readers: dict[str, Callable[[str], Any]] = {
        "bool": lambda text: {"true": True, "1": True, "false": False, "0": False}[text.lower()],
        "float": float,
        "int": int,
    }
    for name, read in readers.items():
        if re.search(rf"\b{name}\b", kind):
            try:
                return read(texts[0])
            except (KeyError, ValueError):
                wanted = "true or false" if name == "bool" else f"of the type {name}"
                raise EditError(f"the option '{key}' must be {wanted}, not {texts[0]!r}") from None
    return texts[0]


class _Stage:
    """A step with its options checked and converted."""

    def __init__(self, call: Call) -> None:
        import inspect

        self.name, self.step, texts = call.step, _find_step(call.step), dict(call.options)
        _, *parameters = inspect.signature(self.step).parameters.values()
        self.ends = [parameter.name for parameter in parameters if parameter.name in _ENDS]
        by_keyword = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        named = {parameter.name: parameter for parameter in by_keyword if parameter.name not in _ENDS}
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
        try:
            self.ignores_errors = _convert("ignore_errors", texts.pop("ignore_errors", ["false"]), "bool")
            self.options = {}
            for key, values in texts.items():
                if key not in named and not takes_any:
                    raise EditError(f"there is no option '{key}'; it takes: {', '.join(named) or 'none'}")
                self.options[key] = _convert(key, values, _kind(named[key]) if key in named else "str")
            if missing := [key for key, p in named.items() if p.default is p.empty and key not in texts]:
                raise EditError(f"give the option '{missing[0]}'")
        except EditError as error:
            raise EditError(f"{self.name}: {error}") from None


def _kind(parameter: Parameter) -> str:
    return str(type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation)


class _End:
    """An input or output of a pipeline. It follows renames, and may name what a later step makes."""

    def __init__(self, ref: Node | Output | str) -> None:
        self.text = ref if isinstance(ref, str) else ref.name
        self.node: Node | None = None
        self.is_gone = self.was_placeholder = False

    def follow(self, graph: Graph) -> None:
        name, colon, port = self.text.removeprefix("^").partition(":")
        if self.node is None or self.node not in graph:
            self.node = graph.get(name) or self.node
        self.is_gone = self.node is not None and self.node not in graph
        if self.node and not self.is_gone:
            self.text = self.node.name + colon + port
            self.was_placeholder |= self.node.op.startswith("Placeholder")
            self.is_gone = self.was_placeholder and self.node.op == "Const"


def as_list(refs: Refs) -> list[Node | Output | str]:
    if isinstance(refs, Mapping):
        raise EditError("give only names here; dtypes and shapes are options of strip_unused_nodes")
    return [refs] if isinstance(refs, Node | Output | str) else list(refs)


def checked_stages(pipeline: str | Iterable[str]) -> list[_Stage]:
    """Refuses a pipeline that no graph could go through."""
    return [_Stage(call) for call in parse(pipeline if isinstance(pipeline, str) else " ".join(pipeline))]


def transform(
    graph: Graph, pipeline: str | Iterable[str], inputs: Refs = (), outputs: Refs = ()
) -> list[Report]:
    """Runs steps, as in `"strip_unused_nodes remove_nodes(op=Identity)"`, and reports on each.

    `inputs` and `outputs` are the tensors that will be fed and fetched; signatures count without
    being named. If a step fails, all are undone, unless it has `ignore_errors=true`.
    """
    stages = checked_stages(pipeline)
    ends = {"inputs": [*map(_End, as_list(inputs))], "outputs": [*map(_End, as_list(outputs))]}

    def current(role: str) -> list[str]:
        for end in ends[role]:
            end.follow(graph)
        # A step may use an input up, as `set` does, but an output that is gone is an error.
        return [end.text for end in ends[role] if role == "outputs" or not end.is_gone]

    with graph.transaction():
        reports = [_run_stage(graph, stage, {role: current(role) for role in _ENDS}) for stage in stages]
        for name in current("inputs") + current("outputs"):
            graph[name.partition(":")[0]]  # A name that no step looked at must still be right.
    return reports


def _signature_names(graph: Graph, role: str) -> list[str]:
    """The dense tensors among the signatures' inputs or outputs."""
    values = (value for signature in graph.signatures.values() for value in getattr(signature, role).values())
    return list(dict.fromkeys(str(value) for value in values if isinstance(value, str)))


def _run_stage(graph: Graph, stage: _Stage, ends: Mapping[str, list[str]]) -> Report:
    before = len(graph)
    if not is_built_in(stage.step):
        ends = {role: ends[role] or _signature_names(graph, role) for role in stage.ends}
    try:
        with graph.transaction():
            changed = stage.step(graph, **stage.options, **{role: ends[role] for role in stage.ends})
            # Otherwise a later step may still mend the nodes, as rename_attribute does after rename_op.
            if stage.ignores_errors:
                Steps(graph).verify()
    except Exception as error:
        if stage.ignores_errors:
            return Report(stage.name, 0, before, before, str(error))
        if isinstance(error, Error):
            error.args = (f"{stage.name}: {error}",)
        raise
    return Report(stage.name, changed if isinstance(changed, int) else None, before, len(graph))
