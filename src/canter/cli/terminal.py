"""Progress and tables. Names from files are printed as text, never as markup or control codes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence

from canter.errors import printable


@contextlib.contextmanager
def step(description: str) -> Iterator[None]:
    """On a terminal, show what is being done and for how long it has run."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.add_task(printable(description))
        yield


def print_rows(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Aligned columns, with one line for each row however long, so that the output suits `grep`."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def failure(error: Exception) -> str:
    return "error: " + "\n".join(map(printable, (str(error) or "out of memory").split("\n")))


def amount(count: float) -> str:
    """A number of bytes."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} bytes"


def duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.2f} {unit}"
