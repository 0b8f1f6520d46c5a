"""A graph's function library, and its functions."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from tfedit import _core
from tfedit._core import Node, Output
from tfedit.body import Attrs, Body, Ref, cut_points
from tfedit.errors import EditError
from tfedit.inlining import InlineReport, inline
from tfedit.values import Shape, message_name

if TYPE_CHECKING:
    from tfedit.graph import Graph


class TensorRef(NamedTuple):
    """An entry of a node's inputs: `a`, `a:1`, `^a`, or in a function `a:output:0`."""

    node: str
    output: str | None = None
    position: int | None = None
    is_control: bool = False

    @classmethod
    def parse(cls, text: str) -> TensorRef:
        node, *rest = text.removeprefix("^").split(":")
        position = int(rest.pop()) if rest and rest[-1].isdecimal() else None
        result = cls(node, rest[0] if rest else None, position, text.startswith("^"))
        if not node or len(rest) > 1 or "" in rest or (result.is_control and ":" in text):
            raise EditError(f"{text!r} is not a tensor reference")
        return result

    def __str__(self) -> str:
        parts = (str(part) for part in (self.node, self.output, self.position) if part is not None)
        return "^" * self.is_control + ":".join(parts)


class Function(Body):
    """A function of a library. It has every query and edit of a graph, and an interface.

    Its arguments are found and renamed like nodes, but iteration and `len` leave them out. An
    argument or output is given by its name or its position. Changes to either reach every caller.
    """

    __slots__ = ()

    @property
    def _function(self) -> _core.Function:
        return _core.Function(self)

    @property
    def name(self) -> str:
        return self._function.name()

    @name.setter
    def name(self, name: str) -> None:
        Functions(self).rename(self.name, name)

    @property
    def attrs(self) -> Attrs:
        """The function's own attributes, such as `_noinline`."""
        return self._function.header().attrs

    @property
    def arguments(self) -> Mapping[str, Node]:
        """The arguments by name, in order. Their `attrs` are the function's `arg_attr`."""
        return MappingProxyType({node.name: node for node in self._function.arguments()})

    @property
    def outputs(self) -> Mapping[str, Output]:
        """What the function returns, by the outputs' names, in order."""
        return MappingProxyType(dict(self._function.outputs()))

    @property
    def control_outputs(self) -> list[Node]:
        """The nodes that every call runs, whichever outputs are used."""
        return self._function.control_outputs()

    @property
    def devices(self) -> list[str]:
        """The distinct devices that its own nodes ask for."""
        return self._function.devices()

    @property
    def input_shapes(self) -> list[Shape | None]:
        """The recorded shape of each argument."""
        return self._function.input_shapes()

    @property
    def callers(self) -> list[Node]:
        """The nodes, in any body, that name it as their op or in an attribute."""
        return self._function.callers()

    @property
    def callees(self) -> list[Function]:
        """The functions that it names directly, and its gradient."""
        library = Functions(self)
        return [library[name] for name in self._function.callees()]

    def add_argument(self, name: str, dtype: Any, value: Any = None, *, shape: Any = None) -> Node:
        """Appends an argument. `value` is what callers pass: a constant, a tensor of the calling
        body, or a mapping from each of `callers` to either.

        The other branches of an If or Case get it too, and a While carries it through.
        """
        default, by_call = (None, list(value.items())) if isinstance(value, Mapping) else (value, [])
        return self._function.add_argument(name, dtype, shape, default, by_call)

    def remove_argument(self, argument: Ref | int) -> None:
        """Removes an argument that nothing uses."""
        self._function.remove_argument(argument)

    def retype_argument(self, argument: Ref | int, dtype: Any, *, cast: bool = False) -> None:
        """Changes an argument's dtype. With `cast`, Casts keep what feeds and uses it as it is;
        otherwise those must fit, at the latest by the end of a transaction."""
        self._function.retype_argument(argument, dtype, cast)

    def add_output(self, tensor: Ref, name: str | None = None) -> str:
        """Appends an output, by default named after its node, and returns its name."""
        return self._function.add_output(tensor, name)

    def set_output(self, output: str | int, new: Any) -> None:
        """Returns another tensor or a constant. The output takes on its dtype."""
        self._function.set_output(output, new)

    def rename_output(self, output: str | int, name: str) -> None:
        self._function.rename_output(output, name)

    def retype_output(self, output: str | int, dtype: Any, *, cast: bool = False) -> None:
        """Changes an output's dtype; `cast` is as for `retype_argument`."""
        self._function.retype_output(output, dtype, cast)

    def remove_output(self, output: str | int) -> None:
        """Removes an output that no caller uses. Later ones move down."""
        self._function.remove_output(output)

    def add_control_output(self, node: Ref) -> None:
        self._function.set_control_output(node, True)

    def remove_control_output(self, node: Ref) -> None:
        self._function.set_control_output(node, False)

    def inline(
        self,
        calls: Ref | Iterable[Ref] | None = None,
        *,
        aggressive: bool = False,
        max_nodes: int = _core.MAX_INLINED_NODES,
    ) -> InlineReport:
        """Inlines the calls in this function, as `Graph.inline` does natively."""
        return inline(self, "native", calls, (), False, aggressive, max_nodes)

    def to_graph(
        self, input_shapes: Sequence[Any] | None = None, *, attrs: Mapping[str, Any] | None = None
    ) -> tuple[Graph, dict[str, str]]:
        """The body as a graph with a Placeholder for each argument, and how each of the function's
        tensors and control inputs is spelled there.

        A shape in `input_shapes` wins over a recorded one; `None` leaves that as it is. A
        polymorphic function needs the values of its `attrs`.
        """
        from tfedit.graph import Graph

        store, names = self._function.to_graph(list(input_shapes or ()), attrs)
        return Graph(store), names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._function.header() == other._function.header()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        arguments, outputs = (", ".join(names) for names in (self.arguments, self.outputs))
        return f"<Function {self.name}({arguments}) -> ({outputs}) with {len(self):,} nodes>"


