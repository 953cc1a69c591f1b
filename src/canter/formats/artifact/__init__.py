"""The `.canter` file, which docs/format.md specifies."""

from __future__ import annotations

from typing import Any

from canter.formats.artifact.reader import function_names, load


def save(*arguments: Any) -> None:
    from canter.formats.artifact import writer  # a process that only loads starts sooner without it

    writer.save(*arguments)
