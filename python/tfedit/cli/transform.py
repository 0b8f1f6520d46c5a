"""`tfedit transform`."""

from collections.abc import Callable

import click

import tfedit
from tfedit.cli.common import json_option, notice, print_json, reads_graph, save_options, split_names


def list_steps(context: click.Context, _parameter: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        for name, step in tfedit.transforms.registered().items():
            click.echo(f"{name:28} {(step.__doc__ or '').partition(chr(10))[0]}")
        context.exit()


@click.command()
@reads_graph
@click.argument("steps", nargs=-1, metavar="[STEP]...")
@click.option("-t", "--transforms", multiple=True, metavar="STEPS", help="A pipeline, as STEP.")
@click.option("-i", "--inputs", multiple=True, metavar="NAMES", help="The tensors that will be fed.")
@click.option("--outputs", multiple=True, metavar="NAMES", help="Default: those of the signatures.")
@click.option(
    "--list", is_flag=True, is_eager=True, expose_value=False, callback=list_steps, help="List the steps."
)
@json_option
@save_options()
def transform(
    graph: tfedit.Graph,
    steps: tuple[str, ...],
    transforms: tuple[str, ...],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    as_json: bool,
    save: Callable[[tfedit.Graph], None],
) -> None:
    """Run a pipeline of steps, such as 'strip_unused_nodes remove_nodes(op=Identity)'."""
    pipeline = [*steps, *transforms]
    if not pipeline:
        raise click.UsageError("name at least one step; --list shows them")
    if as_json and click.get_current_context().params["output"] == "-":
        raise click.UsageError("--json and -o - both need standard output")
    reports = graph.transform(pipeline, split_names(inputs), split_names(outputs))
    save(graph)
    if as_json:
        print_json([report._asdict() for report in reports])
    else:
        for report in reports:
            notice(str(report))
