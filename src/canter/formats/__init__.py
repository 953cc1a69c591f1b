"""`load` and `save`. A file's suffix picks the module that reads and writes it."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from canter.core import Function
from canter.errors import ArgumentError, FormatError, InvalidValueError, reporting
from canter.program import paused_collection

# What code raises when the data that it takes apart has another structure.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

_MODULES = {".onnx": "onnx", ".mlir": "stablehlo", ".mlirbc": "stablehlo", ".canter": "artifact"}


def format_of(path: str | os.PathLike[str]) -> str:
    """The name of the module for a file: `onnx`, `stablehlo` or `artifact`."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not {type(path).__name__}")
    if (name := _MODULES.get(Path(path).suffix.lower())) is None:
        raise FormatError(f"cannot tell the format of {str(path)!r}", hint=f"The suffixes are {', '.join(_MODULES)}.")
    return name


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"canter.formats.{name}")


def load(path: str | os.PathLike[str], name: str | None = None, trust: bool = False) -> Function:
    """Read a `.onnx`, `.mlir`, `.mlirbc` or `.canter` file. `name` picks among several functions.

    Machine code stored in a `.canter` file is used only with `trust=True`: it can do whatever a program can.
    """
    format = format_of(path)
    with reporting("read", path), paused_collection():
        return _module(format).load(Path(path), name, **({"trust": trust} if format == "artifact" else {}))


def save(
    functions: Function | Mapping[str, Function],
    path: str | os.PathLike[str],
    vjp: bool = False,
    native: bool = False,
    attachments: Mapping[str, bytes | os.PathLike[str]] | None = None,
) -> None:
    """Write a function, or several by name, in the format that the suffix names. A failure leaves the old file whole.

    A `.canter` file can also hold the gradient function (`vjp`), so that custom derivatives survive; this CPU's
    machine code (`native`); and `attachments`, each given as bytes or as a `Path`.
    """
    format, named = format_of(path), dict(functions) if isinstance(functions, Mapping) else {"main": functions}
    for name, function in named.items():
        if not isinstance(function, Function):
            hint = "Make one with trace or compile, which say what shapes it takes."
            raise ArgumentError(f"only a Function can be saved, not {type(function).__name__}", hint=hint)
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"a function's name must be text, not {name!r}")
    if not named:
        raise InvalidValueError("there is no function to save")
    if format == "artifact":
        _module(format).save(named, Path(path), vjp, native, attachments or {})
    elif vjp or native or attachments:
        raise InvalidValueError("only a .canter file holds a gradient function, machine code or attachments")
    else:
        _module(format).save(named, Path(path))
