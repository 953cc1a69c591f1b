"""`cholesky` and `triangular_solve`."""

from __future__ import annotations

from typing import Any

import numpy as np

from canter import dtypes
from canter.errors import ShapeError
from canter.ops.constraints import of_kind, require, same_dtype, same_shape, same_size
from canter.ops.definition import define, evaluates
from canter.program import TensorType


def _check_square(a: TensorType) -> None:
    of_kind(a, dtypes.INEXACT)
    require(a.rank >= 2, f"needs matrices, not {a}", ShapeError)
    same_size(*a.shape[-2:], "needs square matrices, not ", a.shape[-2], " by ", a.shape[-1])


def _widest(x: np.ndarray) -> np.ndarray:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


@define("cholesky", lower=False)
def cholesky(a: TensorType, *, lower: bool) -> TensorType:
    """The triangular factor of each matrix, read from that triangle alone. The other triangle is zero.

    The factor of a matrix that is not positive definite is filled with NaN.
    """
    _check_square(a)
    return a


@evaluates(cholesky)
def _cholesky(a: np.ndarray, *, lower: bool) -> np.ndarray:
    def factor(matrices: np.ndarray) -> np.ndarray:
        try:
            found = np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            return np.stack([*map(factor, matrices)]) if matrices.ndim > 2 else np.tril(matrices * np.nan)
        return np.tril(np.where(np.isnan(found).any((-2, -1), keepdims=True), found * np.nan, found))

    return factor(_widest(a)) if lower else factor(_widest(a).mT).mT


@define("triangular_solve", unit_diagonal=False, transpose_a="NO_TRANSPOSE")
def triangular_solve(
    a: TensorType, b: TensorType, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> TensorType:
    """Solves `op(a) @ x = b`, or `x @ op(a) = b`, where `op` is `NO_TRANSPOSE`, `TRANSPOSE` or `ADJOINT`."""
    _check_square(a)
    same_dtype(a, b)
    require(transpose_a in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), f"unknown transpose_a {transpose_a!r}")
    require(a.rank == b.rank, f"{a} and {b} must have the same rank", ShapeError)
    same_shape(a.shape[:-2], b.shape[:-2], "the batches")
    shared = b.shape[-2 if left_side else -1]
    same_size(a.shape[-1], shared, "the matrix has order ", a.shape[-1], ", but the right-hand side has ", shared)
    return b


@evaluates(triangular_solve)
def _triangular_solve(a: np.ndarray, b: np.ndarray, *, left_side: bool, lower: bool, **options: Any) -> np.ndarray:
    a, x = _widest(a), _widest(b if left_side else b.mT)
    a = a.conj() if options["transpose_a"] == "ADJOINT" else a
    if (options["transpose_a"] != "NO_TRANSPOSE") == left_side:
        a, lower = a.mT, not lower
    a, view = (a, x) if lower else (a[..., ::-1, ::-1].copy(), x[..., ::-1, :].copy())

    def solve(start: int, end: int) -> None:
        if end - start > 1:
            middle = (start + end) // 2
            solve(start, middle)
            view[..., middle:end, :] -= a[..., middle:end, start:middle] @ view[..., start:middle, :]
            solve(middle, end)
        elif not options["unit_diagonal"]:
            view[..., start:end, :] /= np.diagonal(a, 0, -2, -1)[..., start:end, None]

    solve(0, a.shape[-1])
    x = view if lower else view[..., ::-1, :]
    return x if left_side else x.mT
