"""`tfedit freeze`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import tfedit
from tfedit import _core
from tfedit.cli.common import notice, reads_graph, save_options, split_names
from tfedit.cli.edit import parse_pairs
from tfedit.cli.inline import chosen_engine, engine_options
from tfedit.freezing import DEFAULT_SIGNATURE, State
from tfedit.inlining import Engine
from tfedit.values import parse_literal


@click.command()
@reads_graph
@click.option("--signature", default=DEFAULT_SIGNATURE, show_default=True, help="The signature to freeze.")
@click.option(
    "--outputs", multiple=True, metavar="NAMES", help="Tensors or ops to freeze instead of a signature."
)
@click.option(
    "--set",
    "pins",
    multiple=True,
    metavar="INPUT=VALUE",
    callback=parse_pairs,
    help="Pin an input, as in training=false.",
)
@click.option(
    "--state",
    type=click.Choice(["refuse", "io", "keep"]),
    default="refuse",
    show_default=True,
    help="What to do with variables that calls change.",
)
@click.option(
    "--initial-state",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The .npz file for the first values of --state io.",
)
@click.option("--variables", multiple=True, metavar="NAMES", help="Freeze only these variables.")
@click.option(
    "--spare", multiple=True, metavar="NAMES", help="Leave these as variables that initialise themselves."
)
@click.option("--keep-devices", is_flag=True, help="Keep devices and colocation.")
@click.option(
    "--optimize", is_flag=True, help="Also fold constants and batch norms, and drop training nodes."
)
@engine_options
@save_options()
def freeze(
    graph: tfedit.Graph,
    signature: str,
    outputs: tuple[str, ...],
    pins: dict[str, str],
    state: State,
    initial_state: Path | None,
    variables: tuple[str, ...],
    spare: tuple[str, ...],
    keep_devices: bool,
    optimize: bool,
    engine: Engine | None,
    lower_control_flow: bool,
    save: Callable[[tfedit.Graph], None],
) -> None:
    """Turn a model into one graph with constant weights."""
    if initial_state and state != "io":
        raise click.UsageError("--initial-state goes with --state io")
    frozen = tfedit.freeze(
        graph,
        signature,
        split_names(outputs) or None,
        set={name: parse_literal(text) for name, text in pins.items()},
        state=state,
        variables=split_names(variables) or None,
        spare=split_names(spare) or None,
        keep_devices=keep_devices,
        engine=chosen_engine(engine, lower_control_flow),
        lower_control_flow=lower_control_flow,
    )
    if optimize:
        frozen.optimize_for_inference()
    save(frozen)
    if initial_state:
        save_arrays(initial_state, frozen.initial_state)
    elif frozen.initial_state:
        notice("The state inputs need first values, which --initial-state FILE.npz writes.")
    for named in frozen.signatures.values():
        for side, tensors in ("Input", named.inputs), ("Output", named.outputs):
            for key, tensor in tensors.items():
                notice(f"{side} {key}: {tensor}")


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    import io

    import numpy as np

    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    _core.write_file(path, buffer.getvalue())
