"""Keeping the index vectors of a gather or a scatter between zero and a highest start for each of their entries."""

from __future__ import annotations

from collections.abc import Sequence

from canter import dtypes, ops
from canter.program import Size, Value, sizes


def _limits(indices: Value, vector_axis: int, highest: Sequence[Size]) -> Value:
    most = min(dtypes.limits(indices.dtype)[1], ops.effects.LARGEST_SIZE)
    limits = [sizes.minimum(sizes.maximum(size, 0), most) for size in highest]
    if len(limits) == 1:
        return ops.constant(limits[0], indices.dtype)
    vector = ops.constant(limits, indices.dtype)
    return ops.broadcast_in_dim(vector, shape=indices.shape, broadcast_dimensions=[vector_axis])


def clamped(indices: Value, vector_axis: int, highest: Sequence[Size]) -> Value:
    """The indices moved into range."""
    return ops.clamp(0, indices, _limits(indices, vector_axis, highest))


def inside(indices: Value, vector_axis: int, highest: Sequence[Size]) -> Value:
    """For each index vector, whether it is in range."""
    fits = (indices >= 0) & (indices <= _limits(indices, vector_axis, highest))
    return ops.reduce_with(ops.and_, fits, [vector_axis] * (vector_axis < indices.rank))
