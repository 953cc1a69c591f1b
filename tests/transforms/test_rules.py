"""Every rule: derivatives against finite differences, and batching against a loop."""

import itertools
import zlib

import numpy as np
import pytest
from transforms.cases import CASES

import canter as ct
import canter.numpy as cnp

SIZES = {"n": 5, "m": 2}
STEP = 1e-6
every_case = pytest.mark.parametrize("name", CASES)


def draw(rng, shapes, sizes=SIZES):
    return [rng.standard_normal([sizes.get(size, size) for size in shape]) for shape in shapes]


def evaluated(function, shapes, symbolic):
    """The function traced once, to run on the evaluator."""
    named = {name: ct.NamedDimension(name, 2 + 2 * (name == "n"), size, 40) for name, size in SIZES.items()}
    infos = [ct.InputInfo([(named if symbolic else SIZES).get(s, s) for s in shape], ct.float64) for shape in shapes]
    with ct.default_bits(64):
        return ct.trace(function, args=infos).evaluate


def flat(arrays):
    return np.concatenate([np.ravel(x) for x in arrays])


def difference(function, point, direction):
    ahead, behind = (function(*[x + sign * STEP * d for x, d in zip(point, direction)]) for sign in (1, -1))
    return [(np.asarray(a) - np.asarray(b)) / (2 * STEP) for a, b in zip(ahead, behind)]


def weighted(f):
    """A scalar in which each element of the result has a weight of its own."""

    def total(*xs):
        y = cnp.ravel(f(*xs))
        return cnp.sum(y * cnp.cos(cnp.arange(y.shape[0], dtype=y.dtype)))

    return total


@every_case
def test_derivatives_match_finite_differences(name):
    f, *shapes = CASES[name]
    count, rng = len(shapes), np.random.default_rng(zlib.crc32(name.encode()))
    point, direction = (draw(rng, shapes, {"n": 6, "m": 3}) for _ in range(2))
    gradient = ct.grad(weighted(f), range(count))

    def first_order(*xs):
        return f(*xs), weighted(f)(*xs), *gradient(*xs)

    def second_order(*values):
        xs, ds = values[:count], values[count:]
        along = ct.grad(lambda *xs: sum(cnp.sum(g * d) for g, d in zip(gradient(*xs), ds)), range(count))
        return ct.jvp(f, xs, ds)[1], ct.jvp(gradient, xs, ds)[1], along(*xs)

    run = evaluated(first_order, shapes, True)
    slope, total_slope, *curvature = difference(run, point, direction)
    tangent, forward_over_reverse, reverse_over_reverse = evaluated(second_order, shapes * 2, True)(*point, *direction)
    close = {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(tangent, slope, **close)
    np.testing.assert_allclose(flat(run(*point)[2:]) @ flat(direction), total_slope, **close)
    np.testing.assert_allclose(flat(forward_over_reverse), flat(curvature), **close)
    np.testing.assert_allclose(flat(reverse_over_reverse), flat(curvature), **close)


@every_case
def test_vmap_matches_a_loop(name):
    """The loop has static sizes, so this also holds their gradients to the symbolic ones."""
    f, *shapes = CASES[name]
    count, rng = len(shapes), np.random.default_rng(zlib.crc32(name.encode()))

    def with_gradient(*xs):
        return f(*xs), *ct.grad(weighted(f), range(count))(*xs)

    single = evaluated(with_gradient, shapes, False)
    choices = sorted({(True,) * count, *itertools.permutations([True] + [False] * (count - 1))})
    for turn, flags in enumerate(choices):
        batched = [("m", *shape) if flag else shape for shape, flag in zip(shapes, flags)]
        point = draw(rng, batched)
        mapped = ct.vmap(with_gradient, [0 if flag else None for flag in flags])
        found = evaluated(mapped, batched, symbolic=turn % 2 == 0)(*point)
        for i in range(SIZES["m"]):
            expected = single(*[x[i] if flag else x for x, flag in zip(point, flags)])
            np.testing.assert_allclose(flat([x[i] for x in found]), flat(expected), rtol=1e-9, atol=1e-11)
