import functools

import jax
import ml_dtypes
import numpy as np
import pytest
from programs import decomposed, evaluated, of_kind, sample, wide

from canter import dtypes, ops


@pytest.mark.parametrize("run", [evaluated, decomposed])
@pytest.mark.parametrize(
    ("whole", "parts"),
    [
        (np.array(0x01020304, np.int32), np.array([4, 3, 2, 1], np.uint8)),
        (np.array([1.0], np.float32), np.array([[0, 1.875]], np.float16)),
        (np.array([0x2F], np.uint8), np.array([[-1, 2]], ml_dtypes.int4)),
        (np.array(5, ml_dtypes.uint4), np.array([True, False, True, False])),
        (np.array(1 + 2j), np.array(1 + 2j)[None].view(np.complex64)),
    ],
)
def test_a_wide_element_is_narrow_ones_from_the_least_significant(whole, parts, run):
    for given, expected in ((whole, parts), (parts, whole)):
        actual = run(functools.partial(ops.bitcast, dtype=expected.dtype), given)
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16, dtypes.float32], ids=str)
def test_reduce_precision_matches_xla(dtype):
    x = np.concatenate([sample(300) * np.geomspace(1e-4, 1e4, 300), [np.nan, np.inf, -0.0, 2.5, 3.5]]).astype(dtype)
    formats = [(1, 1), (3, 1), (5, 10), (4, 30), (8, 7), (11, 2)]
    expected = jax.jit(lambda x: [jax.lax.reduce_precision(x, *bits) for bits in formats])(x)
    for (exponent, mantissa), wanted in zip(formats, expected):
        actual = evaluated(functools.partial(ops.reduce_precision, exponent_bits=exponent, mantissa_bits=mantissa), x)
        np.testing.assert_array_equal(wide(actual), wide(wanted))


@pytest.mark.parametrize("dtype", [x for x in of_kind(dtypes.FLOAT) if x.itemsize < 4], ids=str)
def test_next_after_visits_every_value(dtype):
    with np.errstate(all="ignore"):
        values = np.unique(wide(np.arange(2 ** dtypes.info(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)))
    values = values[values == values].astype(dtype)
    for run in (values, values[::-1]):
        np.testing.assert_array_equal(wide(evaluated(ops.next_after, run[:-1], run[-1])), wide(run[1:]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_mulhi_is_the_upper_half_of_the_product(dtype):
    a, b = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 50), dtype)
    assert evaluated(ops.mulhi, a, b).tolist() == [int(x) * int(y) >> 8 * a.itemsize for x, y in zip(a, b)]
