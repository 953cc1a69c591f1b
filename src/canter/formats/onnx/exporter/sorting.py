"""The export rule for sorting."""

from __future__ import annotations

from collections.abc import Sequence

from canter import dtypes, ops
from canter.formats.onnx.exporter.nodes import COMMON, MOVABLE, carried, carrier, cast, exports, integers, onnx_node
from canter.formats.onnx.exporter.reductions import on_arrays
from canter.formats.onnx.exporter.shapes import positions
from canter.program import Block, Op, Value


def _take_along(x: Value, places: Value, axis: int) -> Value:
    return carried("GatherElements", MOVABLE, [x], places, shape=places.shape, axis=axis)


@exports(ops.sort)
def _sort(op: Op) -> list[Value]:
    inputs, comparator, axis = op.operands, op["comparator"], op["dimension"] % op.result.rank
    if (keys := ops.sort_keys(comparator)) is None:
        order = _order_by_counting(inputs, axis, comparator)
    else:
        of_keys = Block(comparator.parameters, comparator.ops, tuple(key.value for key in keys)).pruned()
        columns, order = on_arrays(of_keys, [x for x in inputs for _ in range(2)]), None
        for key, x in reversed([*zip(keys, columns)]):  # TopK is stable, so the least significant key goes first
            x = ops.order_key(x) if key.total_order else x
            x = cast(x ^ (1 << 63) if x.dtype == dtypes.uint64 else x, carrier(x.dtype, COMMON))
            _, places = onnx_node(
                _take_along(x, order, axis) if order else x,
                integers([x.shape[axis]]),
                op_type="TopK",
                types=(x.type, x.type.with_dtype(dtypes.int64)),
                attributes=(("axis", axis), ("largest", int(key.descending))),
            )
            order = _take_along(order, places, axis) if order else places
    assert order is not None
    return [_take_along(x, order, axis) for x in inputs]


def _order_by_counting(inputs: Sequence[Value], axis: int, comparator: Block) -> Value:
    """For a comparator that is not made of keys: an element's place is the number of those that go before it."""
    shape = inputs[0].shape
    own = positions(shape, axis)

    def step(j: Value, counts: Value) -> Value:
        pairs = [(ops.expand(ops.take(x, j, axis), axis, shape[axis]), x) for x in inputs]
        (before,) = on_arrays(comparator, [x for pair in pairs for x in pair])
        (after,) = on_arrays(comparator, [x for pair in pairs for x in pair[::-1]])
        return counts + ops.cast(ops.select(before ^ after, before, j < own), dtypes.int64)

    (counts,) = ops.counted_loop(shape[axis], step, [ops.full_like(own, 0)])
    return ops.put_along_axis(own, counts, own, axis)
