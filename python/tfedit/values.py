"""The Python forms of attribute values that have no builtin one. Importing this loads no NumPy."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    import numpy as np


class DType(str):
    """TensorFlow's name for an element type, such as `float32`, `string` or `int64_ref`.

    It also equals the matching NumPy and TensorFlow dtypes, and NumPy accepts it as one.
    """

    __slots__ = ()

    @property
    def is_ref(self) -> bool:
        """Whether this is the mutable output of a v1 variable."""
        return self.endswith("_ref")

    @property
    def base(self) -> DType:
        """The type without `_ref`."""
        return DType(self.removesuffix("_ref"))

    @property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of this type's arrays."""
        from tfedit._arrays import numpy_dtype

        return numpy_dtype(self.base)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        if attr_kind(other) != "type":
            return NotImplemented
        from tfedit._arrays import dtype_name

        return str.__eq__(self, dtype_name(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Shape(tuple[int | None, ...]):
    """A tuple of sizes, with `None` for unknown ones. An unknown rank is `None` instead of a Shape."""

    __slots__ = ()


class FunctionRef(NamedTuple):
    """The value of a `func` attribute: a function's name, with values for its attributes."""

    name: str
    attrs: Mapping[str, Any] = MappingProxyType({})


class AttrRef(NamedTuple):
    """Inside a polymorphic function, a stand-in for the function's attribute `name`."""

    name: str


class Snapshot(list[Any]):
    """A list that was read from a graph. Changing it would not change the graph, so that raises."""

    __slots__ = ()

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            "this list is a snapshot; edit the graph with set_input, insert_input, remove_input,"
            " add_control_input, remove_control_input or colocate"
        )

    __setitem__ = __delitem__ = __iadd__ = _refuse
    append = extend = insert = remove = pop = clear = _refuse


def message_name(value: object) -> str | None:
    """The type of a protobuf message, told without importing protobuf."""
    return getattr(getattr(value, "DESCRIPTOR", None), "full_name", None)


def shape_dims(value: Any) -> list[int | None] | None:
    """The sizes in a sequence, a `tf.TensorShape` or a `TensorShapeProto`."""
    if message_name(value) == "tensorflow.TensorShapeProto":
        return None if value.unknown_rank else [dim.size for dim in value.dim]
    if value is None or getattr(value, "rank", 0) is None:
        return None
    return list(value)


def attr_kind(value: Any) -> str:
    """The kind of attribute that a value makes where the op does not declare one."""
    if message_name(value) == "tensorflow.AttrValue":
        return "message"
    class_names = {base.__name__ for base in type(value).__mro__}
    if isinstance(value, AttrRef):
        return "placeholder"
    if class_names & {"FunctionRef", "Function"}:
        return "func"
    if isinstance(value, type) or class_names & {"DType", "dtype"}:
        return "type"
    if value is None or class_names & {"Shape", "TensorShape", "TensorShapeProto"}:
        return "shape"
    if isinstance(value, list | tuple | range):
        return _list_kind(value)
    if "bool" in class_names or "bool_" in class_names:
        return "bool"
    if isinstance(value, numbers.Real):
        return "int" if isinstance(value, numbers.Integral) else "float"
    if isinstance(value, str | bytes):
        return "string"
    return "tensor" if hasattr(value, "dtype") else "other"


def _list_kind(items: Iterable[Any]) -> str:
    kinds = {"none" if item is None else attr_kind(item).partition("(")[0] for item in items}
    if kinds == {"int", "none"}:
        return "shape"
    if kinds == {"int", "float"}:
        return "list(float)"
    return "list(shape)" if "list" in kinds else "list"


def parse_literal(text: str) -> Any:
    """A value from a command line: a number, `true`, `false` or a list as JSON has them, or else a string."""
    import json

    try:
        value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text.encode()
    return value.encode() if isinstance(value, str) else value
