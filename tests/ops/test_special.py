import itertools
import math

import mpmath
import numpy as np
import pytest
from programs import assert_within, decomposed, evaluated, sample
from scipy import special

from canter import dtypes, ops

INF, NAN = np.inf, np.nan
POSITIVE = np.concatenate([np.geomspace(1e-30, 1e30, 60), np.linspace(0.01, 12, 150), 1 - np.geomspace(1e-15, 1, 40)])
REALS = np.concatenate([POSITIVE, -POSITIVE, [0.0, -0.0, 1, -1, 2, 89.2, 710.2, INF, -INF, NAN]])


@np.vectorize(otypes=[float])
def digamma(x):
    with mpmath.workdps(30):  # SciPy loses digits below zero
        return NAN if np.isnan(x) or (x <= 0 and x == np.floor(x)) else mpmath.digamma(x)


@np.vectorize(otypes=[float])
def i1e(x):
    with mpmath.workdps(30):
        return mpmath.besseli(1, x) * mpmath.exp(-abs(x)) if abs(x) < 20 else special.i1e(x)


@np.vectorize(otypes=[float])
def lgamma(x):
    with mpmath.workdps(30):
        return INF if np.isinf(x) or (x <= 0 and x == np.floor(x)) else mpmath.loggamma(x).real


# The op, its oracle, and the magnitude below which the error at negative arguments is absolute.
FUNCTIONS = [
    (ops.erf, special.erf, 0),
    (ops.erfc, np.vectorize(math.erfc), 0),
    (ops.erf_inv, special.erfinv, 0),
    (ops.lgamma, lgamma, 4),
    (ops.digamma, digamma, 4),
    (ops.bessel_i1e, i1e, 0),
    (ops.asin, np.arcsin, 0),
    (ops.acos, np.arccos, 0),
    (ops.atan, np.arctan, 0),
    (ops.asinh, np.arcsinh, 0),
    (ops.acosh, np.arccosh, 0),
    (ops.atanh, np.arctanh, 0),
    (ops.sinh, np.sinh, 0),
    (ops.cosh, np.cosh, 0),
    (ops.square, np.square, 0),
]


@pytest.mark.parametrize("run", [evaluated, decomposed])
@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float32, dtypes.float64], ids=str)
@pytest.mark.parametrize(("kind", "oracle", "floor"), FUNCTIONS, ids=[row[0].name for row in FUNCTIONS])
def test_real_functions_are_within_four_eps(kind, oracle, floor, dtype, run):
    x = REALS.astype(dtype)
    with np.errstate(all="ignore"):
        expected = oracle(x.astype(np.float64))
    actual = run(kind, x)
    assert_within(actual[: len(POSITIVE)], expected[: len(POSITIVE)], 4)
    assert_within(actual, expected, 4, floor)


def test_erfc_keeps_relative_accuracy_in_its_tail():
    x = np.linspace(0, 26, 500)
    assert_within(evaluated(ops.erfc, x), [*map(math.erfc, x)], 4)


@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 1), (np.float64, 60)])
def test_zeta_and_polygamma(dtype, ulps):
    s, q = np.meshgrid(np.array([1.125, 2, 3, 4.5, 11, 30], dtype), np.array([0.125, 1, 2.5, 17, 4000], dtype))
    assert_within(evaluated(ops.zeta, s, q), special.zeta(s.astype(float), q.astype(float)), ulps)
    n, x = np.meshgrid(np.arange(5, dtype=dtype), np.array([0.125, 1, 7.5, 300, -0.25, -40.75], dtype))
    assert_within(evaluated(ops.polygamma, n, x), special.polygamma(n.astype(int), x.astype(float)), ulps)


def test_zeta_at_its_poles_and_outside_its_domain():
    s, q = np.array([1, 0.5, 2, 3, 2.5, NAN]), np.array([2, 2, -3, -3, -0.5, 1])
    np.testing.assert_array_equal(evaluated(ops.zeta, s, q), [INF, NAN, INF, NAN, NAN, NAN])


def grid(parts, dtype):
    return np.array([complex(x, y) for x, y in itertools.product(parts, repeat=2)]).astype(dtype)


FINITE = [sign * x for x in (0.0, 1e-20, 1e-4, 0.3, 1.0, 1.7, 9.0, 60.0, 1e6, 1e30) for sign in (1, -1)]
UNARY = [
    ops.abs_, ops.sign, ops.sqrt, ops.rsqrt, ops.cbrt, ops.exponential, ops.exponential_minus_one, ops.log,
    ops.log_plus_one, ops.sine, ops.cosine, ops.tan, ops.tanh, ops.asin, ops.acos, ops.atan, ops.asinh, ops.acosh,
    ops.atanh, ops.sinh, ops.cosh, ops.conj,
]  # fmt: skip
C99 = [kind for kind in UNARY if kind not in (ops.sign, ops.rsqrt, ops.cbrt, ops.exponential_minus_one)]


def assert_same_complex(actual, expected, ulps):
    finite = np.isfinite(expected)
    assert_within(actual[finite], expected[finite], ulps)
    for part in (np.real, np.imag):
        a, b = part(actual[~finite]), part(expected[~finite])
        np.testing.assert_allclose(*(np.where(np.isinf(x), INF, abs(x)) for x in (a, b)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("kind", UNARY, ids=str)
def test_complex_formulas_match_numpy(kind, dtype):
    z = grid(FINITE + [INF, -INF, NAN] * (kind in C99), dtype)
    z = z[z != 0] if kind is ops.rsqrt else z
    assert_same_complex(decomposed(kind, z), evaluated(kind, z), 30 if kind is ops.cbrt else 4)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("kind", [ops.divide, ops.power, ops.atan2, ops.maximum, ops.minimum], ids=str)
def test_binary_complex_formulas_match_numpy(kind, dtype):
    a, b = sample(200, dtype), sample(200, dtype, seed=1)
    a[:3], b[:3] = [0, 0, 2], [2, 0, 0]
    assert_same_complex(decomposed(kind, a, b), evaluated(kind, a, b), 12)


@pytest.mark.parametrize("direction", ["EQ", "NE", "LT", "LE", "GT", "GE"])
def test_complex_numbers_compare_as_in_numpy(direction):
    a, b = np.meshgrid(*[grid([0, 1, INF, NAN], np.complex64)] * 2)

    def compare(a, b):
        return ops.compare(a, b, comparison_direction=direction)

    np.testing.assert_array_equal(decomposed(compare, a, b), evaluated(compare, a, b))


def test_small_complex_values_keep_their_accuracy():
    z = np.array([1e-20 + 2e-20j])
    for kind in (ops.log_plus_one, ops.exponential_minus_one):
        assert_within(evaluated(kind, z), z, 1)
    assert decomposed(lambda z: z**2, np.array(1j)) == -1
