"""Passes from program to program. `batch`, `jvp`, `linearize` and `transpose` load their rules on first use."""

from __future__ import annotations

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("batch", "jvp", "linearize", "transpose"):
        raise AttributeError(f"module 'canter.transforms' has no attribute {name!r}")
    return getattr(importlib.import_module("canter.transforms.rules"), name)
