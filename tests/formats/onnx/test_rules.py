"""Single ops with every size symbolic, against ONNX Runtime. ONNX's own cases, which CI runs, have fixed sizes."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import assert_same, fixed, load, one_node, runtime

import canter as ct

rng = np.random.default_rng(0)
f32 = np.float32


def r(*shape):
    return rng.standard_normal(shape).astype(f32)


def w(*shape):
    return fixed(r(*shape))


def n(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def case(op, *inputs, **more):
    return pytest.param(op, inputs, more, id=op.rpartition(".")[2])


u8, i8, MS = np.uint8, np.int8, "com.microsoft."
lengths = np.array([5, 2, 3], np.int32)
boxes = np.cumsum(rng.uniform(0, 1, (2, 20, 2, 2)), 2).reshape(2, 20, 4).astype(f32)
regions = np.array([[0, 1, 6, 5], [2.5, 0, 9, 12], [3, 3, 3, 3]], f32)

CASES = [
    case("Add", r(3, 1), r(1, 4)),
    case("Where", r(2, 1, 3) > 0, r(4, 1), r(3)),
    case("Pow", r(5), fixed(3, f32)),
    case("Pow", abs(r(5)), np.array([2], np.int64)),
    case("Mod", np.array([-7, 7, -7, 6]), np.array([3, -3, -3, 3])),
    case("Clip", r(9), opset=7, min=-0.5, max=0.2),
    case("Elu", r(9), opset=7, alpha=0.5),
    case("PRelu", r(2, 3), r(3), opset=7),
    case("Softplus", r(9) * 100),
    case("Softmax", r(2, 3, 4), opset=11),
    case("LogSoftmax", r(2, 3, 4), opset=9, axis=0),
    case("Hardmax", r(2, 3, 4), opset=11, axis=1),
    case("ReduceL2", r(2, 3, 4), opset=11, axes=[0, -1]),
    case("ReduceLogSumExp", r(3, 4) * 200, [1]),
    case("ArgMax", np.array([[1, 3, 3], [2, 2, 0]], f32), axis=1, select_last_index=1),
    case("CumSum", r(3, 4), fixed(1), exclusive=1, reverse=1),
    case("Reshape", r(2, 3, 4), [0, -1]),
    case("Reshape", r(2, 3, 4), np.array([-1, 0, 2])),
    case("Squeeze", r(1, 3, 1)),
    case("Unsqueeze", r(2, 3), opset=11, axes=[-1, 0]),
    case("Expand", r(3, 1), np.array([2, 1, 4])),
    case("Tile", r(2, 3), np.array([2, 3])),
    case("Range", np.int64(10), np.int64(-3), np.int64(-4)),
    case("Range", f32(3), f32(1), f32(0.5)),
    case("Split", r(7, 2), outputs=3, num_outputs=3),
    case("Split", r(2, 5), outputs=2, opset=11, axis=1, split=[1, 4]),
    case("Slice", r(5, 6), opset=9, starts=[1, -4], ends=[100, -1]),
    case("Pad", r(3, 4), opset=7, pads=[1, 0, 2, 1], value=2.0),
    *[case("Pad", r(4, 5), np.array([2, 0, 1, 3]), mode=mode) for mode in ("edge", "reflect", "wrap")],
    case("Pad", r(4, 5), np.array([-1, 2, 1, -2])),
    case("DepthToSpace", r(1, 8, 2, 3), opset=11, blocksize=2, mode="CRD"),
    case("SpaceToDepth", r(1, 2, 4, 6), opset=7, blocksize=2),
    case("Gather", r(3, 4), np.array([[-1, 0], [2, -4]], np.int32), axis=1),
    case("Gather", r(3, 4), np.zeros((0, 2), int)),
    case("Gather", r(0, 4), np.zeros((0, 2), int)),
    case("GatherElements", r(3, 4), np.array([[0, -1], [2, 1]])),
    case("GatherND", r(2, 3, 4), np.array([[[-1]], [[1]]]), batch_dims=1),
    case("ScatterElements", r(3, 4), np.array([[0, -1], [0, 1]]), r(2, 2), reduction="add"),
    case("ScatterND", r(3, 4), np.array([[2], [-3]]), r(2, 4)),
    case("OneHot", np.array([[0, -1, 7]]), np.int64(3), np.array([2, 5], f32), axis=1),
    case("NonZero", r(3, 4, 2) > 0),
    case("NonZero", np.zeros((2, 3), f32)),
    case("Compress", r(4, 3), np.array([True, False, True]), axis=0),
    case("TopK", r(3, 6), np.array([4]), outputs=2, largest=0),
    case("TopK", r(6, 3), outputs=2, opset=9, k=2, axis=0),
    case("Unique", rng.integers(0, 2, (9, 3)), outputs=4, axis=0, sorted=0),
    case("NonMaxSuppression", boxes, r(2, 3, 20), np.array([6]), f32([0.2]), f32([-0.5])),
    *[
        case("MatMul", r(*a), r(*b))
        for a, b in [((2, 1, 3, 4), (5, 4, 2)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 0), (0, 3))]
    ],
    case("MatMul", w(2, 1, 3, 3, 4), w(5, 3, 4, 2)),
    case("Gemm", r(4, 3), r(5, 4), r(5), opset=7, transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Einsum", r(2, 3, 4), r(4, 5), r(5, 5), equation="...ij,jk,kk->k...i"),
    case("Det", r(2, 5, 5)),
    case("Conv", r(2, 4, 7, 6), w(6, 2, 3, 2), w(6), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    case("Conv", r(1, 2, 9), r(3, 2, 3), dilations=[2], pads=[1, 3]),
    case("ConvTranspose", r(2, 4, 5), w(4, 3, 4), w(6), group=2, strides=[3], pads=[1, 2], output_padding=[1]),
    case("ConvTranspose", r(1, 1, 3, 4), w(1, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("MaxPool", r(2, 2, 7, 6), outputs=2, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 0, 1], ceil_mode=1),
    case("MaxPool", r(2, 2, 4, 5), outputs=2, kernel_shape=[2, 2], storage_order=1),
    *[
        case("AveragePool", r(1, 2, 8), kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=c)
        for c in (0, 1)
    ],
    case("LRN", r(2, 6, 3, 3), size=3, alpha=0.1),
    case("BatchNormalization", r(2, 3, 4), w(3), w(3), w(3), fixed(abs(r(3))), opset=7),
    case("InstanceNormalization", r(2, 3, 5), w(3), w(3)),
    case("GroupNormalization", r(2, 4, 5), w(4), w(4), num_groups=2),
    case("LayerNormalization", r(2, 3, 4), w(3, 4), w(3, 4), outputs=3, axis=1),
    case("Upsample", r(1, 2, 3, 4), opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("Resize", r(1, 1, 5, 7), fixed([1, 1, 0.6, 2.5], f32), opset=10),
    case("Resize", r(1, 1, 3, 600), None, fixed([1, 1, 3, 1 / 300], f32), mode="linear"),
    case("Resize", r(1, 2, 3, 4), None, fixed([1, 1, 3, 2], f32)),
    case("Resize", r(1, 2, 3, 4), None, None, [1, 2, 7, 3], mode="cubic"),
    case("GridSample", r(2, 2, 4, 5), r(2, 3, 3, 2) * 2, padding_mode="reflection"),
    case("RoiAlign", r(2, 2, 9, 8), regions, np.array([1, 0, 1]), output_height=2, output_width=3),
    case("MaxRoiPool", r(2, 2, 9, 8), np.c_[f32([1, 0, 1]), regions], pooled_shape=[2, 3]),
    case("Col2Im", r(1, 8, 6), [4, 5], [2, 2], strides=[2, 2], pads=[0, 1, 0, 0]),
    case("DFT", r(2, 6, 1), np.int64(8), onesided=1),
    case("STFT", r(2, 30, 1), np.int64(4), r(8)),
    case("RNN", r(5, 3, 2), w(1, 4, 2), w(1, 4, 4), outputs=2, activations=["LeakyRelu"], activation_alpha=[0.3]),
    *[
        case("GRU", r(5, 3, 2), w(1, 12, 2), w(1, 12, 4), w(1, 24), lengths, outputs=2, hidden_size=4, **more)
        for more in ({"direction": "reverse"}, {"linear_before_reset": 1, "clip": 0.5})
    ],
    *[
        case(
            *("LSTM", r(5, 3, 2), w(2, 16, 2), w(2, 16, 4), w(2, 32), lengths, r(2, 3, 4), r(2, 3, 4), w(2, 12)),
            **{"outputs": 3, "hidden_size": 4, "direction": "bidirectional", "input_forget": coupled},
        )
        for coupled in (0, 1)
    ],
    case("QuantizeLinear", r(2, 3) * 200, f32([1, 0.5, 2]), n(i8, 3)),
    case("DequantizeLinear", n(u8, 2, 5), r(2, 3), n(u8, 2, 3), block_size=2),
    case("DynamicQuantizeLinear", r(3, 9), outputs=3),
    case("DynamicQuantizeLinear", np.zeros(3, f32), outputs=3),
    case("MatMulInteger", n(u8, 2, 3, 8), n(u8, 8, 5), u8(7), n(u8, 5)),
    case("ConvInteger", n(u8, 1, 4, 5, 5), fixed(n(u8, 6, 2, 3, 3)), u8(9), u8(130), group=2, pads=[1, 0, 2, 1]),
    case(
        *("QLinearConv", n(u8, 1, 2, 5), f32(0.1), u8(9), fixed(n(u8, 3, 2, 3)), f32([0.1, 0.2, 0.3]), u8([9] * 3)),
        *(f32(7), u8(20), np.array([500, -9, 3], np.int32)),
        pads=[1, 1],
    ),
    case(MS + "Gelu", r(9)),
    case(MS + "BiasGelu", r(2, 4), r(4)),
    case(MS + "FastGelu", r(2, 4), r(4)),
    case(MS + "QuickGelu", r(9)),
    case(MS + "FusedMatMul", r(2, 4, 3), r(2, 5, 4), transA=1, transB=1, alpha=0.5),
    case(MS + "FusedMatMul", r(3, 2, 4), r(4, 2, 5), transBatchA=1, transBatchB=1),
    case(MS + "SkipLayerNormalization", r(2, 3, 4), r(2, 3, 4), w(4), w(4), w(4), epsilon=1e-3),
    case(MS + "SkipSimplifiedLayerNormalization", r(2, 3, 4), r(1, 3, 4), w(4), w(4), epsilon=1e-3),
    case("SimplifiedLayerNormalization", r(2, 3, 4), w(4), axis=-1, epsilon=1e-3),
    *[
        case(
            MS + "MatMulNBits",
            r(2, 3, 40),
            fixed(n(u8, 5, 3, 2 * bits)),
            w(15),
            *z,
            K=40,
            N=5,
            bits=bits,
            block_size=16,
        )
        for bits, z in [(4, []), (4, [fixed(n(u8, 10))]), (4, [w(15), None, w(5)]), (8, [fixed(n(u8, 15))]), (2, [])]
    ],
]


@pytest.mark.parametrize(("op", "inputs", "more"), CASES)
def test_op_matches_onnx_runtime(op, inputs, more):
    model, feed = one_node(op, inputs, **({"hidden_size": 4} if op == "RNN" else {}), **more)
    assert_same(load(model).evaluate(**feed), runtime(model)(feed), 2e-4 if op.endswith("NBits") else 2e-5)


@pytest.mark.parametrize(("op", "inputs", "more"), [each for each in CASES if re.search("Integer|Linear", each.id)])
def test_quantized_nodes_are_exported_as_they_were(op, inputs, more, tmp_path):
    model, feed = one_node(op, inputs, **more)
    ct.save(load(model), tmp_path / "model.canter")
    ct.save(ct.load(tmp_path / "model.canter"), path := tmp_path / "model.onnx")
    assert op in [node.op_type for node in onnx.load(path).graph.node]
    assert_same(runtime(path)(feed), runtime(model)(feed), 0)


def test_a_quantized_node_has_a_gradient_and_can_be_batched():
    levels, scales = n(i8, 2, 3), r(4, 3)
    f = load(one_node("DequantizeLinear", [levels, scales[0]])[0])
    assert_same(ct.grad(lambda scale: f(levels, scale)["y0"].sum())(scales[0]), levels.sum(0).astype(f32))
    assert_same(ct.vmap(lambda scale: f(levels, scale)["y0"])(scales), levels * scales[:, None])


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_match_onnx_runtime_for_fixed_and_run_time_bounds(step):
    edges, x = [-(2**63), -9, -5, -1, 0, 2, 5, 9], np.arange(5)
    model, _ = one_node("Slice", [x, np.array([0]), np.array([0]), [0], [step]])
    dynamic, oracle = load(model), runtime(model)
    for start in [*edges, 2**63 - 1]:
        for end in edges:
            feed = {"x0": x, "x1": np.array([start]), "x2": np.array([end])}
            assert_same(dynamic.evaluate(**feed), oracle(feed))
            assert_same(load(one_node("Slice", [x, [start], [end], [0], [step]])[0]).evaluate(x), oracle(feed))


def test_body_that_needs_fixed_sizes_gets_them():
    model, feed = one_node("CausalConvWithState", [r(2, 3, 5), r(3, 1, 2)], outputs=2, opset=29)
    assert_same(load(model).evaluate(**feed), ReferenceEvaluator(model).run(None, feed))


def test_packed_formats_match_the_reference_evaluator():
    from canter.formats.onnx.rules.packed import _FORMATS

    for name, (elements, length, _) in _FORMATS.items():
        model, feed = one_node("DequantizePacked", [n(u8, 4 * length)], opset=29, format=name, shape=[2, 2 * elements])
        with np.errstate(all="ignore"):
            assert_same(load(model).evaluate(**feed), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize(
    ("op", "inputs", "more", "expected"),
    [
        ("Gather", [np.array([10, 20, 30]), np.array([-1, -3])], {}, [30, 10]),
        ("Slice", [np.arange(8), np.array([6]), np.array([1]), [0], [-2]], {}, [6, 4, 2]),
        ("Cast", [f32([1000] * 19)], {"to": 17}, [448] * 19),
        ("Cast", [f32([1000] * 19)], {"to": 17, "saturate": 0}, [np.nan] * 19),
        ("Mod", [np.array([-7] * 19), np.array([3])], {}, [2] * 19),
        ("Mod", [np.array([-7] * 19), np.array([3])], {"fmod": 1}, [-1] * 19),
        ("Add", [f32([1, 2, 3]), f32([10])], {}, [11, 12, 13]),
        ("Reshape", [np.arange(6), np.array([-1, 2])], {}, [[0, 1], [2, 3], [4, 5]]),
        ("ReduceLogSumExp", [f32([-np.inf] * 19)], {}, [-np.inf]),
        ("Relu", [f32([np.nan, -1, 2])], {}, [np.nan, 0, 2]),
    ],
)
def test_known_values(op, inputs, more, expected):
    model, feed = one_node(op, inputs, **more)
    f = load(model)
    for run in (f, f.evaluate):
        np.testing.assert_array_equal(np.asarray(run(**feed)["y0"]).astype(float), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "error", "message"),
    [
        ("Gather", [r(3), np.array([0, 3])], IndexError, "index 3 is out of range for dimension 0 of size 3"),
        ("Gather", [r(3), np.array([-4])], IndexError, "index -4 is out of range"),
        ("Gather", [r(3), np.array([-(2**63)])], IndexError, f"index {-(2**63)} is out of range"),
        ("GatherElements", [r(3), np.array([5])], IndexError, "index 5"),
        ("ScatterND", [r(3, 2), np.array([[1, 2]]), r(1)], IndexError, "index 2 is out of range for dimension 1"),
        ("Add", [r(3), r(2)], ValueError, "cannot broadcast"),
        ("Reshape", [r(6), np.array([4, -1])], ValueError, r"cannot reshape \(6\) to \(4, 1\)"),
        ("Range", [np.int64(0), np.int64(3), np.int64(0)], ValueError, "step"),
        ("TopK", [r(3), np.array([4])], ValueError, "top 4 of 3"),
    ],
)
def test_bad_arguments_name_the_node(op, inputs, error, message):
    model, feed = one_node(op, inputs)
    f = load(model)
    for run in (f, f.evaluate):
        with pytest.raises(error, match=message) as caught:
            run(**feed)
        assert isinstance(caught.value, ct.CanterError)
        assert f"node 'it' ({op})" in str(caught.value)


def test_layer_normalization_keeps_a_small_variance_under_a_large_mean():
    x = r(2, 64) + 1000
    model, feed = one_node("LayerNormalization", [x, fixed(np.ones(64, f32))])
    wide = x.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    assert_same(load(model).evaluate(**feed), [expected.astype(f32)], 1e-3)


def test_spelt_out_log_softmax_keeps_small_log_probabilities():
    f = load("""(float[n] x) => (y) {
        m = ReduceMax(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e) l = Log(s) y = Sub(d, l) }""")
    np.testing.assert_allclose(f.evaluate(f32([5, -15]))["y"], [-np.exp(-20), -20], rtol=1e-6)


def test_a_sum_of_powers_that_other_rows_shift_is_no_log_softmax():
    f = load("""(float[2, 2] x) => (y) <int64[1] last = {1}> {
        m = ReduceMax<keepdims = 0>(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Log(s) }""")
    np.testing.assert_allclose(f.evaluate(f32([[-90, 30], [0, -60]]))["y"], [[30], [-30]], rtol=1e-6)


def test_phase_of_an_empty_bin_is_zero_but_other_zero_over_zero_is_nan():
    f = load("""(float[1, 4, 1] x) => (phase, other, mixed) <int64 re = {0}, int64 im = {1}> {
        s = DFT(x) a = Gather<axis = 2>(s, im) b = Gather<axis = 2>(s, re) q = Div(a, b) phase = Atan(q)
        z = Sub(x, x) zz = Div(z, z) other = Atan(zz)
        both = Concat<axis = 2>(s, z) qq = Div(both, both) mixed = Atan(qq) }""")
    results = f.evaluate(np.ones((1, 4, 1), f32))
    assert not np.asarray(results["phase"]).any() and np.isnan(results["other"]).all()
    assert np.isnan(results["mixed"][..., 2]).all()


@pytest.mark.parametrize(
    ("op", "more", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomUniformLike", {"low": 1.0, "high": 4.0}, 2.5, 3 / 12**0.5),
        ("Bernoulli", {}, 0.25, (0.25 * 0.75) ** 0.5),
    ],
)
def test_random_ops_have_their_moments_and_differ_between_calls(op, more, mean, deviation):
    model, feed = one_node(op, [np.full(20_000, 0.25, f32)], seed=1.0, **more)
    f = load(model)
    first, second = (np.asarray(f.evaluate(**feed)["y0"]) for _ in range(2))
    assert abs(first.mean() - mean) < 0.03 * deviation and abs(first.std() / deviation - 1) < 0.03
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    np.testing.assert_array_equal(load(model).evaluate(**feed)["y0"], first)


def test_multinomial_follows_its_logits():
    model, feed = one_node("Multinomial", [np.log(f32([[0.1, 0.6, 0.3]]))], sample_size=10_000, seed=0.0)
    counts = np.bincount(np.asarray(load(model).evaluate(**feed)["y0"])[0])
    np.testing.assert_allclose(counts / 10_000, [0.1, 0.6, 0.3], atol=0.02)
