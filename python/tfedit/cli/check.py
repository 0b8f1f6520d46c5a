"""`tfedit check`."""

from collections.abc import Callable

import click

import tfedit
from tfedit.cli.common import json_option, notice, print_json, printable, reads_graph, save_options


@click.command()
@reads_graph
@click.option("--fix", is_flag=True, help="Drop colocation with nodes that do not exist, and write to -o.")
@click.option("--strict", is_flag=True, help="Also check every function, and that calls fit.")
@save_options(required=False)
@json_option
def check(
    graph: tfedit.Graph, fix: bool, strict: bool, save: Callable[[tfedit.Graph], None] | None, as_json: bool
) -> None:
    """List the faults that would stop TensorFlow importing a graph. Exits 1 if any remain."""
    if fix != (save is not None):
        raise click.UsageError("--fix and -o go together")
    if save:
        count = graph.drop_dangling_colocation()
        save(graph)
        notice(f"Dangling colocation entries dropped: {count}")
    problems = graph.check(strict=strict)
    if as_json:
        print_json([problem._asdict() for problem in problems])
    elif problems:
        click.echo("\n".join(printable(f"{problem.kind}: {problem}") for problem in problems))
    else:
        notice("No problems found.")
    if problems:
        raise SystemExit(1)
