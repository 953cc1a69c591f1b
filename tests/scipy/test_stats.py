import numpy as np
import pytest
import scipy.stats
from library_checks import Table, assert_close, check_gradient, evaluated, marked, normal

import canter as ct
from canter.scipy import stats

X = np.array([-np.inf, -9, -1.2, 0.4, 0.7, 1.3, 2.1, 3, 8, np.inf])
K = np.array([-1, 0, 1, 2, 2.5, 3, 6, 7, 9.0])
CONTINUOUS, DISCRETE = "logpdf pdf cdf sf logcdf logsf", "logpmf pmf cdf sf"
LAWS = {
    **dict.fromkeys(["norm", "logistic", "cauchy", "laplace"], (f"{CONTINUOUS} ppf isf",)),
    **dict.fromkeys(["uniform", "expon", "gumbel_r"], (f"{CONTINUOUS} ppf",)),
    **dict.fromkeys(["lognorm", "pareto"], (f"{CONTINUOUS} ppf", 1.5)),
    **dict.fromkeys(["t", "gamma", "chi2"], ("logpdf cdf sf", 2.5)),
    "beta": ("logpdf cdf sf", 2.5, 0.7),
    "truncnorm": ("logpdf cdf sf", -0.5, 1.0),
    "vonmises": ("logpdf", 2.0),
    **dict.fromkeys(["bernoulli", "geom", "poisson"], (DISCRETE, 0.3)),
    **dict.fromkeys(["binom", "nbinom"], (DISCRETE, 6.0, 0.3)),
    "betabinom": ("logpmf", 6.0, 2.0, 3.0),
}


def case(name, methods, *shapes):
    place = {"loc": 1} if "pmf" in methods else {"loc": 0.25, "scale": 2.0}
    inside = X[1:-1] if name in ("gamma", "chi2", "vonmises", "gumbel_r") else X  # SciPy gives NaN at infinity

    def call(library):
        return lambda x, q, *shapes: [
            getattr(getattr(library, name), method)(q if method in ("ppf", "isf") else x, *shapes, **place)
            for method in methods.split()
        ]

    x = K if "pmf" in methods else inside
    return call(stats), call(scipy.stats), x, np.array([0.001, 0.3, 0.5, 0.9]), *map(np.float64, shapes)


def joint(name, method, *args):
    return *(getattr(getattr(library, name), method) for library in (stats, scipy.stats)), *args


SIMPLEX = np.array([0.2, 0.5, 0.3])
TABLE = Table(
    {name: case(name, *row) for name, row in LAWS.items()}
    | {
        "multivariate_normal": joint("multivariate_normal", "logpdf", normal(4, 3), SIMPLEX, np.cov(normal(3, 9))),
        "dirichlet": joint("dirichlet", "pdf", SIMPLEX, SIMPLEX + 1),
        "multinomial": joint("multinomial", "pmf", np.array([[1.0, 2, 3], [1, 1, 1]]), np.float64(6), SIMPLEX),
    },
    native=["laplace", "geom"],
)


@pytest.mark.conformance
def test_every_case_compiled():
    TABLE.check_all_compiled(tolerance=1e-9)


@pytest.mark.parametrize("name", marked(TABLE.cases, ["gamma", "t", "truncnorm", "nbinom"]))
def test_values(name):
    TABLE.check(name, eager=name not in ("t", "chi2", "beta", "binom", "nbinom", "poisson"), tolerance=1e-9)


@pytest.mark.parametrize("name", [name for name, row in LAWS.items() if "logpdf" in row[0]])
def test_gradients_with_points_outside_the_support(name):
    def call(library):
        law, methods = getattr(library, name), ["pdf"] + ["cdf"] * (name != "vonmises")
        return lambda *args: [getattr(law, method)(*args) for method in methods]

    check_gradient(call(stats), X[1:-1], *map(np.float64, (*LAWS[name][1:], 0.25, 2)), oracle=call(scipy.stats))


def test_parameters():
    assert_close(stats.gamma.pdf(2, a=3, scale=2), scipy.stats.gamma.pdf(2, a=3, scale=2))
    assert np.isnan(evaluated(lambda x: [stats.norm.pdf(x, 0, -1), stats.poisson.pmf(x, -1)], np.float32(1))).all()
    with pytest.raises(ct.ArgumentError, match="gamma: missing a required argument: 'a'"):
        stats.gamma.pdf(1.0)
