"""`load` and `save`. A file's suffix picks the module that reads and writes it."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from canter.core import Function
from canter.errors import FileError, FormatError

_MODULES = {".onnx": "onnx", ".mlir": "stablehlo", ".mlirbc": "stablehlo", ".canter": "artifact"}


def _module(path: Path) -> ModuleType:
    if (name := _MODULES.get(path.suffix.lower())) is None:
        raise FormatError(f"cannot tell the format of {str(path)!r}", hint=f"The suffixes are {', '.join(_MODULES)}.")
    return importlib.import_module(f"canter.formats.{name}")


def load(path: str | os.PathLike[str], name: str | None = None, trust: bool = False) -> Function:
    """Read a `.onnx`, `.mlir`, `.mlirbc` or `.canter` file. `name` picks among several functions."""
    try:
        return _module(Path(path)).load(Path(path), name)
    except OSError as error:
        raise FileError(f"cannot read {str(path)!r}: {error.strerror or error}") from None


def save(functions: Function | Mapping[str, Function], path: str | os.PathLike[str]) -> None:
    """Write a function, or several by name, in the format that the suffix names."""
    _module(Path(path)).save({"main": functions} if isinstance(functions, Function) else functions, Path(path))
