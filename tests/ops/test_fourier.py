import numpy as np
import pytest
from programs import assert_within, decomposed, evaluated, sample
from scipy import fft

import canter as ct
from canter import ops

ORACLES = {"FFT": fft.fftn, "IFFT": fft.ifftn, "RFFT": fft.rfftn, "IRFFT": fft.irfftn}


@pytest.mark.parametrize("fft_type", ORACLES)
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("lengths", [(1,), (2,), (7,), (64,), (90,), (263,), (2048,), (4, 9), (5, 1, 6)], ids=str)
def test_any_length_matches_scipy(fft_type, lengths, symbolic):
    last = lengths[-1] // 2 + 1 if fft_type == "IRFFT" else lengths[-1]
    x = sample((3, *lengths[:-1], last), np.float32 if fft_type == "RFFT" else np.complex64)
    expected = ORACLES[fft_type](x.astype(np.result_type(x, float)), lengths, range(1, x.ndim))

    def transform(x):
        last = 2 * (x.shape[-1] - 1) + lengths[-1] % 2 if fft_type == "IRFFT" else x.shape[-1]
        return ops.fft(x, fft_type=fft_type, fft_length=(*x.shape[1:-1], last))

    for run in (evaluated, decomposed):
        assert_within(run(transform, x, symbolic=x.shape * symbolic), expected, 4, abs(expected).max())


@pytest.mark.conformance
def test_one_compile_serves_smooth_and_prime_lengths():
    transform = ct.compile(
        lambda x: (ct.numpy.fft.fft(x), ct.numpy.fft.rfft(x.real)), [ct.InputInfo((2, (1, 64, None)), "complex128")]
    )
    for length in (*range(1, 20), 256, 257, 514, 1000, 1009, 65536, 100003):
        x = sample((2, length), np.complex128)
        for found, expected in zip(transform(x), (fft.fft(x), fft.rfft(x.real))):
            assert_within(np.asarray(found), expected, 8, abs(expected).max())


@pytest.mark.parametrize("symbolic", [(), (0,)])
def test_an_empty_signal_has_no_frequencies(symbolic):
    for run in (evaluated, decomposed):
        x = np.zeros((2, 0))
        assert run(lambda x: ops.fft(x, fft_type="RFFT", fft_length=x.shape[1:]), x, symbolic=symbolic).shape == (2, 0)


def test_twiddles_computed_at_run_time(monkeypatch):
    monkeypatch.setattr("canter.ops.fourier._LARGEST_TABLE", 0)
    x = sample(1200, np.complex128)
    assert_within(decomposed(lambda x: ops.fft(x, fft_type="FFT", fft_length=[1200]), x), fft.fft(x), 4, 100)
