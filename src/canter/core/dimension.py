"""Symbolic sizes as users see them in `x.shape`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from canter.errors import ArgumentError, UndecidedSizeError
from canter.program import Poly, Shape, Size, caller, sizes


def _on_sizes(function: Callable[[Any, Any], Any], swap: bool = False) -> Callable[[Dimension, Any], Any]:
    def method(self: Dimension, other: Any) -> Any:
        if isinstance(other, float | complex | np.inexact):
            raise sizes.undecided(f"the value of the size {self}").at(caller())
        if not isinstance(other, Dimension | int | np.integer):
            return NotImplemented
        try:
            result = function(as_size(other), self.size) if swap else function(self.size, as_size(other))
        except UndecidedSizeError as error:
            raise error.at(caller()) from None
        return Dimension(result) if isinstance(result, Poly) else result

    return method


def _equal(a: Size, b: Size) -> bool:
    if a != b and not sizes.differ(a, b):
        raise sizes.undecided(f"whether {a} == {b}")
    return a == b


def _divide(a: Size, b: Size) -> float:
    raise sizes.undecided(f"the value of {a} / {b}")


class Dimension:
    """A size that varies from call to call. It has an int's arithmetic; a comparison raises unless bounds decide it."""

    __slots__ = ("size",)
    __array_ufunc__ = None

    def __init__(self, size: Poly) -> None:
        self.size = size

    __add__, __radd__ = _on_sizes(operator.add), _on_sizes(operator.add, swap=True)
    __sub__, __rsub__ = _on_sizes(operator.sub), _on_sizes(operator.sub, swap=True)
    __mul__, __rmul__ = _on_sizes(operator.mul), _on_sizes(operator.mul, swap=True)
    __floordiv__, __rfloordiv__ = _on_sizes(sizes.floordiv), _on_sizes(sizes.floordiv, swap=True)
    __mod__, __rmod__ = _on_sizes(sizes.mod), _on_sizes(sizes.mod, swap=True)
    __truediv__, __rtruediv__ = _on_sizes(_divide), _on_sizes(_divide, swap=True)
    __pow__ = _on_sizes(lambda a, b: a**b if b >= 0 else _divide(1, a**-b))
    __lt__, __le__, __gt__, __ge__ = map(_on_sizes, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _on_sizes(_equal), _on_sizes(lambda a, b: not _equal(a, b))  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        raise sizes.undecided(f"the value of the size {self}").at(caller())

    __hash__ = __index__  # a dict or cache keyed on a size needs its value

    def __repr__(self) -> str:
        return repr(self.size)


def public_shape(shape: Shape) -> tuple[Any, ...]:
    return tuple([size if type(size) is int else Dimension(size) for size in shape])  # type: ignore[arg-type]


def as_size(size: Any) -> Size:
    """A size that a user gave, as the IR holds it."""
    if isinstance(size, Dimension | Poly):
        return size.size if isinstance(size, Dimension) else size
    if not hasattr(size, "__index__"):
        raise ArgumentError(f"a size must be an integer, not {size!r}", location=caller())
    return operator.index(size)


def as_shape(shape: Any) -> Shape:
    """One size or a sequence of them, as the IR holds a shape."""
    is_sequence = isinstance(shape, Iterable) and getattr(shape, "ndim", 1)
    return tuple(map(as_size, shape)) if is_sequence else (as_size(shape),)
