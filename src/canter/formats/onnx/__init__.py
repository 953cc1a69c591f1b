"""ONNX models: import here, by op family in `rules`, and export in `exporter`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from canter.core import Function
from canter.errors import InvalidValueError


def load(path: Path, name: str | None = None) -> Function:
    """The model in a file, as a function. Large weights are views of a read-only mapping of their file."""
    from canter.formats.onnx import reader, specialiser, support

    if name not in (None, "main"):
        raise InvalidValueError(f"there is no function named {name!r}: an ONNX file holds only 'main'")
    model = reader.read(path)
    support.check(model)
    return specialiser.function_of(model)


def save(functions: Mapping[str, Function], path: Path) -> None:
    """Write a function as an ONNX model."""
    from canter.formats.onnx import exporter

    exporter.save(functions, path)
