import errno

import pytest

import canter as ct
from canter.errors import reporting


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".mlirbc", ".canter"])
def test_a_missing_model_is_a_file_not_found_error(tmp_path, suffix):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        ct.load(tmp_path / f"absent{suffix}")
    assert isinstance(caught.value, ct.FileError)


@pytest.mark.parametrize("number", [errno.ENOENT, errno.EACCES, errno.ENOSPC])
def test_the_systems_error_keeps_its_class_and_number(number):
    original = OSError(number, "cause")
    with pytest.raises(ct.FileError, match="cannot read 'x': cause") as caught, reporting("read", "x"):
        raise original
    assert isinstance(caught.value, type(original)) and caught.value.errno == number
