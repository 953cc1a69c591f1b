"""Functions that between them use every op with a derivative, each with the shapes of its float64 arguments.

A size of "n" or "m" is symbolic where a test asks for that.
"""

# ruff: noqa: SIM905

import numpy as np

import canter as ct
import canter.numpy as cnp
from canter import lax, ops
from canter.core import staged
from canter.program import TensorType, build

N = ("n",)
GRID = ("n", 3)
G, S = lax.GatherDimensionNumbers, lax.ScatterDimensionNumbers


def unit(x):
    return 0.8 * cnp.tanh(x)


def positive(x):
    return x * x + 0.5


def parts(z):
    return cnp.real(z) + 2 * cnp.imag(z)


def on_values(function):
    return lambda *arrays: staged(function, *arrays)


def definite(a):
    return a @ cnp.conj(a.mT) + 2 * cnp.eye(a.shape[-1], dtype=a.dtype)


def indices(x, *rows):
    """Index vectors that depend on the argument, so that vmap batches them."""
    return np.array(rows) + (x.reshape(-1)[0] > 0)


def between(before, name, after=lambda y: y):
    return lambda *xs: after(getattr(lax, name)(before(*xs)))


def scatter_rows(name):
    return lambda x, u, i: getattr(lax, name)(x, indices(i, [1], [9], [1], [0]), u, S((1,), (0,), (0,))) ** 2


CASES = {}

for name in "neg abs sign floor square cbrt exp exp2 expm1 logistic sin cos atan sinh cosh tanh asinh erf erfc".split():
    CASES[name] = getattr(lax, name), N
for name in "tan asin acos atanh erf_inv log1p".split():
    CASES[name] = between(unit, name), N
for name in "sqrt rsqrt log lgamma digamma reciprocal".split():
    CASES[name] = between(positive, name), N
for name in "add sub mul max min atan2".split():
    CASES[name] = getattr(lax, name), N, N
for name in "abs sign sqrt exp log tanh sin asin acosh conj square".split():
    CASES[f"complex {name}"] = between(lax.complex, name, parts), N, N

