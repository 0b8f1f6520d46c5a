"""`tfedit inline`."""

from collections.abc import Callable

import click

import tfedit
from tfedit.cli.common import Command, notice, reads_graph, save_options, split_names
from tfedit.inlining import Engine


def engine_options(command: Command) -> Command:
    engine = click.option(
        "--engine", type=click.Choice(["native", "grappler"]), help="Grappler needs TensorFlow."
    )
    lower = click.option(
        "--lower-control-flow",
        is_flag=True,
        help="Turn If and While into Switch and Merge; implies Grappler.",
    )
    return engine(lower(command))


def chosen_engine(engine: Engine | None, lower_control_flow: bool) -> Engine:
    return engine or ("grappler" if lower_control_flow else "native")


@click.command()
@reads_graph
@engine_options
@click.option("--calls", multiple=True, metavar="NAMES", help="Inline only these calls, and those in them.")
@click.option("--outputs", multiple=True, metavar="NAMES", help="Further tensors that must keep their names.")
@click.option("--aggressive", is_flag=True, help="Also inline functions marked _noinline.")
@click.option(
    "--max-nodes",
    type=click.IntRange(0),
    default=tfedit.MAX_INLINED_NODES,
    show_default=True,
    help="The most nodes to add.",
)
@save_options()
def inline(
    graph: tfedit.Graph,
    engine: Engine | None,
    lower_control_flow: bool,
    calls: tuple[str, ...],
    outputs: tuple[str, ...],
    aggressive: bool,
    max_nodes: int,
    save: Callable[[tfedit.Graph], None],
) -> None:
    """Replace function calls by the functions' bodies."""
    report = graph.inline(
        chosen_engine(engine, lower_control_flow),
        calls=split_names(calls) or None,
        outputs=split_names(outputs),
        lower_control_flow=lower_control_flow,
        aggressive=aggressive,
        max_nodes=max_nodes,
    )
    save(graph)
    notice(f"Calls inlined: {report.inlined:,}")
    for call in report.kept:
        notice(str(call))
