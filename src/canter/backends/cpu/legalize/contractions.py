"""Dot products and convolutions, as packed matrix products or as plain sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from canter import dtypes, ops
from canter.backends.cpu import primitives
from canter.dtypes import DType
from canter.program import OpKind, Size, Value, sizes

if TYPE_CHECKING:
    from canter.backends.cpu.legalize import Legalizer

Ints = tuple[int, ...]


def _summed_in(lhs: Value, rhs: Value, dtype: DType) -> DType:
    """The micro-kernels work on 32 and 64 bits. Narrower integers wrap to the same result."""
    work = ops.accumulator_dtype(lhs.dtype, rhs.dtype, dtype)
    return work if work.itemsize >= 4 else dtypes.int32


def _as_operand(x: Value, result: DType, work: DType) -> Value:
    """Booleans sum as 0 and 1, and a float meant as a narrow integer saturates to that first."""
    is_exact = dtypes.is_a(result, dtypes.INEXACT) or (
        result != dtypes.bool_ and not dtypes.is_a(x.dtype, dtypes.INEXACT)
    )
    return ops.cast(x if is_exact else ops.cast(x, ops.working_dtype(result)), work)


def _dot_general(legalizer: Legalizer, lhs: Value, rhs: Value, *, dtype: DType | None, **axes: Any) -> Value | None:
    dtype = lhs.dtype if dtype is None else dtype
    if (work := _summed_in(lhs, rhs, dtype)).kind == "c":
        return None
    (left_batch, right_batch), (left_sum, right_sum) = (
        (axes[f"lhs_{kind}_dimensions"], axes[f"rhs_{kind}_dimensions"]) for kind in ("batching", "contracting")
    )
    left_free, right_free = (
        ops.free_axes(lhs.rank, left_batch, left_sum),
        ops.free_axes(rhs.rank, right_batch, right_sum),
    )
    batch, rows, depth = (tuple(lhs.shape[axis] for axis in each) for each in (left_batch, left_free, left_sum))
    columns = tuple(rhs.shape[axis] for axis in right_free)
    # Sizes that a check has shown to be equal get one spelling.
    left = ops.transpose(_as_operand(lhs, dtype, work), permutation=[*left_batch, *left_free, *left_sum])
    right = ops.transpose(_as_operand(rhs, dtype, work), permutation=[*right_batch, *right_sum, *right_free])
    right = ops.broadcast_to(right, (*batch, *depth, *columns))
    m, n, k = (sizes.product(each) for each in (rows, columns, depth))
    is_along_depth = bool(right_sum) and right_sum[-1] == rhs.rank - 1 and not legalizer.is_fixed(rhs)
    if (
        n == 1
        or (m == 1 and is_along_depth)
        or sizes.at_most(k, 2)
        or (sizes.at_most(m * n, 16) and sizes.at_most(n, 4))
    ):
        result = _multiply_and_sum(left, right, len(batch), len(rows), len(columns))
    else:
        lanes = legalizer.target.lanes(work.itemsize)
        tile = legalizer.target.tile(-(-sizes.typical(n) // lanes))
        panels = primitives.pack(
            ops.reshape(right, shape=(*batch, *depth, n)), batch=len(batch), width=tile.vectors * lanes
        )
        result = primitives.product(left, panels, batch=len(batch), columns=n, tile=tuple(tile))
    return ops.cast(ops.reshape(result, shape=(*batch, *rows, *columns)), dtype)


def _multiply_and_sum(left: Value, right: Value, batch: int, rows: int, columns: int) -> Value:
    """For shapes that would leave most of a tile empty."""
    outer, depth = batch + rows, left.rank - batch - rows
    shape = (*left.shape[:outer], *right.shape[batch + depth :], *left.shape[outer:])
    summed = range(outer + columns, len(shape))
    a = ops.broadcast_in_dim(left, shape=shape, broadcast_dimensions=[*range(outer), *summed])
    b = ops.broadcast_in_dim(
        right, shape=shape, broadcast_dimensions=[*range(batch), *summed, *range(outer, outer + columns)]
    )
    return ops.reduce_with(ops.add, a * b, summed)


def padded(x: Value, fill: Value, padding: Sequence[tuple[Size, Size]], dilations: Sequence[Size]) -> Value:
    low, high = zip(*padding) if padding else ((), ())
    return ops.pad(
        x, fill, edge_padding_low=low, edge_padding_high=high, interior_padding=[step - 1 for step in dilations]
    )


def _convolution(
    legalizer: Legalizer, lhs: Value, rhs: Value, *, dtype: DType | None, **attributes: Any
) -> Value | None:
    """A dot product of the kernel with a view of each window of the input, which is stored channels last."""
    dtype = lhs.dtype if dtype is None else dtype
    if (work := _summed_in(lhs, rhs, dtype)).kind == "c":
        return None
    (batch_axis, feature_axis, *space), (outputs_axis, depth_axis, *window_axes), output = ops.convolution_axes(
        attributes
    )
    shape = ops.convolution.result_types([lhs.type, rhs.type], {**attributes, "dtype": dtype})[0].shape
    batch, outputs, *counts = (shape[axis] for axis in output)
    rank, groups = len(space), attributes["feature_group_count"] * attributes["batch_group_count"]

    kernel = ops.reverse(
        _as_operand(rhs, dtype, work),
        dimensions=[a for a, flip in zip(window_axes, attributes["window_reversal"]) if flip],
    )
    kernel = ops.transpose(kernel, permutation=[*window_axes, depth_axis, outputs_axis])
    *window, depth, _ = kernel.shape
    kernel = ops.reshape(kernel, shape=(*window, depth, groups, sizes.floordiv(outputs, groups)))

    x = ops.transpose(_as_operand(lhs, dtype, work), permutation=[batch_axis, *space, feature_axis])
    x = padded(x, ops.constant(0, work), [(0, 0), *attributes["padding"], (0, 0)], [1, *attributes["lhs_dilation"], 1])
    group_step = (0, batch) if attributes["batch_group_count"] != 1 else (rank + 1, depth)
    steps = [
        group_step,
        (0, 1),
        *enumerate(attributes["window_strides"], 1),
        *enumerate(attributes["rhs_dilation"], 1),
        (rank + 1, 1),
    ]
    windows = primitives.strided(primitives.dense(x), shape=(groups, batch, *counts, *window, depth), steps=steps)
    result = ops.dot_general(
        windows,
        kernel,
        lhs_batching_dimensions=[0],
        rhs_batching_dimensions=[rank + 1],
        lhs_contracting_dimensions=range(rank + 2, 2 * rank + 3),
        rhs_contracting_dimensions=range(rank + 1),
    )
    result = ops.reshape(ops.move_axis(result, 0, rank + 1), shape=(batch, *counts, outputs))
    order = dict(zip(output, [0, rank + 1, *range(1, rank + 1)]))
    return ops.cast(ops.transpose(result, permutation=[order[axis] for axis in range(rank + 2)]), dtype)


REWRITES: dict[OpKind, Callable[..., Any]] = {ops.dot_general: _dot_general, ops.convolution: _convolution}
