"""A model's signatures: named sets of inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from tfedit import _core
from tfedit._core import Node, Output
from tfedit.errors import NotFoundError
from tfedit.values import DType, Shape

if TYPE_CHECKING:
    from tfedit.model import Model

PREDICT = "tensorflow/serving/predict"

Ref: TypeAlias = Node | Output | str


class TensorName(str):
    """A tensor's name, with the dtype and shape that a signature gives it; `None` where unknown."""

    dtype: DType | None
    shape: Shape | None

    def __new__(cls, name: str, dtype: Any = None, shape: Any = None) -> Self:
        self = super().__new__(cls, name)
        self.dtype, self.shape = dtype, shape
        return self


class Sparse(NamedTuple):
    """A sparse input or output: its three tensors, and the shape of the whole."""

    indices: Ref
    values: Ref
    dense_shape: Ref
    shape: Sequence[int | None] | None = None


class Composite(NamedTuple):
    """A ragged or other composite input or output: its tensors and its serialized `TypeSpecProto`."""

    components: Sequence[Ref]
    type_spec: bytes


Value: TypeAlias = Ref | Sparse | Composite


class Signature:
    """Inputs and outputs by key. One that was read from `Graph.signatures` edits that graph."""

    def __init__(
        self, inputs: Mapping[str, Value], outputs: Mapping[str, Value], method_name: str = PREDICT
    ) -> None:
        self.inputs: MutableMapping[str, Any] = dict(inputs)
        self.outputs: MutableMapping[str, Any] = dict(outputs)
        self.method_name = method_name
        # The inputs' defaults, and unknown fields.
        self._other_fields = b""

    def copy(self) -> Signature:
        """A signature that belongs to no graph."""
        result = Signature(self.inputs, self.outputs, self.method_name)
        result._other_fields = self._other_fields
        return result

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Signature):
            return NotImplemented
        return vars(self.copy()) == vars(other.copy())

    def __repr__(self) -> str:
        return f"Signature(inputs={self.inputs!r}, outputs={self.outputs!r})"


class _LiveSignature(Signature):
    def __init__(self, graph: Model, name: str) -> None:
        self._graph, self._name = graph, name

    def copy(self) -> Signature:
        inputs, outputs, method_name, other_fields = _core.signature(self._graph, self._name)
        result = Signature(_from_core(inputs), _from_core(outputs), method_name)
        result._other_fields = other_fields
        return result

    def _replace(self, side: str, values: Mapping[str, Value]) -> None:
        signature = self.copy()
        setattr(signature, side, values)
        self._graph.signatures[self._name] = signature

    @property
    def inputs(self) -> MutableMapping[str, Any]:
        return _Side(self._graph, self._name, is_output=False)

    @inputs.setter
    def inputs(self, values: Mapping[str, Value]) -> None:
        self._replace("inputs", values)

    @property
    def outputs(self) -> MutableMapping[str, Any]:
        return _Side(self._graph, self._name, is_output=True)

    @outputs.setter
    def outputs(self, values: Mapping[str, Value]) -> None:
        self._replace("outputs", values)

    @property
    def method_name(self) -> str:
        return _core.signature(self._graph, self._name)[2]

    @method_name.setter
    def method_name(self, method_name: str) -> None:
        _core.set_signature_method(self._graph, self._name, method_name)


class _Side(MutableMapping[str, Any]):
    """The inputs or the outputs of a graph's signature."""

    def __init__(self, graph: Model, name: str, *, is_output: bool) -> None:
        self._graph, self._name, self._is_output = graph, name, is_output

    def _read(self) -> dict[str, Any]:
        inputs, outputs, *_ = _core.signature(self._graph, self._name)
        return outputs if self._is_output else inputs

    def __getitem__(self, key: str) -> Any:
        values = self._read()
        if key not in values:
            what = "output" if self._is_output else "input"
            raise NotFoundError(f"the signature {self._name!r} has no {what} {key!r}, only {list(values)}")
        return _from_core({key: values[key]})[key]

    def __setitem__(self, key: str, value: Value) -> None:
        _core.set_signature_value(self._graph, self._name, self._is_output, key, _to_core(value))

    def __delitem__(self, key: str) -> None:
        _core.set_signature_value(self._graph, self._name, self._is_output, key, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(_from_core(self._read()))


class Signatures(MutableMapping[str, Signature]):
    """A graph's signatures by name."""

    def __init__(self, graph: Model) -> None:
        self._graph = graph

    def __getitem__(self, name: str) -> Signature:
        _core.signature(self._graph, name)
        return _LiveSignature(self._graph, name)

    def __setitem__(self, name: str, signature: Signature | Mapping[str, Any]) -> None:
        given = Signature(**signature) if isinstance(signature, Mapping) else signature
        if not isinstance(given, Signature):
            raise TypeError(f"expected tfedit.Signature(inputs, outputs), not {type(given).__name__}")
        given = given.copy()
        inputs, outputs = (
            {k: _to_core(v) for k, v in side.items()} for side in (given.inputs, given.outputs)
        )
        _core.set_signature(self._graph, name, inputs, outputs, given.method_name, given._other_fields)

    def __delitem__(self, name: str) -> None:
        _core.remove_signature(self._graph, name)

    def pop(self, name: str, *default: Any) -> Any:
        """Removes a signature and returns a copy, which can be put back under another name."""
        if default and name not in self:
            return default[0]
        signature = self[name].copy()
        del self[name]
        return signature

    def __iter__(self) -> Iterator[str]:
        return iter(_core.signature_names(self._graph))

    def __len__(self) -> int:
        return len(_core.signature_names(self._graph))

    def __repr__(self) -> str:
        return repr(dict(self))


def _from_core(side: Mapping[str, Any]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for key, (kind, detail, fields) in side.items():
        tensors = [TensorName(*tensor) for tensor in fields]
        if kind == "sparse":
            values[key] = Sparse(tensors[1], tensors[0], tensors[2], detail)
        else:
            values[key] = Composite(tensors, detail) if kind == "composite" else tensors[0]
    return values


def _to_core(value: Value) -> tuple[str, Any, list[tuple[Ref, Any, Any]]]:
    def described(*tensors: Ref) -> list[tuple[Ref, Any, Any]]:
        return [(t, t.dtype, t.shape) if isinstance(t, TensorName) else (t, None, None) for t in tensors]

    if isinstance(value, Sparse):
        return "sparse", value.shape, described(value.values, value.indices, value.dense_shape)
    if isinstance(value, Composite):
        return "composite", value.type_spec, described(*value.components)
    return "dense", None, described(value)
