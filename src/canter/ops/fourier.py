"""`fft`, and its decomposition into matrix products or loops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from canter import dtypes
from canter.dtypes import DType
from canter.errors import DTypeError, ShapeError
from canter.ops.constants import constant
from canter.ops.constraints import of_kind, require, same_shape, valid_shape
from canter.ops.contraction import dot_general
from canter.ops.definition import decomposes, define, evaluates
from canter.ops.effects import as_size
from canter.ops.elementwise import (
    cast,
    complex_,
    cosine,
    count_leading_zeros,
    equal,
    imag,
    minimum,
    real,
    remainder,
    select,
    shift_left,
    sine,
)
from canter.ops.idioms import counted_loop, expand, take
from canter.ops.shapes import (
    broadcast_in_dim,
    broadcast_to,
    concatenate,
    full,
    iota,
    move_axis,
    pad,
    reshape,
    reverse,
    slice_axis,
)
from canter.ops.special import conj
from canter.program import Shape, Size, TensorType, Value, sizes

_ON_ARRAYS: dict[str, Any] = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


def _half(length: Size) -> Size:
    """How many frequencies of a real signal are kept."""
    return sizes.minimum(length, length // 2 + 1)


@define("fft")
def fft(x: TensorType, *, fft_type: str, fft_length: Shape) -> TensorType:
    """The Fourier transform of the last one to three dimensions: `FFT`, `IFFT`, `RFFT` or `IRFFT`."""
    require(fft_type in _ON_ARRAYS, f"unknown fft_type {fft_type!r}")
    count = len(valid_shape(fft_length))
    require(1 <= count <= min(3, x.rank), f"cannot transform {count} dimensions of {x}", ShapeError)
    batch, halved = x.shape[:-count], (*fft_length[:-1], _half(fft_length[-1]))
    same_shape(x.shape[-count:], halved if fft_type == "IRFFT" else fft_length, "the last dimensions and fft_length")
    if fft_type == "RFFT":
        require(x.dtype in (dtypes.float32, dtypes.float64), f"RFFT takes float32 or float64, not {x}", DTypeError)
        return TensorType(batch + halved, np.result_type(x.dtype, np.complex64))
    of_kind(x, dtypes.COMPLEX)
    return TensorType(batch + fft_length, dtypes.real_part(x.dtype)) if fft_type == "IRFFT" else x


@evaluates(fft)
def _fft(x: np.ndarray, *, fft_type: str, fft_length: tuple[int, ...]) -> np.ndarray:
    if 0 in fft_length:
        last = _half(fft_length[-1]) if fft_type == "RFFT" else fft_length[-1]
        return np.zeros((*x.shape[:-1], last))
    wide = x.astype(np.result_type(x.dtype, np.float64), copy=False)
    return _ON_ARRAYS[fft_type](wide, fft_length, range(-len(fft_length), 0))


# A stage is a matrix product with 8 * radix operations for each element. Up to here, that costs less than another
# pass over the data; and a prime up to the second limit is still cheaper than Bluestein's three transforms.
_RADIX, _LARGEST_PRIME = 32, 256
_LARGEST_TABLE = 1 << 20  # twiddle factors; more are computed when the program runs


def _radices(length: int) -> list[int] | None:
    """Factors of similar size, or `None` if a prime factor is too large."""
    primes, rest = [], length
    for prime in range(2, _LARGEST_PRIME):
        while rest % prime == 0:
            primes.append(prime)
            rest //= prime
    if rest > 1:
        return None
    radices = [1] * max(1, math.ceil(math.log(length, _RADIX) - 0.2))
    for prime in reversed(primes):
        radices[radices.index(min(radices))] *= prime
    return sorted(radix for radix in radices if radix > 1)


def _roots(exponents: Value, order: Size, dtype: DType) -> Value:
    """Powers of the forward transform's root of unity."""
    angle = cast(exponents, dtypes.float64) * (-2 * math.pi / constant(order, dtypes.float64))
    return cast(complex_(cosine(angle), sine(angle)), dtype)


