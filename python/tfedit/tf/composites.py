"""Sparse and ragged values, as the arrays that a signature takes for them."""

from typing import Any, cast

from tfedit.errors import EditError
from tfedit.signatures import Composite, Sparse
from tfedit.tf.loader import tensorflow
from tfedit.values import DType, shape_dims

PURPOSE = "verify"


def components(value: Any) -> list[Any]:
    return list(tensorflow(PURPOSE).nest.flatten(value, expand_composites=True))


def composite_type(key: str, value: Any) -> tuple[DType, list[int | None] | None]:
    """The dtype and the shape of the whole."""
    if isinstance(value, Sparse):
        return cast(Any, value.values).dtype, shape_dims(value.shape)
    spec = _spec(value)
    if not isinstance(spec, tensorflow(PURPOSE).RaggedTensorSpec):
        raise EditError(f"the input {key!r} is a {spec.value_type.__name__}, so give its value")
    return DType(spec.dtype.name), shape_dims(spec.shape)


def from_dense(dense: Any, like: Sparse | Composite) -> Any:
    tf = tensorflow(PURPOSE)
    if isinstance(like, Sparse):
        return tf.sparse.from_dense(dense)
    spec = _spec(like)
    return tf.RaggedTensor.from_tensor(
        dense, ragged_rank=spec.ragged_rank, row_splits_dtype=spec.row_splits_dtype
    )


def _spec(value: Composite) -> Any:
    tensorflow(PURPOSE)
    from tensorflow.core.protobuf.struct_pb2 import StructuredValue, TypeSpecProto
    from tensorflow.python.saved_model.nested_structure_coder import decode_proto

    return decode_proto(StructuredValue(type_spec_value=TypeSpecProto.FromString(value.type_spec)))
