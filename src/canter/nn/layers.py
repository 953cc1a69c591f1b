"""Layers that hold weights, with PyTorch's layouts and initial distributions."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

import canter.numpy as cnp
from canter import dtypes, lax, random
from canter.core import Array
from canter.errors import InvalidValueError, ShapeError
from canter.nn.module import Module
from canter.numpy.conversion import as_inexact, promote
from canter.program import caller

Ints = int | Sequence[int]

_is_uninitialized: ContextVar[bool] = ContextVar("is_uninitialized", default=False)
_default_seeds = itertools.count()


@contextlib.contextmanager
def uninitialized() -> Iterator[None]:
    """Layers made in this block have zero weights that take no time or memory, ready for `load_state_dict`."""
    token = _is_uninitialized.set(True)
    try:
        yield
    finally:
        _is_uninitialized.reset(token)


def _drawn(key: Any, sample: Callable[..., Array], dtype: Any, *shapes: Any) -> list[Any]:
    """An array for each shape that is not None."""
    if _is_uninitialized.get():
        zero = np.zeros((), dtypes.canonical(dtype))
        return [shape and Array(np.broadcast_to(zero, shape)) for shape in shapes]
    keys = random.split(random.key(next(_default_seeds)) if key is None else key, len(shapes))
    return [shape and sample(each, shape, dtype) for each, shape in zip(keys, shapes)]


def _weight_and_bias(key: Any, dtype: Any, shape: tuple[int, ...], bias: tuple[int] | None) -> list[Any]:
    bound = 1 / math.sqrt(max(math.prod(shape[1:]), 1))
    return _drawn(key, lambda key, shape, dtype: random.uniform(key, shape, dtype, -bound, bound), dtype, shape, bias)


class Linear(Module):
    """`x @ weight.T + bias`. Like every layer, without a `key` it takes the next of a fixed sequence."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = float, key: Any = None
    ) -> None:
        shape = out_features, in_features
        self.weight, self.bias = _weight_and_bias(key, dtype, shape, (out_features,) if bias else None)

    def __call__(self, x: Any) -> Array:
        y = cnp.tensordot(x, self.weight, ((-1,), (1,)))
        return y if self.bias is None else y + self.bias


class Embedding(Module):
    """A table with one row for each index."""

    def __init__(self, num_embeddings: int, embedding_dim: int, *, dtype: Any = float, key: Any = None) -> None:
        (self.weight,) = _drawn(key, random.normal, dtype, (num_embeddings, embedding_dim))

    def __call__(self, indices: Any) -> Array:
        return cnp.asarray(self.weight)[cnp.asarray(indices)]


def _each(value: Any, rank: int) -> tuple[Any, ...]:
    values = (value,) * rank if isinstance(value, int) else tuple(value)
    if len(values) != rank:
        raise ShapeError(f"expected one value or {rank}, not {value}", location=caller())
    return values


class _Convolution(Module):
    weight: Array
    bias: Array | None

    def _set_window(self, channels: Ints, kernel: Ints, stride: Ints, padding: Any, dilation: Ints, groups: int) -> Any:
        if np.any(np.remainder(channels, groups)):
            raise ShapeError(f"{groups} groups do not divide the channels {channels}", location=caller())
        kernel = (kernel, kernel) if isinstance(kernel, int) else tuple(kernel)
        self.stride, self.dilation, self.groups = _each(stride, len(kernel)), _each(dilation, len(kernel)), groups
        self.padding = (
            padding.upper() if isinstance(padding, str) else tuple(_each(p, 2) for p in _each(padding, len(kernel)))
        )
        return kernel

    def _convolve(self, x: Any, weight: Array, stride: Any, padding: Any, gaps: Any = None) -> Array:
        x, weight = promote(x, weight, inexact=True)
        is_single = x.ndim == weight.ndim - 1
        y = lax.conv_general_dilated(
            x[None] if is_single else x, weight, stride, padding, gaps, self.dilation, feature_group_count=self.groups
        )
        if self.bias is not None:
            y = y + self.bias.reshape(-1, *[1] * len(stride))
        return y[0] if is_single else y


class Conv(_Convolution):
    """A convolution of ([batch,] channels, *space). The length of `kernel_size` is the rank; one number is a square.

    `padding` is `same`, `valid`, a number, or for each dimension a number or a (before, after) pair.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = float,
        key: Any = None,
    ) -> None:
        kernel = self._set_window((in_channels, out_channels), kernel_size, stride, padding, dilation, groups)
        shape = out_channels, in_channels // groups, *kernel
        self.weight, self.bias = _weight_and_bias(key, dtype, shape, (out_channels,) if bias else None)

    def __call__(self, x: Any) -> Array:
        return self._convolve(x, self.weight, self.stride, self.padding)


class ConvTranspose(_Convolution):
    """The transpose of the `Conv` with these options. `output_padding` lengthens the end of each dimension."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        *,
        dtype: Any = float,
        key: Any = None,
    ) -> None:
        if isinstance(padding, str):
            raise InvalidValueError(f"a transposed convolution's padding is numbers, not {padding!r}")
        kernel = self._set_window((in_channels, out_channels), kernel_size, stride, padding, dilation, groups)
        self.output_padding, shape = _each(output_padding, len(kernel)), (in_channels, out_channels // groups, *kernel)
        self.weight, self.bias = _weight_and_bias(key, dtype, shape, (out_channels,) if bias else None)

    def __call__(self, x: Any) -> Array:
        inward, outward, *kernel = self.weight.shape
        grouped = cnp.reshape(self.weight, (self.groups, inward // self.groups, outward, *kernel))
        weight = cnp.flip(
            grouped.swapaxes(1, 2).reshape(self.groups * outward, -1, *kernel), tuple(range(2, len(kernel) + 2))
        )
        sides: Any = zip(kernel, self.dilation, self.padding, self.output_padding)
        padding = [((k - 1) * d - before, (k - 1) * d - after + extra) for k, d, (before, after), extra in sides]
        return self._convolve(x, weight, (1,) * len(kernel), padding, self.stride)


def dropout(key: Any, x: Any, rate: Any = 0.5) -> Array:
    """`x` with a share `rate` of its elements zeroed at random, and the others scaled to keep the mean."""
    x = as_inexact(x)
    kept = cnp.subtract(1.0, rate)
    return cnp.where(random.bernoulli(key, kept, x.shape), x / cnp.where(kept > 0, kept, 1), 0).astype(x.dtype)