def _root_table(rows: int, columns: int, order: int) -> np.ndarray:
    quarters, rest = np.divmod(4 * (np.outer(np.arange(rows), np.arange(columns)) % order), order)
    return np.exp(-0.5j * np.pi * rest / order) * np.array([1, -1j, -1, 1j])[quarters]  # exact on the axes


def _places(*shape: Size, axis: int = 0) -> Value:
    return iota(shape=shape, dtype=dtypes.int64, iota_dimension=axis)


def _by_stages(x: Value, radices: list[int], wanted: int) -> Value:
    """Cooley-Tukey on rows. Each stage puts its digit of the frequency in front, so the result is in columns.

    Only the first `wanted` frequencies are returned.
    """
    (batch, length), part = x.shape, dtypes.real_part(x.dtype)
    planes = (x,) if x.dtype == part else (real(x), imag(x))
    y, rest, done = concatenate(*[expand(plane, 0) for plane in planes], dimension=0), int(length), batch
    for radix in radices:
        digits = radix if rest > radix else math.ceil(wanted * radix / int(length))
        rest, roots = rest // radix, _root_table(digits, radix, radix)
        matrix = np.array([[roots.real, -roots.imag], [roots.imag, roots.real]])[:, : y.shape[0]].transpose(0, 2, 1, 3)
        y = reshape(y, shape=(y.shape[0], done, radix, rest))
        y = dot_general(constant(matrix, part), y, lhs_contracting_dimensions=(2, 3), rhs_contracting_dimensions=(0, 2))
        done *= radix
        if rest > 1:
            if radix * rest <= _LARGEST_TABLE:
                table = _root_table(radix, rest, radix * rest)
                cos, sin = constant(table.real, part), constant(np.array([-table.imag, table.imag]), part)
            else:
                turns = _roots(_places(radix, rest) * _places(radix, rest, axis=1), radix * rest, dtypes.complex128)
                cos = cast(real(turns), part)
                sin = cast(concatenate(expand(-imag(turns), 0), expand(imag(turns), 0), dimension=0), part)
            cos = broadcast_in_dim(cos, shape=y.shape, broadcast_dimensions=(1, 3))
            sin = broadcast_in_dim(sin, shape=y.shape, broadcast_dimensions=(0, 1, 3))
            y = y * cos + reverse(y, dimensions=[0]) * sin
    y = reshape(y, shape=(2, length // radix * digits, batch))
    return slice_axis(
        complex_(*[reshape(slice_axis(y, 0, i, i + 1), shape=y.shape[1:]) for i in range(2)]), 0, 0, wanted
    )


def _padded(x: Value, length: Size) -> Value:
    high = (0, length - x.shape[1])
    return pad(x, constant(0, x.dtype), edge_padding_low=(0, 0), edge_padding_high=high, interior_padding=(0, 0))


def _product_with_last(rows: Value) -> Value:
    count, length = rows.shape
    return slice_axis(rows, 0, 0, count - 1) * broadcast_to(slice_axis(rows, 0, count - 1, count), (count - 1, length))


def _convolve_in_loops(rows: Value, half: Size, levels: Value) -> Value:
    """Radix-2 stages of constant geometry (Pease). The way back undoes the way there, so no bits need reversing."""
    places = _places(half)
    roots = _roots(places, 2 * half, rows.dtype)

    def twiddles(level: Value, count: Size) -> Value:
        return broadcast_to(take(roots, places >> level << level, 0), (count, half))

    def there(level: Value, x: Value) -> Value:
        a, b = slice_axis(x, 1, 0, half), slice_axis(x, 1, half, 2 * half)
        pairs = concatenate(expand(a + b, 2), expand((a - b) * twiddles(level, x.shape[0]), 2), dimension=2)
        return reshape(pairs, shape=x.shape)

    def back(step: Value, x: Value) -> Value:
        pairs = reshape(x, shape=(x.shape[0], half, 2))
        a, b = (reshape(slice_axis(pairs, 2, i, i + 1), shape=pairs.shape[:2]) for i in range(2))
        b = b * conj(twiddles(levels - 1 - step, x.shape[0]))
        return concatenate(a + b, a - b, dimension=1)

    return counted_loop(levels, back, [_product_with_last(*counted_loop(levels, there, [rows]))])[0]


def _by_convolution(x: Value) -> Value:
    """Bluestein's transform of rows, as a circular convolution with a chirp whose length is a power of two."""
    length = x.shape[1]
    if isinstance(length, int):
        half: Size = 1 << (length - 1).bit_length()
    else:
        levels = 65 - count_leading_zeros(constant(sizes.maximum(length, 1) - 1, dtypes.int64))
        most = sizes.bounds(length)[1]
        half = as_size(shift_left(1, levels - 1), 1, None, None if most == math.inf else 2 * int(most))
    places = _places(1, 2 * half, axis=1)
    distance, order = minimum(places, 2 * half - places), 2 * sizes.maximum(length, 1)
    chirp = _roots(remainder(distance * distance, order), order, x.dtype)
    weights = broadcast_to(slice_axis(chirp, 1, 0, length), x.shape)
    rows = concatenate(_padded(x * weights, 2 * half), conj(chirp), dimension=0)
    if isinstance(half, int):
        result = conj(_forward(conj(_product_with_last(_forward(rows, 1))), 1))
    else:
        result = _convolve_in_loops(rows, half, levels)
    return _scaled(slice_axis(result, 1, 0, length) * weights, 2 * half)


def _scaled(x: Value, count: Size) -> Value:
    factor = cast(1 / constant(count, dtypes.float64), dtypes.real_part(x.dtype))
    return complex_(real(x) * factor, imag(x) * factor)


def _forward(x: Value, axis: int, halved: bool = False) -> Value:
    x, length, dtype = move_axis(x, axis, x.rank - 1), x.shape[axis], np.result_type(x.dtype, np.complex64)
    others, wanted = x.shape[:-1], _half(length) if halved else length
    rows = reshape(x, shape=(sizes.product(others), length))
    if isinstance(length, int) and (radices := _radices(length)) is not None:
        columns = _by_stages(rows, radices, int(wanted)) if radices else cast(rows, dtype)
        return move_axis(reshape(columns, shape=(wanted, *others)), 0, axis)
    rows = slice_axis(_by_convolution(cast(rows, dtype)), 1, 0, wanted)
    return move_axis(reshape(rows, shape=(*others, wanted)), x.rank - 1, axis)


@decomposes(fft)
def _decompose(x: Value, *, fft_type: str, fft_length: Shape) -> Value:
    last, length = x.rank - 1, fft_length[-1]
    if 0 in fft_length:
        result = fft.infer(x.type, fft_type=fft_type, fft_length=fft_length)
        return full(result.shape, 0, result.dtype)
    inverse = fft_type.startswith("I")
    x = conj(x) if inverse else x
    if fft_type == "RFFT":
        x = _forward(x, last, halved=True)
    for axis in range(x.rank - len(fft_length), last if "R" in fft_type else x.rank):
        x = _forward(x, axis)
    if fft_type == "IRFFT":
        # The missing frequencies mirror those given, so in the real part each of these counts twice.
        places = _places(*x.shape, axis=last)
        doubled = select(equal(places, 0) | equal(2 * places, length), cast(real(x), x.dtype), x + x)
        rows = _padded(reshape(doubled, shape=(sizes.product(x.shape[:-1]), x.shape[-1])), length)
        x = _forward(reshape(rows, shape=(*x.shape[:-1], length)), last)
    x = _scaled(conj(x), sizes.product(fft_length)) if inverse else x
    return real(x) if fft_type == "IRFFT" else x
