"""`tfedit info`."""

from collections.abc import Sequence
from typing import Any

import click

import tfedit
from tfedit.cli.common import json_option, notice, print_json, printable, reads_graph
from tfedit.freezing import obstacles

MOST_ROWS = 20


@click.command()
@reads_graph
@click.option("--all", "show_all", is_flag=True, help=f"List more than {MOST_ROWS} rows of each kind.")
@json_option
def info(graph: tfedit.Graph, show_all: bool, as_json: bool) -> None:
    """Show a model's signatures or likely inputs and outputs, variables, functions, ops and devices."""
    summary = graph.summary() | model_summary(graph)
    if as_json:
        print_json(summary)
        return
    functions = f", {summary['functions']:,} functions with {summary['function_nodes']:,} nodes"
    click.echo(f"{summary['nodes']:,} nodes{functions if summary['functions'] else ''}")
    click.echo(
        f"{summary['constant_parameters']:,} parameters in constants,"
        f" {summary['variable_parameters']:,} in variables"
    )
    if summary["tags"]:
        click.echo(printable(f"Tags: {', '.join(summary['tags'])}"))
    if summary["checkpoint_problem"]:
        notice(summary["checkpoint_problem"])
    guesses = {
        "Likely inputs": [tensor_row(tensor) for tensor in summary["inputs"]],
        "Likely outputs": [[*tensor_row(tensor), tensor["op"]] for tensor in summary["outputs"]],
    }
    signatures = {f"Signature {name}": signature_rows(sides) for name, sides in summary["signatures"].items()}
    tables = {
        **(signatures or guesses),
        "Variables": [
            [*tensor_row(variable), "no saved value" if variable["problem"] else ""]
            for variable in summary["variables"]
        ],
        "Tables": [
            [table["name"], f"{table['key_dtype']} -> {table['value_dtype']}", table["op"]]
            for table in summary["tables"]
        ],
        "Assets": [[asset["name"], asset["tensor"]] for asset in summary["assets"]],
        "Cannot be frozen as it is": [list(row) for row in summary["freeze_obstacles"].items()],
        "Functions": [
            [f["name"], f"{f['arguments']} in, {f['outputs']} out", f"{f['nodes']:,} nodes"]
            for f in summary["library"]
        ],
        "Ops": [[op, f"{count:,}"] for op, count in summary["ops"].items()],
        "Largest constants": [
            [*tensor_row(constant), size_text(constant["bytes"]), constant["function"] or ""]
            for constant in summary["largest_constants"]
        ],
        "Devices": [[device, f"{count:,}"] for device, count in summary["devices"].items()],
    }
    for title, rows in tables.items():
        print_table(title, rows, len(rows) if show_all else MOST_ROWS)


def model_summary(graph: tfedit.Graph) -> dict[str, Any]:
    """What the graph's model adds to it, as plain data. No value is read."""
    try:
        iter(graph.variables)
        problem = None
    except tfedit.Error as error:
        problem = str(error)
    return {
        "tags": list(graph.tags),
        "signatures": {
            name: describe_signature(signature.copy()) for name, signature in graph.signatures.items()
        },
        "variables": [variable._asdict() for variable in graph.variables.describe()],
        "tables": [table._asdict() for table in graph.tables],
        "assets": [{"name": asset.name, "tensor": asset.tensor} for asset in graph.assets],
        "checkpoint_problem": problem,
        "freeze_obstacles": obstacles(graph),
    }


def describe_signature(signature: tfedit.Signature) -> dict[str, Any]:
    return {
        "inputs": {key: describe_value(value) for key, value in signature.inputs.items()},
        "outputs": {key: describe_value(value) for key, value in signature.outputs.items()},
        "method_name": signature.method_name,
    }


def describe_value(value: Any) -> dict[str, Any]:
    if isinstance(value, tfedit.TensorName):
        return {"kind": "dense", "name": value, "dtype": value.dtype, "shape": value.shape}
    is_sparse = isinstance(value, tfedit.Sparse)
    tensors: list[Any] = [value.values, value.indices, value.dense_shape] if is_sparse else value.components
    return {
        "kind": "sparse" if is_sparse else "composite",
        "tensors": tensors,
        "dtype": tensors[0].dtype if tensors else None,
        "shape": value.shape if is_sparse else None,
    }


def signature_rows(signature: dict[str, Any]) -> list[list[str]]:
    rows = []
    for side in ("input", "output"):
        for key, value in signature[f"{side}s"].items():
            name = value["name"] if "name" in value else f"{value['kind']}({', '.join(value['tensors'])})"
            rows.append([side, *tensor_row({**value, "name": key}), name])
    return rows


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
    click.secho(printable(title), bold=True)
    cells = [[printable(cell) for cell in row] for row in rows[:most]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
    if len(rows) > most:
        click.echo(f"  ... and {len(rows) - most:,} more (--all lists them)")
