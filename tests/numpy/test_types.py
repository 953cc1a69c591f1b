"""Promotion, weak scalars, the 32 element types, and making arrays from Python's and NumPy's objects."""

import array
import itertools
import zipfile

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp
from canter import dtypes

ALL = [row.numpy for row in dtypes.TABLE if row.name != "string"]
USUAL = "bool uint8 uint32 uint64 int8 int32 int64 bfloat16 float16 float32 float64 complex64".split()  # noqa: SIM905


def test_promotion_is_that_of_jax():
    import jax

    with jax.enable_x64(True), ct.default_bits(64):
        for a, b in itertools.product([*USUAL, int, float, complex], repeat=2):
            x, y = (kind(1) if isinstance(kind, type) else cnp.ones(2, kind) for kind in (a, b))
            wanted = jax.numpy.result_type(a, b)
            assert cnp.multiply(x, y).dtype == cnp.result_type(x, y) == cnp.promote_types(a, b) == wanted, (a, b)


@pytest.mark.parametrize("run", [lambda f: f, ct.jit], ids=["eager", "jit"])
def test_numbers_and_sizes_go_straight_to_the_promoted_type(run):
    def function(wide, big, half):
        return wide + 0.1, big + 2**40, half * cnp.sqrt(2), half / half.shape[0], cnp.asarray(2.0) * 3, cnp.sum(2.0)

    results = run(function)(cnp.zeros(2, "float64"), cnp.zeros(2, "int64"), cnp.ones(2, "bfloat16"))
    assert (results[0][0].item(), results[1][0].item()) == (0.1, 2**40)
    assert [x.dtype.name for x in results] == ["float64", "int64", "bfloat16", "bfloat16", "float32", "float32"]
    assert [x.weak_type for x in results] == [False, False, False, False, True, False]


@pytest.mark.parametrize("bits", [32, 64])
def test_default_bits_sets_the_width_of_new_arrays(bits):
    with ct.default_bits(bits):
        integers = [cnp.arange(2), cnp.asarray([1]), cnp.argmax(cnp.ones(2)), cnp.ones(2, bool).sum(), cnp.int_(1)]
        floats = [cnp.zeros(2), cnp.asarray([0.5]), cnp.linspace(0, 1), cnp.eye(2), cnp.arange(2) / 2, cnp.sin(1)]
    assert {x.dtype.name for x in integers} == {f"int{bits}"}
    assert {x.dtype.name for x in floats} == {f"float{bits}"}


def test_every_type_computes_eagerly_and_compiled():
    def function(x):
        results = [x * x[::-1], cnp.maximum(x, x[1]), cnp.where(x == x[0], x, x[1]), cnp.sort(x), x.max(), abs(x)]
        return [*results, x.at[0].set(x[1]), x[np.array([1, 0])], cnp.stack([x, x]).T, x[:1] @ x[:1], x.argmax()]

    given = [np.array({"int1": [-1, 0], "float8_e8m0fnu": [1, 0.5]}.get(t.name, [1, 0])).astype(t) for t in ALL]
    compiled = ct.jit(lambda arrays: [function(x) for x in arrays])(given)
    for x, together in zip(given, compiled):
        a, b = x.astype(np.complex64).real
        square = a if x.dtype.name == "int1" else a * a  # 1 wraps to -1
        high, low = max(a, b), min(a, b)
        wanted = [[a * b] * 2, [high, b], [a, b], [low, high], high, [a, b], [b, b], [b, a], [[a, a], [b, b]], square]
        for results in (function(cnp.asarray(x)), together):
            assert {each.dtype for each in results[:-1]} == {x.dtype, dtypes.real_part(x.dtype)}
            assert [each.tolist() for each in results] == [*wanted, int(b > a)], x.dtype


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e5m2"])
def test_narrow_floats_accumulate_in_float32(dtype):
    x = cnp.ones(8192, dtype)
    assert [each.item() for each in (x.sum(), x.cumsum()[-1], x @ x, x.mean(), x.var())] == [8192, 8192, 8192, 1, 0]
    assert cnp.full(100_000, 2, dtype).mean().item() == 2


def test_powers_of_the_base_have_whole_logarithms():
    for dtype in ("float32", "float64"):
        twos, tens = np.arange(-120, 121).astype(dtype), np.arange(11).astype(dtype)
        for run in (lambda f: f, ct.jit):
            assert run(cnp.exp2)(twos).tolist() == np.exp2(twos).tolist()
            assert run(cnp.log2)(np.exp2(twos)).tolist() == twos.tolist()
            assert run(cnp.log10)(np.array([10**n for n in range(11)], dtype)).tolist() == tens.tolist()


