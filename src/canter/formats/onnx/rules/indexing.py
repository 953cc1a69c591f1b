"""Reading and writing at indices. ONNX counts negative ones from the end, and makes an error of those out of range."""

from __future__ import annotations

from collections.abc import Callable

from canter import dtypes, ops
from canter.errors import OutOfRangeError, ShapeError
from canter.formats.onnx.rules.operands import (
    axis_of,
    element,
    fixed_size,
    is_float,
    one_of,
    part,
    positions,
    resized,
    size_of,
    spread,
    take,
)
from canter.formats.onnx.rules.registry import rule
from canter.formats.onnx.translation import current_translation
from canter.ops.constraints import size_at_most
from canter.program import OpKind, Size, Value, sizes

_COMBINERS = {"none": None, "add": ops.add, "mul": ops.multiply, "max": ops.maximum, "min": ops.minimum}
_SUBSETS = (ops.reshape, ops.slice, ops.transpose, ops.broadcast_in_dim, ops.reverse, ops.gather)


def _index_range(indices: Value) -> tuple[Size, Size] | None:
    """Bounds on the indices, if they are picked from constants, from a count or from the places of elements."""
    while indices.op and indices.op.kind in _SUBSETS:
        indices = indices.op.operands[0]
    if (limit := current_translation().index_limits.get(indices)) is not None:
        return 0, limit - 1
    if indices.op and indices.op.kind is ops.iota:
        return 0, indices.shape[indices.op["iota_dimension"]] - 1
    array = ops.known(indices)
    return None if array is None else (int(array.min(initial=0)), int(array.max(initial=-1)))


def checked_indices(indices: Value, size: Size, axis: int) -> Value:
    """The indices counted from the start. The run stops if one lies outside the dimension."""
    span = _index_range(indices)
    inside = span is not None and sizes.at_most(-size, span[0]) and sizes.at_most(span[1] + 1, size)
    if span and inside and span[0] == 0:
        return indices
    indices = ops.cast(indices, dtypes.int64)
    if not inside:
        # Moved up by the size and read as unsigned, the indices are in range if the largest of them is.
        worst = ops.reduce_with(ops.maximum, ops.cast(indices + size, dtypes.uint64), range(indices.rank))
        valid = (worst < 2 * size) | ops.equal(ops.constant(indices.type.size, dtypes.int64), 0)
        index = ops.cast(worst, dtypes.int64) - size
        message = ("index ", index, f" is out of range for dimension {axis} of size ", size)
        ops.check(valid, *message, error=OutOfRangeError)
    return ops.select(indices < 0, indices + size, indices)


