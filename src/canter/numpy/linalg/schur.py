"""Eigenvalues of general matrices: Hessenberg form, then shifted QR steps to a triangle, in complex128."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import canter.numpy as cnp
from canter import dtypes, lax
from canter.core import Array
from canter.numpy.linalg.householder import reflector
from canter.numpy.linalg.matrices import adjoint, column_of, magnitude, nonzero_or_one, squared

_EPSILON = float(np.finfo(np.float64).eps)
_MOST_STEPS = 40  # for each eigenvalue; two or three are usual


def _hessenberg(a: Array) -> tuple[Array, Array]:
    def clear_column(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        h, basis = state
        v, tau, _ = reflector(column_of(h, k - 1), k)
        v = v[:, None]
        h = h - (cnp.conj(tau) * v) * (adjoint(v) @ h)
        return h - (h @ v) * (tau * adjoint(v)), basis - (basis @ v) * (tau * adjoint(v))

    return lax.fori_loop(1, a.shape[0] - 1, clear_column, (a, cnp.eye(a.shape[0], dtype=a.dtype)))


def _shift(h: Array, last: Array) -> Array:
    """The eigenvalue of the closing 2 by 2 block that is nearer to its last entry (Wilkinson)."""
    half, product = (h[last - 1, last - 1] - h[last, last]) / 2, h[last - 1, last] * h[last, last - 1]
    root = cnp.sqrt(half * half + product)
    return h[last, last] - product / nonzero_or_one(
        cnp.where(abs(half + root) > abs(half - root), half + root, half - root)
    )


def _triangle(a: Array) -> tuple[Array, Array]:
    """`(t, z)` with `a == z @ t @ z*`, for one matrix of at least two rows whose entries are at most 1."""
    index = cnp.arange(a.shape[0] - 1)

    def chase(k: Array, state: Any) -> Any:
        h, basis, x, y = state
        length = cnp.sqrt(squared(x) + squared(y))
        x, y = cnp.where(length == 0, 1, x / length), cnp.where(length == 0, 0, y / length)

        def turned(m: Array, axis: int, x: Array, y: Array) -> Array:
            first, second = cnp.split(lax.dynamic_slice_in_dim(m, k, 2, axis), 2, axis)
            pair = cnp.concatenate([x * first + y * second, cnp.conj(x) * second - cnp.conj(y) * first], axis)
            return lax.dynamic_update_slice_in_dim(m, pair, k, axis)

        h = turned(turned(h, 0, cnp.conj(x), cnp.conj(y)), 1, x, y)
        return h, turned(basis, 1, x, y), h[k + 1, k], h[cnp.minimum(k + 2, h.shape[0] - 1), k]

    def is_coupled(h: Array) -> Array:
        return abs(cnp.diagonal(h, -1)) > _EPSILON

    def step(state: Any) -> Any:
        count, h, basis = state
        last = cnp.max(cnp.where(is_coupled(h), index + 1, 0))
        first = cnp.max(cnp.where(~is_coupled(h) & (index < last), index + 1, 0))
        # Now and then the shift is disturbed, since some matrices, such as cyclic shifts, are its fixed points.
        shift = _shift(h, last) + cnp.where(count % 10 == 9, (0.75 + 0.5j) * h[last, last - 1], 0)
        h, basis, _, _ = lax.fori_loop(first, last, chase, (h, basis, h[first, first] - shift, h[first + 1, first]))
        return count + 1, cnp.triu(h, -1), basis

    def continues(state: Any) -> Array:
        return cnp.any(is_coupled(state[1])) & (state[0] < _MOST_STEPS * a.shape[0])

    _, h, basis = lax.while_loop(continues, step, (0, *_hessenberg(a)))
    return cnp.where(cnp.any(is_coupled(h)) | ~cnp.isfinite(a).all(), cnp.nan, cnp.triu(h)), basis


def _of_one(a: Array) -> tuple[Array, Array]:
    n, scale = a.shape[0], magnitude(a)
    t, basis = _triangle(a / scale)
    values, index = cnp.diagonal(t), cnp.arange(n)

    def substitute(done: Array, x: Array) -> Array:
        i = n - 1 - done
        gaps = values - values[i]
        row = cnp.where(index > i, t[i] @ x / cnp.where(abs(gaps) < _EPSILON, _EPSILON, gaps), index == i)
        return cnp.where(index[:, None] == i, row, x) / cnp.maximum(abs(row), 1)  # near a defect, entries grow fast

    vectors = basis @ lax.fori_loop(0, n, substitute, cnp.zeros_like(t))
    return values * scale[0], vectors / cnp.sqrt(squared(vectors).sum(0))


def general_eigenpairs(a: Array) -> tuple[Array, Array]:
    """The eigenvalues of complex matrices, in no particular order, and unit eigenvectors as columns."""
    n = a.shape[-1]
    if n <= 1:
        return cnp.diagonal(a, 0, -2, -1), cnp.ones_like(a)
    values, vectors = lax.map(_of_one, a.astype(dtypes.complex128).reshape(math.prod(a.shape[:-2]), n, n))
    return values.reshape(a.shape[:-1]).astype(a.dtype), vectors.reshape(a.shape).astype(a.dtype)
