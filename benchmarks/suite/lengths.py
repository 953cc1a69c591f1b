"""A jitted transformer layer called once at each of 200 lengths, compiles included, beside JAX."""

import functools
import time

import numpy as np

from suite.engines import ENGINES, warm_engine
from suite.measure import check, compared
from suite.workloads import attention, normal, weights

WIDTH, HEADS = 128, 4


def layer(m, params, x):
    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) / m.xp.sqrt(x.var(-1, keepdims=True) + 1e-5)

    *projections, out, up, down = params
    q, k, v = ((normalised(x) @ w).reshape(-1, HEADS, WIDTH // HEADS).transpose(1, 0, 2) for w in projections)
    x = x + attention(m, q, k, v, causal=True).transpose(1, 0, 2).reshape(-1, WIDTH) @ out
    return x + m.nn.gelu(normalised(x) @ up) @ down


def transformer():
    params = weights(*[(WIDTH, WIDTH)] * 4, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH))
    inputs = normal(*[(length, WIDTH) for length in np.random.default_rng(0).permutation(200) + 8])
    functions, times, results = [], [], []
    for m in map(warm_engine, ENGINES):
        functions.append(m.jit(functools.partial(layer, m)))
        start = time.perf_counter()
        results.append([m.wait(functions[-1](params, x)) for x in inputs])
        times.append(time.perf_counter() - start)
    check(*results)
    suffix, ratio, figures = compared("", *times, unit="s")
    yield suffix, ratio, f"{figures}; canter compiled {functions[0].compile_count} times"


CASES = {"transformer": transformer}
