"""Both modes of differentiation against finite differences, for each line of cases.txt that is smooth in an input."""

import re

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp

from .test_functions import CASES, as_function, chosen

pytestmark = pytest.mark.conformance

STEP = 1e-6
# These work on bits, whose meaning changes with the float's width, and have no derivative.
ON_BITS = re.compile(r"\.view\(|nextafter")


def widened(case):
    """The inputs to vary, in double precision, and the rest. `e` holds just the points where nothing is smooth."""
    arrays = chosen(case, 4)
    used = {name for name in arrays if re.search(rf"\b{name}\b", case.text) and name != "e"}
    varied = {
        name: x.astype(np.result_type(x, np.float64)) for name in sorted(used) if (x := arrays[name]).dtype.kind in "fc"
    }
    return varied, arrays


def random_like(x, rng):
    parts = rng.standard_normal((2, *x.shape))
    return (parts[0] + 1j * parts[1] if x.dtype.kind == "c" else parts[0]).astype(x.dtype)


@pytest.mark.parametrize(
    "case", [case for case in CASES if widened(case)[0] and not ON_BITS.search(case.text)], ids=lambda c: c.text[:40]
)
def test_derivatives(case):
    (point, arrays), rng = widened(case), np.random.default_rng(0)

    def function(varied):
        results = ct.tree.leaves(as_function(case)(ct.tree.map(cnp.asarray, arrays | varied)))
        return [x for x in map(cnp.asarray, results) if x.dtype in (np.float64, np.complex128)]

    def moved(step):
        return [np.asarray(x) for x in function({name: x + step * direction[name] for name, x in point.items()})]

    direction = {name: random_like(x, rng) for name, x in point.items()}
    with ct.default_bits(64), np.errstate(invalid="ignore"):
        slopes = [(after - before) / (2 * STEP) for after, before in zip(moved(STEP), moved(-STEP))]
        _, tangents = ct.jvp(function, [point], [direction])
        weights = [np.where(np.isfinite(x), random_like(x, rng), 0) for x in slopes]
        (pulled,) = ct.vjp(function, point)[1](weights)
    for place, (got, wanted) in enumerate(zip(tangents, slopes)):
        finite = np.isfinite(wanted)
        np.testing.assert_allclose(np.asarray(got)[finite], wanted[finite], 1e-5, 1e-6, err_msg=f"result {place}")
    if all(np.isfinite(x).all() for x in slopes):  # otherwise a zero weight times a NaN may reach any input
        backward = sum((np.asarray(pulled[name]) * direction[name]).real.sum() for name in point)
        np.testing.assert_allclose(backward, sum((w * x).real.sum() for w, x in zip(weights, slopes)), 1e-5, 1e-6)
