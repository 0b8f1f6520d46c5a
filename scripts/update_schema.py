"""Regenerate rust/core/schema/ from the installed TensorFlow: message descriptors and op list."""

from pathlib import Path

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from tensorflow.core.framework import op_def_pb2, variable_pb2
from tensorflow.core.protobuf import (
    control_flow_pb2,
    queue_runner_pb2,
    saved_model_pb2,
    tensor_bundle_pb2,
    trackable_object_graph_pb2,
)
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.training import checkpoint_state_pb2

SCHEMA = Path(__file__).resolve().parent.parent / "rust" / "core" / "schema"
ROOTS = (
    saved_model_pb2,
    tensor_bundle_pb2,
    trackable_object_graph_pb2,
    variable_pb2,
    control_flow_pb2,
    queue_runner_pb2,
    checkpoint_state_pb2,
)


def descriptors() -> bytes:
    """The root files and all that they import, imports first."""
    result = FileDescriptorSet()

    def add(file: FileDescriptor) -> None:
        if all(known.name != file.name for known in result.file):
            for dependency in file.dependencies:
                add(dependency)
            file.CopyToProto(result.file.add())

    for module in ROOTS:
        add(module.DESCRIPTOR)
    return bytes(result.SerializeToString(deterministic=True))


def op_list() -> bytes:
    """Every registered op, sorted by name, without prose."""
    registered = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    ops = sorted(op_def_pb2.OpList.FromString(registered).op, key=lambda op: op.name)
    for op in ops:
        op.ClearField("summary")
        op.ClearField("deprecation")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
    return bytes(op_def_pb2.OpList(op=ops).SerializeToString(deterministic=True))


if __name__ == "__main__":
    (SCHEMA / "descriptors.pb").write_bytes(descriptors())
    (SCHEMA / "ops.pb").write_bytes(op_list())