CASES |= {
    "div": (lambda x, y: x / positive(y), N, N),
    "rem": (lambda x, y: lax.rem(5 * x, positive(y)), N, N),
    "pow": (lambda x, y: positive(x) ** y + lax.pow(x, 3.0) + lax.integer_pow(y, 5), N, N),
    "acosh": (lambda x: lax.acosh(1 + positive(x)), N),
    "bessel_i1e": (lambda x: lax.bessel_i1e(6 * x) + 1e3 * lax.bessel_i1e(x - 41), N),
    "zeta": (lambda x: lax.zeta(2.5, positive(x)) + lax.polygamma(2.0, positive(x)), N),
    "clamp": (lambda a, x, b: lax.clamp(a, x, b), N, N, N),
    "select": (lambda x, y: lax.select(x > y, x * x, y), N, N),
    "complex product": (lambda x, y: parts(lax.complex(x, y) * lax.complex(y, x) / (x + 3j)), N, N),
    "views": (lambda x: lax.rev(x.T, [1]).reshape(-1)[1:-1:2] ** 2, GRID),
    "neighbouring slices": (lambda x: x[:1, 1:] * cnp.sin(x[1:2, 1:]) + x[2:3, 1:] ** 2 * x[-1:, 1:], GRID),
    "split": (lambda x: x[:, 0] * cnp.sin(x[:, 1]) * cnp.exp(x[:, 2]), GRID),
    "broadcast": (lambda x: lax.broadcast_in_dim(x, (3, 2, 4, x.shape[0]), (3, 2, 0)) ** 2, ("n", 1, 3)),
    "concatenate": (lambda x, y: cnp.sin(lax.concatenate([x, y, x], 0)), GRID, ("m", 3)),
    "pad": (lambda x, v: cnp.sin(lax.pad(x, v, [(1, 2, 1), (-1, 1, 2)])), GRID, ()),
    "barrier": (lambda x, y: lax.mul(*lax.optimization_barrier((x, y))), N, N),
    "matmul": (lambda x, y: x @ y, GRID, (3, "m")),
    "matrix times vector": (lambda x, y: x @ y, GRID, (3,)),
    "dot_general": (
        lambda x, y: lax.dot_general(x, y, (((3, 0), (0, 2)), ((2,), (3,)))), (2, 4, "n", 3), (3, 2, 2, "n")),
    "sum": (lambda x: lax.reduce_sum(x * x, [0, 2]), ("n", 2, 3)),
    "reduce max": (lambda x: lax.reduce_max(x, [0]) * lax.reduce_min(x, [0, 1]), GRID),
    "reduce prod": (lambda x: lax.reduce_prod(x, [0]), GRID),
    "reduce from a value": (lambda x, v: lax.reduce(x, v, lax.max, [0]), GRID, ()),
    "general reduce": (lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b, [0]), GRID),
    "variadic reduce": (
        lambda x, y: lax.reduce((x, y), (1.0, 0.0), lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), [0])[1], N, N),
    "argmax": (lambda x: x[cnp.argmax(x)] ** 2, N),
    "cumsum": (lambda x: lax.cumsum(x * x, 0) + lax.cumsum(x, 1, reverse=True), GRID),
    "cumprod": (lambda x: lax.cumprod(x, 0, reverse=True), GRID),
    "cummax": (lambda x: lax.cummax(x) ** 2, N),
    "cumlogsumexp": (lax.cumlogsumexp, N),
    "sum pool": (
        lambda x: lax.reduce_window(x * x, 0.0, lax.add, (3, 2), (2, 1), ((1, 2), (0, 1)), (2, 1), (1, 2)), GRID),
    "max pool": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME") ** 2, GRID),
    "dilated min pool": (lambda x: lax.reduce_window(x, np.inf, lax.min, (2, 2), window_dilation=(2, 1)) ** 2, GRID),
    "product pool": (lambda x: lax.reduce_window(x, 1.0, lax.mul, (2, 2), padding="SAME"), GRID),
    "sort": (lambda x, y: lax.mul(*lax.sort((x, y), 0)), GRID, GRID),
    "top_k": (lambda x: lax.top_k(x, 2)[0] ** 2, (2, "n")),
    "dynamic_slice": (lambda x, i: lax.dynamic_slice(x, ((i * 3).astype(int), 1), (2, 2)) ** 2, GRID, ()),
    "dynamic_update_slice": (
        lambda x, u, i: lax.dynamic_update_slice(x, u, ((i * 3).astype(int), 2)) ** 2, GRID, (2, 2), ()),
    "repeated reads": (lambda x, i: x[indices(i, 0, 1)] * x[indices(i, 1, 1)] * x[(i > 0) * 1] * x[(i < 0) * 1], N, ()),
    "gather": (
        lambda x, i: lax.gather(x, indices(i, [0, 1], [9, -4], [0, 1]), G((0, 2), (), (0, 1)), (2, 2)) ** 2, GRID, ()),
    "batched gather": (lambda x: cnp.take_along_axis(x, cnp.argsort(x, 1)[:, :2], 1) ** 2, GRID),
    "fft": (lambda x, y: parts(lax.fft(lax.fft(lax.complex(x, y), "FFT", x.shape) ** 2, "IFFT", (3,))), GRID, GRID),
    "rfft": (lambda x: parts(lax.fft(x, "RFFT", x.shape) ** 2), (2, "n")),
    "irfft even": (lambda x, y: lax.fft(lax.complex(x, y), "IRFFT", (x.shape[0], 4)) ** 2, GRID, GRID),
    "irfft odd": (lambda x, y: lax.fft(lax.complex(x, y), "IRFFT", (5,)) ** 2, GRID, GRID),
    "cholesky": (lambda a: on_values(lambda a: ops.cholesky(a, lower=True))(definite(a) + 0.1 * a), ("n", "n")),
    "complex cholesky": (
        lambda a, b: parts(on_values(ops.cholesky)(definite(lax.complex(a, b)) + 0.1 * a)), (2, 3, 3), (2, 3, 3)),
    "batch norm": (
        on_values(lambda *xs: ops.batch_norm_training(*xs, epsilon=0.1, feature_index=1)[0]), GRID, (3,), (3,)),
    "mask": (lambda x: cnp.sum(cnp.sin(x[x > 0])), N),
    "stop_gradient of a constant": (lambda x: x * lax.stop_gradient(cnp.floor(x)), N),
}  # fmt: skip

