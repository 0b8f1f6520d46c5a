"""Pictures, through Graphviz. The core chooses what they show, and this module how it looks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from tfedit import _core
from tfedit._extras import require
from tfedit._terminal import printable
from tfedit.errors import EditError, Error, MissingExtraError
from tfedit.storage import locate

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tfedit.body import Ref
    from tfedit.graph import Path

MAX_NODES = 60
FORMATS = {".svg": "svg", ".dot": "dot", ".gv": "dot", ".png": "png", ".pdf": "pdf"}

FONT = "Helvetica,Arial,sans-serif"
INK, GREY = "#1f2328", "#57606a"
LINE_WIDTH, LONGEST_TEXT = 44, 130
LOOSE_COLUMNS = 4

FIGURES = {
    "op": {"shape": "box", "style": "rounded,filled", "fillcolor": "#ffffff"},
    "input": {"shape": "box", "style": "rounded,filled", "fillcolor": "#ddf4ff"},
    "output": {"shape": "box", "style": "rounded,filled", "fillcolor": "#fbefff"},
    "constant": {"shape": "note", "style": "filled", "fillcolor": "#f6f8fa"},
    "group": {"shape": "box3d", "style": "filled", "fillcolor": "#e7ecf3"},
}
LINES = {
    "data": {"style": "solid", "color": GREY},
    "control": {"style": "dashed", "color": "#0969da", "arrowhead": "empty"},
    "colocation": {
        "style": "dotted",
        "penwidth": "1.5",
        "color": "#8250df",
        "arrowhead": "none",
        "dir": "both",
        "arrowtail": "odot",
    },
}
# Each mark has a sign as well as a colour, for those who cannot tell the colours apart.
SIGNS = {"added": "+ ", "removed": "- ", "changed": "~ "}
MARKS = {
    "plain": {},
    "focus": {"color": INK, "penwidth": "2.2"},
    "added": {"color": "#1a7f37", "fillcolor": "#dafbe1", "penwidth": "1.6"},
    "removed": {"color": "#cf222e", "fillcolor": "#ffebe9", "penwidth": "1.6"},
    "changed": {"color": "#9a6700", "fillcolor": "#fff8c5", "penwidth": "1.6"},
}
LEGEND = {"control": "dashed: control", "colocation": "dotted: colocation"}


class Drawing:
    """A picture of a graph. A notebook shows it inline."""

    def __init__(self, picture: dict[str, Any], path: Path | None = None) -> None:
        self._graph = digraph(**picture)
        if path is not None:
            self.save(path)

    @property
    def dot(self) -> str:
        """The Graphviz source."""
        return str(self._graph.source)

    @property
    def svg(self) -> str:
        return self.render("svg").decode()

    def render(self, format: str) -> bytes:
        """The picture as `svg`, `png`, `pdf` or `dot`. All but the last need Graphviz's `dot` program."""
        import graphviz

        if format not in FORMATS.values():
            raise EditError(f"a picture's format is svg, dot, png or pdf, not {format!r}")
        try:
            return (
                self.dot.encode() if format == "dot" else bytes(self._graph.pipe(format=format, quiet=True))
            )
        except graphviz.ExecutableNotFound as error:
            raise MissingExtraError(
                f"drawing {format.upper()} needs Graphviz's `dot` program on the PATH;"
                " install Graphviz, or write a .dot file"
            ) from error
        except graphviz.CalledProcessError as error:
            reason = error.stderr.decode(errors="replace").strip()
            raise Error(f"Graphviz could not lay the picture out; ask for fewer nodes: {reason}") from error

    def save(self, path: Path, format: str | None = None) -> None:
        """Writes the picture; by default in the format that the name ends in."""
        format = format or FORMATS.get(os.path.splitext(path)[1].lower())
        if format is None:
            raise EditError(f"{os.fspath(path)}: a picture's name must end in {', '.join(FORMATS)}")
        store, target = locate(path)
        store.write(target, self.render(format))

    def _repr_svg_(self) -> str:
        return self.svg

    def __str__(self) -> str:
        return self.dot


