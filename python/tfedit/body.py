"""What a graph and a function share. Their queries and edits are inherited from the core."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from tfedit import _core, drawing, merging
from tfedit.patterns import matching, rewriting

Ref: TypeAlias = _core.Node | _core.Output | str


class Attrs(_core.Attrs, MutableMapping[str, Any]):
    """A node's attributes. Strings come as `str`, or as `bytes` where they are not UTF-8."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(dict(self))


class Body(_core.Body):
    """The nodes of a graph or of a function. Edits change them in place, wholly or not at all."""

    __slots__ = ()

    draw = drawing.draw

    match = matching.match
    why_not = matching.why_not
    rewrite = rewriting.rewrite
    copy_nodes = merging.copy_nodes

    def _function_bodies(self) -> Iterable["Body"]:
        return ()

    def __bool__(self) -> bool:
        return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes every edit of the graph and its functions if the block raises.

        Inside, nodes may change dtype one by one, as long as they all fit again by the end.
        """
        self._begin()
        try:
            yield
        except BaseException:
            self._end(commit=False)
            raise
        self._end(commit=True)

    @contextmanager
    def name_scope(self, name: str) -> Iterator[str]:
        """Names new nodes `name/...`. Scopes nest."""
        outer = self._name_scope
        scope = "/".join(part for part in (outer, name.strip("/")) if part)
        self._set_name_scope(scope)
        try:
            yield scope
        finally:
            self._set_name_scope(outer)


def cut_points(inputs: Ref | Iterable[Ref] | Mapping[Any, Any]) -> list[tuple[Ref, Any, Any]]:
    """Each tensor, with the dtype and the shape that were given for it."""
    if isinstance(inputs, Ref):
        inputs = [inputs]
    given = inputs if isinstance(inputs, Mapping) else dict.fromkeys(inputs)
    specs = ((tensor, spec if isinstance(spec, tuple) else (spec, None)) for tensor, spec in given.items())
    return [(tensor, dtype, shape) for tensor, (dtype, shape) in specs]
