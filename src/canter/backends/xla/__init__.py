"""GPUs, meshes and clusters, through XLA's PJRT client. Only the modules that talk to XLA import JAX."""

from __future__ import annotations

import importlib.util

from canter.errors import DeviceError


def is_installed() -> bool:
    return importlib.util.find_spec("jax") is not None


def require_installed() -> None:
    if not is_installed():
        hint = "Install it with: pip install 'canter[xla]', or 'canter[cuda]' for NVIDIA GPUs."
        raise DeviceError("devices other than 'cpu' need XLA, which is not installed", hint=hint)
