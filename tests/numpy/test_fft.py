import numpy as np
import pytest
from library_checks import Table, assert_close, check_gradient, normal

import canter as ct
import canter.numpy as cnp

REAL, COMPLEX = normal(3, 4, 6), normal(3, 4, 6, dtype=complex)


def case(name, x, *args):
    return lambda x: getattr(cnp.fft, name)(x, *args), lambda x: getattr(np.fft, name)(x, *args), x


CASES = {
    f"{name}{args}": case(name, REAL if name.startswith(("r", "ih")) else COMPLEX, *args)
    for names, options in [
        ("fft ifft rfft irfft hfft ihfft", [(), (5, 0, "ortho"), (3, -1, "forward")]),
        ("fft2 ifft2 rfft2 irfft2", [()]),
        ("fftn ifftn rfftn irfftn", [(), ((4, 3), (2, 0), "ortho")]),
        ("fftshift ifftshift", [(), (0,)]),
    ]
    for name in names.split()
    for args in options
}
TABLE = Table(
    CASES | {"single": case("rfft", REAL.astype(np.float32))}, native=["irfft(5, 0, 'ortho')", "rfft2()", "single"]
)


@pytest.mark.conformance
def test_every_case_compiled():
    TABLE.check_all_compiled()


@pytest.mark.parametrize("name", TABLE.cases)
def test_values(name):
    TABLE.check(name)


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    check_gradient(CASES[name][0], CASES[name][2], oracle=CASES[name][1])


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    assert_close([cnp.fft.fftfreq(n, 0.1), cnp.fft.rfftfreq(n, 2)], [np.fft.fftfreq(n, 0.1), np.fft.rfftfreq(n, 2)])


def test_symbolic_length():
    def filtered(fft, x):
        return fft.fftshift(fft.irfft(fft.rfft(x, norm="ortho") * fft.rfftfreq(x.shape[0]), x.shape[0]))

    f = ct.trace(lambda x: filtered(cnp.fft, x), args=[ct.InputInfo(((1, 8, 64),), ct.float32)])
    for x in normal(7, dtype=np.float32), normal(12, dtype=np.float32):
        assert_close(f.evaluate(x), filtered(np.fft, x))


@pytest.mark.parametrize("args", [("rfft", COMPLEX), ("fft", REAL, 0), ("fft", REAL, 4, 3), ("fft", REAL, 4, 0, "x")])
def test_mistakes_are_errors(args):
    with pytest.raises(ct.CanterError):
        getattr(cnp.fft, args[0])(*args[1:])
