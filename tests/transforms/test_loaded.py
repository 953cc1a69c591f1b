"""Loaded StableHLO and ONNX go through the same transforms as Python."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import canter as ct


def network(x, w):
    def step(h, row):
        h = jax.lax.cond(row[0] > 0, jnp.tanh, jnp.sin, h @ w + row)
        return h, jax.nn.logsumexp(h)

    _, sums = jax.lax.scan(step, x[0], jnp.sort(x, axis=1))
    return jnp.sum(jnp.cumsum(sums) * x[jnp.argmax(sums), 1])


def test_exported_stablehlo_has_the_gradients_that_jax_gives(tmp_path):
    rng = np.random.default_rng(0)
    xs, w = rng.standard_normal((2, 5, 3), np.float32), rng.standard_normal((3, 3), np.float32)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    (path := tmp_path / "network.mlir").write_text(jax.export.export(jax.jit(network))(spec, w).mlir_module())
    found = ct.jit(ct.vmap(ct.grad(ct.load(path), (0, 1)), (0, None)))(xs, w)
    for a, b in zip(found, jax.jit(jax.vmap(jax.grad(network, (0, 1)), (0, None)))(xs, w)):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


POWER = """
<ir_version: 10, opset_import: ["": 20]>
power (float[N] x, int64 trips) => (float[N] y) <float[1] w = {3}, bool yes = {1}> {
    shape = Shape(x)
    start = Expand(w, shape)
    y = Loop(trips, yes, start) <body = step (int64 i, bool go, float[N] s) => (bool again, float[N] t) {
        again = Identity(go)
        t = Mul(s, x)
    }>
}
"""


def test_an_onnx_loop_is_differentiated_for_its_inputs_and_weights(tmp_path):
    onnx.save(onnx.parser.parse_model(POWER), path := tmp_path / "power.onnx")
    model, x = ct.load(path), np.float32([1, 2])

    def loss(weights, x, trips):
        return model.with_weights(weights)(x, trips)["y"].sum()

    gradient = ct.jit(ct.grad(loss, (0, 1)))
    for trips in (0, 3):
        for_weights, for_x = gradient(model.weights, x, np.int64(trips))
        assert for_weights["w"].tolist() == [sum(x**trips)]
        assert for_x.tolist() == (3 * trips * x ** (trips - 1)).tolist()


@pytest.mark.parametrize("suffix", [".canter", ".mlir", ".onnx"])
def test_policies_names_and_batched_branches_can_be_saved(tmp_path, suffix):
    def root(x):
        return ct.lax.cond(x > 0, lambda: ct.checkpoint_name(ct.lax.sqrt(x), "root"), lambda: -x)

    f = ct.checkpoint(ct.vmap(root), policy=ct.checkpoint_policies.everything_saveable)
    ct.save(ct.trace(f, [ct.InputInfo((2,), ct.float32)]), path := tmp_path / f"f{suffix}")
    assert ct.tree.leaves(ct.load(path).evaluate(np.float32([4, -3])))[0].tolist() == [2, 3]
