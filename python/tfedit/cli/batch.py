"""`tfedit batch`."""

from typing import Any

import click

import tfedit
from tfedit.cli.common import json_option, notice, print_json, split_names

MOST_FAILURES = 20
INTERRUPTED = 130


@click.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option(
    "--list", "lists", multiple=True, metavar="FILE", help="Read sources from a file, as @FILE does."
)
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder or URL to write under.")
@click.option("--freeze", is_flag=True, help="First, freeze each model.")
@click.option("--transforms", metavar="PIPELINE", help="Then, run these steps.")
@click.option("--script", metavar="FILE.py:FUNCTION", help="Last, call this function on the graph.")
@click.option("--signature", metavar="KEY", help="The signature to freeze.")
@click.option("--inputs", multiple=True, metavar="NAMES", help="Inputs, for --transforms.")
@click.option("--outputs", multiple=True, metavar="NAMES", help="Outputs, for --freeze and --transforms.")
@click.option("--tags", multiple=True, metavar="TAGS", help="The MetaGraph to take from each SavedModel.")
@click.option(
    "--format",
    type=click.Choice(["binary", "text", "saved_model"]),
    help="Default: that of each source, or binary with --freeze.",
)
@click.option("--root", metavar="DIR", help="Where the relative paths start. Default: the sources' folder.")
@click.option("-j", "--workers", type=click.IntRange(1), help="Models at a time. Default: one for each core.")
@click.option("--memory", metavar="SIZE", help="The memory budget, such as 8G. Default: 75% of what is free.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--force", is_flag=True, help="Also redo what is up to date.")
@click.option("--report", metavar="PATH", help="Where the JSON Lines go. Default: DIR/report.jsonl.")
@json_option
def batch(
    sources: tuple[str, ...],
    lists: tuple[str, ...],
    output: str,
    freeze: bool,
    script: str | None,
    signature: str | None,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    tags: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Run one job over many models. Exits 1 if any fails.

    A SOURCE is a model, a folder to search, a glob, a URL, or @FILE with one of these on each line.
    """
    if not sources and not lists:
        raise click.UsageError("give at least one SOURCE")
    if not (freeze or script or options["transforms"] or options["format"]):
        raise click.UsageError("give a job: --script, --transforms, --freeze or --format")
    if signature and not freeze:
        raise click.UsageError("--signature goes with --freeze")
    try:
        results = tfedit.batch(
            script,
            [*sources, *(f"@{file}" for file in lists)],
            output,
            freeze={"signature": signature} if signature else freeze,
            inputs=split_names(inputs),
            outputs=split_names(outputs),
            tags=split_names(tags) or None,
            **options,
        )
    except KeyboardInterrupt:
        notice("Interrupted. The same command goes on from here.")
        raise SystemExit(INTERRUPTED) from None
    if as_json:
        print_json([result._asdict() for result in results])
    for result in results.failed[:MOST_FAILURES]:
        notice(f"{result.source}: {(result.error or '').removeprefix(f'{result.source}: ')}")
    notice(f"{results!r}{'; the report lists them all' if len(results.failed) > MOST_FAILURES else ''}.")
    if results.failed:
        raise SystemExit(1)
