"""Ops that are nothing but a composition of others: `map`, batch norms, `top_k` and StableHLO's deprecated ops."""

from __future__ import annotations

import re
from collections.abc import Sequence

from canter import dtypes
from canter.dtypes import DType
from canter.errors import DTypeError, InvalidValueError, ShapeError
from canter.ops.bits import order_key
from canter.ops.collectives import Groups, all_reduce
from canter.ops.constants import constant
from canter.ops.constraints import of_kind, require, same_dtype, same_shape, size_at_most, takes, valid_axes
from canter.ops.contraction import dot_general, free_axes
from canter.ops.definition import decomposes, define, derive, evaluates
from canter.ops.elementwise import add, cast, equal, maximum, rsqrt, select, sqrt, working_dtype
from canter.ops.idioms import (
    counted_loop,
    cumulative,
    dynamic_slice_axis,
    dynamic_update_axis,
    expand,
    sort_by_keys,
    take_along_axis,
)
from canter.ops.indexing import gather
from canter.ops.reductions import combiner, reduce_with
from canter.ops.shapes import (
    broadcast_in_dim,
    broadcast_to,
    full,
    iota,
    move_axis,
    pad_to,
    reshape,
    slice_axis,
    transpose,
)
from canter.ops.structure import after_all
from canter.program import Block, Shape, Size, TensorType, Trait, Value, inline, sizes


@define("map")
def map_(*inputs: TensorType, dimensions: tuple[int, ...], computation: Block) -> TensorType:
    """Applies a region on scalars at each index of the inputs."""
    require(inputs, "needs at least one input")
    for x in inputs:
        same_shape(inputs[0].shape, x.shape, "inputs")
    require(dimensions == tuple(range(inputs[0].rank)), f"dimensions must list every dimension of {inputs[0]} in order")
    takes(computation, [x.with_shape(()) for x in inputs], "the computation")
    results = computation.result_types
    scalar = len(results) == 1 and isinstance(results[0], TensorType) and results[0].shape == ()
    require(scalar, "the computation must return one scalar", ShapeError)
    return results[0].with_shape(inputs[0].shape)


evaluates(map_)(lambda *inputs, dimensions, computation: computation.elementwise(*inputs)[0])


@decomposes(map_)
def _map(*inputs: Value, dimensions: tuple[int, ...], computation: Block) -> Value:
    shape = inputs[0].shape
    if all(not op.inputs or (op.kind.is_elementwise and op.result.shape == ()) for op in computation.ops):
        (result,) = inline(computation, inputs, lambda op, operands, attributes: op.kind(*operands, **attributes))
        return broadcast_to(result, shape)
    count = sizes.product(shape)
    if count == 0:
        return full(shape, 0, computation.results[0].dtype)
    rows = [reshape(x, shape=(count,)) for x in inputs]

    def step(i: Value, results: Value) -> Value:
        (scalar,) = inline(computation, [reshape(dynamic_slice_axis(row, 0, i, 1), shape=()) for row in rows])
        return dynamic_update_axis(results, reshape(scalar, shape=(1,)), 0, i)

    return reshape(*counted_loop(count, step, [full((count,), 0, computation.results[0].dtype)]), shape=shape)


class _Features:
    """Moves between a tensor and vectors along its feature dimension, in a type wide enough for sums."""

    def __init__(self, x: Value, axis: int, vectors: Sequence[Value]) -> None:
        of_kind(x.type, dtypes.FLOAT)
        valid_axes([axis], x.rank, "feature_index")
        for vector in vectors:
            same_dtype(x.type, vector.type)
            same_shape(vector.shape, (x.shape[axis],), "a vector and the feature dimension")
        self.shape, self.axis, self.others = x.shape, axis, free_axes(x.rank, [axis])
        self.count = constant(sizes.product(x.shape[each] for each in self.others), working_dtype(x.dtype))

    def spread(self, vector: Value) -> Value:
        return broadcast_in_dim(_wide(vector), shape=self.shape, broadcast_dimensions=[self.axis])

    def sum(self, x: Value) -> Value:
        return reduce_with(add, x, self.others)


