import itertools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from programs import ALL_DTYPES

from canter import dtypes
from canter.errors import CanterError


def test_there_are_32_number_types():
    assert len(set(ALL_DTYPES)) == 32


@pytest.mark.parametrize("row", dtypes.TABLE, ids=lambda row: row.name)
def test_every_spelling_leads_back_to_its_row(row):
    assert dtypes.info(row.name) is dtypes.info(row.numpy) is dtypes.info(row) is row
    for column in ("onnx", "stablehlo", "dlpack", "safetensors"):
        if (key := getattr(row, column)) is not None:
            assert getattr(dtypes, f"from_{column}")(key) is row
    if row.onnx is not None:
        assert onnx.helper.tensor_dtype_to_np_dtype(row.onnx) == row.numpy


@pytest.mark.parametrize(("name", "itemsize"), [("int4", 0.5), ("float6_e2m3fn", 0.75), ("bool", 1), ("complex64", 8)])
def test_itemsize_counts_packed_bytes(name, itemsize):
    assert dtypes.info(name).itemsize == itemsize


@pytest.mark.parametrize(("given", "name"), [(">f4", "float32"), (np.int16, "int16"), ("U3", "string"), (bool, "bool")])
def test_other_spellings_are_understood(given, name):
    assert dtypes.info(given).name == name


@pytest.mark.parametrize("unknown", ["float7", None, np.longdouble, "datetime64[s]", [1], 3])
def test_an_unknown_type_is_a_type_error(unknown):
    with pytest.raises(TypeError, match="not an element type") as caught:
        dtypes.info(unknown)
    assert isinstance(caught.value, CanterError)


def test_promotion_follows_jax():
    ordinary = [dtype for dtype in ALL_DTYPES if dtype.isbuiltin == 1 or dtype == dtypes.bfloat16]
    with jax.enable_x64(True):
        for a, b in itertools.product(ordinary, repeat=2):
            assert dtypes.promote((a, False), (b, False))[0] == jnp.promote_types(a, b), (a, b)


@pytest.mark.parametrize(
    ("strong", "weak", "expected"),
    [
        ("int8", "int32", ("int8", False)),
        ("int8", "float32", ("float32", True)),
        ("float8_e4m3fn", "float32", ("float8_e4m3fn", False)),
        ("bool", "int32", ("int32", True)),
        ("float64", "complex64", ("complex128", False)),
    ],
)
def test_weak_values_take_the_other_type(strong, weak, expected):
    dtype, is_weak = dtypes.promote((dtypes.canonical(strong), False), (dtypes.canonical(weak), True))
    assert (dtypes.name(dtype), is_weak) == expected


def test_narrow_types_do_not_promote():
    with pytest.raises(TypeError, match="no common type"):
        dtypes.promote((dtypes.canonical("int4"), False), (dtypes.int8, False))


def test_default_bits_apply_within_their_block():
    with dtypes.default_bits(64):
        assert dtypes.canonical(float) == np.float64
    assert dtypes.canonical(float) == np.float32


@pytest.mark.parametrize(
    ("name", "limits"),
    [("int1", (-1, 0)), ("uint4", (0, 15)), ("float8_e4m3fn", (-448, 448)), ("float8_e5m2", (-np.inf, np.inf))],
)
def test_limits(name, limits):
    assert dtypes.limits(dtypes.canonical(name)) == limits
