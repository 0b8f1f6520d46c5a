"""How every command reads its input, writes its result and prints."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

import tfedit
from tfedit._terminal import printable as printable
from tfedit.saving import FORMATS, Format, ObjectGraph, require_plain

Command = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
tags_option = click.option("--tags", metavar="TAGS", help="The MetaGraph to take from a SavedModel.")


def open_graph(source: str, tags: str | None = None, checkpoint: str | None = None) -> tfedit.Graph:
    """`-` is standard input."""
    return tfedit.load(sys.stdin.buffer.read() if source == "-" else source, tags, True, checkpoint)


def reads_graph(command: Command) -> Command:
    """Adds the SOURCE argument and its options, and passes the command the loaded `graph`."""

    @tags_option
    @click.option("--checkpoint", metavar="PATH", help="The variables' values, if not beside the graph.")
    @functools.wraps(command)
    def run(source: str, tags: str | None, checkpoint: str | None, **options: Any) -> None:
        command(graph=open_graph(source, tags, checkpoint), **options)

    return click.argument("source")(run)


def save_options(*, required: bool = True) -> Callable[[Command], Command]:
    """Adds `-o` and its companions, and passes the command `save`, which is None without `-o`."""

    def decorate(command: Command) -> Command:
        @click.option(
            "-o", "--output", required=required, metavar="PATH", help="Where to write; - for stdout."
        )
        @click.option("--format", type=click.Choice(FORMATS), help="Default: what the name suggests.")
        @click.option(
            "--drop-unknown", is_flag=True, help="Leave out the unknown fields that text cannot hold."
        )
        @click.option("--graph-only", is_flag=True, help="Leave out the values of variables.")
        @click.option(
            "--object-graph",
            type=click.Choice(["keep", "drop"]),
            default="keep",
            help="With drop, tf.saved_model.load offers the signatures alone.",
        )
        @functools.wraps(command)
        def run(
            output: str | None,
            format: Format | None,
            drop_unknown: bool,
            graph_only: bool,
            object_graph: ObjectGraph,
            **options: Any,
        ) -> None:
            if output == "-" and format not in (None, "binary", "text"):
                raise click.UsageError(f"--format {format} needs a path to write to")

            def save(graph: tfedit.Graph) -> None:
                if output and output != "-":
                    graph.save(
                        output,
                        format,
                        drop_unknown=drop_unknown,
                        graph_only=graph_only,
                        object_graph=object_graph,
                    )
                    return
                if not graph_only:
                    require_plain(graph)
                is_text = format == "text"
                click.echo(
                    graph.to_text(drop_unknown=drop_unknown).encode() if is_text else graph.to_bytes(),
                    nl=False,
                )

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
