"""Sizes: ints, or canonical polynomials over bounded symbols.

Equal polynomials are equal sizes, so `==` is structural: `a != b` means "not provably equal", never "unequal".
The ordering operators raise where the bounds do not decide; `at_most` asks the same question without raising.
Division rounds down. A quotient by zero is unspecified, but computing one never traps.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from canter.errors import ShapeError, UndecidedSizeError

TYPICAL_SIZE = 64  # what to tune for when a symbol declares no `opt`


@dataclass(frozen=True)
class Symbol:
    """An unknown integer within bounds. `None` means unbounded."""

    name: str
    min: int | None = 0
    opt: int | None = None
    max: int | None = None

    def __str__(self) -> str:
        return self.name if self.name.isidentifier() else repr(self.name)


@dataclass(frozen=True)
class Call:
    """A function of two sizes that no polynomial expresses: one of `FUNCTIONS`."""

    function: str
    left: Size
    right: Size
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]  # sorted, with repeats for powers


class Poly:
    """A size that is not a plain int: a sum of products of atoms, each with an integer coefficient."""

    __slots__ = ("_hash", "symbols", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms, self._hash = terms, hash(terms)
        parts = ({a} if isinstance(a, Symbol) else symbols(a.left) | symbols(a.right) for m, _ in terms for a in m)
        self.symbols: frozenset[Symbol] = frozenset().union(*parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Poly) and self._hash == other._hash and self.terms == other.terms)

    def __add__(self, other: Size) -> Size:
        return _add(self, other) if isinstance(other, _SIZES) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if isinstance(other, _SIZES) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Poly) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __pow__(self, exponent: int) -> Size:
        return product([self] * exponent)

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return mod(self, other)

    def __rmod__(self, other: Size) -> Size:
        return mod(other, self)

    def __abs__(self) -> Size:
        return maximum(self, -self)

    def __le__(self, other: Size) -> bool:
        return _decide(other - self, f"{self} <= {other}")

    def __lt__(self, other: Size) -> bool:
        return _decide(other - self - 1, f"{self} < {other}")

    def __ge__(self, other: Size) -> bool:
        return _decide(self - other, f"{self} >= {other}")

    def __gt__(self, other: Size) -> bool:
        return _decide(self - other - 1, f"{self} > {other}")

    def __bool__(self) -> bool:
        if differ(self, 0):
            return True
        raise undecided(f"whether {self} is zero")

    def __index__(self) -> int:
        raise undecided(f"the value of the size {self}")

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + [*map(str, monomial)]
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


_SIZES = (int, Poly)
Size: TypeAlias = int | Poly
Shape: TypeAlias = tuple[Size, ...]


def undecided(question: str) -> UndecidedSizeError:
    return UndecidedSizeError(
        f"{question} is not known while tracing: it depends on the shapes of each call",
        hint="Narrow the size's range or fix it to one value, or compute with it as an array (where, minimum, cond).",
    )


def _decide(margin: Size, question: str) -> bool:
    if at_most(0, margin):
        return True
    if at_most(margin, -1):
        return False
    raise undecided(f"whether {question}")


def symbol(name: str, min: int | None = 0, opt: int | None = None, max: int | None = None) -> Size:
    """A named size. Equal names with equal bounds are the same size."""
    return min if min is not None and min == max else of(Symbol(name, min, opt, max))


_serial = itertools.count()


def fresh_symbol(min: int | None = 0, opt: int | None = None, max: int | None = None) -> Symbol:
    """A symbol unlike any other, for a size that has no name of its own."""
    return Symbol(f"?{next(_serial)}", min, opt, max)


def is_anonymous(atom: Symbol) -> bool:
    """Whether `fresh_symbol` named it. Such names differ from run to run, so whatever is stored renumbers them."""
    return atom.name.startswith("?")


def of(atom: Atom) -> Poly:
    return Poly((((atom,), 1),))


def as_atom(size: Size) -> Atom | None:
    """The atom, if the size is one atom and nothing more."""
    match terms(size):
        case (((atom,), 1),):
            return atom
    return None


def as_symbol(size: Size) -> Symbol | None:
    atom = as_atom(size)
    return atom if isinstance(atom, Symbol) else None


def symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Poly) else frozenset()


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Poly) else (((), size),) if size else ()


def _collect(items: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in items:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = sorted(((m, c) for m, c in sums.items() if c), key=lambda term: (-len(term[0]), [*map(str, term[0])]))
    return Poly(tuple(kept)) if kept and kept[0][0] else sums.get((), 0)


_remember = functools.lru_cache(maxsize=1 << 14)


@_remember
def _add(a: Size, b: Size) -> Size:
    return _collect(terms(a) + terms(b))


@_remember
def _multiply(a: Size, b: Size) -> Size:
    return _collect((tuple(sorted(m + n, key=str)), c * d) for m, c in terms(a) for n, d in terms(b))


def product(factors: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, factors, 1)


def _call(function: str, left: Size, right: Size) -> Size:
    low, high = _atom_bounds(atom := Call(function, left, right, f"{function}({left}, {right})"))
    return int(low) if low == high else of(atom)


@_remember
def exact_quotient(a: Size, b: Size) -> Size | None:
    """The polynomial `q` with `a == q * b`, if there is one."""
    if b == 0:
        return None
    (lead, scale), quotient = terms(b)[0], []
    while a != 0:
        monomial, coefficient = terms(a)[0]
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % scale:
            return None
        quotient.append((tuple(rest), coefficient // scale))
        a -= _collect(quotient[-1:]) * b
    return _collect(quotient)


def _split(a: Size, b: Size) -> tuple[Size, Size]:
    """`(q, r)` with `a == q * b + r`, moving into `q` whatever plainly divides."""
    if isinstance(b, int):
        quotient = _collect((m, c // b) for m, c in terms(a) if not m or c % b == 0)
    else:
        exact = exact_quotient(a, b)
        quotient = 0 if exact is None else exact
    return quotient, a - quotient * b


def floordiv(a: Size, b: Size) -> Size:
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return 0 if b == 0 else a // b
    quotient, rest = _split(a, b)
    if rest == 0 or (at_most(0, rest) and at_most(rest + 1, b)):
        return quotient
    if isinstance(b, int):
        common = math.gcd(b, *(c for m, c in terms(rest) if m)) * (1 if b > 0 else -1)
        if common != 1:
            return quotient + floordiv(_collect((m, c // common) for m, c in terms(rest)), b // common)
    return quotient + _call("floordiv", rest, b)


def ceildiv(a: Size, b: Size) -> Size:
    return floordiv(a + b - 1, b)


def mod(a: Size, b: Size) -> Size:
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return a if b == 0 else a % b
    rest = _split(a, b)[1]
    return rest if rest == 0 or (at_most(0, rest) and at_most(rest + 1, b)) else _call("mod", rest, b)


def minimum(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else _call("min", *sorted((a, b), key=str))


def maximum(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else _call("max", *sorted((a, b), key=str))


def broadcast(a: Size, b: Size) -> Size:
    """Whichever of two sizes is not 1. The caller checks that they are equal if neither is."""
    if a == b or b == 1 or differ(a, 1):
        return b if isinstance(a, Poly) and isinstance(b, int) and b != 1 else a
    if a == 1 or differ(b, 1):
        return b
    for whole, part in ((a, b), (b, a)):
        atom = as_atom(whole)
        if isinstance(atom, Call) and atom.function == "broadcast" and part in (atom.left, atom.right):
            return whole
    return _call("broadcast", *sorted((a, b), key=str))


FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def unsimplified(function: str, a: Size, b: Size) -> Size:
    """One of `FUNCTIONS`, with no attempt at proofs: for sizes that will be computed and never compared."""
    if isinstance(a, int) and isinstance(b, int):
        return FUNCTIONS[function](a, b)
    return of(Call(function, a, b, f"{function}#{next(_serial)}"))


def fold(size: Size, leaf: Callable[[Symbol], Any], functions: Mapping[str, Callable[..., Any]] = FUNCTIONS) -> Any:
    """Compute a size in any arithmetic, given the meaning of its symbols and of `FUNCTIONS`."""
    if not isinstance(size, Poly):
        return size

    def value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return leaf(atom)
        return functions[atom.function](fold(atom.left, leaf, functions), fold(atom.right, leaf, functions))

    parts = ([*map(value, m)] + [c] * (c != 1 or not m) for m, c in size.terms)
    return functools.reduce(operator.add, (functools.reduce(operator.mul, factors) for factors in parts))


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if not isinstance(size, Poly) or size.symbols.isdisjoint(values):
        return size
    return fold(size, lambda s: values[s] if s in values else of(s))


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    try:
        return fold(size, values.__getitem__)
    except KeyError as error:
        raise ShapeError(f"the size {error.args[0]} is not determined by any input") from None


@_remember
def typical(size: Size) -> int:
    """The size's value with every symbol at its `opt`: what code is tuned for."""

    def guess(s: Symbol) -> int:
        low, high = _atom_bounds(s)
        return s.opt if s.opt is not None else int(min(max(TYPICAL_SIZE, low), high))

    return fold(size, guess)


