"""The plain layers, and how all layers draw their first weights: from PyTorch's distributions."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

import canter.numpy as cnp
from canter import dtypes, random
from canter.core import Array, as_size
from canter.errors import ShapeError
from canter.nn.module import Module
from canter.numpy.axes import require
from canter.numpy.conversion import as_inexact, as_integers
from canter.numpy.selection import brought_within
from canter.program import caller, sizes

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


def weight_and_bias(key: Any, dtype: Any, shape: tuple[int, ...], bias: tuple[int] | None) -> list[Any]:
    bound = 1 / math.sqrt(max(math.prod(shape[1:]), 1))
    return _drawn(key, lambda key, shape, dtype: random.uniform(key, shape, dtype, -bound, bound), dtype, shape, bias)


class Linear(Module):
    """`x @ weight.T + bias`. Like every layer, without a `key` it takes the next of a fixed sequence."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = float, key: Any = None
    ) -> None:
        shape = out_features, in_features
        self.weight, self.bias = weight_and_bias(key, dtype, shape, (out_features,) if bias else None)

    def __call__(self, x: Any) -> Array:
        x, features = cnp.asarray(x), self.weight.shape[-1]
        if self.weight.ndim != 2:
            hint = "Call a stack of layers through vmap or scan."
            raise ShapeError(f"a Linear's weight is a matrix, not {self.weight.shape}", location=caller(), hint=hint)
        if not x.ndim or sizes.differ(x.sizes[-1], as_size(features)):
            raise ShapeError(f"this Linear takes {features} features, not {x.type}", location=caller())
        y = cnp.tensordot(x, self.weight, ((-1,), (1,)))
        return y if self.bias is None else y + self.bias


class Embedding(Module):
    """A table with one row for each index. An index outside the table is an error, in compiled code too."""

    def __init__(self, num_embeddings: int, embedding_dim: int, *, dtype: Any = float, key: Any = None) -> None:
        (self.weight,) = _drawn(key, random.normal, dtype, (num_embeddings, embedding_dim))

    def __call__(self, indices: Any) -> Array:
        indices = as_integers(indices, "an Embedding's indices")
        return cnp.take(self.weight, brought_within(indices, as_size(self.weight.shape[0]), "raise"), 0, mode="clip")


class Flatten(Module):
    """Merges the dimensions from `start_dim` on, by default all but the batch."""

    def __init__(self, start_dim: int = 1) -> None:
        self.start_dim = start_dim

    def __call__(self, x: Any) -> Array:
        shape = cnp.shape(x)
        return cnp.reshape(x, (*shape[: self.start_dim], math.prod(shape[self.start_dim :])))


def dropout(key: Any, x: Any, rate: Any = 0.5) -> Array:
    """`x` with a share `rate` of its elements zeroed at random, and the others scaled to keep the mean."""
    x = as_inexact(x)
    require(not isinstance(rate, int | float) or 0 <= rate <= 1, f"a rate of dropout is from 0 to 1, not {rate}")
    kept = cnp.subtract(1.0, rate)
    return cnp.where(random.bernoulli(key, kept, x.shape), x / cnp.where(kept > 0, kept, 1), 0).astype(x.dtype)


class Dropout(Module):
    """`dropout` at the rate `p` within `train`, and no change otherwise."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def __call__(self, x: Any) -> Array:
        return dropout(self.next_key(), x, self.p) if self.training and self.p else cnp.asarray(x)
