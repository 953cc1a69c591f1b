"""Export rules for reductions and windows."""

from __future__ import annotations

from collections.abc import Sequence

from canter import dtypes, ops
from canter.formats.onnx.exporter.nodes import (
    COMMON,
    FLOATS,
    are_static,
    carried,
    carrier,
    cast,
    compact,
    exports,
    integers,
    node,
    op_type_of,
    unless_empty,
    with_nans,
)
from canter.formats.onnx.exporter.shapes import padded, positions, restored, windows
from canter.program import Block, Op, OpKind, TensorType, Value, build, fingerprint, inline, sizes


def on_arrays(body: Block, arguments: Sequence[Value]) -> tuple[Value, ...]:
    """Apply a region on scalars at each index of these arrays."""
    shape = arguments[0].shape
    if all((op.kind.is_elementwise or not op.inputs) and op.result.shape == () for op in body.ops if op.results) and (
        not body.has_effect
    ):
        values = dict(zip(body.parameters, arguments))
        for op in body.ops:
            operands = [ops.broadcast_to(values.get(x, x), shape) for x in op.operands]
            values[op.result] = op.kind(*operands, **op.attributes)
        return tuple(ops.broadcast_to(values.get(x, x), shape) for x in body.results)
    count = sizes.product(shape)
    flat = [ops.reshape(x, shape=(count,)) for x in arguments]

    def step(i: Value, *results: Value) -> list[Value]:
        scalars = inline(body, [ops.take(x, i, 0) for x in flat])
        return [ops.dynamic_update_axis(x, ops.expand(new, 0), 0, i) for x, new in zip(results, scalars)]

    filled = ops.counted_loop(count, step, [ops.full((count,), 0, type.dtype) for type in body.result_types])
    return tuple(ops.reshape(x, shape=shape) for x in filled)


def _inputs_and_initials(op: Op) -> tuple[list[Value], list[Value]]:
    operands = [ops.cast(x, type.dtype) for x, type in zip(op.operands, op["body"].result_types * 2)]
    return operands[: len(op.results)], operands[len(op.results) :]


def _is_identity(kind: OpKind, initial: Value) -> bool:
    return (known := ops.known_scalar(initial)) is not None and known == ops.identity(kind, initial.dtype)


def _running(inputs: Sequence[Value], axis: int, body: Block) -> tuple[Value, ...]:
    """Running totals by doubling: after k rounds, each element has taken in the 2**k that end with it."""
    shape = inputs[0].shape
    places = positions((shape[axis],), 0)

    def step(reach: Value, *totals: Value) -> list[Value]:
        combined = on_arrays(body, [*[ops.take(x, places - reach, axis) for x in totals], *totals])
        has_earlier = ops.broadcast_in_dim(places >= reach, shape=shape, broadcast_dimensions=[axis])
        return [reach * 2, *[ops.select(has_earlier, new, old) for new, old in zip(combined, totals)]]

    return ops.loop(lambda reach, *_: reach < shape[axis], step, [ops.constant(1, dtypes.int64), *inputs])[1:]


@exports(ops.reduce)
def _reduce(op: Op) -> Sequence[Value]:
    (inputs, initials), axes, body = _inputs_and_initials(op), sorted(op["dimensions"]), op["body"]
    if (kind := ops.combiner_kind(body)) and (result := _reduce_directly(kind, inputs[0], axes, op.result.shape)):
        return [result if _is_identity(kind, initials[0]) else kind(result, initials[0])]
    if found := _arg_extreme(op):
        return found
    shape, count = op.result.shape, sizes.product(inputs[0].shape[axis] for axis in axes)
    order = axes + ops.free_axes(inputs[0].rank, axes)
    rows = [ops.reshape(ops.transpose(x, permutation=order), shape=(count, *shape)) for x in inputs]
    rows = [ops.concatenate(ops.broadcast_to(first, (1, *shape)), x, dimension=0) for first, x in zip(initials, rows)]
    return [ops.reshape(ops.slice_axis(x, 0, count, count + 1), shape=shape) for x in _running(rows, 0, body)]


def _reduce_directly(kind: OpKind, x: Value, axes: Sequence[int], shape: Sequence[sizes.Size]) -> Value | None:
    def reduced(op_type: str, x: Value) -> Value:
        return carried(op_type, COMMON, [x], integers(axes), shape=shape, keepdims=0)

    if not axes:
        return x
    if x.dtype == dtypes.bool_:
        if kind in (ops.and_, ops.multiply, ops.minimum):
            return ~ops.reduce_with(ops.or_, ~x, axes)
        count = reduced("ReduceSum", cast(x, dtypes.int64))
        return (count & 1 if kind is ops.xor else count) > 0
    is_float = dtypes.is_a(x.dtype, dtypes.FLOAT)
    if kind is ops.add and not is_float:  # runtimes may total integers in floating point, but CumSum is exact
        for axis in reversed(axes):
            totals = _cumulative_sum(padded(x, 0, [(1, 0)] + [(0, 0)] * (x.rank - axis - 1)), axis)
            x = ops.take(totals, ops.constant(x.shape[axis], dtypes.int64), axis)
        return x
    if kind is ops.add or (kind is ops.multiply and is_float):
        return reduced("ReduceSum" if kind is ops.add else "ReduceProd", x)
    if kind not in (ops.maximum, ops.minimum):
        return None
    if x.dtype == dtypes.uint64:  # flipping the top bit keeps the order, as int64
        return cast(ops.reduce_with(kind, cast(x ^ (1 << 63), dtypes.int64), axes), x.dtype) ^ (1 << 63)
    result = reduced(
        "ReduceMax" if kind is ops.maximum else "ReduceMin", x if is_float else cast(x, carrier(x.dtype, COMMON))
    )
    if not is_float:  # an empty reduction gives the limit of the carrier
        return cast(kind(result, int(ops.identity(kind, x.dtype))), x.dtype)
    return with_nans(result, reduced("ReduceSum", abs(cast(x, carrier(x.dtype, COMMON)))))


