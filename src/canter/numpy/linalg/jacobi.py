"""Eigenvalues and singular values by Jacobi's rotations, which are accurate and need no branch for each matrix.

A round turns disjoint pairs of rows all at once. Rounding adds up over the rounds, so they run in double precision.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import canter.numpy as cnp
from canter import lax
from canter.core import Array
from canter.numpy.linalg.elimination import rows_in_order
from canter.numpy.linalg.householder import qr
from canter.numpy.linalg.matrices import adjoint, diagonal_of, identity_like, magnitude, phase, squared

_MOST_SWEEPS = 60  # convergence is quadratic, and about ten are usual
_EPSILON = float(np.finfo(np.float64).eps)

Round = Callable[[Array, Array, Array], tuple[Array, Array, Array]]


def _widened(a: Array) -> tuple[Array, Array, float]:
    """The matrices scaled and in double precision; their scales; and the relative size that counts as zero."""
    wide = a.astype(np.result_type(a.dtype, np.float64))
    return wide / magnitude(wide), magnitude(wide)[..., 0], max(float(np.finfo(a.dtype).eps) / 1024, _EPSILON)


def _rotation(own: Array, coupling: Array, partner: Array, is_large: Array) -> tuple[Callable[[Array], Array], Array]:
    """What uncouples each row of a Hermitian matrix from its partner, and which rows that turns."""
    index = cnp.arange(own.shape[-1])
    turns = is_large & (partner != index)
    half_gap = (cnp.take(own, partner, -1, mode="clip") - own) / 2
    side = cnp.where((half_gap > 0) | ((half_gap == 0) & (index < partner)), 1, -1)
    tangent = cnp.where(turns, side * coupling / (abs(half_gap) + cnp.sqrt(half_gap**2 + squared(coupling))), 0)
    cosine = 1 / cnp.sqrt(1 + squared(tangent))
    cosine, sine = cosine[..., None], (tangent * cosine)[..., None]
    return lambda x: cosine * x - sine * cnp.take(x, partner, -2, mode="clip"), turns


def _until_still(turn: Round, a: Array) -> tuple[Array, Array]:
    """Repeats `turn(a, basis, partner)` over all pairs of rows, until a whole sweep turns none."""
    n = a.shape[-2]
    rounds, index = n // 2 * 2 + 1, cnp.arange(n)

    def step(state: Any) -> Any:
        done, still, a, basis = state
        partner = (done - index) % rounds  # with an odd number of rounds, each pair meets in just one
        a, basis, turns = turn(a, basis, cnp.where(partner < n, partner, index))
        return done + 1, cnp.where(cnp.any(turns), 0, still + 1), a, basis

    start = 0, 0, a, identity_like(a, n)
    return lax.while_loop(lambda state: (state[0] < _MOST_SWEEPS * rounds) & (state[1] < rounds), step, start)[2:]


def _finite_or_nan(a: Array, x: Array) -> Array:
    is_finite = cnp.all(cnp.isfinite(a), (-2, -1))
    return cnp.where(is_finite[(..., *[None] * (x.ndim - is_finite.ndim))], x, cnp.nan)


def eigenpairs(a: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns."""
    wide, scale, tolerance = _widened(a)

    def turn(a: Array, basis: Array, partner: Array) -> tuple[Array, Array, Array]:
        index = cnp.arange(a.shape[-1])
        own, coupling = diagonal_of(a).real, (a[..., index, partner] + cnp.conj(a[..., partner, index])) / 2
        rotate, turns = _rotation(own, coupling, partner, squared(coupling) > (tolerance / 4) ** 2)
        is_cleared = turns[..., None] & (partner[:, None] == index)
        return cnp.where(is_cleared, 0, rotate(adjoint(rotate(a)))), rotate(basis), turns

    diagonal, basis = _until_still(turn, wide)
    values = diagonal_of(diagonal).real * scale
    vectors = adjoint(rows_in_order(basis, cnp.argsort(values, axis=-1)))
    return _finite_or_nan(a, cnp.sort(values, axis=-1).astype(a.real.dtype)), _finite_or_nan(a, vectors.astype(a.dtype))


def singular_triplets(a: Array, complete: bool) -> tuple[Array, Array, Array]:
    """`(u, s, v)` for matrices with at least as many rows as columns."""
    wide, scale, tolerance = _widened(a)
    noise = 4 * cnp.sqrt(cnp.asarray(a.shape[-1], np.float64)) * _EPSILON  # of a dot product

    def turn(rows: Array, basis: Array, partner: Array) -> tuple[Array, Array, Array]:
        own = cnp.sum(squared(rows), -1)
        coupling = cnp.sum(rows * cnp.conj(cnp.take(rows, partner, -2, mode="clip")), -1)
        # Partners must agree to the last bit, which a fused multiply-add would not ensure.
        coupling = (coupling + cnp.conj(cnp.take(coupling, partner, -1, mode="clip"))) / 2
        least = cnp.maximum(tolerance, noise) ** 2 * (own * cnp.take(own, partner, -1, mode="clip")) + _EPSILON**4
        rotate, turns = _rotation(own, coupling, partner, squared(coupling) > least)
        return rotate(rows), rotate(basis), turns

    rows, basis = _until_still(turn, adjoint(wide if a.sizes[-2] == a.sizes[-1] else qr(wide, "r")))
    lengths = cnp.sqrt(cnp.sum(squared(rows), -1))
    v = adjoint(rows_in_order(basis, cnp.argsort(-lengths, axis=-1)))
    # Dividing by the lengths would fail where they are zero. QR completes the basis there.
    q, r = qr(wide @ v, "complete" if complete else "reduced")
    signs = cnp.pad(diagonal_of(r), [(0, 0)] * (a.ndim - 2) + [(0, q.shape[-1] - a.shape[-1])])
    u, s = q * phase(signs)[..., None, :], -cnp.sort(-lengths, axis=-1) * scale
    return tuple(_finite_or_nan(a, x) for x in (u.astype(a.dtype), s.astype(a.real.dtype), v.astype(a.dtype)))  # type: ignore[return-value]
