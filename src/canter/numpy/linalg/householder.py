"""QR factors from Householder reflections, with LAPACK's signs."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

import canter.numpy as cnp
from canter import lax
from canter.core import Array, custom_jvp
from canter.errors import InvalidValueError
from canter.numpy.linalg.matrices import (
    adjoint,
    column_of,
    eagerly,
    has_no_elements,
    identity_like,
    magnitude,
    matrices,
    shorter_side,
    squared,
    triangular_solve,
)
from canter.program import sizes


class QRResult(NamedTuple):
    """Orthonormal columns, and an upper triangle."""

    Q: Array
    R: Array


def reflector(x: Array, k: Array) -> tuple[Array, Array, Array]:
    """`(v, tau, beta)` such that the adjoint of `1 - tau v v*` leaves a column with `beta` at `k` and zeros below."""
    row = cnp.arange(x.shape[-2])[:, None]
    scale = magnitude(cnp.where(row >= k, x, 0))
    lead, below = lax.dynamic_index_in_dim(x, k, x.ndim - 2) / scale, cnp.where(row > k, x / scale, 0)
    rest = cnp.sum(squared(below), -2, keepdims=True)
    is_done = (rest == 0) & (lead.imag == 0)
    beta = cnp.where(is_done, lead.real, -cnp.copysign(cnp.sqrt(squared(lead) + rest), lead.real))
    v = cnp.where(row == k, 1, below / cnp.where(is_done, 1, lead - beta))
    return v, cnp.where(is_done, 0, (beta - lead) / beta), beta * scale


def reflected(a: Array, v: Array, tau: Array) -> Array:
    return a - (tau * v) * (adjoint(v) @ a)


def _factors(a: Array, complete: bool) -> tuple[Array, Array]:
    (*batch, m, n), count = a.shape, shorter_side(a)
    row, column, width = cnp.arange(m)[:, None], cnp.arange(n), m if complete else count
    if has_no_elements(a):
        return identity_like(a, m, width), a[..., :width, :]

    def clear_column(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, taus = state
        v, tau, beta = reflector(column_of(a, k), k)
        stored = cnp.where(row == k, beta, v)  # the reflector takes the place of the zeros
        a = cnp.where((row >= k) & (column >= k), cnp.where(column == k, stored, reflected(a, v, cnp.conj(tau))), a)
        return a, cnp.where(column == k, tau, taus)

    packed, taus = lax.fori_loop(0, count, clear_column, (a, cnp.zeros((*batch, 1, n), a.dtype)))

    def accumulate(i: Array, q: Array) -> Array:
        k = count - 1 - i
        return reflected(q, cnp.where(row > k, column_of(packed, k), row == k), column_of(taus, k))

    return lax.fori_loop(0, count, accumulate, identity_like(a, m, width)), cnp.triu(packed[..., :width, :])


def with_complement(basis: Array, first: Array, d_first: Array) -> Array:
    """The tangent of a basis, given that of its first columns. The others turn no more than they must."""
    rest = basis[..., first.shape[-1] :]
    return cnp.concatenate([d_first, -first @ (adjoint(d_first) @ rest)], -1)


_qr = custom_jvp(_factors, nondiff_argnums=(1,))


@_qr.defjvp
def _(complete: bool, primals: Any, tangents: Any) -> Any:
    (a,), (da,), k = primals, tangents, shorter_side(primals[0])
    q, r = _qr(a, complete)
    first = q[..., :k]
    moved = triangular_solve(r[..., :k, :k], da[..., :k], lower=False, left=False)
    inner = adjoint(first) @ moved
    turn = cnp.tril(inner, -1) + cnp.eye(k, dtype=a.dtype) * (inner - inner.real) / 2
    dq = first @ (turn - adjoint(turn) - inner) + moved
    if complete and not sizes.at_most(*a.sizes[-2:]):
        dq = with_complement(q, first, dq)
    return (q, r), (dq, cnp.triu(adjoint(dq) @ a + adjoint(q) @ da))


def qr(a: Any, mode: str = "reduced") -> Any:
    """`a` as `Q @ R`. `Q` is square if `mode` is `complete`; the mode `r` returns `R` alone."""
    if mode not in ("reduced", "complete", "full", "r"):
        raise InvalidValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    complete = mode in ("complete", "full")
    on_host = functools.partial(np.linalg.qr, mode="complete" if complete else "reduced")
    q, r = eagerly(on_host, lambda a: _qr(a, complete), *matrices(a))
    return r if mode == "r" else QRResult(q, r)