def draw(
    body: _core.Body,
    nodes: Ref | Iterable[Ref] | None = None,
    path: Path | None = None,
    *,
    depth: int = 2,
    scope: str = "",
    max_nodes: int = MAX_NODES,
) -> Drawing:
    """A picture of all within `depth` edges of `nodes`, or else of everything, collapsed by scope.

    `scope` limits the second kind to one scope. Neither has more than `max_nodes` boxes. With `path`,
    the picture is also saved. This needs the `draw` extra.
    """
    check_bounds(depth, max_nodes)
    if nodes is None:
        return Drawing(_core.picture_of_scope(body, scope, max_nodes), path)
    if scope:
        raise EditError("give nodes or a scope to draw, not both")
    return Drawing(_core.picture_around(body, nodes, depth, max_nodes), path)


def check_bounds(depth: int, max_nodes: int) -> None:
    if not (0 <= depth < 2**32 and 0 < max_nodes < 2**32):
        raise EditError(f"depth must be 0 or more and max_nodes 1 or more, not {depth} and {max_nodes}")


def digraph(items: list[Any], frames: list[Any], arrows: list[Any], notes: list[str]) -> Any:
    graphviz = require("graphviz", "draw", "drawing")
    font = {"fontname": FONT, "fontcolor": INK}
    lines = {arrow[2] for arrow in arrows}
    caption = "; ".join([*(text for line, text in LEGEND.items() if line in lines), *notes])
    root = graphviz.Digraph(
        "tfedit",
        # Without `newrank`, dot fails on some edges between nested outlines.
        graph_attr={
            **font,
            "fontsize": "10",
            "newrank": "true",
            "nodesep": "0.25",
            "ranksep": "0.35",
            "pad": "0.15",
        },
        node_attr={**font, "fontsize": "11", "color": "#8c959f", "height": "0.3", "margin": "0.14,0.06"},
        edge_attr={**font, "fontsize": "9", "arrowsize": "0.7"},
    )
    outlines = {None: root} | {index: graphviz.Digraph(f"cluster_{index}") for index in range(len(frames))}
    # Names never become identifiers, only labels.
    for index, (title, details, figure, mark, frame) in enumerate(items):
        small = (f'<BR/><FONT POINT-SIZE="9" COLOR="{GREY}">{markup(detail)}</FONT>' for detail in details)
        label = f"<<B>{SIGNS.get(mark, '')}{markup(title)}</B>{''.join(small)}>"
        outlines[frame].node(f"n{index}", label, **FIGURES[figure] | MARKS[mark])
    # An outline is copied into its parent, so the inner ones must be complete first.
    for index, (title, parent) in reversed(list(enumerate(frames))):
        outlines[index].attr(
            label=f"<{markup(title)}>", labeljust="l", labelloc="t", style="rounded", color="#afb8c1"
        )
        outlines[parent].subgraph(outlines[index])
    for source, target, line, mark, count, port in arrows:
        note = f" {count:,} edges" if count > 1 else f" :{port}" if port else None
        root.edge(f"n{source}", f"n{target}", note, **LINES[line] | MARKS[mark] | {"fillcolor": None})
    # Boxes without arrows would make one long row, and dot's own packing crashes on outlines.
    loose = sorted(set(range(len(items))).difference(*(arrow[:2] for arrow in arrows)))
    for frame in outlines:
        row = [index for index in loose if items[index][4] == frame]
        for above, below in zip(row, row[LOOSE_COLUMNS:], strict=False):
            root.edge(f"n{above}", f"n{below}", style="invis")
    if caption:
        root.attr(label=f"<<BR/>{markup(caption, wrap=False)}>")
    return root


def markup(text: str, *, wrap: bool = True) -> str:
    """Text as Graphviz's HTML labels spell it. Long text is broken into lines and loses its middle."""
    import html
    import re

    if wrap and len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 3]}…{text[-2 * LONGEST_TEXT // 3 :]}"
    text = printable(text)
    # Lines end after a slash, a space or an underscore where they can.
    pattern = rf".{{1,{LINE_WIDTH}}}$|.{{{LINE_WIDTH // 3},{LINE_WIDTH}}}[/ _]|.{{{LINE_WIDTH}}}"
    lines = re.findall(pattern, text) if wrap else [text]
    return "<BR/>".join(html.escape(line).replace("\\", "\\\\") for line in lines) or " "
