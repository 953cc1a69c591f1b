"""Running a program on arrays through a back end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from canter import backends
from canter.core.array import Array
from canter.core.tracing import host_array
from canter.program import Program, fingerprint


class Code:
    """A program, compiled on first use. Its first `fixed` parameters are weights, which are bound once."""

    def __init__(self, program: Program, fixed: int = 0, donated: Collection[int] = (), device: Any = None) -> None:
        self.program, self.fixed, self.donated, self.device = program, fixed, frozenset(donated), device
        self._executable: backends.Executable | None = None
        self._lock = threading.Lock()

    def executable(self) -> backends.Executable:
        with self._lock:
            if self._executable is None:
                self._executable = backends.compile(self.program, self.fixed, self.donated)
        return self._executable


def _not_ready(*arguments: Any) -> None:
    return None


class Runner:
    """Code together with its weights.

    `attempt` is the quick way in. It takes NumPy arrays, and returns None unless the code is compiled and they are
    just what it needs. Calling the runner takes any arrays of the right types.
    """

    def __init__(self, code: Code, weights: Sequence[Any] = ()) -> None:
        self.code, self.weights = code, weights
        self.attempt: Callable[..., tuple[np.ndarray, ...] | None] = _not_ready

    def prepare(self) -> None:
        if self.attempt is _not_ready:
            self.attempt = self.code.executable().bind([host_array(weight) for weight in self.weights])

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        self.prepare()
        types = self.code.program.parameter_types[self.code.fixed :]
        results = self.attempt(*[_dense(host_array(x)).view(type.dtype) for x, type in zip(arguments, types)])
        assert results is not None, "the caller checks the arguments' types"
        return [Array(result) for result in results]


def _dense(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous else array.copy()


SHARED_RUNNERS = 256
_shared: dict[str, Runner] = {}


def shared_runner(program: Program) -> Runner:
    """A runner for a program that is built anew on each call, such as an eager loop. Recent ones are kept."""
    key = fingerprint(program)
    runner = _shared[key] = _shared.pop(key, None) or Runner(Code(program))
    if len(_shared) > SHARED_RUNNERS:
        _shared.pop(next(iter(_shared)), None)
    return runner
