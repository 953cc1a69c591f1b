"""Circular functions on vectors of float32 and float64. Errors are stated as in `vector_math`."""

from __future__ import annotations

import math
from collections.abc import Callable

from canter.backends.cpu.codegen.vector_math import polynomial, with_libm
from canter.backends.cpu.llvm import F32, F64, I64, Reg, Scalar

# π/2 as three parts of 33 bits, whose products with a number of quarter turns up to 2^20 are exact, and the rest.
_HALF_PI = [*map(float.fromhex, ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2ep-69", "0x1.b839a252049c1p-104"))]
_FARTHEST = 2.0**20


def _reduced(x: Reg) -> tuple[Reg, Reg]:
    """The nearest number of quarter turns, in the low bits of an integer as wide as `x`; and what is left of `x`."""
    rounder = 1.5 * 2.0**52
    shifted = x.to(F64).fma(2 / math.pi, rounder)
    n = shifted - rounder
    rough = n.fma(-_HALF_PI[0], x.to(F64))
    if x.scalar == F32:
        rest = n.fma(-sum(_HALF_PI[1:]), rough)
    else:
        second = n * _HALF_PI[1]
        finer = rough - second
        rest = finer + n.fma(-_HALF_PI[3], n.fma(-_HALF_PI[2], (rough - finer) - second))
    return shifted.view(I64).to(Scalar.integer(x.scalar.bits)), rest.to(x.scalar)


def _circular(name: str, x: Reg, combine: Callable[[Reg, Reg, Reg], Reg]) -> Reg:
    """`combine` takes the quarter turns, and the sine and cosine of the rest. Far out, the C library takes over."""
    (turns, r), terms = _reduced(x), 5 if x.scalar == F32 else 9
    odd = polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms)])
    cosine = polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in range(terms + 1)])
    sine = x.eq(0).select(x, (odd * (r * r)).fma(r, r))
    return with_libm(name, abs(x) > _FARTHEST, combine(turns, sine, cosine), x)


def _turned(turns: Reg, sine: Reg, cosine: Reg) -> Reg:
    chosen = (turns & 1).eq(0).select(sine, cosine)
    return (chosen.view(turns.scalar) ^ (turns & 2) << turns.scalar.bits - 2).view(sine.scalar)


def sin(x: Reg) -> Reg:
    """Within 1.5 units."""
    return _circular("sin", x, _turned)


def cos(x: Reg) -> Reg:
    """Within 1.5 units."""
    return _circular("cos", x, lambda turns, sine, cosine: _turned(turns + 1, sine, cosine))


def tan(x: Reg) -> Reg:
    """Within 3.5 units."""

    def ratio(turns: Reg, sine: Reg, cosine: Reg) -> Reg:
        is_even = (turns & 1).eq(0)
        return is_even.select(sine, -cosine) / is_even.select(cosine, sine)

    return _circular("tan", x, ratio)


def atan2(y: Reg, x: Reg) -> Reg:
    """Within 2.5 units."""
    is_steep = abs(y) > abs(x)
    small, large = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    slope = small.eq(large).select(small.ne(0).to(x.scalar), small / large)  # two zeros and two infinities too
    # The series is taken about 0 or about 1, so that its argument stays below 1/2.
    is_far = slope > 0.5
    t, terms = is_far.select((slope - 1) / (slope + 1), slope), 12 if x.scalar == F32 else 26
    rest = (polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(1, terms)]) * (t * t)).fma(t, t)
    eighths = is_far.to(x.scalar)
    for is_mirrored, whole in ((is_steep, 2), (x.view(Scalar.integer(x.scalar.bits)) < 0, 4)):
        eighths, rest = is_mirrored.select(whole - eighths, eighths), is_mirrored.select(-rest, rest)
    head = round(math.pi * 2**18) / 2**20 if x.scalar == F32 else _HALF_PI[0] / 2
    tail = math.pi / 4 - head if x.scalar == F32 else sum(_HALF_PI[1:]) / 2
    return eighths.fma(head, eighths.fma(tail, rest)).intrinsic("copysign", y)
