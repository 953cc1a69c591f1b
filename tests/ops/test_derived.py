import functools

import jax
import numpy as np
import pytest
from programs import decomposed, evaluated, sample

from canter import dtypes, ops
from canter.program import TensorType, build

close = functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("run", [evaluated, decomposed])
@pytest.mark.parametrize("with_loop", [False, True])
def test_map_applies_its_region_everywhere(run, with_loop):
    def body(a, b):
        return ops.counted_loop(3, lambda _, total: total + b, [a]) if with_loop else a + b * 3

    def mapped(a, b):
        return ops.map_(a, b, dimensions=[0, 1], computation=build(body, [TensorType((), dtypes.int32)] * 2))

    a, b = sample((2, 3), np.int32), sample((2, 3), np.int32, 1)
    np.testing.assert_array_equal(run(mapped, a, b, symbolic=[3]), a + 3 * b)


def test_batch_norms_agree_with_the_formula_and_its_gradient():
    x, gradient, scale, offset = sample((4, 3, 5)), sample((4, 3, 5), seed=1), sample(3, seed=2), sample(3, seed=3)

    def formula(x, scale, offset):
        centred = x - x.mean((0, 2), keepdims=True)
        return centred / (x.var((0, 2), keepdims=True) + 0.01) ** 0.5 * scale[:, None] + offset[:, None]

    def run(kind, *arrays):
        return evaluated(functools.partial(kind, epsilon=0.01, feature_index=1), *arrays, symbolic=[4])

    result, mean, variance = run(ops.batch_norm_training, x, scale, offset)
    close(result, formula(x, scale, offset))
    close(run(ops.batch_norm_inference, x, scale, offset, mean, variance), result)
    expected = jax.jit(lambda *given: jax.vjp(formula, *given)[1](gradient))(x, scale, offset)
    for actual, wanted in zip(run(ops.batch_norm_grad, x, scale, mean, variance, gradient), expected, strict=True):
        close(actual, wanted)


@pytest.mark.parametrize("config", ["ab,bc->ca", "bij,bjk->bik", "aab,c->cb", "ab,ab->", "aba->b", "ab->ba"])
def test_einsum_matches_numpy(config):
    arrays = [sample([2 + ord(label) % 3 for label in labels]) for labels in config.split("->")[0].split(",")]
    kind = ops.einsum if len(arrays) == 2 else ops.unary_einsum
    close(evaluated(functools.partial(kind, einsum_config=config), *arrays), np.einsum(config, *arrays))


def test_torch_index_select_shares_batch_dimensions():
    x, index = sample((2, 3, 4, 5)), np.array([[3, 0], [1, 1]])
    expected = np.stack([np.take(each, at, 1) for each, at in zip(x, index)])
    close(evaluated(functools.partial(ops.torch_index_select, dim=2, batch_dims=1), x, index), expected)


def test_top_k_puts_the_first_of_equals_first():
    values, places = evaluated(functools.partial(ops.top_k, k=3), np.array([1, 7, np.nan, 7, 2]))
    np.testing.assert_array_equal([values, places], [[np.nan, 7, 7], [2, 1, 3]])


@pytest.mark.parametrize(("k", "length", "symbolic"), [(1, 64, ()), (5, 1000, ()), (1, 1, [1]), (1, 333, [333])])
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_top_k_of_long_rows_equals_a_stable_sort(k, length, symbolic, dtype):
    x = np.round(sample((3, length))).clip(-2, 2).astype(int).astype(dtype) * np.array([[0], [1], [1]], dtype)
    x += dtype(0)
    values, places = evaluated(functools.partial(ops.top_k, k=k), x, symbolic=symbolic)
    np.testing.assert_array_equal(places, np.argsort(-x.astype(float), stable=True)[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


def test_ragged_dot_cuts_rows_or_sums_into_groups():
    lhs, rhs, groups = sample((6, 6)), sample((2, 6, 3)), np.array([1, 4])

    def ragged(axis, grouped):
        return functools.partial(
            ops.ragged_dot,
            lhs_ragged_dimensions=[axis],
            rhs_group_dimensions=grouped,
            lhs_contracting_dimensions=[1],
            rhs_contracting_dimensions=[len(grouped)],
        )

    close(evaluated(ragged(0, [0]), lhs, rhs, groups), [lhs[0] @ rhs[0], *lhs[1:5] @ rhs[1], [0, 0, 0]])
    close(evaluated(ragged(1, []), lhs, rhs[0], groups), [lhs[:, :1] @ rhs[0, :1], lhs[:, 1:5] @ rhs[0, 1:5]])
