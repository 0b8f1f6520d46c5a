"""The `tfedit` command. Exit codes: 0 for success, 1 for a finding or bad input, 2 for bad usage."""

from typing import Any

import click

import tfedit
from tfedit.cli import batch, check, edit, freeze, info, inline, inspect, transform, verify
from tfedit.cli.common import printable


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except tfedit.Error as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tfedit.__version__, prog_name="tfedit")
def main() -> None:
    """Edit TensorFlow graphs without TensorFlow."""


main.add_command(info.info)
main.add_command(check.check)
main.add_command(edit.convert)
main.add_command(edit.rename)
main.add_command(edit.extract)

main.add_command(transform.transform)

main.add_command(inspect.diff)
main.add_command(inspect.draw)
main.add_command(batch.batch)
main.add_command(inline.inline)
main.add_command(freeze.freeze)
main.add_command(verify.verify)
