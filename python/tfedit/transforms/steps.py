"""The built-in steps. Their names and options are the Graph Transform Tool's, where it has them.

Each works inside functions too, spares `inputs`, `outputs` and whatever a signature names, and
returns how many nodes it changed or removed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfedit._core import Steps, pin_inputs
from tfedit.errors import EditError
from tfedit.transforms.pipeline import Refs, Report, as_list, register, transform
from tfedit.values import parse_literal

if TYPE_CHECKING:
    from tfedit.graph import Graph

_CPP_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}


@register
def strip_unused_nodes(
    graph: Graph,
    *,
    inputs: Refs = (),
    outputs: Refs = (),
    type: Any = None,
    shape: Any = None,
    name: Sequence[str] = (),
    type_for_name: Sequence[Any] = (),
    shape_for_name: Sequence[Any] = (),
) -> int:
    """Keeps only what the outputs need, and makes each input a Placeholder.

    A new Placeholder has the dtype and shape given for its `name`, or else `type` and `shape`, or
    else those that the graph records. An input that is a Placeholder already stays as it is.
    """
    if any(values and len(values) != len(name) for values in (type_for_name, shape_for_name)):
        raise EditError("give a type_for_name, a shape_for_name or both for every name")
    named = [graph.tensor(tensor) for tensor in name]
    dtypes, shapes = (dict(zip(named, values, strict=False)) for values in (type_for_name, shape_for_name))
    cuts = [
        (tensor, _dtype(dtypes.get(tensor, type)), _shape(shapes.get(tensor, shape)))
        for tensor in map(graph.tensor, as_list(inputs))
    ]
    return Steps(graph, None, outputs).strip_unused_nodes(cuts)


def _dtype(given: Any) -> Any:
    return _CPP_DTYPES.get(given, given) if isinstance(given, str) else given


def _shape(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    sizes = re.findall(r"[^\s,\[\]]+", given)
    if not all(re.fullmatch(r"\d{1,18}|-1|\?|None", size) for size in sizes):
        raise EditError(f'{given!r} is not a shape; expected one such as "-1,224,224,3"')
    return [int(size) if size.isdigit() else None for size in sizes]


@register
def remove_nodes(
    graph: Graph, op: str | Iterable[str], max_inputs: int = 1, *, inputs: Refs = (), outputs: Refs = ()
) -> int:
    """Removes nodes of these ops, and gives their consumers their first input."""
    return Steps(graph, inputs, outputs).remove_nodes(op, max(max_inputs, 0))


@register
def remove_training_nodes(graph: Graph, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Removes Identity, StopGradient, PreventGradient and CheckNumerics nodes."""
    return Steps(graph, inputs, outputs).remove_training_nodes()