def test_large_arrays_go_through_a_formula_in_pieces():
    x = np.linspace(-9, 9, 3 * 50_001).reshape(3, -1)
    np.testing.assert_allclose(cnp.sinc(x), np.sinc(x), atol=1e-15)
    for y in x.round(3), x[0], 2.0:
        np.testing.assert_array_equal(cnp.isclose(x, y, 1e-4), np.isclose(x, y, 1e-4))


def test_float64_formulas_keep_float64_accuracy():
    x = np.linspace(0.01, 60, 500)
    for name in ("exp2", "log2", "log10", "i0"):
        np.testing.assert_allclose(ct.jit(getattr(cnp, name))(x), getattr(np, name)(x), rtol=3e-15, err_msg=name)


@pytest.mark.parametrize(
    ("given", "dtype", "values"),
    [
        ([1, 2.5, True], "float32", [1, 2.5, 1]),
        (((1, 2), range(2)), "int32", [[1, 2], [0, 1]]),
        ([], "float32", []),
        ([1j, 2], "complex64", [1j, 2]),
        ([np.float16(1), 2.5], "float16", [1, 2.5]),
        ([cnp.bfloat16(1), 2], "bfloat16", [1, 2]),
        ([np.arange(2), [2, 3]], "int64", [[0, 1], [2, 3]]),
        (np.array([[1, 2], [3, 4]], ">i2", order="F"), "int16", [[1, 2], [3, 4]]),
        (array.array("d", [0.1]), "float64", [0.1]),
    ],
)
def test_asarray(given, dtype, values):
    result = cnp.asarray(given)
    assert (result.dtype.name, result.tolist()) == (dtype, values)


def test_floats_become_integers_by_saturating():
    for given in ([np.nan, 1e20, -1e20], np.array([np.nan, 1e20, -1e20])):
        assert cnp.asarray(given, cnp.int32).tolist() == [0, 2**31 - 1, -(2**31)]


def test_asarray_copies_into_aligned_memory():
    source = np.zeros(5001, np.float32)[1:]
    x = cnp.asarray(source)
    source[0] = 1
    assert x[0] == 0
    assert np.asarray(x).ctypes.data % 64 == np.asarray(cnp.zeros(5000)).ctypes.data % 64 == 0


def test_questions_about_types():
    assert cnp.float32 == np.float32 == cnp.ones(1).dtype == cnp.float32 != None  # noqa: E711
    assert np.zeros(1, cnp.bfloat16).dtype == ct.bfloat16 in {cnp.bfloat16}
    assert cnp.issubdtype(cnp.bfloat16, cnp.floating) and cnp.issubdtype(cnp.floating, cnp.number)
    assert cnp.issubdtype(int, cnp.integer) and not cnp.issubdtype(cnp.int4, cnp.int8)
    assert cnp.isdtype(cnp.uint4, ("bool", "integral")) and not cnp.isdtype(cnp.bool, "numeric")
    assert cnp.can_cast(cnp.int8, cnp.int16) and not cnp.can_cast(cnp.ones(1), cnp.float16)
    assert (cnp.finfo(cnp.bfloat16).eps, cnp.iinfo(cnp.ones(1, cnp.int4)).max) == (2**-7, 7)
    assert cnp.iscomplexobj(1j) and cnp.isrealobj([1.0])
    assert cnp.isscalar(cnp.ones(())) and not cnp.isscalar([1])
    assert cnp.iterable(cnp.ones(1)) and not cnp.iterable(cnp.ones(()))


def test_arrays_from_buffers_text_and_files(tmp_path):
    assert cnp.frombuffer(b"\1\0\2\0", cnp.int16).tolist() == cnp.fromiter(iter([1, 2]), int).tolist() == [1, 2]
    assert cnp.fromstring("1, 2", sep=",").tolist() == cnp.from_dlpack(np.arange(1, 3)).tolist() == [1, 2]
    x = cnp.asarray([1.5, 2], cnp.bfloat16)
    cnp.save(tmp_path / "x.npy", x)
    cnp.savez(tmp_path / "x.npz", x=x)
    for loaded in (cnp.load(tmp_path / "x.npy"), cnp.load(tmp_path / "x.npz")["x"]):
        assert (loaded.dtype, loaded.tolist()) == (x.dtype, [1.5, 2])
    assert (cnp.array_str(cnp.arange(2)), cnp.array_repr(cnp.arange(2))) == ("[0 1]", "array([0, 1], dtype=int32)")
    (tmp_path / "bad.npy").write_text("not an array")
    with zipfile.ZipFile(tmp_path / "bad.npz", "w") as archive:
        archive.writestr("notes.txt", "not an array")
    for name in "bad.npy", "bad.npz":
        with pytest.raises(ct.FormatError):
            cnp.load(tmp_path / name)
    for use in cnp.load, lambda path: cnp.save(path, x), lambda path: cnp.savez(path, x=x):
        with pytest.raises(FileNotFoundError, match="absent") as caught:
            use(tmp_path / "absent" / "x.npy")
        assert isinstance(caught.value, ct.FileError)
