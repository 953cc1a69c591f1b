"""Joining this process to others through XLA's coordination service."""

from __future__ import annotations

import ipaddress
import socket
import time
from collections.abc import Sequence

from canter.backends.xla.runtime import jax
from canter.errors import DeviceError, InvalidValueError

RETRY_SECONDS = 0.1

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
    """JAX's own `initialize` is not used: it probes for cloud clusters, takes over SIGTERM, and listens everywhere."""
    endpoint(address)
    if is_joined() or _bridge.backends_are_initialized():
        raise DeviceError("distributed.initialize must be called once, before anything uses XLA's devices")
    # XLA ends the process over an address that does not work, so each is tried here first.
    if index == 0:
        _check_free(bind_address)
        _state.service = _native.get_distributed_runtime_service(
            bind_address, count, heartbeat_timeout=heartbeat, shutdown_timeout=patience
        )
    _wait_for(address, patience)
    client = _native.get_distributed_runtime_client(
        address, index, init_timeout=patience, heartbeat_timeout=heartbeat, use_compression=True
    )
    client.connect()
    _state.client, _state.coordinator_address, _state.num_processes, _state.process_id = client, address, count, index
    if _is_loopback(host := endpoint(address)[0]):  # then nothing need listen to the network
        collectives = _native.make_gloo_tcp_collectives(client, hostname=host)
        _bridge.register_backend_factory("cpu", lambda: _bridge.make_cpu_client(collectives), fail_quietly=False)


def endpoint(address: str) -> tuple[str, int]:
    host, _, port = str(address).rpartition(":")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16):
        raise InvalidValueError(f"the coordinator's address must be 'host:port', not {address!r}")
    return host.strip("[]"), int(port)


def _check_free(address: str) -> None:
    host, port = endpoint(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        hint = "Choose a free port, and an address of this machine (or give one as coordinator_bind_address)."
        raise DeviceError(f"process 0 cannot listen at {address}: {error}", hint=hint) from None


def _wait_for(address: str, patience: int) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            return socket.create_connection(endpoint(address), timeout=patience).close()
        except OSError as error:
            if time.monotonic() > deadline:
                hint = "Start process 0 with the same address, or raise initialization_timeout."
                raise DeviceError(f"nothing answered at {address} in {patience} s: {error}", hint=hint) from None
        time.sleep(RETRY_SECONDS)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def leave() -> None:
    _state.shutdown()
