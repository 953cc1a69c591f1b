"""The `com.microsoft` ops that ONNX Runtime's optimiser and quantiser leave in models."""

from __future__ import annotations

from canter import dtypes, ops
from canter.formats.onnx.rules.elementwise import gelu
from canter.formats.onnx.rules.indexing import checked_indices
from canter.formats.onnx.rules.linear import matrix_product, swapped
from canter.formats.onnx.rules.normalization import layer_normalization, scaled, standardized
from canter.formats.onnx.rules.operands import one_of, positions
from canter.formats.onnx.rules.packed import bit_fields
from canter.formats.onnx.rules.registry import MICROSOFT, Node, rule
from canter.program import Value, sizes


def _plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + ops.broadcast_to(bias, x.shape)


rule("SimplifiedLayerNormalization", domain=MICROSOFT)(layer_normalization)
rule("Gelu", "BiasGelu", domain=MICROSOFT, widen=True)(lambda x, bias=None: gelu(_plus(x, bias)))
rule("FastGelu", domain=MICROSOFT, widen=True)(lambda x, bias=None: gelu(_plus(x, bias), approximate="tanh"))
rule("QuickGelu", domain=MICROSOFT, widen=True)(lambda x, *, alpha=1.702: x * ops.logistic(alpha * x))


@rule("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, batch_inside: int) -> Value:
        x = ops.move_axis(x, 0, x.rank - 2) if batch_inside else x
        return swapped(x) if transposed else x

    return matrix_product(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)) * alpha


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Value, skip: Value, scale: Value, *rest: Value | None, node: Node, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    centre = node.op_type == "SkipLayerNormalization"
    given = [*rest, None, None]
    shift, bias = given[:2] if centre else (None, given[0])
    work = ops.working_dtype(x.dtype)
    summed = _plus(_plus(ops.cast(x, work), ops.cast(skip, work)), bias and ops.cast(bias, work))
    y, average, factor = standardized(summed, [x.rank - 1], epsilon, centre)
    return ops.cast(scaled(y, scale, shift), x.dtype), average, factor, ops.cast(summed, x.dtype)


@rule("MatMulNBits", domain=MICROSOFT, widen=True)
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    blocks = sizes.ceildiv(K, block_size)

    def unpacked(x: Value, length: sizes.Size) -> Value:
        rows = ops.reshape(x, shape=(N, x.type.size // N))
        rows = bit_fields(rows, one_of("bits", bits, (2, 4, 8))) if x.dtype == dtypes.uint8 else rows
        return ops.cast(ops.slice_axis(rows, 1, 0, length), a.dtype)

    block_of = (
        positions([K], 0) / block_size
        if groups is None
        else checked_indices(ops.slice_axis(groups, 0, 0, K), blocks, 1)
    )
    zero = 2 ** (bits - 1) if zeros is None else ops.take(unpacked(zeros, blocks), block_of, 1)
    weights = (unpacked(b, K) - zero) * ops.take(unpacked(scales, blocks), block_of, 1)
    return _plus(
        ops.dot_general(a, weights, lhs_contracting_dimensions=[a.rank - 1], rhs_contracting_dimensions=[1]), bias
    )
