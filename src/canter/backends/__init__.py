"""The back ends, behind one small interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from canter import ops
from canter.program import Program, match_symbols, sizes

Entry = Callable[..., tuple[np.ndarray, ...] | None]


class Executable(Protocol):
    """A program compiled for every shape that its types allow."""

    def bind(self, weights: Sequence[np.ndarray]) -> Entry:
        """Fix the weights, and return a function of the other parameters.

        It returns new arrays, or None if an argument is not a C-contiguous NumPy array of its parameter's type.
        """


class _Evaluated:
    def __init__(self, program: Program) -> None:
        self.program = program

    def bind(self, weights: Sequence[np.ndarray]) -> Entry:
        types = self.program.parameter_types[len(weights) :]

        def run(*arguments: np.ndarray) -> tuple[np.ndarray, ...] | None:
            if len(arguments) != len(types):
                return None
            if any(
                type(x) is not np.ndarray or (x.dtype, x.ndim) != (t.dtype, t.rank) for x, t in zip(arguments, types)
            ):
                return None
            found = match_symbols(types, arguments)
            if any(x.shape != tuple(sizes.substitute(n, found) for n in t.shape) for x, t in zip(arguments, types)):
                return None
            if any(n < (s.min or 0) or (s.max is not None and n > s.max) for s, n in found.items()):
                return None
            return tuple(result.copy() for result in ops.evaluate(self.program, [*weights, *arguments]))

        return run


def compile(program: Program, fixed: int = 0, donated: frozenset[int] = frozenset()) -> Executable:
    """Compile a program whose first `fixed` parameters are weights. It may overwrite the `donated` parameters."""
    return _Evaluated(program)
