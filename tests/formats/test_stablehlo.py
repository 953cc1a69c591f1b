"""`.mlir` and `.mlirbc` files, and those that `jax.export` makes."""

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp


@pytest.fixture(scope="module")
def model():
    def predict(params, batch, scale):
        return {"scores": cnp.tanh(batch["x"] @ params["w"]) * scale, "rows": [batch["x"].sum(1)]}

    rows = ct.InputInfo((ct.NamedDimension("rows", 1, 4, 9), 3), ct.float32)
    weights = {"w": np.arange(6, dtype=np.float32).reshape(3, 2) / 9}
    return ct.trace(predict, [weights, {"x": rows}, ct.InputInfo((), ct.float32)])


@pytest.mark.parametrize("name", ["f.mlir", "f.mlirbc", "модель 1.MLIR"])
def test_a_saved_function_is_called_as_before(model, tmp_path, name):
    ct.save(model, tmp_path / name)
    loaded, batch = ct.load(tmp_path / name), {"x": np.ones((5, 3), np.float32)}
    assert (loaded.signature, loaded.input_infos) == (model.signature, model.input_infos)
    ct.tree.map(np.testing.assert_array_equal, loaded.evaluate(batch, scale=2.0), model.evaluate(batch, scale=2.0))
    with pytest.raises(ct.ShapeError, match=r"outside its range 1\.\.9"):
        loaded({"x": np.ones((10, 3), np.float32)}, 2.0)


def test_a_name_picks_among_functions(tmp_path):
    info = [ct.InputInfo((2,), ct.int32)]
    ct.save({"twice": ct.trace(lambda x: x + x, info), "an odd one": ct.trace(lambda x: -x, info)}, tmp_path / "f.mlir")
    assert ct.load(tmp_path / "f.mlir", "an odd one").evaluate(np.int32([1, 2])).tolist() == [-1, -2]
    with pytest.raises(ct.InvalidValueError, match="'twice', 'an odd one'"):
        ct.load(tmp_path / "f.mlir")


def test_tuples_and_tokens_in_a_signature(tmp_path):
    (tmp_path / "f.mlir").write_text("""
    func.func @swap(%t: tuple<tensor<i32>, tensor<f32>>, %k: !stablehlo.token)
        -> (tuple<tensor<f32>>, !stablehlo.token) {
      %0 = stablehlo.get_tuple_element %t[1] : (tuple<tensor<i32>, tensor<f32>>) -> tensor<f32>
      %1 = stablehlo.tuple %0 : tuple<tensor<f32>>
      return %1, %k : tuple<tensor<f32>>, !stablehlo.token
    }""")
    (second,), token = ct.load(tmp_path / "f.mlir")((1, 2.5))
    assert (second.item(), token) == (2.5, None)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "no functions at all"), (b"// \xff", "nor UTF-8"), (b"ML\xefR\x00damaged", "cannot read the bytecode")],
)
def test_damaged_files(tmp_path, data, message):
    (tmp_path / "f.mlir").write_bytes(data)
    with pytest.raises(ct.CanterError, match=message):
        ct.load(tmp_path / "f.mlir")


def _programs():
    import jax
    import jax.numpy as jnp
    from jax import lax

    def layers(x, y):
        hidden = jax.nn.softmax(jax.scipy.special.erf(x) @ y.T)
        return jnp.concatenate([hidden.reshape(-1), y[1:, 0]]) / x.shape[0], lax.top_k(x, 2)[1]

    def loops(x, y):
        total, sums = lax.scan(lambda c, row: (c + row * y.sum(0), c), x[0], x)
        picked = lax.cond(total[0] > 0, lambda: jnp.tile(x, (2, 1)), lambda: jnp.zeros((2 * x.shape[0], 4)))
        return sums, picked, lax.fori_loop(0, y.shape[0], lambda i, z: z + y[i] + jnp.arange(len(z[0])), x)

    def windows(x, y):
        image = lax.conv(x[None, None], jnp.ones((1, 1, 3, 3)), (2, 1), "SAME")
        return (
            image,
            jnp.cumsum(y, 0),
            jnp.pad(x, ((y.shape[0], 1), (0, 0)))[::2],
            jnp.sort(x, 0),
            lax.top_k(y.T, y.shape[0])[0],
        )

    def others(x, y):
        noise = jax.random.uniform(jax.random.key(1), (2 * x.shape[0],))
        return (
            noise,
            jax.grad(lambda z: z[jnp.array([0, 0, 1])].max())(y),
            lax.dynamic_slice(x, (1, 1), (x.shape[0] - 1, 2)),
        )

    return {each.__name__: each for each in (layers, loops, windows, others)}


def test_a_jax_export_with_a_composite(tmp_path):
    import jax

    scale, x = jax.lax.composite(lambda z, *, by: z * by, name="my.scale"), np.float32([1, 2])
    (tmp_path / "f.mlir").write_text(jax.export.export(jax.jit(lambda z: scale(z, by=3.0)))(x).mlir_module())
    function = ct.load(tmp_path / "f.mlir")
    assert 'stablehlo.composite "my.scale"' in function.stablehlo()
    np.testing.assert_array_equal(function.evaluate(x), [3, 6])


@pytest.mark.parametrize("name", ["layers", "loops", "windows", "others"])
def test_shape_polymorphic_jax_exports(tmp_path, name):
    import jax

    shapes = jax.export.symbolic_shape("a, b", constraints=["a >= 2", "b >= 2"])
    with jax.enable_x64(False):
        specs = [jax.ShapeDtypeStruct((size, 4), np.float32) for size in shapes]
        exported = jax.export.export(jax.jit(_programs()[name]))(*specs)
        (tmp_path / "f.mlir").write_text(exported.mlir_module(), encoding="utf-8")
        (tmp_path / "f.mlirbc").write_bytes(exported.mlir_module_serialized)
        function, random = ct.load(tmp_path / "f.mlir"), np.random.default_rng(0)
        for a, b, run in ((5, 3, function), (2, 6, ct.load(tmp_path / "f.mlirbc").evaluate)):
            x, y = (random.normal(size=(n, 4)).astype(np.float32) for n in (a, b))
            for actual, expected in zip(run(x, y), exported.call(x, y), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    with pytest.raises(ct.ShapeError, match=r"a.* >= 2"):
        function(x[:1], y)
    printed = ct.ir.print(ct.ir.parse(exported.mlir_module()))
    assert ct.ir.print(ct.ir.parse(printed)) == printed
