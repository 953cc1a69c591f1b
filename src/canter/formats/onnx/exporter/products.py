"""Export rules for matrix products and convolutions."""

from __future__ import annotations

from typing import Any

from canter import dtypes, ops
from canter.formats.onnx.exporter.nodes import COMMON, FLOATS, are_static, carrier, cast, exports, node
from canter.formats.onnx.exporter.shapes import padded, restored, windows
from canter.program import Op, Shape, TensorType, Value, sizes


def _in_accumulator(op: Op) -> list[Value]:
    """The operands in the type in which the products are summed."""
    a, b = op.operands
    if a.dtype == b.dtype == op.result.dtype == dtypes.float16:
        return [a, b]
    work = ops.accumulator_dtype(a.dtype, b.dtype, op.result.dtype)
    return [cast(ops.cast(x, work), carrier(work, COMMON)) for x in (a, b)]


@exports(ops.dot_general)
def _dot_general(op: Op) -> Value:
    a, b = op.operands
    on_bytes = {a.dtype, b.dtype} <= {dtypes.int8, dtypes.uint8} and op.result.dtype == dtypes.int32
    a, b = (a, b) if on_bytes else _in_accumulator(op)
    groups = []
    for x, side in ((a, "lhs"), (b, "rhs")):
        batch, summed = op[f"{side}_batching_dimensions"], op[f"{side}_contracting_dimensions"]
        groups.append((batch, ops.free_axes(x.rank, batch, summed), summed))
    (a_batch, a_free, a_summed), (b_batch, b_free, b_summed) = groups
    batch = op.result.shape[: len(a_batch)]
    rows, columns, depth = (
        sizes.product(x.shape[axis] for axis in axes) for x, axes in ((a, a_free), (b, b_free), (a, a_summed))
    )
    if depth == 0:
        return ops.full(op.result.shape, 0, op.result.dtype)
    leading = (*batch, rows) if a_batch or not a_free else tuple(a.shape[axis] for axis in a_free)
    a = ops.reshape(ops.transpose(a, permutation=[*a_batch, *a_free, *a_summed]), shape=(*leading, depth))
    b = ops.reshape(ops.transpose(b, permutation=[*b_batch, *b_summed, *b_free]), shape=(*batch, depth, columns))
    type = TensorType((*leading, columns), dtypes.int32 if on_bytes else a.dtype)
    product = _byte_product(a, b, type) if on_bytes else node("MatMul", a, b, type=type)
    return cast(ops.reshape(product, shape=op.result.shape), op.result.dtype)


def _byte_product(a: Value, b: Value, type: TensorType) -> Value:
    """Runtimes multiply signed bytes with instructions that saturate, so those go as unsigned, around 128."""
    offsets = [128 * (x.dtype == dtypes.int8) for x in (a, b)]
    operands = [cast(x, dtypes.uint8) + offset for x, offset in zip((a, b), offsets)]
    return node("MatMulInteger", *operands, *[ops.constant(offset, dtypes.uint8) for offset in offsets], type=type)


@exports(ops.convolution)
def _convolution(op: Op) -> Value:
    input, kernel, output = ops.convolution_axes(op.attributes)
    x, weights = (ops.transpose(each, permutation=order) for each, order in zip(_in_accumulator(op), (input, kernel)))
    if 0 in weights.shape:
        return ops.full(op.result.shape, 0, op.result.dtype)
    weights = ops.reverse(weights, dimensions=[axis + 2 for axis, flip in enumerate(op["window_reversal"]) if flip])
    shape, groups = tuple(op.result.shape[axis] for axis in output), op["feature_group_count"] * op["batch_group_count"]
    if op["batch_group_count"] != 1:
        split = ops.move_axis(ops.reshape(x, shape=(groups, shape[0], *x.shape[1:])), 0, 1)
        x = ops.reshape(split, shape=(shape[0], groups * x.shape[1], *x.shape[2:]))
    strides, dilations = op["window_strides"], op["rhs_dilation"]
    if x.dtype not in FLOATS[:2] or x.rank == 2 or 0 in x.shape or not are_static(groups, strides, dilations):
        result = _by_matrix_product(x, weights, groups, shape, op)
    elif are_static(op["lhs_dilation"]) and max(op["lhs_dilation"]) > 1 and max(strides) == 1:
        result = _transposed(x, weights, groups, shape, op)
    else:
        edges = op["padding"]
        if not are_static(edges) or min(map(min, edges)) < 0 or any(step != 1 for step in op["lhs_dilation"]):
            x, edges = padded(x, ops.constant(0, x.dtype), edges, op["lhs_dilation"]), [(0, 0)] * len(edges)
        attributes = {"strides": strides, "dilations": dilations, "group": groups, "pads": sum(zip(*edges), ())}
        result = node("Conv", x, weights, type=x.type.with_shape(shape), **attributes)
    return cast(restored(result, output), op.result.dtype)


def _transposed(x: Value, weights: Value, groups: int, shape: Shape, op: Op) -> Value:
    """A convolution of a dilated input as `ConvTranspose`, which skips the zeros."""
    outputs, depth, *window = weights.shape
    swapped = ops.move_axis(ops.reshape(weights, shape=(groups, outputs // groups, depth, *window)), 1, 2)
    swapped = ops.reshape(swapped, shape=(groups * depth, outputs // groups, *window))
    reach = [(size - 1) * step for size, step in zip(window, op["rhs_dilation"])]
    edges: list[Any] = [(low - n, high - n) for (low, high), n in zip(op["padding"], reach)]
    cut = [[-n if isinstance(n, int) and n < 0 else 0 for n in pair] for pair in edges]
    left = [(low + a, high + b) for (low, high), (a, b) in zip(edges, cut)]
    if not all(sizes.at_most(1, size - sum(pair)) for size, pair in zip(shape[2:], left) if pair != (0, 0)):
        cut, left = [[0, 0]] * len(edges), edges
    result = node(
        "ConvTranspose",
        x,
        ops.reverse(swapped, dimensions=range(2, x.rank)),
        type=x.type.with_shape((*shape[:2], *[size - sum(pair) for size, pair in zip(shape[2:], left)])),
        strides=op["lhs_dilation"],
        dilations=op["rhs_dilation"],
        group=groups,
        pads=sum(zip(*cut), ()),
    )
    return padded(result, ops.constant(0, x.dtype), left)


def _by_matrix_product(x: Value, weights: Value, groups: sizes.Size, shape: Shape, op: Op) -> Value:
    """For the types and symbolic steps that `Conv` lacks."""
    (outputs, depth, *window), counts = weights.shape, shape[2:]
    x = padded(x, ops.constant(0, x.dtype), op["padding"], op["lhs_dilation"])
    x = windows(x, counts, window, op["window_strides"], op["rhs_dilation"])
    product = ops.dot_general(
        ops.reshape(weights, shape=(groups, outputs // groups, depth, *window)),
        ops.reshape(x, shape=(shape[0], groups, depth, *x.shape[2:])),
        lhs_batching_dimensions=[0],
        rhs_batching_dimensions=[1],
        lhs_contracting_dimensions=range(2, 3 + len(window)),
        rhs_contracting_dimensions=range(2, 3 + 2 * len(window), 2),
    )
    return ops.reshape(ops.move_axis(product, 2, 0), shape=shape)