class Functions(_core.Library, Mapping[str, Function]):
    """The functions of a graph, by name. A body is indexed on first use."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Function:
        return Function(self._get(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def add(
        self,
        name: str,
        source: Body | None = None,
        inputs: Ref | Iterable[Ref] | Mapping[Any, Any] = (),
        outputs: Ref | Iterable[Ref] | Mapping[str, Ref] = (),
        control_outputs: Ref | Iterable[Ref] = (),
    ) -> Function:
        """Adds an empty function, or one made of the part of `source` between `inputs` and `outputs`.

        `source` is any graph or function, and stays as it is. `inputs` are as for `Graph.extract`;
        `outputs` may map the outputs' names to tensors.
        """
        if source is None:
            if inputs or outputs or control_outputs:
                raise EditError("inputs and outputs need the `source` that they are in")
            return Function(self._add(name))
        listed = [outputs] if isinstance(outputs, Ref) else outputs
        named = (
            list(outputs.items()) if isinstance(outputs, Mapping) else [(None, tensor) for tensor in listed]
        )
        return Function(self._add_from(name, source, cut_points(inputs), named, control_outputs))

    def clone(self, name: str, new_name: str | None = None) -> Function:
        """Adds a copy that nothing calls yet."""
        return Function(self._clone(name, new_name))

    def rename(self, old: str | Mapping[str, str], new: str | None = None) -> None:
        """Renames one function or several at once, in every call and other mention too."""
        if isinstance(old, str) == (new is None):
            raise TypeError("rename takes a name and a new name, or a mapping of them")
        self._rename([(old, new or "")] if isinstance(old, str) else list(old.items()))

    def to_graphs(self) -> dict[str, tuple[Graph, dict[str, str]]]:
        """`Function.to_graph` of every function."""
        from tfedit.graph import Graph

        converted = zip(self, self._to_graphs(), strict=True)
        return {name: (Graph(store), names) for name, (store, names) in converted}

    def __repr__(self) -> str:
        return f"<{len(self):,} functions>"


def register_ops(ops: Any) -> list[str]:
    """Makes custom ops known to every graph, and returns their names.

    Takes an `OpList` or `OpDef` message, a serialized or text `OpList` as `bytes`, or its file's path.
    """
    if message_name(ops) == "tensorflow.OpDef":
        return _core.register_op(ops.SerializeToString())
    if message_name(ops):
        return _core.register_ops(ops.SerializeToString())
    if isinstance(ops, str) and "{" in ops:
        return _core.register_ops(ops.encode())
    if isinstance(ops, str | os.PathLike):
        return _core.register_ops(pathlib.Path(ops).read_bytes())
    return _core.register_ops(ops)