for name in "scatter scatter_add scatter_mul scatter_min scatter_max".split():
    CASES[name] = scatter_rows(name), GRID, (4, 2), ()


def scatter_windows(kind, x, updates, places):
    region = ops.update_region(kind, x.dtype)
    dims = {"update_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 1}
    return ops.scatter(x, places, updates, update_computation=region, **dims)[0]


for kind in (None, ops.add):
    CASES[f"scatter of windows that stick out, {kind}"] = (
        lambda x, u, i, k=kind: staged(lambda *xs: scatter_windows(k, *xs), x, u, indices(i, -2, 1, 3)) ** 2,
        *(N, (3, 3), ()),
    )

for name, (image, kernel, options) in {
    "plain": ((2, 2, "n"), (3, 2, 2), {"window_strides": (2,), "padding": "SAME"}),
    "dilated": (
        (1, 1, "n"), (2, 1, 2), {"window_strides": (3,), "padding": [(2, -1)],
        "lhs_dilation": (2,), "rhs_dilation": (2,)}),
    "feature groups": ((2, 4, "n"), (6, 2, 2), {"window_strides": (1,), "padding": "VALID", "feature_group_count": 2}),
    "batch groups": ((4, 3, "n"), (6, 3, 2), {"window_strides": (1,), "padding": "VALID", "batch_group_count": 2}),
    "channels last": (("n", 3, 4, 4), (2, 2, 2, 6), {
        "window_strides": (1, 2), "padding": "SAME", "feature_group_count": 2,
        "dimension_numbers": ("NHWC", "HWIO", "NHWC")}),
}.items():  # fmt: skip
    CASES[f"convolution, {name}"] = lambda x, w, o=options: lax.conv_general_dilated(x, w, **o), image, kernel

CASES["convolution, reversed"] = (
    on_values(lambda x, w: ops.convolution(x, w, window_reversal=[True], **ops.convolution_layout(*[(0, 1, 2)] * 3))),
    *((1, 2, "n"), (2, 2, 3)),
)


def solve(a, b, c, d, **options):
    z = 0.3 * lax.complex(a, b) + 2 * np.eye(3)
    return parts(staged(lambda *xs: ops.triangular_solve(*xs, **options), z, lax.complex(c, d)))


for left, lower, unit_diagonal, turn in [(1, 1, 0, "NO_TRANSPOSE"), (0, 0, 1, "TRANSPOSE"), (1, 0, 0, "ADJOINT")]:
    options = {"left_side": bool(left), "lower": bool(lower), "unit_diagonal": bool(unit_diagonal), "transpose_a": turn}
    CASES[f"triangular_solve, {turn}"] = (
        lambda *xs, o=options: solve(*xs, **o),
        *[(3, 3)] * 2,
        *[(3, "n") if left else GRID] * 2,
    )


def recurrence(w, h, xs, **options):
    def step(h, x):
        h = cnp.tanh(h @ (2 * w) + x)
        return h, cnp.sum(h * h)

    last, sums = lax.scan(step, h, xs, **options)
    return last[0] * sums


def passed_along(x, y):
    """The tangent reaches the last of the state only on the third trip."""
    (_, _, c, i), _ = lax.scan(
        lambda s, row: ((s[0] * row, s[0], cnp.sin(s[1]), s[3] + 1), None), (x, y, y, 0), np.arange(1.0, 5)
    )
    return c * i


def halving(x, y):
    return lax.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, cnp.sin(s[1]) * y + s[0]), (positive(x), y))[1]


def nested_loops(x, xs):
    def outer(total, row):
        inner = lax.fori_loop(0, 2, lambda i, a: cnp.sin(a * row[i] + x), total)
        return lax.cond(inner > 0, lambda: inner * x, lambda: cnp.cos(inner)), inner

    return lax.scan(outer, x, xs)[1]


@ct.custom_jvp
def softplus(x):
    return cnp.log1p(cnp.exp(x))