def _times(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return -math.inf if atom.min is None else atom.min, math.inf if atom.max is None else atom.max
    (a_low, a_high), (b_low, b_high) = bounds(atom.left), bounds(atom.right)
    match atom.function:
        case "min":
            return min(a_low, b_low), min(a_high, b_high)
        case "max":
            return max(a_low, b_low), max(a_high, b_high)
        case "broadcast":
            return min(a_low, b_low), max(a_high, b_high)
        case "mod" if b_low > 0:
            return 0, min(b_high - 1, a_high if a_low >= 0 else math.inf)
        case "mod" if b_low >= 0 and a_low >= 0:
            return 0, a_high
        case "floordiv" if b_low >= 0:
            least = max(b_low, 1)
            low = a_low // b_high if b_low > 0 and a_low >= 0 and b_high < math.inf else min(a_low, 0)
            return low, a_high // least if 0 <= a_high < math.inf else max(a_high, 0)
    return -math.inf, math.inf


@_remember
def bounds(size: Size) -> tuple[float, float]:
    """An interval that holds every value of the size. Its ends are ints, or infinite."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(size):
        term = functools.reduce(_times, [*map(_atom_bounds, monomial), (coefficient, coefficient)])
        low, high = low + term[0], high + term[1]
    return low, high


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is certain."""
    return a <= b if isinstance(a, int) and isinstance(b, int) else _at_most(a, b)


@_remember
def _at_most(a: Size, b: Size) -> bool:
    return _never_negative(b - a, 4)


def differ(a: Size, b: Size) -> bool:
    """Whether `a != b` is certain."""
    return at_most(a + 1, b) or at_most(b + 1, a)


@_remember
def _never_negative(size: Size, effort: int) -> bool:
    low, high = bounds(size)
    if low >= 0 or high < 0 or effort == 0:
        return low >= 0
    if min(typical(size), fold(size, lambda s: typical(of(s)) if s.min is None else s.min)) < 0:
        return False  # one counterexample saves a search that is exponential in `effort`
    # Intervals forget that an atom and its arguments move together, so replace the atom by what bounds it.
    for monomial, scale in terms(size):
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Call):
            continue
        rest, a, b = size - scale * of(atom), atom.left, atom.right
        if atom.function in ("min", "max", "broadcast"):
            either = (atom.function, scale > 0) in (("min", False), ("max", True))
            if (any if either else all)(_never_negative(rest + scale * side, effort - 1) for side in (a, b)):
                return True
        elif atom.function == "floordiv" and isinstance(b, int) and b > 0:
            # The size is an integer, so it is enough to show that it exceeds -1.
            if _never_negative(rest * b + scale * (a - (b - 1) * (scale > 0)) + b - 1, effort - 1):
                return True
        elif atom.function == "mod" and scale < 0 and at_most(1, b):
            limits = (b - 1, a) if at_most(0, a) else (b - 1,)
            if any(_never_negative(rest + scale * limit, effort - 1) for limit in limits):
                return True
    # Measuring symbols from their minimum shows, for one, that n*m - n >= 0 when m >= 1.
    shifted = {
        s: of(Symbol(s.name, 0, None, None if s.max is None else s.max - s.min)) + s.min for s in symbols(size) if s.min
    }
    return bool(shifted) and _never_negative(substitute(size, shifted), effort - 1)
