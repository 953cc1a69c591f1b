"""`fft`."""

from __future__ import annotations

import numpy as np

from canter import dtypes
from canter.errors import DTypeError, ShapeError
from canter.ops.constraints import of_kind, require, same_shape, valid_shape
from canter.ops.definition import define, evaluates
from canter.program import Shape, Size, TensorType, sizes

_ON_ARRAYS = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


def _half(length: Size) -> Size:
    """How many frequencies of a real signal are kept."""
    return sizes.minimum(length, length // 2 + 1)


@define("fft")
def fft(x: TensorType, *, fft_type: str, fft_length: Shape) -> TensorType:
    """The Fourier transform of the last one to three dimensions: `FFT`, `IFFT`, `RFFT` or `IRFFT`."""
    require(fft_type in _ON_ARRAYS, f"unknown fft_type {fft_type!r}")
    count = len(valid_shape(fft_length))
    require(1 <= count <= min(3, x.rank), f"cannot transform {count} dimensions of {x}", ShapeError)
    batch, halved = x.shape[:-count], (*fft_length[:-1], _half(fft_length[-1]))
    same_shape(x.shape[-count:], halved if fft_type == "IRFFT" else fft_length, "the last dimensions and fft_length")
    if fft_type == "RFFT":
        require(x.dtype in (dtypes.float32, dtypes.float64), f"RFFT takes float32 or float64, not {x}", DTypeError)
        return TensorType(batch + halved, np.result_type(x.dtype, np.complex64))
    of_kind(x, dtypes.COMPLEX)
    return TensorType(batch + fft_length, dtypes.real_part(x.dtype)) if fft_type == "IRFFT" else x


@evaluates(fft)
def _fft(x: np.ndarray, *, fft_type: str, fft_length: tuple[int, ...]) -> np.ndarray:
    if 0 in fft_length:
        last = _half(fft_length[-1]) if fft_type == "RFFT" else fft_length[-1]
        return np.zeros((*x.shape[:-1], last))
    wide = x.astype(np.result_type(x.dtype, np.float64), copy=False)
    return _ON_ARRAYS[fft_type](wide, fft_length, range(-len(fft_length), 0))
