"""Joining this process to others through XLA's coordination service."""

from __future__ import annotations

import functools
import ipaddress
import os
import sys
from collections.abc import Sequence
from typing import Any

from canter.backends.xla.runtime import jax
from canter.errors import DeviceError, printable

_state = jax._src.distributed.global_state
_bridge = jax._src.xla_bridge
_native = jax._src.lib._jax


def is_joined() -> bool:
    return _state.client is not None


def count() -> int:
    return _state.num_processes


def index() -> int:
    return _state.process_id


def use_gpus(numbers: Sequence[int]) -> None:
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, numbers)))


def join(address: str, count: int, index: int, bind_address: str, patience: int, heartbeat: int) -> None:
    """JAX's own `initialize` is not used: it listens on every interface, and aborts when a process is lost."""
    if is_joined() or _bridge.backends_are_initialized():
        raise DeviceError("distributed.initialize must be called once, before anything uses XLA's devices")
    try:
        if index == 0:
            _state.service = _native.get_distributed_runtime_service(
                bind_address, count, heartbeat_timeout=heartbeat, shutdown_timeout=patience
            )
        client = _native.get_distributed_runtime_client(
            address,
            index,
            init_timeout=patience,
            heartbeat_timeout=heartbeat,
            missed_heartbeat_callback=functools.partial(_stop, index),
            use_compression=True,
        )
        client.connect()
    except RuntimeError as error:
        raise DeviceError(f"cannot join the processes at {address}: {printable(str(error))}") from None
    _state.client, _state.coordinator_address, _state.num_processes, _state.process_id = client, address, count, index
    if _is_loopback(host := address.rpartition(":")[0].strip("[]")):  # then nothing need listen to the network
        collectives = _native.make_gloo_tcp_collectives(client, hostname=host)
        _bridge.register_backend_factory("cpu", lambda: _bridge.make_cpu_client(collectives), fail_quietly=False)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _stop(index: int, *status: Any) -> None:
    """Called on XLA's thread. The main one may be held in a collective, where no exception can reach it."""
    sys.stdout.flush()
    print(
        f"canter: process {index} is stopping, since it has lost contact with another process",
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)


def leave() -> None:
    _state.shutdown()
