"""Branches, loops, sequences and local functions."""

import numpy as np
import pytest
from onnx_text import assert_same, load, parse, runtime

import canter as ct

x, yes, no = np.arange(1, 7, dtype=np.float32) / 4, np.array(True), np.array(False)
counts = [{"x": x, "n": np.array(n)} for n in (1, 3, 40)]
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'

# Each model, its feeds, and whether it is one program.
MODELS = {
    "branches of different sizes": (
        """(float[k] x, bool c) => (float[?] y) { y = If(c) <
            then_branch = a () => (float[?] p) { p = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[?] q) { one = Constant<value_float = 1.0>() m = Greater(x, one)
                q = Compress(x, m) } > }""",
        [{"x": x, "c": yes}, {"x": x, "c": no}],
        True,
    ),
    "branches of different ranks": (
        """(float[k] x) => (y) <int64 one = {1}> { s = Size(x) c = Equal(s, one) y = If(c) <
            then_branch = a () => (p) { p = Squeeze(x) }, else_branch = b () => (q) { q = Identity(x) } > }""",
        [{"x": x}, {"x": x[:1]}],
        False,
    ),
    "counted loop": (
        """(float[k] x, int64 n) => (float[k] y, float[?, k] all) { y, all = Loop(n, , x) <body = b
            (int64 i, bool c, float[k] s) => (bool d, float[k] t, float[k] row) {
                d = Identity(c) t = Sin(s) row = Mul(t, x) } > }""",
        counts,
        True,
    ),
    "loop with a condition": (
        """(float[k] x, int64 n) => (float[k] y, int64[?] all) <bool go = {1}, float top = {50}> {
            y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[k] s) => (bool d, float[k] t, int64 row) {
                t = Add(s, s) m = ReduceMax<keepdims = 0>(t) d = Less(m, top) row = Identity(i) } > }""",
        counts,
        True,
    ),
    "loop whose state grows": (
        """(float[k] x, int64 n) => (float[?] y, float[?] all) <bool go = {1}, int64 top = {200}> {
            y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t, float row) {
                u = Cos(s) t = Concat<axis = 0>(u, x) z = Size(t) d = Less(z, top)
                row = ReduceSum<keepdims = 0>(t) } > }""",
        counts,
        True,
    ),
    "loop that fills a sequence": (
        """(float[k] x, int64 n) => (float[?] y) { e = SequenceEmpty()
            all = Loop(n, , e) <body = b (int64 i, bool c, seq(float[?]) s) => (bool d, seq(float[?]) t) {
                d = Identity(c) f = Cast<to = 1>(i) u = Mul(x, f) t = SequenceInsert(s, u) } >
            y = ConcatFromSequence<axis = 0>(all) }""",
        counts[:2],
        False,
    ),
    "scan": (
        """(float[j, k] x, float[j] s) => (float[j] y, float[j, k] all) { y, all = Scan(s, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
            body = b (float[j] a, float[j] row) => (float[j] t, float[j] out) { t = Mul(a, row) out = Neg(t) } > }""",
        [{"x": x.reshape(2, 3), "s": x[:2]}, {"x": x.reshape(1, 6), "s": x[:1]}],
        True,
    ),
    "sequences": (
        """(float[k] x, int64 n) => (seq(float[?]) y, float[?] z) <int64 two = {2}> {
            s = SplitToSequence(x, two) y = SequenceErase(s, n) z = SequenceAt(s, n) }""",
        [{"x": x, "n": np.array(-1)}, {"x": x[:3], "n": np.array(0)}],
        False,
    ),
    "local functions": (
        f"""(float[k] x) => (float[k] y) {{ n = Neg(x) y = local.outer<slope = 0.5>(n) }}
        {FUNCTION} outer <slope> (a) => (b) {{ c = local.inner<alpha: float = @slope>(a) b = local.inner(c) }}
        {FUNCTION} inner <alpha: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @alpha>(a) }}""",
        [{"x": x}],
        True,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_onnx_runtime(name):
    text, feeds, is_one_program = MODELS[name]
    f, oracle = load(text), runtime(parse(text))
    assert (type(f) is ct.Function) == is_one_program
    for feed in feeds:
        assert_same(f.evaluate(**feed), oracle(feed))
        assert_same(f(**feed), oracle(feed))


def test_loop_that_never_runs_keeps_its_state():
    for name in ("counted loop", "loop with a condition", "loop whose state grows"):
        y, rows = load(MODELS[name][0]).evaluate(x, 0).values()
        assert_same(y, x)
        assert len(rows) == 0


def test_each_iteration_draws_new_random_numbers():
    f = load("""(int64 n) => (all) { all = Loop(n, ) <body = b (int64 i, bool c) => (bool d, float[2] row) {
        d = Identity(c) row = RandomNormal<shape = [2]>() } > }""")
    assert len(np.unique(f.evaluate(4)["all"])) == 8


GRU = "(float[k] x) => (y) <int64[3] s = {3, 1, 2}> { r = Reshape(x, s) y = GRU<hidden_size = 2>(r, w, w) }"


@pytest.mark.parametrize(
    ("model", "more"),
    [
        (parse(MODELS["counted loop"][0]), {"n": np.array(3)}),
        (parse(MODELS["loop whose state grows"][0]), {"n": np.array(2)}),
        (parse(MODELS["branches of different sizes"][0]), {"c": yes}),
        (parse(GRU, w=np.linspace(-1, 1, 12, dtype=np.float32).reshape(1, 6, 2)), {}),
    ],
)
def test_gradient_matches_finite_differences(model, more):
    f = load(model)

    def total(x):
        return float(np.asarray(f.evaluate(x, **more)["y"]).sum())

    expected = [(total(x + step) - total(x - step)) / 0.02 for step in np.eye(6, dtype=np.float32) * 0.01]
    np.testing.assert_allclose(ct.grad(lambda x: f(x, **more)["y"].sum())(x), expected, atol=2e-3)
