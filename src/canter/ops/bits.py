"""Ops on the bit patterns of numbers."""

from __future__ import annotations

import itertools

import ml_dtypes
import numpy as np

from canter import dtypes
from canter.dtypes import BOOL, COMPLEX, FLOAT, INTEGER, NUMBER, SIGNED, DType
from canter.errors import DTypeError, ShapeError
from canter.ops.constraints import of_kind, require, same_size
from canter.ops.definition import decomposes, define, evaluates, folds
from canter.ops.elementwise import (
    cast,
    complex_,
    elementwise,
    equal,
    imag,
    not_equal,
    or_,
    real,
    select,
    shift_right_logical,
    working_dtype,
)
from canter.ops.evaluator import on_arrays
from canter.ops.reductions import reduce_with
from canter.ops.shapes import broadcast_in_dim, concatenate, full_like, iota, reshape, slice_axis
from canter.program import TensorType, Trait, Value


def width(dtype: DType) -> int:
    """The number of bits in a value: one for a boolean."""
    return 1 if dtype == dtypes.bool_ else dtypes.info(dtype).bits


def unsigned(bits: int) -> DType:
    """The unsigned integer type of this width."""
    return dtypes.info(f"uint{bits}").numpy


@define("bitcast_convert")
def bitcast_convert(x: TensorType, *, dtype: DType) -> TensorType:
    """The same bits as another type. A wide element is a last dimension of narrow ones, least significant first."""
    for type in (x, x.with_dtype(dtype)):
        of_kind(type, NUMBER | BOOL)
    name, old, new = dtypes.name(dtype), width(x.dtype), width(dtype)
    both_or_neither = dtypes.is_a(x.dtype, COMPLEX) == dtypes.is_a(dtype, COMPLEX)
    require(both_or_neither, f"cannot cast between real and complex types: {x} to {name}", DTypeError)
    require(max(old, new) % min(old, new) == 0, f"the widths of {x} and {name} do not divide", DTypeError)
    if old >= new:
        return TensorType(x.shape + (old // new,) * (old > new), dtype)
    require(x.rank, f"the scalar {x} has too few bits for {name}", ShapeError)
    same_size(x.shape[-1], new // old, f"the last dimension must be {new // old} to make {name}, not ", x.shape[-1])
    return TensorType(x.shape[:-1], dtype)


folds(bitcast_convert)(lambda op: op.operands[0] if op.operands[0].type == op.result.type else None)


@evaluates(bitcast_convert)
def _bitcast_convert(x: np.ndarray, *, dtype: DType) -> np.ndarray:
    old, new = width(x.dtype), width(dtype)
    if old == new:
        return (x.view(np.uint8) & (2**old - 1) if old < 8 else x).view(dtype)
    if min(old, new) >= 8:
        return x.copy()[..., None].view(dtype) if old > new else x.copy().view(dtype)[..., 0]
    whole = unsigned(max(old, new, 8))
    pattern, shifts = x.view(f"u{x.itemsize}").astype(whole), np.arange(0, max(old, new), min(old, new), dtype=whole)
    if old > new:
        return (pattern[..., None] >> shifts & (2**new - 1)).astype(np.uint8).view(dtype)
    return np.asarray(np.bitwise_or.reduce((pattern & (2**old - 1)) << shifts, axis=-1)).view(dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits as another type."""
    return bitcast_convert(x, dtype=dtype)


@decomposes(bitcast_convert)
def _regroup_bits(x: Value, *, dtype: DType) -> Value | None:
    old, new = width(x.dtype), width(dtype)
    if old == new:
        return None
    if dtype == dtypes.complex64:
        halves = [bitcast(part(x), dtypes.float32) for part in (real, imag)]
        pairs = [concatenate(*[slice_axis(h, x.rank, i, i + 1) for h in halves], dimension=x.rank) for i in range(2)]
        return complex_(*pairs)
    if dtype == dtypes.complex128:
        rows = [[slice_axis(part(x), x.rank - 1, i, i + 1) for part in (real, imag)] for i in range(2)]
        return complex_(*[bitcast(concatenate(*row, dimension=x.rank - 1), dtypes.float64) for row in rows])
    whole = unsigned(max(old, new))
    pattern = cast(x if x.dtype == dtypes.bool_ else bitcast(x, unsigned(old)), whole)
    if old > new:
        shape = (*x.shape, old // new)
        pattern = broadcast_in_dim(pattern, shape=shape, broadcast_dimensions=range(x.rank))
        parts = pattern >> iota(shape=shape, dtype=whole, iota_dimension=x.rank) * new
        return not_equal(parts & 1, 0) if dtype == dtypes.bool_ else bitcast(cast(parts, unsigned(new)), dtype)
    shifted = pattern << iota(shape=x.shape, dtype=whole, iota_dimension=x.rank - 1) * old
    return bitcast(reshape(reduce_with(or_, shifted, [x.rank - 1]), shape=x.shape[:-1]), dtype)


@define("reduce_precision", Trait.ELEMENTWISE)
def reduce_precision(x: TensorType, *, exponent_bits: int, mantissa_bits: int) -> TensorType:
    """Rounds to a float with so many bits and no subnormals, and keeps the result in the operand's type."""
    of_kind(x, FLOAT)
    require(exponent_bits >= 1, f"exponent_bits must be at least 1, not {exponent_bits}")
    require(mantissa_bits >= 0, f"mantissa_bits cannot be negative, but is {mantissa_bits}")
    return x


@decomposes(reduce_precision)
def _reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    # Types with IEEE 754's layout are rounded in place, as in XLA, which matters for their subnormals.
    wide = x if width(x.dtype) >= 16 else cast(x, working_dtype(x.dtype))
    own, layout, bits = ml_dtypes.finfo(x.dtype), ml_dtypes.finfo(wide.dtype), width(wide.dtype)
    pattern = bitcast(wide, unsigned(bits))
    if mantissa_bits < own.nmant:
        dropped = layout.nmant - mantissa_bits
        pattern = (pattern + (pattern >> dropped & 1) + (2 ** (dropped - 1) - 1)) & (2**bits - 2**dropped)
    if exponent_bits < own.nexp:
        bias, reach = 2 ** (layout.nexp - 1) - 1, 2 ** (exponent_bits - 1) - 1
        infinity = (2**layout.nexp - 1) << layout.nmant
        exponent, sign = pattern & infinity, pattern & 2 ** (bits - 1)
        pattern = select(exponent > (bias + reach) << layout.nmant, sign | full_like(sign, infinity), pattern)
        pattern = select(exponent <= (bias - reach) << layout.nmant, sign, pattern)
    nan = x if mantissa_bits else full_like(x, np.inf)  # a format with no mantissa has no NaN
    return select(not_equal(x, x), nan, cast(bitcast(pattern, wide.dtype), x.dtype))


reduce_precision.evaluate = on_arrays(_reduce_precision)


def copy_sign(x: Value, sign: Value) -> Value:
    """The magnitude of one float with the sign of another."""
    pattern, top = unsigned(width(x.dtype)), 2 ** (width(x.dtype) - 1)
    return bitcast(bitcast(x, pattern) & (top - 1) | bitcast(sign, pattern) & top, x.dtype)


def flip_negative(bits: Value) -> Value:
    """Between a float's bits and a signed integer in the floats' total order. It is its own inverse."""
    return bits ^ (bits >> width(bits.dtype) - 1) & dtypes.limits(bits.dtype)[1]


def order_key(x: Value) -> Value:
    """Signed integers that are ordered as IEEE 754's total order has these floats."""
    wide = cast(x, working_dtype(x.dtype))
    return flip_negative(bitcast(wide, dtypes.int64 if wide.dtype == dtypes.float64 else dtypes.int32))


next_after = elementwise("chlo.next_after", FLOAT, None, arity=2)


@decomposes(next_after)
def _next_after(x: Value, target: Value) -> Value:
    if width(x.dtype) == 6:  # no integer type is as wide, and there are only 64 values
        values = np.unique(np.arange(64, dtype=np.uint8).view(x.dtype).astype(np.float32))
        stepped = target
        for low, high in itertools.pairwise(values):
            stepped = select(equal(x, low) & (target > x), full_like(x, high or -0.0), stepped)
            stepped = select(equal(x, high) & (target < x), full_like(x, low or 0.0), stepped)
        return stepped
    pattern = bitcast(x, unsigned(width(x.dtype)))
    stepped = bitcast(select(equal(x < target, x > 0), pattern + 1, pattern - 1), x.dtype)
    if x.dtype != ml_dtypes.float8_e8m0fnu:  # which has neither zero nor a sign
        least = full_like(x, ml_dtypes.finfo(x.dtype).smallest_subnormal)
        stepped = select(equal(x, 0), copy_sign(least, target), stepped)
        stepped = select(equal(x, -least) & (target > x), full_like(x, -0.0), stepped)
    else:
        stepped = bitcast(select(x < target, pattern + 1, pattern - 1), x.dtype)
    return select(not_equal(x, x), x, select((x < target) | (x > target), stepped, target))


next_after.evaluate = on_arrays(_next_after)

mulhi = elementwise("chlo.mulhi", INTEGER, None, arity=2, commutative=True)


@decomposes(mulhi)
def _mulhi(a: Value, b: Value) -> Value:
    if (bits := width(a.dtype)) < 64:
        wide = dtypes.int64 if dtypes.is_a(a.dtype, SIGNED) else dtypes.uint64
        return cast(cast(a, wide) * cast(b, wide) >> bits, a.dtype)
    mask = 2**32 - 1
    middle = (a >> 32) * (b & mask) + shift_right_logical((a & mask) * (b & mask), 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & mask) * (b >> 32) + (middle & mask) >> 32)


mulhi.evaluate = on_arrays(_mulhi)
