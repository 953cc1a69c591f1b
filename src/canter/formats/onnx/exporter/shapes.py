"""Export rules for the ops that rearrange elements by a fixed rule."""

from __future__ import annotations

from collections.abc import Sequence

from canter import dtypes, ops
from canter.formats.onnx.exporter.nodes import COMMON, MOVABLE, carried, carrier, cast, compact, exports, integers, node
from canter.ops.shapes import inverse_permutation
from canter.program import Op, Size, TensorType, Value, sizes

_BEFORE_FIRST = -(2**63)


def is_expand(op: Op) -> bool:
    """Whether the op broadcasts as `Expand` does."""
    if op.kind is not ops.broadcast_in_dim or (op.result.type.size == 0 and op.result.type.is_static):
        return False
    rank = len(op["shape"])
    return op["broadcast_dimensions"] == tuple(range(rank - op.operands[0].rank, rank))


@exports(ops.broadcast_in_dim)
def _broadcast_in_dim(op: Op) -> Value:
    (x,), axes, shape = op.operands, op["broadcast_dimensions"], op["shape"]
    if compact(x) is not x:
        return ops.broadcast_in_dim(x, **op.attributes)  # merges the two
    placed = dict(zip(axes, x.shape))
    x = ops.transpose(x, permutation=sorted(range(x.rank), key=axes.__getitem__))
    return ops.broadcast_to(ops.reshape(x, shape=[placed.get(i, 1) for i in range(min(axes), len(shape))]), shape)


def _added_ones(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that `long` has beyond `short`, if that is all the difference."""
    rest, added = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if rest else added


@exports(ops.reshape)
def _reshape(op: Op) -> Value:
    (x,), shape = op.operands, op["shape"]
    if x.shape == shape:
        return x
    if compact(x).rank == 0 and x.rank:
        return ops.broadcast_to(compact(x), shape)
    for op_type, axes in (("Unsqueeze", _added_ones(x.shape, shape)), ("Squeeze", _added_ones(shape, x.shape))):
        if axes:
            return carried(op_type, MOVABLE, [x], integers(axes), shape=shape)
    # A constant target lets runtimes plan ahead: 0 copies the operand's size, and -1 stands for what is left.
    target = [0 if not isinstance(n, int) and x.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(shape)]
    varying = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
    if len(varying) == 1 and all(sizes.at_most(1, n) for axis, n in enumerate(shape) if axis not in varying):
        target[varying.pop()] = -1
    if varying:
        return carried("Reshape", MOVABLE, [x], integers(shape), shape=shape, allowzero=1)
    return carried("Reshape", MOVABLE, [x], integers(target), shape=shape)


@exports(ops.transpose)
def _transpose(op: Op) -> Value:
    if op["permutation"] == tuple(range(op.result.rank)):
        return op.operands[0]
    return carried("Transpose", MOVABLE, op.operands, shape=op.result.shape, perm=op["permutation"])


@exports(ops.slice)
def _slice(op: Op) -> Value:
    (x,), steps = op.operands, zip(op["start_indices"], op["limit_indices"], op["strides"])
    rows = [(a, b, axis, step) for axis, (a, b, step) in enumerate(steps) if (a, b, step) != (0, x.shape[axis], 1)]
    return carried("Slice", MOVABLE, [x], *map(integers, zip(*rows)), shape=op.result.shape) if rows else x


@exports(ops.reverse)
def _reverse(op: Op) -> Value:
    rows = [(-1, _BEFORE_FIRST, axis, -1) for axis in op["dimensions"]]
    return carried("Slice", MOVABLE, op.operands, *map(integers, zip(*rows)), shape=op.result.shape)


exports(ops.concatenate)(
    lambda op: carried("Concat", MOVABLE, op.operands, shape=op.result.shape, axis=op["dimension"])
)


@exports(ops.pad)
def _pad(op: Op) -> Value:
    x, fill = op.operands
    lows, highs = list(op["edge_padding_low"]), list(op["edge_padding_high"])
    for axis, gap in enumerate(op["interior_padding"]):
        if gap != 0:  # a gap follows every element, and the last one is cut off with the edge
            size, after = x.shape[axis], [gap if each == axis + 1 else 0 for each in range(x.rank + 1)]
            spread = _grow(ops.expand(x, axis + 1), fill, [0] * len(after), after)
            x = ops.reshape(spread, shape=(*x.shape[:axis], size * (gap + 1), *x.shape[axis + 1 :]))
            highs[axis] -= gap * sizes.minimum(size, 1)
    x = _grow(x, fill, [sizes.maximum(n, 0) for n in lows], [sizes.maximum(n, 0) for n in highs])
    starts = [sizes.maximum(-low, 0) for low in lows]
    rows = [(a, a + n, axis) for axis, (a, n) in enumerate(zip(starts, op.result.shape)) if n != x.shape[axis]]
    return carried("Slice", MOVABLE, [x], *map(integers, zip(*rows)), shape=op.result.shape) if rows else x


def _grow(x: Value, fill: Value, lows: Sequence[Size], highs: Sequence[Size]) -> Value:
    if all(n == 0 for n in (*lows, *highs)):
        return x
    wide, shape = carrier(x.dtype, (*COMMON, dtypes.uint8)), tuple(map(sum, zip(lows, x.shape, highs)))
    grown = node("Pad", cast(x, wide), integers([*lows, *highs]), cast(fill, wide), type=TensorType(shape, wide))
    return cast(grown, x.dtype)


@exports(ops.iota)
def _iota(op: Op) -> Value:
    shape, axis = op["shape"], op["iota_dimension"]
    limits = [ops.constant(n, dtypes.int64) for n in (0, shape[axis], 1)]
    line = cast(node("Range", *limits, type=TensorType((shape[axis],), dtypes.int64)), op["dtype"])
    return ops.broadcast_in_dim(line, shape=shape, broadcast_dimensions=[axis])


def padded(x: Value, fill: Value | int, edges: Sequence[tuple[Size, Size]], dilations: Sequence[Size] = ()) -> Value:
    """`pad` on the last dimensions, described as windows and convolutions describe it."""
    edges = [(0, 0)] * (x.rank - len(edges)) + list(edges)
    gaps = [0] * (x.rank - len(dilations)) + [step - 1 for step in dilations]
    return ops.pad_with(x, fill, [low for low, _ in edges], [high for _, high in edges], gaps)


def restored(x: Value, order: Sequence[int]) -> Value:
    """Undo a transposition by `order`."""
    return ops.transpose(x, permutation=inverse_permutation(order))


def positions(shape: Sequence[Size], axis: int) -> Value:
    return ops.iota(shape=shape, dtype=dtypes.int64, iota_dimension=axis)


def windows(x: Value, counts: Sequence[Size], *geometry: Sequence[Size]) -> Value:
    """Each of the last dimensions as two: the window, and the place in it. `geometry` is sizes, strides, dilations."""
    for axis, count, size, stride, dilation in reversed([*zip(range(x.rank - len(counts), x.rank), counts, *geometry)]):
        if (size, stride) == (1, 1):
            x = ops.expand(x, axis + 1)
        else:
            x = ops.take(x, positions((count, size), 0) * stride + positions((count, size), 1) * dilation, axis)
    return x
