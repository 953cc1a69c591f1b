"""LU and Cholesky factors, and what follows from them: solutions, inverses and determinants."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import canter.numpy as cnp
from canter import dtypes, lax, ops
from canter.core import Array, bind, custom_jvp
from canter.numpy.linalg.matrices import (
    column_of,
    diagonal_of,
    eagerly,
    has_no_elements,
    hermitian_part,
    identity_like,
    magnitude,
    matrices,
    nonzero_or_one,
    on_columns,
    same_batch,
    shorter_side,
    triangular_solve,
)


class SlogdetResult(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def rows_in_order(a: Array, order: Array) -> Array:
    a, order = same_batch(a, order[..., None])
    return cnp.take_along_axis(a, order, -2, mode="clip")


def swapped(x: Array, k: Array, pivot: Array) -> tuple[Array, Array]:
    """The matrices with row `k` and each one's row `pivot` exchanged, and their new row `k`."""
    row = cnp.arange(x.shape[-2], dtype=dtypes.int32)[:, None]
    old, new = lax.dynamic_index_in_dim(x, k, x.ndim - 2), rows_in_order(x, pivot[..., 0])
    return cnp.where(row == k, new, cnp.where(row == pivot, old, x)), new


@custom_jvp
def lu(a: Array) -> tuple[Array, Array, Array]:
    """Elimination with row pivots: L and U in one matrix, the row exchanged at each step, and the rows' final order."""
    *batch, m, n = a.shape
    row, column = cnp.arange(m, dtype=dtypes.int32)[:, None], cnp.arange(n, dtype=dtypes.int32)

    def eliminate(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = state
        entries = column_of(a, k)
        size = abs(entries.real) + abs(entries.imag)  # LAPACK's measure, so that the pivots are SciPy's
        pivot = cnp.argmax(cnp.where(row >= k, size, -1), -2, keepdims=True).astype(dtypes.int32)
        (a, top), (entries, lead) = swapped(a, k, pivot), swapped(entries, k, pivot)
        factors = entries / nonzero_or_one(lead)
        a = cnp.where((row > k) & (column >= k), cnp.where(column == k, factors, a - factors * top), a)
        return a, cnp.where(column[: pivots.shape[-1]] == k, pivot[..., 0], pivots), swapped(order, k, pivot)[0]

    state = a, cnp.zeros((*batch, shorter_side(a)), dtypes.int32), cnp.broadcast_to(row, (*batch, m, 1))
    a, pivots, order = state if has_no_elements(a) else lax.fori_loop(0, shorter_side(a), eliminate, state)
    return a, pivots, order[..., 0]


@lu.defjvp
def _(primals: Any, tangents: Any) -> Any:
    factors, pivots, order = lu(*primals)
    (m, n), k, flat = factors.shape[-2:], shorter_side(factors), [(0, 0)] * (factors.ndim - 2)
    # Both factors are completed to square ones with the identity.
    lower = cnp.pad(cnp.tril(factors[..., :k], -1), [*flat, (0, 0), (0, m - k)]) + cnp.eye(m, dtype=factors.dtype)
    upper = cnp.pad(cnp.triu(factors[..., :k, :]), [*flat, (0, n - k), (0, 0)]) + cnp.diag(cnp.arange(n) >= k)
    inner = triangular_solve(lower, rows_in_order(tangents[0], order), lower=True)
    inner = triangular_solve(upper, inner, lower=False, left=False)
    return (factors, pivots, order), (lower @ cnp.tril(inner, -1) + cnp.triu(inner) @ upper, pivots, order)


def lu_solve(factors: Array, order: Array, b: Array) -> Array:
    halfway = triangular_solve(factors, rows_in_order(b, order), lower=True, unit=True)
    return triangular_solve(factors, halfway, lower=False)


@custom_jvp
def _solve(a: Array, b: Array) -> Array:
    factors, _, order = lu(a)
    return lu_solve(factors, order, b)


@_solve.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    factors, _, order = lu(a)
    x = lu_solve(factors, order, b)
    return x, lu_solve(factors, order, db - da @ x)


def solve(a: Any, b: Any) -> Array:
    """The `x` with `a @ x == b`, where `b` is one vector or a batch of matrices. A singular `a` gives inf or NaN."""
    a, b = matrices(a, b, square=True)
    return on_columns(lambda b: eagerly(np.linalg.solve, _solve, a, b), a, b, b.ndim == 1)


def inv(a: Any) -> Array:
    """The inverse of each matrix."""
    (a,) = matrices(a, square=True)
    return solve(a, identity_like(a, a.shape[-1]))


def _parity(pivots: Array) -> Array:
    return 1 - 2 * (cnp.sum(pivots != cnp.arange(pivots.shape[-1]), -1) % 2)


def _slogdet(a: Array) -> tuple[Array, Array]:
    factors, pivots, _ = lu(a)
    diagonal = diagonal_of(factors)
    return _parity(pivots).astype(a.dtype) * cnp.prod(cnp.sign(diagonal), -1), cnp.sum(cnp.log(abs(diagonal)), -1)


def slogdet(a: Any) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its size."""
    return SlogdetResult(*eagerly(np.linalg.slogdet, _slogdet, *matrices(a, square=True)))


@custom_jvp
def _det(a: Array) -> Array:
    factors, pivots, _ = lu(a)
    return _parity(pivots).astype(a.dtype) * cnp.prod(diagonal_of(factors), -1)


@_det.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a,), n = primals, primals[0].shape[-1]
    factors, pivots, order = lu(a)
    # With a zero pivot nudged, determinant times inverse is still the adjugate, to within rounding.
    is_zero = cnp.eye(n, dtype=bool) & (factors == 0)
    factors = cnp.where(is_zero, np.finfo(a.dtype).eps * magnitude(a), factors)
    nudged = _parity(pivots).astype(a.dtype) * cnp.prod(diagonal_of(factors), -1)
    adjugate = nudged[..., None, None] * lu_solve(factors, order, identity_like(a, n))
    return _det(a), cnp.sum(adjugate.mT * tangents[0], (-2, -1))


def det(a: Any) -> Array:
    """The determinant of each matrix. It has a gradient at singular matrices too."""
    return eagerly(np.linalg.det, _det, *matrices(a, square=True))


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangular `L` with `L @ L.conj().T == a`, or its adjoint; NaN unless `a` is positive definite."""
    (a,) = matrices(a, square=True)
    return bind(ops.cholesky, hermitian_part(a) if symmetrize_input else a, lower=not upper)


def tensorinv(a: Any, ind: int = 2) -> Array:
    """The inverse of `a` under `tensordot` over `ind` dimensions."""
    a = cnp.asarray(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape((*columns, *rows))


def tensorsolve(a: Any, b: Any, axes: tuple[int, ...] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to the end."""
    a, b = cnp.asarray(a), cnp.asarray(b)
    if axes is not None:
        a = cnp.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(b.size, math.prod(shape)), b.ravel()).reshape(shape)
