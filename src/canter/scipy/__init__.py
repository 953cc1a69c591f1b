"""SciPy's functions on canter arrays, as in `jax.scipy`. Submodules load on first use."""

from __future__ import annotations

import importlib
from typing import Any

_MODULES = ("linalg", "ndimage", "optimize", "signal", "sparse", "special", "stats")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'canter.scipy' has no attribute {name!r}")
    return importlib.import_module(f"canter.scipy.{name}")


def __dir__() -> list[str]:
    return list(_MODULES)
