"""Running a model once, in a Session of its own."""

import os
import pathlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfedit import _core
from tfedit.errors import EditError
from tfedit.freezing import choose_signature, open_source
from tfedit.graph import Graph
from tfedit.storage import SAVED_MODEL_NAMES
from tfedit.tf.loader import tensorflow

PURPOSE = "verify"
TABLE_INITIALIZERS = [
    f"{op}{version}"
    for op in ("InitializeTable", "InitializeTableFromTextFile", "LookupTableImport")
    for version in ("", "V2")
]


class Model(NamedTuple):
    graph: Graph
    label: str
    folder: pathlib.Path | None
    """A SavedModel's. TensorFlow then restores it, so that no fault of tfedit's is on both sides."""
    saver: Any

    def init_ops(self, fetches: list[str]) -> list[str]:
        """A bare graph does not say what to run first, but a static table has one way to be filled."""
        graph = self.graph
        if graph.init_ops:
            return graph.init_ops
        needed = set(graph.ancestors([graph.tensor(name).node for name in fetches]))
        fills = (node for node in graph.find(TABLE_INITIALIZERS) if node.inputs and node not in needed)
        tables = ((node.name, node.inputs[0].node) for node in fills)
        return [name for name, table in tables if table in needed and table.op.startswith("HashTable")]

    def setup_ops(self, fetches: list[str]) -> list[str]:
        """All of the model's nodes that are run before the outputs."""
        restored = (
            [self.saver.restore_op_name] if self.saver else [*self.graph.variables, *self.saved_tables()]
        )
        return [*restored, *self.init_ops(fetches)]

    def saved_tables(self) -> list[str]:
        return [table.name for table in self.graph.tables if table.is_saved]


def open_model(source: Any, label: str, signature: str) -> Model:
    graph = open_source(source, None, None)
    if graph.has_object_graph and graph.signatures:
        graph = Graph(_core.bind_captures(graph, choose_signature(graph, signature)))
    tensorflow(PURPOSE)
    if isinstance(source, str | os.PathLike):
        path = pathlib.Path(source)
        folder = path.parent if path.name in SAVED_MODEL_NAMES else path
        if (folder / "variables" / "variables.index").is_file() and graph.tags:
            from tensorflow.python.saved_model.loader_impl import SavedModelLoader

            meta_graph = SavedModelLoader(str(folder)).get_meta_graph_def_from_tags(graph.tags)
            if meta_graph.saver_def.restore_op_name:
                return Model(graph, label, folder, meta_graph.saver_def)
    return Model(graph, label, None, None)


def find_device(name: str) -> str:
    """The full name of a device such as `cpu`, `GPU:1` or `/device:GPU:0`, if it exists."""
    present = [device.name for device in tensorflow(PURPOSE).config.list_logical_devices()]
    kind, _, index = name.upper().removeprefix("/").removeprefix("DEVICE:").partition(":")
    full = f"/device:{kind}:{index or 0}"
    if full not in present:
        raise EditError(f"TensorFlow has no device {name!r} here, only {', '.join(present)}")
    return full


def run(
    model: Model, feeds: Mapping[str, Any], fetches: Mapping[str, str], device: str
) -> dict[str, NDArray[Any]]:
    tf, graph = tensorflow(PURPOSE), model.graph.copy()
    if not fetches:
        return {}
    for body in graph, *graph.functions.values():
        body.clear_devices()
    graph_def = graph.to_proto()
    assets = {asset.tensor: str(asset.path) for asset in graph.assets if asset.path}
    # Ops without a kernel for the device, such as those on strings, fall back on the CPU.
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    try:
        with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session(config=config) as session:
            tf.import_graph_def(graph_def, name="")
            if model.folder:
                prefix = str(model.folder / "variables" / "variables")
                session.run(model.saver.restore_op_name, {**assets, model.saver.filename_tensor_name: prefix})
            else:
                _restore(session, model)
            session.run(model.init_ops(list(fetches.values())), assets)
            results = session.run({key: str(name) for key, name in fetches.items()}, {**assets, **feeds})
    except (tf.errors.OpError, ValueError, TypeError) as error:
        reason = getattr(error, "message", str(error)).partition("\n\nOriginal stack trace")[0]
        raise EditError(
            f"TensorFlow could not run the {model.label} model on these inputs: {reason}"
        ) from error
    return {
        key: np.asarray(value, object if isinstance(value, bytes) else None) for key, value in results.items()
    }


def _restore(session: Any, model: Model) -> None:
    """Values are fed, so they are not bound by the size limit of a GraphDef."""
    tf, graph = tensorflow(PURPOSE), model.graph
    steps, feeds = [], {}

    def fed(value: Any, dtype: Any) -> Any:
        placeholder = tf.compat.v1.placeholder(dtype)
        feeds[placeholder] = value
        return placeholder

    for name in graph.variables:
        handle = session.graph.get_tensor_by_name(f"{name}:0")
        value = fed(graph.variables[name], handle.op.get_attr("dtype"))
        if handle.dtype == tf.resource:
            steps.append(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
        else:
            steps.append(tf.raw_ops.Assign(ref=handle, value=value, validate_shape=False).op)
    for name in model.saved_tables():
        handle, (keys, values) = session.graph.get_tensor_by_name(f"{name}:0"), graph.read_table(name)
        fill = tf.raw_ops.LookupTableImportV2 if handle.dtype == tf.resource else tf.raw_ops.LookupTableImport
        steps.append(fill(table_handle=handle, keys=fed(keys, keys.dtype), values=fed(values, values.dtype)))
    session.run(steps, feeds)
