import functools

import ml_dtypes
import numpy as np
import pytest
from programs import compiled, evaluated, folded, of_kind, wide

from canter import dtypes, ops

NAN, INF = np.nan, np.inf
LEAST, MOST = -(2**31), 2**31 - 1
F8 = ml_dtypes.float8_e4m3fn


def eager(function, *arrays):
    kind, attributes = (function.func, function.keywords) if isinstance(function, functools.partial) else (function, {})
    return ops.evaluate_op(kind, arrays, attributes)[0]


def to(dtype):
    return functools.partial(ops.convert, dtype=np.dtype(dtype))


# The op, its operands' dtype, the operands, and the result.
NUMBERS = {
    "nan times zero": (ops.multiply, np.float32, [[NAN, INF], [0, 0]], [NAN, NAN]),
    "maximum of nan": (ops.maximum, np.float32, [[NAN, 1], [1, NAN]], [NAN, NAN]),
    "minimum of nan": (ops.minimum, np.float64, [[NAN, 1], [1, NAN]], [NAN, NAN]),
    "signed division": (ops.divide, np.int32, [[LEAST, 7, -7, -7], [-1, 0, 0, 2]], [LEAST, -1, -1, -3]),
    "signed remainder": (ops.remainder, np.int32, [[LEAST, 7, -7, -7], [-1, 0, 0, 2]], [0, 7, -7, -1]),
    "unsigned division": (ops.divide, np.uint8, [[7, 255], [0, 255]], [255, 1]),
    "unsigned remainder": (ops.remainder, np.uint64, [[7, 2**64 - 2], [0, 2**64 - 1]], [7, 2**64 - 2]),
    "narrow division": (ops.divide, ml_dtypes.int4, [[-8, 3], [-1, 0]], [-8, -1]),
    "far left shift": (ops.shift_left, np.int32, [[1, 1, 1, 1], [31, 32, 99, -1]], [LEAST, 0, 0, 0]),
    "far logical shift": (ops.shift_right_logical, np.int32, [[-1, -1, -1], [31, 32, -1]], [1, 0, 0]),
    "far arithmetic shift": (ops.shift_right_arithmetic, np.int8, [[-9, 9], [8, 100]], [-1, 0]),
    "narrow shift": (ops.shift_right_logical, ml_dtypes.int4, [[-1, -1], [1, 4]], [7, 0]),
    "integer power": (ops.power, np.int32, [[2, -1, -1, 1, 3], [-1, -3, -2, -5, 4]], [0, -1, 1, 1, 81]),
    "float to int32": (to(np.int32), np.float32, [[NAN, 1e20, -1e20, -2.7]], [0, MOST, LEAST, -2]),
    "float to uint64": (to(np.uint64), np.float64, [[NAN, 1e30, -5, 2.0**63]], [0, 2**64 - 1, 0, 2**63]),
    "float to float8": (to(F8), np.float32, [[1.8128, 1.8125]], [1.875, 1.75]),
    "no double rounding": (to(dtypes.bfloat16), np.float64, [[1 + 2.0**-8 + 2.0**-40]], [1 + 2.0**-7]),
    "wide integer rounding": (to(dtypes.bfloat16), np.int64, [[2**60 + 2**52 + 1]], [2.0**60 + 2.0**53]),
    "complex to bool": (to(bool), np.complex64, [[1j, 2, 0]], [False, True, False]),
    "halves round away": (ops.round_nearest_afz, np.float32, [[0.5, -2.5, 0.49999997]], [1, -3, 0]),
    "leading zeros": (ops.count_leading_zeros, ml_dtypes.uint4, [[0, 1, 8]], [4, 3, 0]),
}


@pytest.mark.parametrize("run", [eager, folded, compiled])
@pytest.mark.parametrize("name", NUMBERS)
def test_edge_values(name, run):
    kind, dtype, operands, expected = NUMBERS[name]
    actual = run(kind, *[np.resize(np.array(x, dtype), 37) for x in operands])  # a vector body and a tail
    assert actual.tolist() == pytest.approx(np.resize(np.array(expected, object), 37).tolist(), 0, 0, nan_ok=True)


@pytest.mark.parametrize("run", [eager, folded, compiled])
@pytest.mark.parametrize("kind", [ops.tanh, ops.erf], ids=str)
def test_sigmoids_never_pass_one(kind, run):
    assert run(kind, np.linspace(3, 10, 251 if run is folded else 50_001, dtype=np.float32)).max() == 1


@pytest.mark.parametrize("run", [evaluated, compiled])
def test_nan_times_a_constant_zero_is_not_simplified(run):
    assert np.isnan(run(lambda x: x * 0, np.full(9, NAN, np.float32))).all()


@pytest.mark.parametrize("run", [evaluated, compiled])
@pytest.mark.parametrize(("shape", "axis"), [((10**6,), 0), ((10**6, 2), 0), ((2, 10**6), 1)])
def test_long_sums_keep_their_accuracy(shape, axis, run):
    total = run(lambda x: ops.reduce_with(ops.add, x, [axis]), np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(total, 100_000, rtol=1e-4)


@pytest.mark.parametrize("run", [evaluated, folded, compiled])
def test_an_empty_product_is_zero(run):
    product = functools.partial(ops.dot_general, lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0])
    for inner in (4, 0):  # the first call fills the buffers
        result = run(product, np.ones((2, inner), np.float32), np.ones((inner, 3), np.float32))
        np.testing.assert_array_equal(result, np.full((2, 3), inner))


@pytest.mark.parametrize("run", [evaluated, compiled])
@pytest.mark.parametrize("dtype", [x for x in of_kind(dtypes.FLOAT) if x.itemsize < 4], ids=str)
def test_conversion_picks_the_nearest_value(dtype, run):
    every = np.arange(2 ** dtypes.info(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        values = np.unique(wide(every))
    values = values[np.isfinite(values)][dtype == ml_dtypes.float8_e8m0fnu :]  # its least value is no normal float32
    middles = (values[1:] + values[:-1]) / 2
    given = np.concatenate([values, np.nextafter(middles, INF), np.nextafter(middles, -INF)])
    np.testing.assert_array_equal(wide(run(to(dtype), given)), np.concatenate([values, values[1:], values[:-1]]))
