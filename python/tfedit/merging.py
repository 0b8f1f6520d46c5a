"""Copying nodes under a prefix: from another graph, or within one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfedit import _core
from tfedit._core import Node, Output

if TYPE_CHECKING:
    from tfedit.body import Body
    from tfedit.graph import Graph


def merge(
    graph: Graph,
    other: Graph,
    prefix: str = "",
    input_map: Mapping[Any, Node | Output | str] | None = None,
    output_map: Mapping[Any, Node | Output | str] | None = None,
) -> list[Node]:
    """Adds the nodes of `other`, named `prefix/...`, with its functions, and returns the new nodes.

    `input_map` gives tensors of this graph to take the place of tensors of `other`, which so comes
    after it. `output_map` does the reverse, to put `other` in front. A Placeholder that is replaced
    is dropped. Loops and resources of the two graphs stay apart, even where their names are equal.
    """
    return _core.merge_graphs(
        graph, other, prefix, [*(input_map or {}).items()], [*(output_map or {}).items()]
    )


def copy_nodes(
    body: Body,
    nodes: Node | str | Iterable[Node | str],
    prefix: str,
    *,
    old_prefix: str = "",
    input_map: Mapping[Any, Node | Output | str] | None = None,
) -> list[Node]:
    """Copies nodes under `prefix`, which takes the place of `old_prefix`, and returns the copies.

    They take what the originals take from other nodes, except for the tensors in `input_map`.
    """
    return _core.copy_nodes(body, nodes, old_prefix, prefix, [*(input_map or {}).items()])
