"""Forward mode against finite differences, and reverse mode against forward mode, on one random program."""

import numpy as np

import canter as ct
from canter import dtypes, ops
from canter.program import Block
from fuzz.engines import as_function, evaluated_trace

DTYPES = [dtypes.float64, dtypes.complex128, dtypes.int32, dtypes.int64, dtypes.uint8, dtypes.bool_]
STEP = 1e-6
BY_CONVENTION = (ops.reduce_precision, ops.bitcast_convert, ops.clamp)  # JAX's derivatives, which no difference shows


def _noise(numbers, like):
    x = numbers.normal(size=like.shape)
    return np.asarray(x + 1j * numbers.normal(size=like.shape) if like.dtype.kind == "c" else x)


def _pairing(left, right):
    return sum(np.sum(np.asarray(a) * np.asarray(b)).real for a, b in zip(left, right, strict=True))


def compare_derivatives(case, results):
    program = Block(case.program.parameters, case.program.ops, tuple(x for x in results if x.dtype in DTYPES[:2]))
    program, numbers = program.pruned(), np.random.default_rng(case.seed)
    arguments, function = case.calls[-1], as_function(program)
    varied = [i for i, x in enumerate(arguments) if x.dtype in DTYPES[:2]]
    if not varied or not program.results or any(op.kind in BY_CONVENTION for op in program.walk()):
        return

    def placed(xs):
        return [xs[varied.index(i)] if i in varied else x for i, x in enumerate(arguments)]

    point = [np.nan_to_num(arguments[i], posinf=1, neginf=1) + 1e-3 * _noise(numbers, arguments[i]) for i in varied]
    point, direction = [*map(np.asarray, point)], [_noise(numbers, x) for x in point]
    before, at, after = (
        ops.evaluate(program, placed([np.asarray(x + step * t) for x, t in zip(point, direction)]))
        for step in (-STEP, 0, STEP)
    )
    tangents = evaluated_trace(
        lambda xs, ts: ct.jvp(lambda xs: function(*placed(xs)), (xs,), (ts,))[1], point, direction
    )
    for low, middle, high, tangent in zip(before, at, after, tangents, strict=True):
        with np.errstate(all="ignore"):
            slope = (high - low) / (2 * STEP)
            scale = 1e-4 * (abs(slope) + 1 + 1e-3 * np.abs(middle[np.isfinite(middle)]).max(initial=0))
            smooth = np.isfinite(slope) & (abs(high - 2 * middle + low) / STEP < scale)  # no kink or jump nearby
        wrong = smooth & ~(abs(tangent - slope) <= scale)
        assert not wrong.any(), f"the tangent is {tangent[wrong][:3]}, but differences give {slope[wrong][:3]}"
    finite = all(np.isfinite(x).all() for x in (*at, *tangents))
    if finite and not any(op.kind is ops.while_ for op in program.walk()):
        weights = tuple(_noise(numbers, x) for x in at)
        pulled = evaluated_trace(lambda xs, ws: ct.vjp(lambda xs: function(*placed(xs)), xs)[1](ws), point, weights)
        if all(np.isfinite(x).all() for x in pulled):  # a NaN in a branch that is not taken still reaches a cotangent
            size = _pairing(map(abs, weights), map(abs, tangents)) + 1
            np.testing.assert_allclose(_pairing(pulled, direction), _pairing(weights, tangents), 0, 1e-8 * size)
