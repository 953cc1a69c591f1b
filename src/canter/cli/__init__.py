"""The `canter` command. Each subcommand is a function in a module of its own.

Those modules import the compiler only when they run, so that `--help` and mistakes are answered at once.
"""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

import canter
from canter.cli import bench, cache, compile, convert, devices, opt, profile, run, show
from canter.cli.terminal import failure
from canter.errors import CanterError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)
app.command()(show.show)
app.command()(compile.compile)
app.command()(convert.convert)
app.command()(opt.opt)
app.command()(bench.bench)
app.command()(profile.profile)
app.command()(devices.devices)
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"canter {canter.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run, inspect, compile and convert tensor programs."""


def main() -> None:
    """Run the command line. A failure that the user can cause ends in one message, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold letters that the terminal lacks
    try:
        app(prog_name="canter")
    except (CanterError, OSError, MemoryError) as error:
        sys.exit(failure(error))
