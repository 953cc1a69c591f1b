"""The `canter` command. Each subcommand is a function in a module of its own."""

from __future__ import annotations

import sys

import typer

from canter.errors import CanterError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Run, inspect, compile and convert tensor programs."""


def main() -> None:
    try:
        app()
    except CanterError as error:
        sys.exit(f"error: {error}")