softplus.defjvp(lambda xs, ts: (softplus(xs[0]), ts[0] * lax.logistic(xs[0])))


@ct.custom_jvp
def running_sum(x):
    return lax.scan(lambda total, row: (total + row, total + row), 0.0, x)[1]


running_sum.defjvp(lambda xs, ts: (running_sum(*xs), running_sum(*ts)))


@ct.custom_vjp
def product(x, y):
    return cnp.sin(x) * y


product.defvjp(
    lambda x, y: (product(x, y), (x, y)), lambda kept, g: (g * cnp.cos(kept[0]) * kept[1], g * cnp.sin(kept[0]))
)


def iterative_solve(a, b, **options):
    def relax(matvec, b):
        return lax.while_loop(lambda s: s[0] < 14, lambda s: (s[0] + 1, s[1] + b - matvec(s[1])), (0, b))[1]

    return lax.custom_linear_solve(lambda x: x + 0.03 * a @ x, b, relax, relax)


def cube_root(a):
    def bisect(f, guess):
        return lax.fori_loop(0, 56, lambda i, x: x - cnp.sign(f(x)) * 0.5 ** (i - 1.0), guess)

    return lax.custom_root(
        lambda x: x**3 - positive(a), cnp.zeros_like(a), bisect, lambda g, y: y / g(cnp.ones_like(y))
    )


def select_and_scatter(x, source):
    select = build(ops.greater_equal, [TensorType((), x.dtype)] * 2)
    regions = {"select": select, "scatter": ops.combiner(ops.add, x.dtype)}
    return ops.select_and_scatter(
        x, source, ops.constant(0, x.dtype), window_dimensions=[2], padding=[(1, 0)], **regions
    )


CASES |= {
    "select_and_scatter": (lambda x, s: staged(select_and_scatter, x, s) ** 2, N, N),
    "scan": (recurrence, (3, 3), (3,), GRID),
    "scan in reverse": (lambda *xs: recurrence(*xs, reverse=True), (3, 3), (3,), GRID),
    "scan with state passed along": (passed_along, (), ()),
    "scan that reads by index": (lambda x: lax.fori_loop(0, x.shape[0], lambda i, s: s * x[i] + x[0], 1.0), N),
    "scan with a mask": (lambda x: lax.map(lambda row: cnp.sum(cnp.sin(row[row > 0])), x), GRID),
    "while": (halving, (), N),
    "while in a scan": (lambda x, y: lax.map(lambda a: halving(a, y), x), (2,), ()),
    "loop to a traced bound": (lambda x, i: lax.fori_loop(0, (i > 0) + 2, lambda i, a: cnp.sin(a) * x, x), N, ()),
    "nested loops": (nested_loops, (), ("n", 2)),
    "cond": (lambda p, x, y: lax.cond(p > 0, lambda a: cnp.sin(a) * y, lambda a: cnp.ones_like(a), x), (), N, N),
    "switch": (lambda p, x: lax.switch((2 * p).astype(int), [cnp.sin, cnp.exp, lambda a: a * p], x), (), N),
    "map in batches": (lambda x: lax.map(lambda row: cnp.sin(row) * x[0], x, batch_size=2), GRID),
    "associative_scan": (
        lambda x, y: lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x, y))[1], N, N),
    "checkpoint": (lambda x, y: ct.checkpoint(lambda a: cnp.sin(ct.checkpoint(cnp.exp)(a) * y))(x), N, N),
    "checkpoint in a scan": (
        lambda x, y: lax.scan(ct.checkpoint(lambda s, r: (cnp.sin(s * r + y), s)), y, x)[1], N, ()),
    "custom_jvp": (lambda x: softplus(x) ** 2, N),
    "custom_jvp applied to its tangent": (lambda x: running_sum(x) ** 2, N),
    "custom_vjp": (product, N, N),
    "custom_vjp in a scan": (lambda x, y: lax.scan(lambda s, r: (product(s, r), s), y, x)[1], N, ()),
    "custom_vjp in vmap": (lambda x, y: ct.vmap(product, (0, None))(x, y), N, ()),
    "custom_root": (cube_root, N),
    "custom_linear_solve": (iterative_solve, ("n", "n"), N),
}  # fmt: skip
