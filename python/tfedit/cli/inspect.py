"""`tfedit diff` and `draw`."""

import click

import tfedit
from tfedit.cli.common import (
    json_option,
    notice,
    open_graph,
    print_json,
    reads_graph,
    split_names,
    tags_option,
)
from tfedit.diffs import MOST_ROWS
from tfedit.drawing import FORMATS, MAX_NODES

COLOURS = {"  + ": "green", "  - ": "red", "  ~ ": "yellow"}

ignore_option = click.option(
    "--ignore", multiple=True, metavar="ATTRS", help="Attributes not to compare, such as _output_shapes."
)


@click.command()
@click.argument("before")
@click.argument("after")
@tags_option
@ignore_option
@click.option("--all", "show_all", is_flag=True, help=f"List more than {MOST_ROWS} changes of each kind.")
@json_option
def diff(
    before: str, after: str, tags: str | None, ignore: tuple[str, ...], show_all: bool, as_json: bool
) -> None:
    """Show what differs between two graphs. Exits 1 if anything does."""
    if before == after == "-":
        raise click.UsageError("only one graph can come from standard input")
    changes = tfedit.diff(open_graph(before, tags), open_graph(after, tags), ignore=split_names(ignore))
    if as_json:
        print_json(changes.to_dict())
    elif changes:
        click.echo("\n".join(map(coloured, changes.lines(None if show_all else MOST_ROWS))))
    else:
        notice("No differences.")
    if changes:
        raise SystemExit(1)


def coloured(line: str) -> str:
    return (
        click.style(line, fg=COLOURS.get(line[:4])) if line.startswith(" ") else click.style(line, bold=True)
    )


@click.command()
@reads_graph
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@click.option("--depth", type=click.IntRange(0), help="Edges to follow. Default: 2, or 1 with --diff.")
@click.option("--scope", default="", metavar="SCOPE", help="Draw only this scope.")
@click.option("--function", metavar="NAME", help="Draw inside this function.")
@click.option("--diff", "after", metavar="AFTER", help="Draw the changes from SOURCE to this graph.")
@ignore_option
@click.option("--max-nodes", type=click.IntRange(1), default=MAX_NODES, show_default=True, help="Most boxes.")
@click.option("-o", "--output", default="-", metavar="PATH", help="Where to write. Default: stdout.")
@click.option(
    "--format",
    type=click.Choice(list(dict.fromkeys(FORMATS.values()))),
    help="Default: as the name ends, or dot on stdout.",
)
def draw(
    graph: tfedit.Graph,
    nodes: tuple[str, ...],
    depth: int | None,
    scope: str,
    function: str | None,
    after: str | None,
    ignore: tuple[str, ...],
    max_nodes: int,
    output: str,
    format: str | None,
) -> None:
    """Draw what is around some nodes, a whole graph by scope, or what changed."""
    if (nodes and scope) or (after and (nodes or scope or function)):
        raise click.UsageError("give nodes, --scope or --diff, and only one of them")
    if after:
        tags = click.get_current_context().params["tags"]
        changes = tfedit.diff(graph, open_graph(after, tags), ignore=split_names(ignore))
        drawing = changes.draw(depth=1 if depth is None else depth, max_nodes=max_nodes)
    else:
        body = graph.functions[function] if function else graph
        depth = 2 if depth is None else depth
        drawing = body.draw(split_names(nodes) or None, depth=depth, scope=scope, max_nodes=max_nodes)
    if output == "-":
        click.echo(drawing.render(format or "dot"), nl=False)
    else:
        drawing.save(output, format)
