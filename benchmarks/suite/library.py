"""Compiled linear algebra and FFTs beside `jax.jit`, which calls LAPACK and an FFT library for them."""

import functools

import numpy as np

from suite.programs import measure
from suite.workloads import normal


def _definite(order):
    [x] = normal((order, order))
    return x @ x.T / order + np.eye(order, dtype=np.float32)


def cholesky(m):
    return m.xp.linalg.cholesky, [_definite(512)]


def solve(m):
    return m.xp.linalg.solve, [_definite(512), *normal((512, 16))]


def eigh(m):
    def square_root(x):  # the same whichever signs the vectors have
        values, vectors = m.xp.linalg.eigh(x)
        return vectors * m.xp.sqrt(values) @ vectors.T

    return square_root, [_definite(128)]


def svd(m):
    return functools.partial(m.xp.linalg.svd, compute_uv=False), normal((128, 128))


def rfft2(m):
    return (lambda x: abs(m.xp.fft.rfft2(x))), normal((512, 512))


def prime_fft(m):
    return (lambda x: abs(m.xp.fft.fft(x))), normal((64, 1009))


CASES = {case.__name__: functools.partial(measure, case) for case in (cholesky, solve, eigh, svd, rfft2, prime_fft)}
