import jax
import numpy as np
import pytest
from library_checks import Table, assert_close, check_gradient, evaluated, normal

import canter as ct

X = np.array([-90, -7, -3.5, -1.2, -0.4, 0.3, 0.8, 1.5, 3.5, 5, 7, 90], np.float32)
Q, KV, BIAS = (normal(*shape, dtype=np.float32) for shape in [(2, 5, 4, 8), (2, 6, 2, 8), (1, 4, 5, 6)])
LENGTHS, MASK = np.array([3, 5], np.int32), np.arange(12).reshape(3, 4) % 5 > 0
ELEMENTWISE = """celu elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log_sigmoid mish relu
relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus swish tanh softmax log_softmax
logsumexp standardize"""

CALLS = {name: (lambda nn, x, name=name: getattr(nn, name)(x), X) for name in ELEMENTWISE.split()} | {
    "options": (lambda nn, x: [nn.gelu(x, False), nn.celu(x, 2), nn.elu(x, 2), nn.leaky_relu(x, 0.2)], X),
    "masked": (lambda nn, x: [nn.softmax(x, 0, MASK), nn.standardize(x / 50, where=MASK)], X.reshape(3, 4)),
    "one_hot": (lambda nn, x: nn.one_hot(np.array([0, 2, -1, 3]), 3, axis=0) * x[0], X),
    "attention": (lambda nn, q, k, b: nn.dot_product_attention(q, k, k * k, b, BIAS > -1, scale=0.2), Q, KV, BIAS),
    "causal attention": (lambda nn, q, k: nn.dot_product_attention(q, k, k, is_causal=True), Q[0], KV[0]),
    "padded attention": (
        lambda nn, q, k: nn.dot_product_attention(
            q, k, k, query_seq_lengths=LENGTHS, key_value_seq_lengths=LENGTHS, local_window_size=(2, 1)
        ),
        Q,
        KV,
    ),
}


@pytest.fixture(scope="module")
def table():
    theirs = jax.jit(lambda xs: {name: CALLS[name][0](jax.nn, *xs[name]) for name in xs})(
        {name: row[1:] for name, row in CALLS.items()}
    )
    return Table(
        {
            name: (lambda *xs, f=f: f(ct.nn, *xs), lambda *_, name=name: theirs[name], *args)
            for name, (f, *args) in CALLS.items()
        }
    )


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, table):
    table.check(name)
    function, _, *args = table.cases[name]
    check_gradient(function, *[x.astype(np.float64) for x in args])


@pytest.mark.parametrize("name", ["segment_sum", "segment_prod", "segment_max", "segment_min"])
def test_segments(name):
    rows, labels = X.reshape(6, 2), np.array([2, 0, -1, 2, 3, 0], np.int32)
    expected = jax.jit(lambda rows: getattr(jax.ops, name)(rows, labels, 4))(rows)
    function = getattr(ct.nn, name)
    assert_close([evaluated(function, rows, labels), function(rows, labels, 3)], [expected, expected[:3]])


def test_kinks_and_nan():
    assert ct.grad(ct.nn.relu)(0.0) == 0
    assert np.isnan(ct.nn.relu(np.float32("nan")))
    nowhere = np.zeros(12, bool)
    assert_close(evaluated(ct.grad(lambda x: ct.nn.softmax(x, where=nowhere)[0]), X), np.zeros(12))


@pytest.mark.conformance
def test_initializers_are_jaxs():
    def every(library):
        i, key = library.nn.initializers, library.random.key(1)
        named = [getattr(i, f"{a}_{b}")() for a in ("glorot", "he", "lecun") for b in ("normal", "uniform")]
        others = i.zeros, i.ones, i.constant(2), i.normal(), i.uniform(), i.truncated_normal(), i.orthogonal(2)
        return [
            make(key, (2, 3, 4)) for make in (*named, *others, i.variance_scaling(3, "fan_out", "normal", 0, (1, 2)))
        ]

    assert_close(every(ct), jax.jit(lambda: every(jax))())
