"""The commands and their options. Each imports its work late, so that --help is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import evenfeed
from evenfeed.core.errors import EvenfeedError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the output if it exists.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"evenfeed {evenfeed.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn annotated data into balanced, model-ready batches."""


@app.command()
def demo(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The picture to write. By default evenfeed-demo.png, numbered if that exists.",
        ),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Balance a long-tailed dataset of shapes, feed an epoch of it, and draw a batch."""
    from evenfeed.cli.demo import run

    run(output, force=force, as_json=as_json)


def main() -> None:
    try:
        app(prog_name="evenfeed")
    except EvenfeedError as error:
        print(f"evenfeed: {error}", file=sys.stderr)
        sys.exit(2)
