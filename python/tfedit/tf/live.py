"""A ConcreteFunction as a model: its graph, a signature, and the present values of what it captures."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from tfedit import _core
from tfedit._core import Node
from tfedit.errors import EditError
from tfedit.freezing import DEFAULT_SIGNATURE
from tfedit.graph import Graph, load
from tfedit.signatures import Composite, Signature, Sparse, TensorName, Value
from tfedit.tf.loader import tensorflow
from tfedit.tf.resources import Contents, Table, Variable, read_resource
from tfedit.values import shape_dims

PURPOSE = "a live function"


def capture(function: Any) -> Graph:
    """A model with the function as its `serving_default` signature. Weights stay out of the GraphDef."""
    return capture_with_outputs(function)[0]


def capture_with_outputs(function: Any) -> tuple[Graph, list[str]]:
    """Also the names of the tensors that the function returns, in order."""
    tf = tensorflow(PURPOSE)
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        raise EditError(
            f"expected a ConcreteFunction, not {type(function).__name__}; call get_concrete_function first"
        )
    if not tf.executing_eagerly():
        raise EditError("a live function can only be read while TensorFlow executes eagerly")
    inputs = explicit_inputs(function)
    for tensor in inputs:
        if tensor.dtype == tf.resource:
            raise EditError(f"the argument '{tensor.op.name}' is a resource; have the function capture it")
    results = list(_results(function))
    # Taking a gradient appends intermediate values to a function's outputs.
    outputs = function.outputs[: sum(len(_components(leaf)) for _, leaf in results)]
    if not outputs:
        raise EditError("the function returns no tensor, so there is nothing to freeze")

    graph = load(function.graph.as_graph_def())
    effects = [op.name for op in function.graph.control_outputs]
    names = [_after(graph, tensor.name, effects) for tensor in outputs]
    graph.signatures[DEFAULT_SIGNATURE] = Signature(
        _side(_arguments(function), map(_described, inputs)),
        _side(results, map(_described, outputs, names)),
    )
    _embed_shared_resources(graph)
    _embed_captures(graph, function)
    return graph, names


def explicit_inputs(function: Any) -> list[Any]:
    """The placeholders that a caller feeds. Those for captures come after them."""
    return list(function.inputs[: len(function.inputs) - len(function.captured_inputs)])


def wrap(graph: Graph, inputs: list[str], outputs: list[str]) -> Any:
    """The graph as a ConcreteFunction."""
    tf = tensorflow(PURPOSE)
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph.to_proto(), name=""), [])
    return imported.prune(inputs, outputs)


def _leaves(structure: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The tensors, composite tensors and their specs in a nested structure, each with its path."""
    tf = tensorflow(PURPOSE)
    paths = tf.__internal__.nest.yield_flat_paths(structure)
    for path, leaf in zip(paths, tf.nest.flatten(structure), strict=True):
        if isinstance(leaf, tf.Tensor | tf.TypeSpec | tf.TensorArray | tf.__internal__.CompositeTensor):
            yield path, leaf


def _components(leaf: Any) -> list[Any]:
    return list(tensorflow(PURPOSE).nest.flatten(leaf, expand_composites=True))


def _arguments(function: Any) -> list[tuple[str, Any]]:
    """Each input's key and spec, in the order of the function's placeholders."""
    positional, keywords = function.structured_input_signature or ((), dict[str, Any]())
    named = zip(function.function_type.parameters, positional or (), strict=False)
    found = []
    for name, argument in [*named, *sorted(keywords.items())]:
        for path, spec in _leaves(argument):
            own = getattr(spec, "name", None) if path or name not in keywords else None
            found.append((own or "/".join(map(str, [name, *path])), spec))
    inputs = explicit_inputs(function)
    # A function that was pruned from a graph has placeholders, but no parameters.
    is_whole = sum(len(_components(spec)) for _, spec in found) == len(inputs)
    return found if is_whole else [(tensor.op.name, tensor) for tensor in inputs]


def _results(function: Any) -> Iterator[tuple[str, Any]]:
    """Keys are as in a SavedModel: those of a mapping, or else `output_0` and so on."""
    structure = function.structured_outputs
    for path, leaf in _leaves(function.outputs if structure is None else structure):
        first, *rest = path or (0,)
        yield "/".join(map(str, [first if isinstance(first, str) else f"output_{first}", *rest])), leaf


def _described(tensor: Any, name: str | None = None) -> TensorName:
    return TensorName(name or tensor.name, tensor.dtype, shape_dims(tensor.shape))


