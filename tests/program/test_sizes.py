"""Symbolic sizes against Python's integers."""

import itertools
import operator
import random

import pytest

from canter.errors import UndecidedSizeError
from canter.program import Symbol, sizes

A, B = Symbol("a", 0, None, 9), Symbol("b", 1, None, 6)
a, b, unbounded = sizes.of(A), sizes.of(B), sizes.symbol("n")
POINTS = [{A: x, B: y} for x, y in itertools.product(range(10), range(1, 7))]
OPERATIONS = [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(sizes.minimum, min), (sizes.maximum, max)]


def expression(rng, depth):
    """A size, and its value at each point."""
    if depth == 0:
        leaf = rng.choice([A, B, rng.randint(-3, 8)])
        return (leaf, [leaf] * len(POINTS)) if isinstance(leaf, int) else (sizes.of(leaf), [p[leaf] for p in POINTS])
    (left, xs), (right, ys) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    divisions = [(sizes.floordiv, operator.floordiv), (sizes.mod, operator.mod)] * (0 not in ys)
    symbolic, plain = rng.choice(OPERATIONS + divisions)
    return symbolic(left, right), list(map(plain, xs, ys))


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_and_proving_agree_with_the_values(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (left, xs), (right, ys) = expression(rng, 3), expression(rng, 2)
        assert [sizes.evaluate(left, point) for point in POINTS] == xs, left
        low, high = sizes.bounds(left)
        assert low <= min(xs) and max(xs) <= high, left
        assert not sizes.at_most(left, right) or all(map(operator.le, xs, ys)), (left, right)
        assert not sizes.differ(left, right) or all(map(operator.ne, xs, ys)), (left, right)


@pytest.mark.parametrize(
    ("size", "simpler"),
    [
        (lambda: a * b * 384 // (b * 12), lambda: 32 * a),
        (lambda: (4 * a + 2 * b + 1) // 2, lambda: 2 * a + b),
        (lambda: (a + b) * (a - b), lambda: a * a - b * b),
        (lambda: sizes.minimum(unbounded // 2, unbounded), lambda: unbounded // 2),
        (lambda: sizes.maximum(unbounded * b, unbounded), lambda: b * unbounded),
    ],
)
def test_equal_sizes_have_one_spelling(size, simpler):
    assert size() == simpler()


def test_a_comparison_raises_unless_the_bounds_decide_it():
    assert a < 10 and not b < 1
    with pytest.raises(UndecidedSizeError, match="a < b"):
        operator.lt(a, b)