@register
def remove_control_dependencies(graph: Graph, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Drops the control edges that the graph can run without."""
    return Steps(graph, inputs, outputs).remove_control_dependencies()


@register
def remove_device(graph: Graph) -> int:
    """Clears every node's device."""
    return set_device(graph, "")


@register
def set_device(graph: Graph, device: str, if_default: bool = False) -> int:
    """Puts every node on a device; with `if_default`, only those that have none."""
    return Steps(graph).set_device(device, if_default)


@register
def remove_attribute(graph: Graph, attribute_name: str, op_name: str | None = None) -> int:
    """Removes an attribute from all nodes, or from those of one op."""
    return Steps(graph).remove_attribute(attribute_name, None if op_name == "*" else op_name)


@register
def rename_attribute(
    graph: Graph, old_attribute_name: str, new_attribute_name: str, op_name: str | None = None
) -> int:
    """Renames an attribute of all nodes, or of those of one op."""
    op = None if op_name == "*" else op_name
    return Steps(graph).rename_attribute(old_attribute_name, new_attribute_name, op)


@register
def rename_op(graph: Graph, old_op_name: str, new_op_name: str) -> int:
    """Makes every node of one op a node of another."""
    return Steps(graph).rename_op(old_op_name, new_op_name)


@register
def rename_node(graph: Graph, old_node_name: str, new_node_name: str) -> int:
    """Renames one top-level node."""
    graph.rename(old_node_name, new_node_name)
    return int(old_node_name != new_node_name)


@register
def rename_scope(graph: Graph, old: str, new: str) -> int:
    """Moves the top-level nodes under one scope to another."""
    return graph.rename_scope(old, new)


@register
def add_default_attributes(graph: Graph) -> int:
    """Spells out the attributes that were left to their defaults."""
    return Steps(graph).add_default_attributes()


@register
def strip_default_attributes(graph: Graph) -> int:
    """Drops the attributes that have their default value, which an older runtime may not know."""
    return Steps(graph).strip_default_attributes()


@register
def merge_duplicate_nodes(graph: Graph, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Keeps one of each set of stateless nodes with the same op, attributes and inputs."""
    return Steps(graph, inputs, outputs).merge_duplicate_nodes()


@register
def sort_by_execution_order(graph: Graph) -> int:
    """Writes each node after its inputs."""
    return Steps(graph).sort_by_execution_order()


@register
def obfuscate_names(graph: Graph, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Gives all nodes but the inputs and outputs short, meaningless names."""
    return Steps(graph, inputs, outputs).obfuscate_names()


@register
def fold_constants(
    graph: Graph, clear_output_shapes: bool = False, *, inputs: Refs = (), outputs: Refs = ()
) -> int:
    """Computes the elementwise, cast and shape ops whose inputs are constants."""
    with graph.transaction():
        if clear_output_shapes:
            remove_attribute(graph, "_output_shapes")
        return Steps(graph, inputs, outputs).fold_constants()


@register
def fold_batch_norms(graph: Graph, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Folds batch normalization, fused or spelled out, into the convolution or MatMul before it."""
    return Steps(graph, inputs, outputs).fold_batch_norms()


fold_old_batch_norms = register(fold_batch_norms, "fold_old_batch_norms")


@register
def inline(graph: Graph, aggressive: bool = False, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Replaces calls by their functions' bodies; `Graph.inline` also tells which calls stay."""
    return graph.inline(outputs=as_list(inputs) + as_list(outputs), aggressive=aggressive).inlined


inline_partitionedcall = register(inline, "inline_partitionedcall")


@register
def set(graph: Graph, values: Mapping[Any, Any] | None = None, /, **named: Any) -> int:
    """Pins inputs to constants, as in set(training=false), and removes the branches that are then dead.

    An input is a tensor or the key of a signature's input. A `str` is read as on the command line.
    """
    keys = {
        key: tensor for signature in graph.signatures.values() for key, tensor in signature.inputs.items()
    }
    pins = []
    for key, value in {**(values or {}), **named}.items():
        tensor = graph.tensor(keys.get(key, key))
        if isinstance(value, str):
            is_word = tensor.dtype == "string" and not value.startswith("[")
            value = value.encode() if is_word else parse_literal(value)
        pins.append((tensor, value))
    return len(pins) + pin_inputs(graph, pins)


@register
def optimize_for_inference(graph: Graph, *, inputs: Refs = (), outputs: Refs = ()) -> int:
    """Runs the steps that leave the outputs as they are, in the order in which they help each other."""
    return sum(report.changed or 0 for report in run_inference_steps(graph, inputs, outputs))


def run_inference_steps(graph: Graph, inputs: Refs = (), outputs: Refs = ()) -> list[Report]:
    """Makes the graph smaller and faster without changing its outputs, and reports on each step.

    Without `outputs` or a signature, every node that nothing uses counts as an output.
    """
    outputs = as_list(outputs)
    strip = ["strip_unused_nodes"] if Steps(graph, None, outputs).knows_outputs() else []
    rewrites = ["remove_training_nodes", "fold_constants", "fold_batch_norms", "merge_duplicate_nodes"]
    return transform(graph, [*strip, "inline", *rewrites, *strip, "sort_by_execution_order"], inputs, outputs)