def _wide(x: Value) -> Value:
    return cast(x, working_dtype(x.dtype))


@derive("batch_norm_inference")
def batch_norm_inference(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, *, epsilon: float, feature_index: int
) -> Value:
    """Normalises each feature with a given mean and variance, then scales and offsets it."""
    spread = _Features(x, feature_index, [scale, offset, mean, variance]).spread
    factor = _wide(scale) / sqrt(_wide(variance) + epsilon)
    return cast((_wide(x) - spread(mean)) * spread(factor) + spread(offset), x.dtype)


@derive("batch_norm_training", Trait.VARIADIC)
def batch_norm_training(x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int) -> list[Value]:
    """Normalises each feature by its own mean and variance, which are the second and third results."""
    features = _Features(x, feature_index, [scale, offset])
    mean = features.sum(_wide(x)) / features.count
    centred = _wide(x) - features.spread(mean)
    variance = features.sum(centred * centred) / features.count
    result = centred * features.spread(_wide(scale) / sqrt(variance + epsilon)) + features.spread(offset)
    return [cast(each, x.dtype) for each in (result, mean, variance)]


@derive("batch_norm_grad", Trait.VARIADIC)
def batch_norm_grad(
    x: Value, scale: Value, mean: Value, variance: Value, grad_output: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    """The gradients of `batch_norm_training` for its operand, scale and offset."""
    features = _Features(x, feature_index, [scale, mean, variance])
    same_dtype(x.type, grad_output.type)
    spread, inverse, gradient = features.spread, rsqrt(_wide(variance) + epsilon), _wide(grad_output)
    normal = (_wide(x) - spread(mean)) * spread(inverse)
    for_scale, for_offset = features.sum(gradient * normal), features.sum(gradient)
    own = gradient - spread(for_offset / features.count) - normal * spread(for_scale / features.count)
    return [cast(each, x.dtype) for each in (own * spread(_wide(scale) * inverse), for_scale, for_offset)]


def _top_places_by_groups(x: Value, k: int) -> Value:
    """The largest `k` lie in the `k` groups of neighbours whose maxima are largest, so only those are sorted."""
    (*batch, length), last = x.shape, x.rank - 1
    x = order_key(x) if dtypes.is_a(x.dtype, dtypes.FLOAT) else _wide(x)
    size = 1 << (sizes.typical(length) // k).bit_length() // 2
    count = sizes.maximum(sizes.ceildiv(length, size), k)
    x = pad_to(x, (*batch, count * size), dtypes.limits(x.dtype)[0])

    def first_k(keys: Value, places: Value) -> Value:
        return slice_axis(sort_by_keys([keys, places], last, descending=True)[1], last, 0, k)

    maxima = reduce_with(maximum, reshape(x, shape=(*batch, count, size)), [last + 1])
    chosen = first_k(maxima, iota(shape=maxima.shape, dtype=dtypes.int32, iota_dimension=last))
    starts = expand(sort_by_keys([chosen * size], last)[0], last + 1, size)  # in order, so that ties go to the first
    places = starts + iota(shape=starts.shape, dtype=dtypes.int32, iota_dimension=last + 1)
    places = reshape(places, shape=(*batch, k * size))
    return first_k(take_along_axis(x, places, last), places)


@derive("chlo.top_k", Trait.VARIADIC)
def top_k(x: Value, *, k: Size) -> list[Value]:
    """The `k` largest elements along the last dimension, largest first, and their int32 places."""
    require(x.rank, "needs at least one dimension", ShapeError)
    of_kind(x.type, dtypes.FLOAT | dtypes.INTEGER | dtypes.BOOL)
    for low, high in ((0, k), (k, x.shape[-1])):
        size_at_most(low, high, "cannot take ", k, " of ", x.shape[-1], " elements")
    last = x.rank - 1
    if isinstance(k, int) and 0 < 64 * k <= sizes.typical(x.shape[-1]) and x.dtype != dtypes.bool_:
        places = _top_places_by_groups(x, k)
        return [take_along_axis(x, places, last), places]
    ordered = sort_by_keys([x, iota(shape=x.shape, dtype=dtypes.int32, iota_dimension=last)], last, descending=True)
    return [slice_axis(each, last, 0, k) for each in ordered]


@derive("broadcast")
def broadcast(x: Value, *, broadcast_sizes: Shape) -> Value:
    """Repeats the operand along new leading dimensions. Deprecated."""
    return broadcast_to(x, broadcast_sizes + x.shape)


@derive("dot", dtype=None, precision_config=())
def dot(lhs: Value, rhs: Value, *, dtype: DType | None, precision_config: tuple[str, ...]) -> Value:
    """The product of vectors or matrices. Deprecated."""
    require({lhs.rank, rhs.rank} <= {1, 2}, f"takes vectors or matrices, not {lhs.type} and {rhs.type}", ShapeError)
    return dot_general(
        lhs,
        rhs,
        lhs_contracting_dimensions=[lhs.rank - 1],
        rhs_contracting_dimensions=[0],
        dtype=dtype,
        precision_config=precision_config,
    )


def _subscripts(config: str, *operands: Value) -> list[str]:
    found = re.fullmatch(",".join(["([a-zA-Z]*)"] * len(operands)) + "->([a-zA-Z]*)", config.replace(" ", ""))
    if not found or [len(labels) for labels in found.groups()[:-1]] != [x.rank for x in operands]:
        raise InvalidValueError(f"einsum_config {config!r} does not name each dimension of the operands")
    *inputs, output = found.groups()
    require(len(set(output) & set("".join(inputs))) == len(output), f"the result in {config!r} has a stray label")
    return [*inputs, output]


def _keep_labels(x: Value, labels: str, wanted: str) -> tuple[Value, str]:
    """Take diagonals along repeated labels, and sum over those that are not wanted."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            same_shape((x.shape[first],), (x.shape[axis],), f"the dimensions labelled {label}")
            rows, columns = (iota(shape=x.shape, dtype=dtypes.int64, iota_dimension=each) for each in (first, axis))
            x = select(equal(rows, columns), x, 0)
    kept = [axis for axis, label in enumerate(labels) if label in wanted and labels.index(label) == axis]
    return reduce_with(add, x, free_axes(x.rank, kept)), "".join(labels[axis] for axis in kept)


@derive("unary_einsum", dtype=None)
def unary_einsum(x: Value, *, einsum_config: str, dtype: DType | None) -> Value:
    """Einstein summation of one operand. Deprecated."""
    labels, output = _subscripts(einsum_config, x)
    x, labels = _keep_labels(x if dtype is None else cast(x, dtype), labels, output)
    return transpose(x, permutation=[*map(labels.index, output)])


@derive("einsum", dtype=None)
def einsum(lhs: Value, rhs: Value, *, einsum_config: str, dtype: DType | None) -> Value:
    """Einstein summation of two operands. Deprecated."""
    left, right, output = _subscripts(einsum_config, lhs, rhs)
    dtype = lhs.dtype if dtype is None else dtype
    lhs, left = _keep_labels(cast(lhs, dtype), left, right + output)
    rhs, right = _keep_labels(cast(rhs, dtype), right, left + output)
    batch = [label for label in left if label in right and label in output]
    summed = [label for label in left if label not in output]
    product = dot_general(
        lhs,
        rhs,
        lhs_batching_dimensions=[*map(left.index, batch)],
        rhs_batching_dimensions=[*map(right.index, batch)],
        lhs_contracting_dimensions=[*map(left.index, summed)],
        rhs_contracting_dimensions=[*map(right.index, summed)],
    )
    labels = batch + [label for label in left + right if label not in batch + summed]
    return transpose(product, permutation=[*map(labels.index, output)])


@derive("torch_index_select")
def torch_index_select(x: Value, index: Value, *, dim: int, batch_dims: int) -> Value:
    """Takes along `dim`, with the first `batch_dims` dimensions shared with the index. Deprecated."""
    axis, shared = dim + x.rank * (dim < 0), batch_dims + index.rank * (batch_dims < 0)
    require(0 <= shared <= axis < x.rank and shared <= index.rank, "dim or batch_dims is out of range", ShapeError)
    after = axis + index.rank - shared
    return gather(
        x,
        index,
        offset_dims=[*range(shared, axis), *range(after, after + x.rank - axis - 1)],
        collapsed_slice_dims=[axis],
        operand_batching_dims=range(shared),
        start_indices_batching_dims=range(shared),
        start_index_map=[axis],
        index_vector_dim=index.rank,
        slice_sizes=[1 if each == axis or each < shared else size for each, size in enumerate(x.shape)],
    )


@derive("cross-replica-sum")
def cross_replica_sum(x: Value, *, replica_groups: Groups) -> Value:
    """Sums the operand over the processes of a group. Deprecated."""
    return all_reduce(x, replica_groups=replica_groups, computation=combiner(add, x.dtype))[0]


@derive("create_token")
def create_token() -> Value:
    """A token that waits for nothing. Deprecated."""
    return after_all()


@derive("chlo.ragged_dot", lhs_batching_dimensions=(), rhs_batching_dimensions=(), dtype=None, precision_config=())
def ragged_dot(
    lhs: Value,
    rhs: Value,
    group_sizes: Value,
    *,
    lhs_ragged_dimensions: tuple[int, ...],
    rhs_group_dimensions: tuple[int, ...],
    lhs_batching_dimensions: tuple[int, ...],
    rhs_batching_dimensions: tuple[int, ...],
    lhs_contracting_dimensions: tuple[int, ...],
    rhs_contracting_dimensions: tuple[int, ...],
    dtype: DType | None,
    precision_config: tuple[str, ...],
) -> Value:
    """`dot_general` with one dimension of `lhs` cut into groups.

    Along a free dimension, each group meets its own slice of `rhs`. Along a contracting one, each gives its own result.
    """
    require(len(lhs_ragged_dimensions) == 1, "needs exactly one ragged dimension")
    valid_axes(lhs_ragged_dimensions, lhs.rank, "lhs_ragged_dimensions")
    valid_axes(rhs_group_dimensions, rhs.rank, "rhs_group_dimensions")
    require(group_sizes.rank and dtypes.is_a(group_sizes.dtype, dtypes.INTEGER), "needs integer sizes", DTypeError)
    (ragged,), batch, summed = lhs_ragged_dimensions, lhs_batching_dimensions, lhs_contracting_dimensions
    is_free = ragged not in batch + summed
    require(len(rhs_group_dimensions) == is_free, "rhs has a group dimension just when the ragged dimension is free")
    if ragged not in batch:
        order = [*batch, *(free_axes(lhs.rank, batch, summed) if is_free else summed)]
        leading = order[: order.index(ragged)] if group_sizes.rank > 1 else []
        lengths, lhs = cast(group_sizes, dtypes.int64), expand(lhs, lhs.rank, group_sizes.shape[-1])
        ends = cumulative(add, lengths, lengths.rank - 1)
        start, end = (
            broadcast_in_dim(each, shape=lhs.shape, broadcast_dimensions=[*leading, lhs.rank - 1])
            for each in (ends - lengths, ends)
        )
        place = iota(shape=lhs.shape, dtype=dtypes.int64, iota_dimension=ragged)
        lhs = select((start <= place) & (place < end), lhs, 0)
    product = dot_general(
        lhs,
        rhs,
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=rhs_batching_dimensions,
        lhs_contracting_dimensions=summed + (lhs.rank - 1,) * is_free,
        rhs_contracting_dimensions=rhs_contracting_dimensions + rhs_group_dimensions,
        dtype=dtype,
        precision_config=precision_config,
    )
    return move_axis(product, lhs.rank - len(summed) - 1, 0) if ragged in summed else product
