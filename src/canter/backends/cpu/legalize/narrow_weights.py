"""One row times weights that are expanded from a narrow type, as quantized ones are.

One row reads each weight once, so its time is that of the memory traffic. The narrow values are therefore laid out as
panels, with four bits each where they fit, and the program's own arithmetic expands them in registers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from canter import dtypes, ops
from canter.backends.cpu import primitives
from canter.dtypes import int8, int32
from canter.ops.bits import width
from canter.program import Op, Value, sizes, symbols_in

if TYPE_CHECKING:
    from canter.backends.cpu.legalize import Legalizer

PANEL_VECTORS = 4  # the most that a light sum keeps in flight, so a panel is read in one pass
SHORTEST_BLOCK = 8
_VIEWS = (ops.transpose, ops.reshape, ops.broadcast_in_dim, ops.slice)


def is_widened(x: Value, depth: int = 8) -> bool:
    """Whether the value is expanded, element by element, from one of a narrower type."""
    if x.op is None or depth == 0 or not (x.op.kind.is_elementwise or x.op.kind in _VIEWS):
        return False
    if x.op.kind is ops.bitcast_convert and x.op.operands[0].rank != x.rank:
        return False
    if x.op.kind is ops.convert and x.op.operands[0].dtype.itemsize < x.dtype.itemsize:
        return True
    return any(is_widened(each, depth - 1) for each in x.op.operands if sizes.at_most(x.type.size, each.type.size))


def _rebuilt(x: Value, change: Callable[[Value], Value], views: tuple[Op, ...] = ()) -> Value:
    """The expansion with its views moved before its arithmetic, and `change` applied to what that arithmetic reads."""
    if x.op and is_widened(x):
        if x.op.kind in _VIEWS:
            return _rebuilt(x.op.operands[0], change, (x.op, *views))
        operands = [_rebuilt(each, change, views) if each.rank else each for each in x.op.operands]
        if x.op.kind is not ops.convert:  # a conversion takes whatever type holds its operand's values
            operands = [ops.cast(new, old.dtype) for new, old in zip(operands, x.op.operands)]
        return x.op.kind(*operands, **x.op.attributes)
    for view in views:
        x = view.kind(x, **view.attributes)
    return change(x)


def _run(x: Value, axis: int) -> int:
    """A divisor of the dimension such that the value is constant within each aligned run of so many elements."""
    op, shape = x.op, list[Any](x.shape)
    if op is None or op.kind not in _VIEWS or symbols_in(op):
        return 1
    source = op.operands[0]
    if op.kind is ops.transpose:
        return _run(source, op["permutation"][axis])
    if op.kind is ops.slice:
        return math.gcd(_run(source, axis), op["start_indices"][axis], shape[axis]) if op["strides"][axis] == 1 else 1
    if op.kind is ops.broadcast_in_dim:
        kept = {new: old for old, new in enumerate(op["broadcast_dimensions"]) if source.shape[old] != 1}
        return _run(source, kept[axis]) if axis in kept else shape[axis]
    run, stride = 1, math.prod(shape[axis + 1 :])
    for old in reversed(range(source.rank)):  # a reshape: the source's dimensions that make up this one, inner first
        if sizes.product(source.shape[old + 1 :]) == stride * run:
            run *= _run(source, old)
    return math.gcd(run, shape[axis])


def row_product(legalizer: Legalizer, row: Value, weights: Value) -> Value | None:
    """`row[k] @ weights[k, n]`, or None if the weights are not fixed, with scales that blocks of the depth share."""
    if not (weights.type.is_static and weights.type.size and legalizer.is_fixed(weights)):
        return None
    parts: dict[Value, Value] = {}
    weights = _rebuilt(weights, lambda x: parts.setdefault(x, x))
    depth, columns = list[Any](weights.shape)
    narrow = [x for x in parts if _run(x, 0) == 1]
    block = math.gcd(depth, *[_run(x, 0) for x in parts if x not in narrow])
    if block < SHORTEST_BLOCK or any(x.dtype.itemsize >= weights.dtype.itemsize for x in narrow):
        return None
    # Integers of up to four bits go two to a byte: the first half of a block low, and the second half high.
    is_nibbles = block % 2 == 0 and all(dtypes.is_a(x.dtype, dtypes.INTEGER) and width(x.dtype) <= 4 for x in narrow)
    halves, lanes = 1 + is_nibbles, PANEL_VECTORS * legalizer.target.lanes(row.dtype.itemsize)
    shape = (-(-columns // lanes), depth // block, block // halves, lanes)

    def half_of(x: Value, half: int) -> Value:
        x = ops.reshape(x, shape=(shape[1], halves, shape[2], *x.shape[1:]))
        return ops.reshape(ops.slice_axis(x, 1, half, half + 1), shape=(shape[1], *x.shape[2:]))

    def stored(half: int, x: Value) -> Value:
        if (number := ops.known_scalar(x)) is not None:
            return ops.full(shape, number, x.dtype)
        if x not in narrow:
            panels = primitives.pack(ops.slice_axis(x, 0, 0, depth, block), batch=0, width=lanes)
            return ops.broadcast_in_dim(panels, shape=shape, broadcast_dimensions=(0, 1, 3))
        if not is_nibbles:
            return primitives.pack(half_of(x, 0), batch=0, width=lanes)
        low, high = (ops.cast(half_of(x, each), int8) for each in range(2))
        both = ops.cast(primitives.pack(low & 15 | high << 4, batch=0, width=lanes), int32)
        if dtypes.is_a(x.dtype, dtypes.UNSIGNED):
            return (both >> 4 if half else both) & 15
        return ops.shift_right_arithmetic(both, 4) if half else ops.shift_right_arithmetic(both << 28, 28)

    # Scales stay inside the sum. A second stage for them would share the work by columns, one vector at a time.
    terms = [
        ops.broadcast_in_dim(half_of(row, half), shape=shape, broadcast_dimensions=(1, 2))
        * _rebuilt(weights, functools.partial(stored, half))
        for half in range(halves)
    ]
    sums = ops.reduce_with(ops.add, sum(terms[1:], terms[0]), (1, 2))
    return ops.slice_axis(ops.reshape(sums, shape=(shape[0] * lanes,)), 0, 0, columns)
