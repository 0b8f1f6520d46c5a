"""Reading what is behind an eager resource handle. A handle does not tell its kind, so this asks kernels."""

import itertools
from typing import Any, NamedTuple, TypeAlias

from tfedit.errors import EditError
from tfedit.tf.loader import tensorflow
from tfedit.values import shape_dims

PURPOSE = "a live function"
WAY_OUT = "save the model with tf.saved_model.save and freeze that"


class Variable(NamedTuple):
    dtype: Any
    shape: list[int | None] | None
    value: Any


class Table(NamedTuple):
    keys: Any
    values: Any


Contents: TypeAlias = Variable | Table


def read_resource(handle: Any, label: str) -> Contents:
    tf = tensorflow(PURPOSE)
    if tf.raw_ops.VarIsInitializedOp(resource=handle):
        return _read_variable(handle, label)
    try:
        tf.raw_ops.LookupTableSizeV2(table_handle=handle)
    except tf.errors.OpError as error:
        raise EditError(
            f"{label} is neither a variable with a value nor a lookup table, so it cannot be frozen;"
            " create it inside the function, or pass what it gives as an argument"
        ) from error
    return _read_table(handle, label)


def _read_variable(handle: Any, label: str) -> Variable:
    from tensorflow.python.ops.resource_variable_ops import get_eager_safe_handle_data

    tf, data = tensorflow(PURPOSE), get_eager_safe_handle_data(handle)
    dtype = tf.as_dtype(data.shape_and_type[0].dtype) if data and data.shape_and_type else tf.variant
    if dtype == tf.variant:
        raise EditError(f"{label} is a variable that holds no plain tensor, so it cannot be frozen")
    value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype).numpy()
    return Variable(dtype, shape_dims(data.shape_and_type[0].shape), value)


def _read_table(handle: Any, label: str) -> Table:
    tf = tensorflow(PURPOSE)
    pairs = itertools.product(
        [tf.string, tf.int64, tf.int32], [tf.int64, tf.int32, tf.string, tf.float32, tf.float64, tf.bool]
    )
    dtypes = next((pair for pair in pairs if _has_dtypes(handle, *pair)), None)
    if dtypes is None:
        raise EditError(f"{label} is a table whose values a graph cannot hold")
    try:
        table = Table(
            *tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=dtypes[0], Tvalues=dtypes[1])
        )
    except tf.errors.OpError as error:
        raise EditError(f"{label} is a table that cannot be read ({error.message}); {WAY_OUT}") from error
    if table.keys.shape.rank != 1:
        raise EditError(f"{label} is a DenseHashTable, which does not tell its reserved keys; {WAY_OUT}")
    return table


def _has_dtypes(handle: Any, key: Any, value: Any) -> bool:
    """A lookup checks dtypes, whereas an export with the wrong ones aborts the process."""
    tf = tensorflow(PURPOSE)
    try:
        tf.raw_ops.LookupTableFindV2(
            table_handle=handle, keys=tf.zeros([0], key), default_value=tf.zeros([], value)
        )
    except tf.errors.OpError as error:
        return "Signature mismatch" not in error.message
    return True
