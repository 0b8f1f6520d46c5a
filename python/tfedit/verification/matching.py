"""Which tensors of two models stand for the same inputs and outputs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfedit.errors import EditError, NotFoundError
from tfedit.freezing import choose_signature
from tfedit.graph import Graph
from tfedit.signatures import Composite, Signature, Sparse, TensorName


class Side(NamedTuple):
    """One model's tensors by key. The parts of a sparse or composite value have keys of their own."""

    graph: Graph
    inputs: dict[str, TensorName]
    outputs: dict[str, str | None]
    """None for what only the other model has."""
    composites: dict[str, Sparse | Composite]

    def fetches(self) -> list[str]:
        return [name for name in self.outputs.values() if name]

    def fed(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return {str(name): feeds[key] for key, name in self.inputs.items() if key in feeds}

    def needed_inputs(self) -> list[str]:
        fetched = [self.graph.tensor(name).node for name in self.fetches()]
        needed = {*fetched, *self.graph.ancestors(fetched)}
        return [key for key, name in self.inputs.items() if self.graph.tensor(name).node in needed]


def parts(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each tensor of a signature's value, under the name that freezing gives its node."""
    if isinstance(value, Sparse):
        yield from ((f"{key}/{part}", getattr(value, part)) for part in ("indices", "values", "dense_shape"))
    elif isinstance(value, Composite):
        yield from ((f"{key}/component_{index}", part) for index, part in enumerate(value.components))
    else:
        yield key, value


def match(graphs: tuple[Graph, Graph], signature: str, wanted: list[str] | None) -> list[Side]:
    signatures = [
        g.signatures[choose_signature(g, signature)].copy() if g.signatures else None for g in graphs
    ]
    known = [found for found in signatures if found]
    inputs = {key: name for found in known for key, name in _flat(found.inputs).items()}
    outputs = {key: name for found in known for key, name in _flat(found.outputs).items()}
    if wanted is not None:
        values = {key: value for found in known for key, value in found.outputs.items()}
        keys = [part for key in wanted for part, _ in parts(key, values.get(key))]
    elif known:
        keys = list(outputs)
    else:
        keys = [
            output["name"].removesuffix(":0") for graph in graphs for output in graph.summary()["outputs"]
        ]
    if not keys:
        raise EditError("there are no outputs to compare; name some")

    sides = [
        _side(graph, own, inputs, {key: outputs.get(key) for key in keys})
        for graph, own in zip(graphs, signatures, strict=True)
    ]
    for key in keys:
        if not any(side.outputs[key] for side in sides):
            raise NotFoundError(f"neither model has the output {key!r}")
    return sides


def _flat(values: Mapping[str, Any]) -> dict[str, TensorName]:
    return {part: name for key, value in values.items() for part, name in parts(key, value)}


def _side(
    graph: Graph, own: Signature | None, inputs: Mapping[str, TensorName], outputs: Mapping[str, str | None]
) -> Side:
    found: dict[str, str | None]
    if own:
        fed, named = _flat(own.inputs), _flat(own.outputs)
        # A key of the other signature is missing here, even if some node has that name.
        found = {
            key: named.get(key) or (None if name else _tensor(graph, key)) for key, name in outputs.items()
        }
    else:
        fed = {}
        for key, name in inputs.items():
            by_key = _tensor(graph, _node_name(key))
            is_input = by_key and graph.tensor(by_key).node.op.startswith("Placeholder")
            if tensor := by_key if is_input else _tensor(graph, name):
                fed[key] = _described(graph, tensor)
        found = {key: _find_output(graph, key, name, fed) for key, name in outputs.items()}
    taken = {*fed.values(), *(asset.tensor for asset in graph.assets)}
    for node in graph.find(["Placeholder", "PlaceholderV2"]):
        if f"{node.name}:0" not in taken:
            fed.setdefault(node.name, _described(graph, f"{node.name}:0"))
    composites = {k: v for k, v in (own.inputs if own else {}).items() if isinstance(v, Sparse | Composite)}
    return Side(graph, fed, found, composites)


def _find_output(graph: Graph, key: str, name: str | None, fed: Mapping[str, str]) -> str | None:
    if name is None:
        return _tensor(graph, key)
    # Where an input has the same key, freezing gives that the name.
    node = _node_name(key) + ("_1" if _tensor(graph, _node_name(key)) in fed.values() else "")
    return _tensor(graph, node) or _tensor(graph, name)


def _node_name(key: str) -> str:
    """What freezing calls the node for a key."""
    name = re.sub(r"[^A-Za-z0-9._/-]", "_", key)
    return name if re.match(r"[A-Za-z0-9.]", name) else f"x{name}"


def _tensor(graph: Graph, name: str) -> str | None:
    try:
        tensor = graph.tensor(name)
    except (NotFoundError, EditError):
        return None
    return f"{tensor.node.name}:{tensor.index}"


def _described(graph: Graph, name: str) -> TensorName:
    return TensorName(name, graph.tensor(name).dtype, graph.tensor(name).shape)
