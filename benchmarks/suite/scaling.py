"""The first call of ever longer programs, tracing and compiling included, beside JAX and beside linear growth."""

import functools
import random

import numpy as np

from suite.engines import ENGINES, warm_engine
from suite.measure import check, compared, seconds
from suite.workloads import normal, weights

ARGUMENTS = *normal((24, 24), (24, 24)), *weights((24, 24))


def chain(xp, count, x, y, w):
    """`count` array operations in a seeded order, so that few kernels are alike. Each step damps rounding errors."""
    steps = [
        lambda x, c: xp.tanh(x * c + y) * 0.9,
        lambda x, c: xp.sin(x @ w) * c - y,
        lambda x, c: (x - xp.mean(x, axis=1, keepdims=True)) * c + y,
        lambda x, c: xp.where(x > 0, x, x * c) * 0.9,
        lambda x, c: xp.maximum(x.T * c, y) - 0.5,
        lambda x, c: xp.exp(-xp.abs(x)) * c,
    ]
    rng = random.Random(count)
    for _ in range(count // 4):  # each step has four operations
        x = rng.choice(steps)(x, rng.uniform(0.3, 0.9))
    return x


def first_call(name, count):
    m = warm_engine(name)
    call = functools.partial(m.jit(functools.partial(chain, m.xp, count)), *ARGUMENTS)
    return seconds(lambda: m.wait(call())), call()


def measure():
    ours = {}
    for count in (1000, 3000):
        (ours[count], theirs), results = zip(*[first_call(name, count) for name in ENGINES])
        check(*results)
        yield compared(f".{count}_ops", ours[count], theirs, unit="s")
    longest, result = first_call("canter", 10000)  # JAX would add half a minute
    check(result, chain(np, 10000, *ARGUMENTS))
    yield compared(".10000_ops_against_linear", longest, 10 * ours[1000], peer="ten times 1,000 ops", unit="s")


CASES = {"chain": measure}
