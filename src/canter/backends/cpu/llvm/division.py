"""Division of 64-bit integers that no divisor can make trap."""

from __future__ import annotations

from canter.backends.cpu.llvm.registers import I64, U64, Reg


def divide(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """The quotient and remainder of numbers that are not negative."""
    quotient = (a.view(U64) / (b if b.number else b.max(1)).view(U64)).view(I64)
    return quotient, a - quotient * b


def floor_divide(a: Reg, b: Reg) -> Reg:
    """Of any numbers, rounding down."""
    safe = (b.eq(0) | b.eq(-1)).select(1, b)
    quotient = a / safe
    rounded = quotient - ((a - quotient * safe).ne(0) & ((a ^ safe) < 0)).to(I64)
    return b.eq(0).select(0, b.eq(-1).select(-a, rounded))
