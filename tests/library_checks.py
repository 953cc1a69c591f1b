"""Tables of library calls, each run eagerly, compiled and batched, and differentiated against finite differences."""

import functools
import zlib

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp


def normal(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    real, imaginary = rng.standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def marked(names, costly):
    """The names as parameters, with the costly ones left to `make conformance`."""
    return [pytest.param(name, marks=[pytest.mark.conformance] * (name in costly)) for name in names]


def assert_close(actual, expected, tolerance=None, absolute=None):
    """Each leaf within a relative tolerance, by default one that suits its type."""
    for ours, theirs in zip(ct.tree.leaves(actual), ct.tree.leaves(expected), strict=True):
        ours = np.asarray(ours)
        rtol = tolerance or (1e-10 if ours.dtype in (np.float64, np.complex128) else 2e-5)
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol if absolute is None else absolute)


def evaluated(function, *args):
    """The traced function's results on the reference evaluator, which needs no compile."""
    return ct.trace(function, args=[ct.InputInfo(np.shape(x), x.dtype) for x in args]).evaluate(*args)


class Table:
    """Cases by name, each `(function, oracle, *arguments)`. One compile serves them all.

    Compiling every loop takes too long for each run of the tests. So `check` runs natively only the cases in `native`,
    if that is given, and `check_all_compiled` runs them all.
    """

    def __init__(self, cases, native=None):
        self.cases, self.native = cases, list(cases if native is None else native)

    def _compile(self, names):
        every = ct.jit(lambda arguments: {name: self.cases[name][0](*arguments[name]) for name in names})
        return every({name: self.cases[name][2:] for name in names})

    @functools.cached_property
    def compiled(self):
        return self._compile(self.native)

    def _expected(self, name):
        with np.errstate(all="ignore"):
            return self.cases[name][1](*self.cases[name][2:])

    def check_all_compiled(self, **tolerances):
        for name, result in self._compile(self.cases).items():
            assert_close(result, self._expected(name), **tolerances)

    def check(self, name, eager=True, **tolerances):
        (function, _, *args), expected = self.cases[name], self._expected(name)
        if name in self.native:
            assert_close(self.compiled[name], expected, **tolerances)
        if eager:
            assert_close(function(*map(cnp.asarray, args)), expected, **tolerances)
        batch = evaluated(ct.vmap(function), *[np.stack([x, x]) for x in args])
        assert_close(ct.tree.map(lambda x: np.asarray(x)[1], batch), expected, **tolerances)


def check_gradient(function, *args, oracle=None, step=1e-6, tolerance=1e-5):
    """The gradient of a random sum of the results against central differences along a random direction."""

    def total(xp, results):
        leaves = enumerate(ct.tree.leaves(results))
        return sum(xp.sum(x * normal(*x.shape, dtype=x.dtype, seed=i + 9)).real for i, x in leaves)

    directions = [normal(*x.shape, dtype=x.dtype, seed=i + 5) for i, x in enumerate(args)]
    gradients = evaluated(lambda *xs: ct.grad(lambda xs: total(cnp, function(*xs)))(xs), *args)
    oracle = oracle or ct.trace(function, args=[ct.InputInfo(x.shape, x.dtype) for x in args]).evaluate
    up, down = (
        total(np, ct.tree.map(np.asarray, oracle(*[x + h * d for x, d in zip(args, directions)])))
        for h in (step, -step)
    )
    slope = sum(np.sum(np.asarray(g) * d).real for g, d in zip(gradients, directions))
    np.testing.assert_allclose(slope, (up - down) / (2 * step), rtol=tolerance, atol=1e-8, equal_nan=False)