@rule("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    size = x.shape[axis := axis_of(axis, x.rank)]
    shape = resized(x.shape, axis, *indices.shape)
    if indices.type.size == 1 and (held := ops.known(indices)) is not None:
        index = int(held.item())
        message = f"index {index} is out of range for dimension {axis} of size "
        if sizes.at_most(size, max(index, ~index)):
            raise OutOfRangeError(f"{message}{size}")
        size_at_most(max(index, ~index) + 1, size, message, size)
        start = index + size if index < 0 else index
        return ops.reshape(ops.slice_axis(x, axis, start, start + 1), shape=shape)
    indices = checked_indices(indices, size, axis)
    return ops.full(shape, 0, x.dtype) if size == 0 else take(x, indices, axis)


def _scattered(scatter: Callable[..., Value], x: Value, updates: Value, reduction: str) -> Value:
    """Apply `scatter(data, updates, combiner)` with one of ONNX's reductions."""
    if reduction != "mean":
        return scatter(x, updates, one_of("reduction", reduction, _COMBINERS))
    work = dtypes.float64 if is_float(x) else dtypes.uint64 if x.dtype == dtypes.uint64 else dtypes.int64
    data, updates = ops.cast(x, work), ops.cast(updates, work)
    total, count = scatter(data, updates, ops.add), scatter(ops.full_like(data, 1), ops.full_like(updates, 1), ops.add)
    mean = total / count
    return ops.cast(mean if is_float(x) else ops.select(mean * count > total, mean - 1, mean), x.dtype)


def _coordinates(indices: Value, x: Value, axis: int) -> Value:
    """For each of the indices along one axis, its whole position in `x`."""
    if indices.rank != x.rank:
        raise ShapeError(f"the indices {indices.type} must have the rank of the data {x.type}")
    for each, (count, size) in enumerate(zip(indices.shape, x.shape)):
        if each != axis:
            size_at_most(count, size, f"dimension {each} of the indices has size ", count, ", but the data only ", size)
    return checked_indices(indices, x.shape[axis], axis)


def _corner(x: Value, indices: Value, axis: int) -> Value:
    limits = resized(indices.shape, axis, x.shape[axis])
    return ops.slice(x, start_indices=[0] * x.rank, limit_indices=limits, strides=[1] * x.rank)


@rule("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    indices = _coordinates(indices, x, axis := axis_of(axis, x.rank))
    return ops.take_along_axis(_corner(x, indices, axis), indices, axis)


@rule("ScatterElements", "Scatter")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    indices = _coordinates(indices, x, axis := axis_of(axis, x.rank))
    corner = _corner(x, indices, axis)
    changed = _scattered(
        lambda y, new, kind: ops.put_along_axis(y, indices, new, axis, kind), corner, updates, reduction
    )
    return ops.dynamic_update_slice(x, changed, *[ops.constant(0, dtypes.int64)] * x.rank)


def _index_vectors(indices: Value, x: Value, first: int) -> tuple[Value, int]:
    depth, last = fixed_size(indices.shape[-1], "the length of an index"), indices.rank - 1
    if first + depth > x.rank:
        raise ShapeError(f"indices of length {depth} do not fit the data {x.type}")
    axes = range(first, first + depth)
    columns = [checked_indices(part(indices, last, axis - first), x.shape[axis], axis) for axis in axes]
    return ops.stack([ops.cast(column, dtypes.int64) for column in columns], last) if depth else indices, depth


@rule("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    indices, depth = _index_vectors(indices, x, batch_dims)
    end, last = batch_dims + depth, indices.rank - 1
    if 0 in x.shape:
        return ops.full(indices.shape[:-1] + x.shape[end:], 0, x.dtype)
    return ops.gather(
        x,
        indices,
        offset_dims=range(last, last + x.rank - end),
        collapsed_slice_dims=range(batch_dims, end),
        operand_batching_dims=range(batch_dims),
        start_indices_batching_dims=range(batch_dims),
        start_index_map=range(batch_dims, end),
        index_vector_dim=last,
        slice_sizes=[sizes.minimum(size, 1) for size in x.shape[:end]] + list(x.shape[end:]),
    )


@rule("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    indices, depth = _index_vectors(indices, x, 0)

    def scatter(data: Value, new: Value, kind: OpKind | None) -> Value:
        return ops.scatter(
            data,
            indices,
            new,
            update_window_dims=range(indices.rank - 1, indices.rank - 1 + x.rank - depth),
            inserted_window_dims=range(depth),
            scatter_dims_to_operand_dims=range(depth),
            index_vector_dim=indices.rank - 1,
            update_computation=ops.update_region(kind, data.dtype),
        )[0]

    return _scattered(scatter, x, ops.reshape(updates, shape=indices.shape[:-1] + x.shape[depth:]), reduction)


@rule("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    size, shape = cache.shape[axis := axis_of(axis, cache.rank)], update.shape
    indices = positions(shape, axis) + (0 if starts is None else spread(starts, shape, 0))
    if one_of("mode", mode, ("linear", "circular")) == "circular":
        indices = ops.remainder(indices, size)
    return ops.put_along_axis(cache, checked_indices(indices, size, axis), update, axis)


@rule("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, count = axis_of(axis, indices.rank + 1), size_of(depth)
    indices = ops.cast(indices, dtypes.int64)
    indices = ops.expand(ops.select(indices < 0, indices + count, indices), axis, count)
    return ops.select(ops.equal(indices, positions(indices.shape, axis)), element(values, 1), element(values, 0))


def reversed_prefixes(x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Each sequence of a batch with its first `lengths` steps in the opposite order."""
    steps, ends = positions(x.shape, time_axis), spread(ops.cast(lengths, dtypes.int64), x.shape, batch_axis)
    return ops.take_along_axis(x, ops.select(steps < ends, ends - 1 - steps, steps), time_axis)


def check_lengths(lengths: Value, limit: Size) -> None:
    longest = ops.reduce_with(
        ops.maximum, ops.cast(ops.cast(lengths, dtypes.int64), dtypes.uint64), range(lengths.rank)
    )
    message = ("the sequence length ", ops.cast(longest, dtypes.int64), " is outside 0..", limit)
    ops.check(longest <= limit, *message, error=OutOfRangeError)


@rule("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    check_lengths(lengths, x.shape[time_axis])
    return reversed_prefixes(x, lengths, batch_axis, time_axis)
