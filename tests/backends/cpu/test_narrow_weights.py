import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp
from canter.backends.cpu import lowered, target

RNG = np.random.default_rng(0)


def narrow(dtype, depth=48):
    low, high = (0, 16) if dtype.startswith("u") else (-8, 8)
    return RNG.integers(low, high, (depth, 70)).astype(ct.dtypes.canonical(dtype))


def wide(x):
    return x.astype(np.float32)


SCALES = RNG.normal(size=(3, 70)).astype(np.float32)
EXPANSIONS = {
    "bfloat16": (lambda xp, q, s, z: wide(q), "bfloat16"),
    "a constant scale": (lambda xp, q, s, z: wide(q) * 0.3, "float8_e4m3fn"),
    "by column": (lambda xp, q, s, z: s[0] * wide(q), "int8"),
    "by row": (lambda xp, q, s, z: wide(q) * s[0, :48, None], "int8"),
    "by block": (lambda xp, q, s, z: wide(q) * xp.repeat(s, 16, 0), "int4"),
    "by cut block": (lambda xp, q, s, z: wide(q) * xp.repeat(s, 32, 0)[8:56], "int4"),
    "transposed": (lambda xp, q, s, z: (wide(q.T).reshape(70, 3, 16) * s.T[..., None]).reshape(70, 48).T, "int4"),
    "interleaved": (lambda xp, q, s, z: (wide(q).reshape(16, 3, 70) * s).reshape(48, 70), "int4"),
    "zero points": (lambda xp, q, s, z: wide(q.astype(np.int32) - z[0].astype(np.int32)) * s[0], "uint4"),
    "two tables": (lambda xp, q, s, z: wide(q) * wide(z), "int4"),
}


@pytest.mark.parametrize("name", EXPANSIONS)
def test_one_row_times_expanded_weights(name):
    expand, dtype = EXPANSIONS[name]
    weights, x = (narrow(dtype), SCALES, narrow(dtype)), RNG.normal(size=(1, 48)).astype(np.float32)
    f = ct.trace(lambda w, x: x @ expand(cnp, *w), args=[weights, ct.InputInfo(x.shape, x.dtype)])
    np.testing.assert_allclose(f(x), x @ expand(np, *weights), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("dtype", "bytes_each"), [("int8", 1.1), ("int4", 0.7)])
def test_quantized_weights_stay_narrow(dtype, bytes_each):
    w = RNG.normal(size=(256, 512)).astype(np.float32)
    f = ct.quantize_weights(ct.trace(lambda w, x: x @ w, args=[w, ct.InputInfo((1, 256), w.dtype)]), dtype)
    stored = lowered.lower(f.program, len(f.weights), target.host())[0].preparation.results
    assert sum(x.type.size * x.dtype.itemsize for x in stored) < bytes_each * w.size
