"""Arrays and Python literals to and from the dtype, shape and bytes that the core works with."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfedit.errors import EditError
from tfedit.values import message_name

_QUANTIZED = {"qint8", "quint8", "qint16", "quint16", "qint32"}
_DEFAULT_DTYPES = {"f": "float32", "i": "int32"}
_SIMPLE_SCALARS = (bool, int, float, complex)


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if name in _QUANTIZED:
        return np.dtype([(name, name[1:])])
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise EditError(f"the dtype {name} has no NumPy form")
    scalar_type: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar_type)


def dtype_name(value: Any) -> str:
    """TensorFlow's name for a NumPy dtype, a `tf.DType` or a Python type."""
    if hasattr(value, "as_datatype_enum"):
        return str(value.name)
    if value is float or value is int or (isinstance(value, str) and value in ("float", "int")):
        return _DEFAULT_DTYPES[np.dtype(value).kind]
    try:
        return _name_of(np.dtype(value))
    except TypeError:
        raise EditError(f"{value!r} is not a dtype") from None


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "OSUT":
        return "string"
    return dtype.names[0] if dtype.names else dtype.name


def to_array(dtype: str, dims: list[int], data: Any) -> NDArray[Any]:
    """`data` is a list of strings, or a buffer that the array will view."""
    if isinstance(data, list):
        array = np.array(data, object)
        array.flags.writeable = False
        return array.reshape(dims)
    return np.frombuffer(data, numpy_dtype(str(dtype))).reshape(dims)


def from_value(
    value: Any, dtype: str | None, allowed: Sequence[str]
) -> bytes | tuple[str, tuple[int, ...], bytes | list[bytes]]:
    """A serialized TensorProto, or a dtype, a shape and the elements.

    Without `dtype` the value keeps its own, unless it is a literal and only others are `allowed`.
    """
    if message_name(value) == "tensorflow.TensorProto":
        return bytes(value.SerializeToString())
    leaf = _first_leaf(value)
    is_literal = leaf is None or type(leaf) in _SIMPLE_SCALARS
    try:
        # As objects, strings keep their trailing NULs.
        array = np.asarray(value, object if isinstance(leaf, str | bytes) else None)
    except ValueError as error:
        raise EditError(f"the value is not a tensor: {error}") from None
    if type(leaf) in _SIMPLE_SCALARS:
        array = _numbers(value, array, dtype)
    own = _literal_dtype(array, allowed) if is_literal else _name_of(array.dtype)
    name = dtype or own
    if name == "string":
        return name, array.shape, [_to_bytes(item) for item in array.ravel().tolist()]
    return name, array.shape, _cast(array, name).tobytes()


def _first_leaf(value: Any) -> Any:
    while isinstance(value, list | tuple | range):
        value = value[0] if value else None
    return value


def _numbers(value: Any, array: NDArray[Any], dtype: str | None) -> NDArray[Any]:
    """Corrects NumPy's reading of Python numbers, which turns to text, floats or objects at need."""
    if array.dtype.kind in "SU":
        raise EditError("a tensor holds either numbers or strings, not both")
    if array.dtype.kind not in "fO" or (array.dtype.kind == "f" and dtype != "uint64"):
        return array
    items = np.asarray(value, object)
    if not all(isinstance(item, int) for item in items.flat):
        return array
    try:
        return items.astype("float64" if "float" in (dtype or "") else "uint64")
    except OverflowError:
        raise EditError(f"the value does not fit in {dtype or 'int64'}") from None


def _literal_dtype(array: NDArray[Any], allowed: Sequence[str]) -> str:
    name = _DEFAULT_DTYPES.get(array.dtype.kind, _name_of(array.dtype))
    if name == "int32" and not np.array_equal(array, array.astype(np.int32)):
        name = "int64"
    # An empty list has no kind of its own.
    wider = ("int32", "int64", "float32") if array.dtype.kind == "i" or not array.size else ()
    options = (name, *wider, "float64") if allowed and array.dtype.kind in "if" else ()
    return next((option for option in options if option in allowed), name)


def _to_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return item
    raise EditError(f"a tensor holds only numbers or only strings, so it cannot hold {item!r} here")


def _cast(array: NDArray[Any], name: str) -> NDArray[Any]:
    """A number may be rounded to a float; any other change of a value is refused."""
    own = _name_of(array.dtype)
    target = numpy_dtype(name[1:] if name in _QUANTIZED else name)
    if array.dtype.names:
        array = array[own]
    if own == name or not array.size:
        return array.astype(target, copy=False)
    if not 0 <= _generality(own) <= _generality(name):
        raise EditError(f"a value of {own} cannot be used as {name}")
    with np.errstate(over="ignore"):
        result = array.astype(target)
    if "int" in name:
        keeps_signs = np.array_equal(result.astype(np.float64) < 0, array.astype(np.float64) < 0)
        fits = keeps_signs and np.array_equal(result.astype(array.dtype), array)
    else:
        fits = np.array_equal(np.isfinite(result), np.isfinite(array))
    if not fits:
        raise EditError(f"the value does not fit in {name}")
    return result


@functools.cache
def _generality(name: str) -> int:
    """A value can become a dtype of its own generality or more; -1 is for what is not a number."""
    return next((i for i, kind in enumerate(("bool", "int", "float", "complex")) if kind in name), -1)
