import numpy as np
import pytest
import scipy.special
from library_checks import Table, assert_close, check_gradient, evaluated, normal

from canter.scipy import special

LINE = np.array([-24.6, -7.5, -2.3, -0.4, 0.01, 0.6, 1.7, 2.9, 3.2, 11.5, 12.5, 19.5, 20.5, 25])
POSITIVE = np.array([0.01, 0.2, 0.9, 1, 1.3, 2, 2.9, 3.2, 7, 11.5, 19, 40, 90, 150])
UNIT = np.array([1e-3, 0.01, 0.019, 0.021, 0.1, 0.2, 0.3, 0.45, 0.5, 0.6, 0.8, 0.9, 0.99, 0.999])
ARGUMENTS = {
    "erf erfc erfcx expit gammaln gamma gammasgn digamma psi ndtr log_ndtr i0 i0e i1 i1e": (LINE,),
    "erfinv logit ndtri entr": (UNIT,),
    "factorial exp1": (POSITIVE,),
    "betaln beta xlogy xlog1py rel_entr kl_div poch": (POSITIVE, UNIT * 5),
    "gammainc gammaincc": (POSITIVE[:, None], POSITIVE),
    "betainc": (POSITIVE[:, None, None], POSITIVE[::3, None], UNIT),
    "comb": (POSITIVE + 5, UNIT * 4),
    "softmax log_softmax logsumexp": (normal(3, 4),),
}
SMOOTH = {
    name: (getattr(special, name), getattr(scipy.special, name), *args)
    for names, args in ARGUMENTS.items()
    for name in names.split()
}


def case(call, *args):
    return lambda *xs: call(special, *xs), lambda *xs: call(scipy.special, *xs), *args


SMOOTH |= {
    "polygamma": case(lambda s, x: s.polygamma(2, x), POSITIVE),
    "zeta": case(lambda s, q: s.zeta(2.5, q), POSITIVE),
    "multigammaln": case(lambda s, x: s.multigammaln(x, 3), POSITIVE + 1),
    "signed logsumexp": case(lambda s, a, b: s.logsumexp(a, 1, b, True, True), normal(3, 4), normal(4)),
}
TABLE = Table(SMOOTH, native=["gammaincc", "betainc", "log_ndtr", "logsumexp"])


@pytest.mark.conformance
def test_every_case_compiled():
    TABLE.check_all_compiled(tolerance=1e-9, absolute=1e-300)


@pytest.mark.parametrize("name", TABLE.cases)
def test_values(name):
    TABLE.check(name, tolerance=1e-9, absolute=1e-300)


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients(name):
    function, oracle, *args = SMOOTH[name]
    check_gradient(function, *args, oracle=oracle, step=1e-7)


EDGES = np.array([0, 1, -1, np.inf, np.nan])
EXTREMES = {
    "ndtri": (np.array([0, 1, -1, 2, 1e-300, 1e-20]),),
    "log_ndtr": (np.array([-np.inf, -1e4, 30, np.inf]),),
    "gammainc": (EDGES[:, None], EDGES),
    "gammaincc": (np.array([1e5, 1e5, 1e-8, 3]), np.array([1e5, 1.01e5, 1.5, 600])),
    "betainc": (np.array([2, 1e4])[:, None], np.array([1e4]), np.array([0, 0.499, 1, 2, np.nan])),
    "xlogy": (EDGES[:, None], EDGES[[0, 1, 4]]),
    "rel_entr": (EDGES[:3, None], EDGES[:3]),
    "gamma": (np.array([0, -0.0, -1, 200]),),
    "logsumexp": (np.full(3, -np.inf),),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extremes(name):
    args = EXTREMES[name]
    assert_close(evaluated(getattr(special, name), *args), getattr(scipy.special, name)(*args), 1e-6, 1e-300)
