import numpy as np
import pytest
from library_checks import assert_close, normal

import canter as ct
from canter import nn, ops

X = normal(6, 20, dtype=np.float32) * np.logspace(-2, 2, 6, dtype=np.float32)[:, None]
STEPS = {"int8": 0.5 / 127, "int4": 1 / 8, "float8_e4m3fn": 1 / 16, "float8_e5m2": 1 / 8}
BLOCK_PEAKS = np.abs(np.pad(X, [(0, 0), (0, 4)])).reshape(6, 3, 8).max(-1).repeat(8, 1)[:, :20]


@pytest.mark.parametrize("dtype", STEPS)
@pytest.mark.parametrize(
    ("options", "scales", "peaks"),
    [
        ({}, (1, 1), abs(X).max()),
        ({"axis": 0}, (6, 1), abs(X).max(1)[:, None]),
        ({"block_size": 8}, (6, 3), BLOCK_PEAKS),
    ],
)
def test_the_error_is_within_a_step(dtype, options, scales, peaks):
    q = ct.quantize(X, dtype, **options)
    assert (q.values.dtype, q.values.shape, q.scales.shape) == (getattr(ct, dtype), X.shape, scales)
    assert (abs(np.asarray(ct.dequantize(q)) - X) <= STEPS[dtype] * peaks * 1.001).all()


def test_known_values_eager_and_compiled():
    x = np.array([[0, 0, 0], [4, -1, 2.6]], np.float32)
    for q in ct.quantize(x, "int4", axis=0), ct.jit(lambda x: ct.quantize(x, "int4", axis=0))(x):
        assert q.values.tolist() == [[0, 0, 0], [-8, 2, -5]]
        assert ct.dequantize(q).tolist() == [[0, 0, 0], [4, -1, 2.5]]


def model(w, tokens):
    x = w["conv"]((w["table"][tokens] + w["places"][: tokens.shape[0]]).T).T
    return ct.lax.scan(lambda x, m: (x @ m, None), w["linear"](x) @ w["right"], w["stack"])[0]


@pytest.mark.parametrize(("dtype", "blocks", "error"), [("int8", 1, 0.03), ("int4", 2, 0.3)])
def test_a_functions_weights(dtype, blocks, error, tmp_path):
    shapes = {"table": (50, 40), "places": (50, 40), "right": (48, 36), "stack": (2, 36, 36)}
    weights = {name: normal(*shape, dtype=np.float32, seed=name) for name, shape in shapes.items()}
    weights |= {"linear": nn.Linear(40, 48, key=ct.random.key(0)), "conv": nn.Conv(40, 40, (1,), key=ct.random.key(1))}
    f = ct.trace(model, args=[weights, ct.InputInfo(((1, 4, 50),), ct.int32)])
    small, tokens = ct.quantize_weights(f, dtype), np.array([3, 49, 7], np.int32)
    scales = {name[2:-7]: x.shape for name, x in small.weights.items() if name.endswith(".scales")}
    assert scales == {
        "table": (50, blocks),
        "conv.weight": (40, blocks, 1),
        "linear.weight": (48, blocks),
        "right": (blocks, 36),
        "stack": (2, blocks, 36),
    }
    assert {small.weights[f"w.{name}"].dtype for name in scales} == {getattr(ct, dtype)}
    assert all(op.operands[0].op is None for op in small.program.ops if op.kind is ops.gather)
    exact, rough = np.asarray(f.evaluate(tokens)), small(tokens)
    assert 0 < np.linalg.norm(rough - exact) < error * np.linalg.norm(exact)
    ct.save(small, tmp_path / "small.canter")
    assert_close(ct.load(tmp_path / "small.canter").evaluate(tokens), rough, 1e-4)


def test_two_calls_mix_two_types():
    weights = {"table": normal(2000, 40, dtype=np.float32), "right": normal(40, 36, dtype=np.float32)}
    f = ct.trace(lambda w, tokens: w["table"][tokens] @ w["right"], args=[weights, ct.InputInfo((3,), ct.int32)])
    mixed = ct.quantize_weights(ct.quantize_weights(f, "int8", names=["w.table"]), "int4")
    types = {"w.table": ct.int8, "w.right": ct.int4, "w.table.scales": ct.float32, "w.right.scales": ct.float32}
    assert {name: x.dtype for name, x in mixed.weights.items()} == types
    with pytest.raises(ct.InvalidValueError, match="no weight named 'table'"):
        ct.quantize_weights(f, names=["table"])


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"dtype": "uint8"}, {"axis": 2}, {"block_size": 0}])
def test_mistakes_are_errors(options):
    with pytest.raises(ct.CanterError):
        ct.quantize(X, **options)
