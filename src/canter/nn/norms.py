"""Normalising layers. Their statistics are taken in at least 32 bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import canter.numpy as cnp
from canter import lax, ops
from canter.core import Array
from canter.errors import ShapeError
from canter.nn.module import Module
from canter.nn.normalizing import standardize
from canter.numpy.conversion import as_inexact
from canter.program import caller


def _last_axes(x: Array, weight: Array) -> tuple[int, ...]:
    if x.shape[x.ndim - weight.ndim :] != weight.shape:
        raise ShapeError(f"{x.type} does not end in the normalised shape {weight.shape}", location=caller())
    return tuple(range(-weight.ndim, 0))


def _by_channel(values: Any, x: Array) -> Array:
    if x.ndim < 2 or x.shape[1] != values.shape[0]:
        raise ShapeError(f"expected (batch, {values.shape[0]}, ...), not {x.type}", location=caller())
    return cnp.reshape(values, (-1, *[1] * (x.ndim - 2)))


class LayerNorm(Module):
    """Standardises over the last dimensions, then scales and shifts."""

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float = 1e-5, *, bias: bool = True, dtype: Any = float
    ) -> None:
        self.weight, self.eps = cnp.ones(normalized_shape, dtype), eps
        self.bias = cnp.zeros(normalized_shape, dtype) if bias else None

    def __call__(self, x: Any) -> Array:
        y = standardize(x, _last_axes(cnp.asarray(x), self.weight), epsilon=self.eps) * self.weight
        return y if self.bias is None else y + self.bias


class RMSNorm(Module):
    """Divides by the root mean square over the last dimensions, then scales."""

    def __init__(self, normalized_shape: int | Sequence[int], eps: float = 1e-6, *, dtype: Any = float) -> None:
        self.weight, self.eps = cnp.ones(normalized_shape, dtype), eps

    def __call__(self, x: Any) -> Array:
        x = as_inexact(x)
        wide = x.astype(ops.working_dtype(x.dtype))
        mean_square = cnp.mean(wide * wide, _last_axes(x, self.weight), keepdims=True)
        return (wide * lax.rsqrt(mean_square + self.eps)).astype(x.dtype) * self.weight


class GroupNorm(Module):
    """Standardises each group of channels of each example in (batch, channels, *space), then scales and shifts."""

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, *, dtype: Any = float) -> None:
        if num_channels % num_groups:
            raise ShapeError(f"{num_groups} groups do not divide {num_channels} channels", location=caller())
        self.weight, self.bias = cnp.ones(num_channels, dtype), cnp.zeros(num_channels, dtype)
        self.num_groups, self.eps = num_groups, eps

    def __call__(self, x: Any) -> Array:
        x = cnp.asarray(x)
        weight, bias = _by_channel(self.weight, x), _by_channel(self.bias, x)
        groups = x.reshape(x.shape[0], self.num_groups, x.shape[1] // self.num_groups, *x.shape[2:])
        return standardize(groups, tuple(range(2, groups.ndim)), epsilon=self.eps).reshape(x.shape) * weight + bias


class BatchNorm(Module):
    """Standardises each channel of (batch, channels, *space), then scales and shifts.

    Calling it uses the running statistics, whose gradient is zero; keep them out of weight decay. `train` uses the
    batch's own.
    """

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, dtype: Any = float) -> None:
        self.weight, self.bias = cnp.ones(num_features, dtype), cnp.zeros(num_features, dtype)
        self.running_mean, self.running_var = cnp.zeros(num_features, dtype), cnp.ones(num_features, dtype)
        self.eps, self.momentum = eps, momentum

    def _apply(self, x: Array, mean: Array, variance: Array) -> Array:
        y = standardize(x, mean=_by_channel(mean, x), variance=_by_channel(variance, x), epsilon=self.eps)
        return y * _by_channel(self.weight, x) + _by_channel(self.bias, x)

    def __call__(self, x: Any) -> Array:
        return self._apply(cnp.asarray(x), lax.stop_gradient(self.running_mean), lax.stop_gradient(self.running_var))

    def train(self, x: Any) -> tuple[Array, Self]:
        """The batch normalised by its own statistics, and the layer with its running statistics moved towards those."""
        x = as_inexact(x)
        wide, axes = x.astype(ops.working_dtype(x.dtype)), (0, *range(2, x.ndim))

        def moved(old: Array, new: Array) -> Array:
            return lax.stop_gradient(old + self.momentum * (new - old)).astype(old.dtype)

        return self._apply(x, wide.mean(axes), wide.var(axes)), self.replace(
            running_mean=moved(self.running_mean, wide.mean(axes)),
            running_var=moved(self.running_var, wide.var(axes, ddof=1)),
        )
