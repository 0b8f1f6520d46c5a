"""How every command reads its input, writes its result and prints."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal

import click

import tfedit
from tfedit._terminal import printable as printable

Command = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def open_graph(source: str) -> tfedit.Graph:
    """`-` is standard input."""
    return tfedit.load(sys.stdin.buffer.read()) if source == "-" else tfedit.load(source, lazy=True)


def reads_graph(command: Command) -> Command:
    """Adds the SOURCE argument, and passes the command the loaded `graph`."""

    @functools.wraps(command)
    def run(source: str, **options: Any) -> None:
        command(graph=open_graph(source), **options)

    return click.argument("source")(run)


def save_options(*, required: bool = True) -> Callable[[Command], Command]:
    """Adds `-o` and its companions, and passes the command `save`, which is None without `-o`."""

    def decorate(command: Command) -> Command:
        @click.option(
            "-o", "--output", required=required, metavar="PATH", help="Where to write; - for stdout."
        )
        @click.option(
            "--format", type=click.Choice(["binary", "text"]), help="Default: text for a .pbtxt name."
        )
        @click.option(
            "--drop-unknown", is_flag=True, help="Leave out the unknown fields that text cannot hold."
        )
        @functools.wraps(command)
        def run(
            output: str | None, format: Literal["binary", "text"] | None, drop_unknown: bool, **options: Any
        ) -> None:
            def save(graph: tfedit.Graph) -> None:
                if output and output != "-":
                    graph.save(output, format, drop_unknown=drop_unknown)
                elif format == "text":
                    click.echo(graph.to_text(drop_unknown=drop_unknown).encode(), nl=False)
                else:
                    click.echo(graph.to_bytes(), nl=False)

            command(save=None if output is None else save, **options)

        return run

    return decorate


def split_names(values: Iterable[str]) -> list[str]:
    """Names from an option that may be repeated, each time with a comma-separated list."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def notice(text: str) -> None:
    click.echo(printable(text), err=True)
