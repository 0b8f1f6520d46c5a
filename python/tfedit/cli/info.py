"""`tfedit info`."""

from collections.abc import Sequence
from typing import Any

import click

import tfedit
from tfedit.cli.common import json_option, print_json, printable, reads_graph

MOST_ROWS = 20


@click.command()
@reads_graph
@click.option("--all", "show_all", is_flag=True, help=f"List more than {MOST_ROWS} rows of each kind.")
@json_option
def info(graph: tfedit.Graph, show_all: bool, as_json: bool) -> None:
    """Show a graph's likely inputs and outputs, ops, parameters and devices."""
    summary = graph.summary()
    if as_json:
        print_json(summary)
        return
    functions = f", {summary['functions']:,} functions with {summary['function_nodes']:,} nodes"
    click.echo(f"{summary['nodes']:,} nodes{functions if summary['functions'] else ''}")
    click.echo(
        f"{summary['constant_parameters']:,} parameters in constants,"
        f" {summary['variable_parameters']:,} in variables"
    )
    tables = {
        "Likely inputs": [tensor_row(tensor) for tensor in summary["inputs"]],
        "Likely outputs": [[*tensor_row(tensor), tensor["op"]] for tensor in summary["outputs"]],
        "Ops": [[op, f"{count:,}"] for op, count in summary["ops"].items()],
        "Largest constants": [
            [*tensor_row(constant), size_text(constant["bytes"]), constant["function"] or ""]
            for constant in summary["largest_constants"]
        ],
        "Devices": [[device, f"{count:,}"] for device, count in summary["devices"].items()],
    }
    for title, rows in tables.items():
        print_table(title, rows, len(rows) if show_all else MOST_ROWS)


def tensor_row(tensor: dict[str, Any]) -> list[str]:
    shape = tensor["shape"]
    sizes = "?" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
    return [tensor["name"], tensor["dtype"] or "?", sizes]


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{size} B"


def print_table(title: str, rows: Sequence[Sequence[str]], most: int) -> None:
    if not rows:
        return
    click.echo()
    click.secho(title, bold=True)
    cells = [[printable(cell) for cell in row] for row in rows[:most]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
    if len(rows) > most:
        click.echo(f"  ... and {len(rows) - most:,} more (--all lists them)")
