"""The Array API standard's names, and arrays among Python's and NumPy's protocols."""

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp

STANDARD = """
abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh bitwise_and
bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays broadcast_to can_cast
ceil clip complex128 complex64 concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff divide e
empty empty_like equal exp expand_dims expm1 eye fft finfo flip float32 float64 floor floor_divide from_dlpack full
full_like greater greater_equal hypot iinfo imag inf int16 int32 int64 int8 isdtype isfinite isinf isnan less less_equal
linalg linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul matrix_transpose
max maximum mean meshgrid min minimum moveaxis multiply nan negative newaxis nextafter nonzero not_equal ones ones_like
permute_dims pi positive pow prod real reciprocal remainder repeat reshape result_type roll round searchsorted sign
signbit sin sinh sort sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu
trunc uint16 uint32 uint64 uint8 unique_all unique_counts unique_inverse unique_values unstack var vecdot where zeros
zeros_like
"""


def test_the_namespace_has_the_whole_standard():
    x = cnp.ones(2)
    assert x.__array_namespace__() is x.__array_namespace__(api_version=cnp.__array_api_version__) is cnp
    assert [name for name in STANDARD.split() if not hasattr(cnp, name)] == []
    with pytest.raises(ct.InvalidValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.01")


def test_inspection():
    info = cnp.__array_namespace_info__()
    assert info.capabilities()["data-dependent shapes"]
    assert info.default_dtypes()["real floating"] == cnp.float32
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert cnp.ones(2).device in info.devices()


def test_an_array_s_device_serves_to_make_others():
    x = cnp.ones(2)
    assert (cnp.zeros(2, device=x.device) + x.to_device(x.device)).tolist() == [1, 1]
    assert ct.jit(lambda x: x + cnp.arange(2, device=x.device))(x).tolist() == [1, 2]


def test_numpy_s_operands_and_functions_work_on_arrays():
    x = cnp.asarray([3.0, 1.0])
    for result in (np.ones(2, np.float32) + x, np.float32(1) + x, 1 + x, x + [1, 1]):  # noqa: RUF005
        assert isinstance(result, ct.Array) and result.tolist() == [4, 2]
    assert (np.sum(x), np.mean(x), np.argsort(x).tolist(), np.take(x, 1), np.clip(x, 0, 2).tolist()) == (
        4,
        2,
        [1, 0],
        1,
        [2, 1],
    )


def test_python_s_protocols():
    x = cnp.asarray([[1.5, 2.5], [3.5, 4.5]])
    assert 2.5 in x and 9 not in x and x != None  # noqa: E711
    assert [row.tolist() for row in reversed(x)] == [[3.5, 4.5], [1.5, 2.5]]
    assert (round(x).tolist(), [part.tolist() for part in divmod(x[0], 2)]) == ([[2, 2], [4, 4]], [[0, 1], [1.5, 0.5]])
    assert (x.nbytes, x.itemsize, x.tobytes()) == (16, 4, np.asarray(x).tobytes())
    same = x
    same += 1
    assert x[0, 0] == 1.5
