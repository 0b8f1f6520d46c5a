"""`tfedit convert`, `rename` and `extract`."""

from collections.abc import Callable

import click

import tfedit
from tfedit.cli.common import reads_graph, save_options, split_names

Save = Callable[[tfedit.Graph], None]
Shapes = dict[str, list[int | None]]


def parse_pairs(
    _context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in pairs:
        old, equals, new = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"expected OLD=NEW, not {pair!r}")
        if renames.setdefault(old, new) != new:
            raise click.BadParameter(f"{old!r} is given two new names")
    return renames


def parse_shapes(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> Shapes:
    shapes: Shapes = {}
    for text in texts:
        name, equals, listed = text.partition("=")
        sizes = split_names([listed])
        if not equals or not all(size in ("?", "-1") or size.isdecimal() for size in sizes):
            raise click.BadParameter(f"expected a name and sizes, as in input=1,?,3, not {text!r}")
        shapes[name] = [int(size) if size.isdecimal() else None for size in sizes]
    return shapes


@click.command()
@reads_graph
@save_options()
def convert(graph: tfedit.Graph, save: Save) -> None:
    """Write a graph in another format."""
    save(graph)


@click.command()
@reads_graph
@click.argument("renames", nargs=-1, metavar="[OLD=NEW]...", callback=parse_pairs)
@click.option(
    "--scope", "scopes", multiple=True, metavar="OLD=NEW", callback=parse_pairs, help="Rename a scope."
)
@save_options()
def rename(graph: tfedit.Graph, renames: dict[str, str], scopes: dict[str, str], save: Save) -> None:
    """Rename nodes, all at once, and then scopes."""
    if not renames and not scopes:
        raise click.UsageError("give OLD=NEW or --scope OLD=NEW")
    graph.rename(renames)
    for old, new in scopes.items():
        graph.rename_scope(old, new)
    save(graph)


@click.command()
@reads_graph
@click.argument("names", nargs=-1, metavar="[OUTPUT]...")
@click.option("--outputs", multiple=True, metavar="NAMES", help="Nodes or tensors to keep, as OUTPUT.")
@click.option(
    "-i", "--inputs", multiple=True, metavar="NAMES", help="Tensors to cut at, each NAME or NAME=DTYPE."
)
@click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=1,?,3", callback=parse_shapes, help="An input's shape."
)
@save_options()
def extract(
    graph: tfedit.Graph,
    names: tuple[str, ...],
    outputs: tuple[str, ...],
    inputs: tuple[str, ...],
    shapes: Shapes,
    save: Save,
) -> None:
    """Keep only what the outputs need. Inputs become Placeholders."""
    if not names and not outputs:
        raise click.UsageError("name at least one output")
    dtypes = {name: dtype or None for name, _, dtype in (cut.partition("=") for cut in split_names(inputs))}
    cuts = {name: (dtypes.get(name), shapes.get(name)) for name in [*dtypes, *shapes]}
    save(graph.extract(split_names(names + outputs), cuts))