def _cumulative_sum(x: Value, axis: int, reverse: bool = False) -> Value:
    allowed = [dtype for dtype in COMMON if dtype != dtypes.float16]
    return carried("CumSum", allowed, [x], ops.constant(axis, dtypes.int64), shape=x.shape, reverse=int(reverse))


def _arg_extreme(op: Op) -> list[Value] | None:
    """The reduction as `ArgMax` or `ArgMin`, if it is the one that `ops.argmax` or `ops.argmin` builds."""
    if len(op.results) != 2 or len(op["dimensions"]) != 1 or op["body"].captures:
        return None
    (x, places, initial, first), (axis,), shape = op.operands, op["dimensions"], op.result.shape
    if x.dtype == dtypes.uint64 or not _is_positions(places, axis) or ops.known_scalar(first) != 0:
        return None
    for kind, idiom, op_type in ((ops.maximum, ops.argmax, "ArgMax"), (ops.minimum, ops.argmin, "ArgMin")):
        model = build(lambda x: idiom(x, 0, places.dtype), [TensorType((2,), x.dtype)]).ops[-1]  # noqa: B023
        if not _is_identity(kind, initial) or fingerprint(model["body"]) != fingerprint(op["body"]):
            continue

        def best(op_type: str, x: Value) -> Value:
            x = cast(x, carrier(x.dtype, COMMON))
            type = TensorType(shape, dtypes.int64)
            return unless_empty(x.shape[axis], lambda: node(op_type, x, type=type, axis=axis, keepdims=0), type)

        place, extreme = best(op_type, x), ops.reduce_with(kind, x, [axis])
        if dtypes.is_a(x.dtype, dtypes.FLOAT):
            place = ops.select(ops.equal(extreme, extreme), place, best("ArgMax", ops.not_equal(x, x)))
        return [extreme, cast(place, places.dtype)]
    return None


def _is_positions(x: Value, axis: int) -> bool:
    """Whether a lowered value is an `iota` along this axis."""
    line = compact(x)
    if line.shape != (x.shape[axis], *[1] * (x.rank - axis - 1)):
        return False
    while line.op and op_type_of(line) in ("Unsqueeze", "Cast") and line.dtype in COMMON[:2]:
        line = line.op.operands[0]
    return op_type_of(line) == "Range"


@exports(ops.reduce_window)
def _reduce_window(op: Op) -> Sequence[Value]:
    (inputs, initials), body = _inputs_and_initials(op), op["body"]
    kind, rank = ops.combiner_kind(body), op.result.rank
    if kind and _is_identity(kind, initials[0]):
        if scan := ops.scan_axis(inputs[0].shape, op.attributes):
            (x,), (axis, backwards) = inputs, scan
            if kind is ops.add and x.dtype != dtypes.bool_:
                return [_cumulative_sum(x, axis, backwards)]
            (totals,) = _running([ops.reverse(x, dimensions=[axis] * backwards)], axis, body)
            return [ops.reverse(totals, dimensions=[axis] * backwards)]
        if pooled := _pool(kind, inputs[0], initials[0], op):
            return [pooled]
    geometry = [op[name] for name in ("window_dimensions", "window_strides", "window_dilations")]
    spread = [padded(x, fill, op["padding"], op["base_dilations"]) for x, fill in zip(inputs, initials)]
    parts = [windows(x, op.result.shape, *geometry) for x in spread]
    return ops.reduce(*parts, *initials, dimensions=range(1, 2 * rank, 2), body=body)


def _pool(kind: OpKind, x: Value, initial: Value, op: Op) -> Value | None:
    geometry = [op[name] for name in ("window_dimensions", "window_strides", "window_dilations", "padding")]
    plain = [axis for axis, row in enumerate(zip(*geometry)) if row == (1, 1, 1, (0, 0))]
    order = plain[:2] + ops.free_axes(x.rank, plain[:2])
    if kind not in (ops.maximum, ops.add) or x.dtype not in FLOATS[:2] or len(plain) < 2 or not 3 <= x.rank <= 5:
        return None
    if not are_static(geometry) or any(step != 1 for step in op["base_dilations"]):
        return None
    if not sizes.at_most(1, sizes.product(shape[axis] for shape in (x.shape, op.result.shape) for axis in order[1:])):
        return None  # runtimes pool an empty batch, but nothing else that is empty
    window, strides, dilations, edges = ([items[axis] for axis in order[2:]] for items in geometry)
    x = ops.transpose(x, permutation=order)
    if not all(0 <= n < size and step == 1 for pair, size, step in zip(edges, window, dilations) for n in pair):
        x, edges = padded(x, initial, edges), [(0, 0)] * len(edges)
    attributes = {"kernel_shape": window, "strides": strides, "dilations": dilations, "pads": sum(zip(*edges), ())}
    type = x.type.with_shape(tuple(op.result.shape[axis] for axis in order))
    if kind is ops.add:
        means = node("AveragePool", x, type=type, count_include_pad=1, **attributes)
        return restored(means * sizes.product(window), order)
    largest, means = node("MaxPool", x, type=type, **attributes), node("AveragePool", abs(x), type=type, **attributes)
    return restored(with_nans(largest, means), order)