def _side(leaves: Iterable[tuple[str, Any]], tensors: Iterator[TensorName]) -> dict[str, Value]:
    from tensorflow.python.saved_model.nested_structure_coder import encode_structure

    tf, side = tensorflow(PURPOSE), dict[str, Value]()
    for key, leaf in leaves:
        parts = list(itertools.islice(tensors, len(_components(leaf))))
        spec = leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)
        value: Value
        if isinstance(spec, tf.TensorSpec | tf.TensorArraySpec):
            value = parts[0]
        elif isinstance(spec, tf.SparseTensorSpec):
            value = Sparse(parts[0], parts[1], parts[2], shape_dims(spec.shape))
        else:
            value = Composite(parts, encode_structure(spec).type_spec_value.SerializeToString())
        side[_free_name(key, side)] = value
    return side


def _free_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{count}" for count in itertools.count(1))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def _after(graph: Graph, tensor: str, effects: list[str]) -> str:
    """The tensor once the function's control outputs have run, under its own name if that can be."""
    node = graph.tensor(tensor).node
    awaited = [name for name in effects if name != node.name]
    if not awaited:
        return tensor
    if node.op != "Identity" or node.consumers or node.control_consumers:
        node = graph.add("Identity", [tensor], name=_free_name(f"{node.name}/after_effects", graph))
    graph.add_control_input(node, awaited)
    return f"{node.name}:0"


def _embed_captures(graph: Graph, function: Any) -> None:
    tf = tensorflow(PURPOSE)
    variables = [
        part for variable in function.graph.variables for part in getattr(variable, "values", [variable])
    ]
    labels = {id(variable.handle): variable.name for variable in variables}
    captured, made = function.captured_inputs, dict[int, Node]()
    placeholders = function.inputs[len(function.inputs) - len(captured) :]
    for placeholder, value in zip(placeholders, captured, strict=True):
        old = graph[placeholder.op.name]
        tensor = value.handle if isinstance(value, tf.Variable) else value
        if not isinstance(tensor, tf.__internal__.EagerTensor) or tensor.dtype == tf.variant:
            raise EditError(f"the capture '{old.name}' has no value that a graph can hold; make it inside")
        if id(tensor) not in made:
            label = labels.get(id(tensor), old.name).removesuffix(":0")
            name = _free_name(re.sub(r"^[^A-Za-z0-9.]|[^\w./-]", "x", label, flags=re.ASCII), graph)
            made[id(tensor)] = (
                _add_resource(graph, name, read_resource(tensor, f"the capture '{old.name}'"))
                if tensor.dtype == tf.resource
                else graph.const(tensor.numpy(), name, tensor.dtype)
            )
        _replace(graph, old, made[id(tensor)], keep_name=id(tensor) not in labels)


def _embed_shared_resources(graph: Graph) -> None:
    """A function loaded from a TF1 model finds its tables and reference variables by name."""
    tf = tensorflow(PURPOSE)
    for node in graph.find(["VariableV2", "Variable"]):
        alone = graph.extract(node)
        read = alone.add("Identity", [node.name], attrs={"T": node.attrs["dtype"]})
        try:
            graph.variables[node] = wrap(alone, [], [f"{read.name}:0"])()[0].numpy()
        except tf.errors.OpError as error:
            raise EditError(f"the variable '{node.name}' has no value: {error.message}") from error
    for node in (graph[table.name] for table in graph.tables if table.op.endswith("V2")):
        is_filled = any(user.op.startswith(("Initialize", "LookupTableImport")) for user in node.consumers)
        if node.attrs.get("shared_name") and not is_filled:
            (handle,) = wrap(graph.extract(node), [], [f"{node.name}:0"])()
            contents = read_resource(handle, f"the table '{node.name}'")
            _replace(graph, node, _add_resource(graph, _free_name(node.name, graph), contents), True)


def _add_resource(graph: Graph, name: str, contents: Contents) -> Node:
    match contents:
        case Variable(dtype, shape, value):
            node = graph.add("VarHandleOp", None, name, {"dtype": dtype, "shape": shape, "shared_name": name})
            graph.variables[node] = value
        case Table(keys, values):
            attrs = {"key_dtype": keys.dtype, "value_dtype": values.dtype, "shared_name": name}
            if values.shape.rank > 1:
                attrs["value_shape"] = shape_dims(values.shape[1:])
            # The freezer makes it a static table unless the function writes to it.
            op = "MutableHashTableOfTensorsV2" if "value_shape" in attrs else "MutableHashTableV2"
            node = graph.add(op, None, name, attrs)
            _core.set_table(graph, node, keys.numpy(), values.numpy())
    return node


def _replace(graph: Graph, old: Node, new: Node, keep_name: bool) -> None:
    name = old.name
    graph.replace_uses(old, new, whole_node=True)
    graph.remove(old)
    if keep_name:
        graph.rename(new, name)
