import numpy as np
import pytest
import scipy.signal
from library_checks import Table, check_gradient, normal

import canter as ct

IMAGE, KERNEL = normal(5, 6), normal(2, 3)


def case(name, x, y, **options):
    def call(library):
        return lambda x, y: [getattr(library, name)(x, y, mode, **options) for mode in ("full", "same", "valid")]

    return call(ct.scipy.signal), call(scipy.signal), x, y


TABLE = Table(
    {
        "convolve": case("convolve", IMAGE, KERNEL),
        "convolve, longer second": case("convolve", normal(3), normal(8)),
        "correlate": case("correlate", normal(7, dtype=complex), normal(4, dtype=complex)),
        "fftconvolve": case("fftconvolve", IMAGE, KERNEL),
        "fftconvolve along an axis": case("fftconvolve", IMAGE, KERNEL[:1], axes=1),
        "convolve2d": case("convolve2d", IMAGE, KERNEL, boundary="symm"),
        "correlate2d": case("correlate2d", IMAGE, KERNEL, fillvalue=2),
    },
    native=["convolve"],
)


@pytest.mark.conformance
def test_every_case_compiled():
    TABLE.check_all_compiled()


@pytest.mark.parametrize("name", TABLE.cases)
def test_values_and_gradients(name):
    TABLE.check(name)
    function, oracle, *args = TABLE.cases[name]
    check_gradient(function, *args, oracle=oracle)


def test_valid_mode_needs_one_array_to_contain_the_other():
    with pytest.raises(ct.ShapeError, match="must contain"):
        ct.scipy.signal.convolve(np.ones((2, 3)), np.ones((3, 2)), "valid")
