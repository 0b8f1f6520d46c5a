"""`tfedit verify`."""

from typing import Any

import click

import tfedit
from tfedit.cli.common import json_option, open_graph, print_json, split_names
from tfedit.cli.edit import parse_pairs
from tfedit.freezing import DEFAULT_SIGNATURE
from tfedit.verification import ATOL, RTOL


def parse_shapes(context: click.Context, option: click.Parameter, pairs: Any) -> dict[str, list[int]]:
    shapes = {name: split_names([text]) for name, text in parse_pairs(context, option, pairs).items()}
    if not all(size.isdecimal() for sizes in shapes.values() for size in sizes):
        raise click.BadParameter("expected sizes, as in image=1,224,224,3")
    return {name: [int(size) for size in sizes] for name, sizes in shapes.items()}


@click.command()
@click.argument("first")
@click.argument("second")
@click.option("--inputs", metavar="FILE.npz", help="Values by input. Those left out are random.")
@click.option("--outputs", multiple=True, metavar="NAMES", help="Compare only these keys or tensors.")
@click.option("--signature", default=DEFAULT_SIGNATURE, show_default=True, help="The signature to run.")
@click.option("--tags", metavar="TAGS", help="The MetaGraph to take from FIRST.")
@click.option("--checkpoint", metavar="PATH", help="The values of FIRST's variables, if not beside it.")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=SIZES",
    callback=parse_shapes,
    help="For a random input.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For random inputs.")
@click.option("--device", default="CPU", show_default=True, help="Where to run, as in GPU:1.")
@click.option("--rtol", type=click.FloatRange(0), default=RTOL, show_default=True, help="Relative tolerance.")
@click.option("--atol", type=click.FloatRange(0), default=ATOL, show_default=True, help="Absolute tolerance.")
@click.option("--equal-nan", is_flag=True, help="Accept NaN where both models give it.")
@click.option("--allow-unsafe", is_flag=True, help="Also run ops that write files or call Python.")
@json_option
def verify(
    first: str,
    second: str,
    outputs: tuple[str, ...],
    tags: str | None,
    checkpoint: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run two models in TensorFlow and compare their outputs. Exits 1 if they differ."""
    if first == second == "-":
        raise click.UsageError("only one graph can come from standard input")
    result = tfedit.verify(
        open_graph(first, tags, checkpoint) if first == "-" or tags or checkpoint else first,
        open_graph(second) if second == "-" else second,
        outputs=split_names(outputs) or None,
        **options,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(result)
    if not result:
        raise SystemExit(1)
