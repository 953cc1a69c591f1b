"""Densities and CDFs of the usual distributions, with SciPy's parameters: the shapes, then `loc` and `scale`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import canter.numpy as cnp
from canter import nn
from canter.core import Array
from canter.errors import ArgumentError, ShapeError, UnsupportedError
from canter.numpy.conversion import promote
from canter.scipy import special
from canter.scipy.linalg import solve_triangular
from canter.scipy.special import betainc, betaln, gammainc, gammaincc, gammaln, xlog1py, xlogy

Formula = Callable[..., Array]
_LOG_TAU = math.log(math.tau)


def _positive(*shapes: Array) -> Any:
    return math.prod([shape > 0 for shape in shapes], start=True)


@dataclass(frozen=True, repr=False)
class _Distribution:
    """Formulas for the standard form, each a function of `x` and the shape parameters. They see only its support."""

    _name: str
    _log_density: Formula
    _cdf: Formula | None = None
    _sf: Formula | None = None
    _ppf: Formula | None = None
    _support: Callable[..., tuple[Any, Any]] = lambda *_: (-math.inf, math.inf)
    _valid: Callable[..., Any] = _positive
    _logcdf: Formula | None = None
    _logsf: Formula | None = None

    _placement = (("loc", 0), ("scale", 1))

    def __repr__(self) -> str:
        return f"<the {self._name} distribution>"

    def _bound(self, x: Any, args: Any, kwargs: Any) -> list[Any]:
        """`x`, the shapes, `loc` and `scale`, as arrays of one type."""
        shapes = [*inspect.signature(self._log_density).parameters.values()][1:]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        placement = [inspect.Parameter(name, kind, default=default) for name, default in self._placement]
        try:
            bound = inspect.Signature(shapes + placement).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self._name}: {error}") from None
        bound.apply_defaults()
        return [*promote(x, *(bound.arguments | {"scale": bound.arguments.get("scale", 1)}).values(), inexact=True)]

    def _given(self, formula: Formula | None, what: str) -> Formula:
        if formula is None:
            raise UnsupportedError(f"the {self._name} distribution has no {what}")
        return formula

    def _checked(self, value: Array, shapes: list[Array], scale: Array) -> Array:
        return cnp.where(cnp.logical_and(self._valid(*shapes), scale > 0), value, cnp.nan)

    def _log_density_at(self, x: Any, args: Any, kwargs: Any) -> Array:
        x, *shapes, loc, scale = self._bound(x, args, kwargs)
        z, (low, high) = (x - loc) / scale, self._support(*shapes)
        is_outside = (z < low) | (z > high) | cnp.isinf(z) | (z != self._rounded(z)) & ~cnp.isnan(z)
        value = self._log_density(cnp.where(is_outside, _within(low, high), z), *shapes) - cnp.log(scale)
        return self._checked(cnp.where(is_outside, -math.inf, value), shapes, scale)

    def _rounded(self, z: Array) -> Array:
        return z

    def _tail(self, formula: Formula, ends: tuple[float, float], x: Any, args: Any, kwargs: Any) -> Array:
        x, *shapes, loc, scale = self._bound(x, args, kwargs)
        z, (low, high) = self._rounded((x - loc) / scale), self._support(*shapes)
        is_below, is_above = (z < low) | (z == -math.inf), z >= high
        value = formula(cnp.where(is_below | is_above, _within(low, high), z), *shapes)
        return self._checked(cnp.where(is_below, ends[0], cnp.where(is_above, ends[1], value)), shapes, scale)

    def cdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of a value up to `x`."""
        return self._tail(self._given(self._cdf, "cdf"), (0, 1), x, args, kwargs)

    def sf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of a value above `x`."""
        return self._tail(self._given(self._sf, "sf"), (1, 0), x, args, kwargs)

    def logcdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of `cdf`."""
        if self._logcdf is None:
            return cnp.log(self.cdf(x, *args, **kwargs))
        return self._tail(self._logcdf, (-math.inf, 0), x, args, kwargs)

    def logsf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of `sf`."""
        if self._logsf is None:
            return cnp.log(self.sf(x, *args, **kwargs))
        return self._tail(self._logsf, (0, -math.inf), x, args, kwargs)

    def ppf(self, q: Any, *args: Any, **kwargs: Any) -> Array:
        """The inverse of `cdf`, for the distributions where it has a closed form."""
        q, *shapes, loc, scale = self._bound(q, args, kwargs)
        value = self._given(self._ppf, "ppf")(q, *shapes) * scale + loc
        return self._checked(cnp.where((q >= 0) & (q <= 1), value, cnp.nan), shapes, scale)


def _within(low: Any, high: Any) -> Any:
    """A point of the support, put in place of those outside it so that they add no NaN to gradients."""
    return cnp.where(cnp.isinf(high), cnp.maximum(low, 0) + 1, cnp.where(cnp.isinf(low), high - 1, (low + high) / 2))


class Continuous(_Distribution):
    """A distribution of real numbers."""

    def logpdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of the density."""
        return self._log_density_at(x, args, kwargs)

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The density."""
        return cnp.exp(self.logpdf(x, *args, **kwargs))


class Symmetric(Continuous):
    """A distribution of real numbers that is symmetric about `loc`."""

    def __init__(
        self, name: str, log_density: Formula, cdf: Formula, ppf: Formula | None = None, logcdf: Formula | None = None
    ) -> None:
        logsf = logcdf and (lambda x, *shapes: logcdf(-x, *shapes))
        super().__init__(name, log_density, cdf, lambda x, *shapes: cdf(-x, *shapes), ppf, _logcdf=logcdf, _logsf=logsf)

    def isf(self, q: Any, *args: Any, **kwargs: Any) -> Array:
        """The inverse of `sf`."""
        return 2 * self._bound(q, args, kwargs)[-2] - self.ppf(q, *args, **kwargs)


class Discrete(_Distribution):
    """A distribution of whole numbers."""

    _placement = (("loc", 0),)  # type: ignore[assignment]

    def _rounded(self, z: Array) -> Array:
        return cnp.floor(z)

    def logpmf(self, k: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of the probability of `k`."""
        return self._log_density_at(k, args, kwargs)

    def pmf(self, k: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of `k`."""
        return cnp.exp(self.logpmf(k, *args, **kwargs))


def _from(low: float, high: float = math.inf) -> Callable[..., tuple[float, float]]:
    return lambda *_: (low, high)


def _laplace_logcdf(x: Array) -> Array:
    return cnp.where(x < 0, x - math.log(2), cnp.log1p(-cnp.exp(-cnp.where(x < 0, 0, x)) / 2))


def _t_cdf(x: Array, df: Array) -> Array:
    def wide(x: Array, df: Array) -> Array:
        is_central = abs(x) < 1e-5  # where the square loses the slope
        tail = betainc(df / 2, 0.5, df / (df + cnp.where(is_central, 1, x * x))) / 2
        slope = cnp.exp(-betaln(df / 2, 0.5)) / cnp.sqrt(df)
        return cnp.where(is_central, 0.5 + slope * x, cnp.where(x < 0, tail, 1 - tail))

    return special.in_float64(wide, x, df)


def _log_normal_mass(a: Array, b: Array) -> Array:
    """The logarithm of the standard normal probability from `a` to `b`, taken in the tail where it is exact."""
    low, high = cnp.where(a > 0, -b, a), cnp.where(a > 0, -a, b)
    is_open, top = low == -math.inf, special.log_ndtr(cnp.minimum(high, 40))
    return top + cnp.log1p(-cnp.where(is_open, 0, cnp.exp(special.log_ndtr(cnp.where(is_open, -40, low)) - top)))


def _log_choose(n: Array, k: Array) -> Array:
    return -cnp.log1p(n) - betaln(n - k + 1, k + 1)


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


norm = Symmetric("norm", lambda x: -(x * x + _LOG_TAU) / 2, special.ndtr, special.ndtri, special.log_ndtr)
logistic = Symmetric("logistic", lambda x: -x - 2 * nn.softplus(-x), special.expit, special.logit, nn.log_sigmoid)
cauchy = Symmetric(
    "cauchy",
    lambda x: -cnp.log1p(x * x) - math.log(math.pi),
    lambda x: cnp.arctan2(1, -x) / math.pi,
    lambda q: cnp.sign(q - 0.5) / cnp.tan(math.pi * cnp.minimum(q, 1 - q)),
)
laplace = Symmetric(
    "laplace",
    lambda x: -abs(x) - math.log(2),
    lambda x: cnp.exp(_laplace_logcdf(x)),
    lambda q: cnp.where(q < 0.5, cnp.log(2 * q), -cnp.log(2 - 2 * q)),
    _laplace_logcdf,
)
t = Symmetric("t", lambda x, df: -xlog1py((df + 1) / 2, x * x / df) - betaln(df / 2, 0.5) - cnp.log(df) / 2, _t_cdf)
uniform = Continuous("uniform", lambda x: 0 * x, lambda x: x, lambda x: 1 - x, lambda q: q, _from(0, 1))
expon = Continuous(
    "expon",
    lambda x: -x,
    lambda x: -cnp.expm1(-x),
    lambda x: cnp.exp(-x),
    lambda q: -cnp.log1p(-q),
    _from(0),
    _logsf=lambda x: -x,
)
gamma = Continuous(
    "gamma",
    lambda x, a: xlogy(a - 1, x) - x - gammaln(a),
    lambda x, a: gammainc(a, x),
    lambda x, a: gammaincc(a, x),
    _support=_from(0),
)
chi2 = Continuous(
    "chi2",
    lambda x, df: xlogy(df / 2 - 1, x / 2) - x / 2 - gammaln(df / 2) - math.log(2),
    lambda x, df: gammainc(df / 2, x / 2),
    lambda x, df: gammaincc(df / 2, x / 2),
    _support=_from(0),
)
beta = Continuous(
    "beta",
    lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
    lambda x, a, b: betainc(a, b, x),
    lambda x, a, b: betainc(b, a, 1 - x),
    _support=_from(0, 1),
)
lognorm = Continuous(
    "lognorm",
    lambda x, s: cnp.where(x == 0, -math.inf, norm.logpdf(cnp.log(x), 0, s) - cnp.log(x)),
    lambda x, s: special.ndtr(cnp.log(x) / s),
    lambda x, s: special.ndtr(-cnp.log(x) / s),
    lambda q, s: cnp.exp(s * special.ndtri(q)),
    _from(0),
)
pareto = Continuous(
    "pareto",
    lambda x, b: cnp.log(b) - (b + 1) * cnp.log(x),
    lambda x, b: -cnp.expm1(-b * cnp.log(x)),
    lambda x, b: x**-b,
    lambda q, b: (1 - q) ** (-1 / b),
    _from(1),
)
gumbel_r = Continuous(
    "gumbel_r",
    lambda x: -x - cnp.exp(-x),
    lambda x: cnp.exp(-cnp.exp(-x)),
    lambda x: -cnp.expm1(-cnp.exp(-x)),
    lambda q: -cnp.log(-cnp.log(q)),
    _logcdf=lambda x: -cnp.exp(-x),
)
truncnorm = Continuous(
    "truncnorm",
    lambda x, a, b: -(x * x + _LOG_TAU) / 2 - _log_normal_mass(a, b),
    lambda x, a, b: cnp.exp(_log_normal_mass(a, x) - _log_normal_mass(a, b)),
    lambda x, a, b: cnp.exp(_log_normal_mass(x, b) - _log_normal_mass(a, b)),
    _support=lambda a, b: (a, b),
    _valid=lambda a, b: a < b,
)
vonmises = Continuous(
    "vonmises",
    lambda x, kappa: kappa * (cnp.cos(x) - 1) - cnp.log(special.i0e(kappa)) - _LOG_TAU,
    _valid=lambda kappa: kappa >= 0,
)
bernoulli = Discrete(
    "bernoulli",
    lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
    lambda k, p: 1 - p + 0 * k,
    lambda k, p: p + 0 * k,
    _support=_from(0, 1),
    _valid=_is_probability,
)
binom = Discrete(
    "binom",
    lambda k, n, p: _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
    lambda k, n, p: betainc(n - k, k + 1, 1 - p),
    lambda k, n, p: betainc(k + 1, n - k, p),
    _support=lambda n, p: (0, n),
    _valid=lambda n, p: (n >= 0) & _is_probability(p),
)
nbinom = Discrete(
    "nbinom",
    lambda k, n, p: xlogy(n, p) + xlog1py(k, -p) - cnp.log(n + k) - betaln(n, k + 1),
    lambda k, n, p: betainc(n, k + 1, p),
    lambda k, n, p: betainc(k + 1, n, 1 - p),
    _support=_from(0),
    _valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
)
betabinom = Discrete(
    "betabinom",
    lambda k, n, a, b: _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
    _support=lambda n, a, b: (0, n),
    _valid=lambda n, a, b: (n >= 0) & (a > 0) & (b > 0),
)
poisson = Discrete(
    "poisson",
    lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
    lambda k, mu: gammaincc(k + 1, mu),
    lambda k, mu: gammainc(k + 1, mu),
    _support=_from(0),
    _valid=lambda mu: mu >= 0,
)
geom = Discrete(
    "geom",
    lambda k, p: xlog1py(k - 1, -p) + cnp.log(p),
    lambda k, p: -cnp.expm1(xlog1py(k, -p)),
    lambda k, p: cnp.exp(xlog1py(k, -p)),
    _support=_from(1),
    _valid=lambda p: (p > 0) & (p <= 1),
)


class _Multivariate:
    """A distribution of vectors."""

    def __init__(self, log_density: Formula, is_discrete: bool = False) -> None:
        def density(*args: Any, **kwargs: Any) -> Array:
            """The exponential of the log density, with the same arguments."""
            return cnp.exp(log_density(*args, **kwargs))

        name = "pmf" if is_discrete else "pdf"
        vars(self).update({name: density, f"log{name}": log_density})


def _normal_log_density(x: Any, mean: Any, cov: Any) -> Array:
    """The log density of vectors along the last axis. `cov` is a scalar or a batch of matrices."""
    x, mean, cov = promote(x, mean, cov, inexact=True)
    if not cov.ndim:
        return norm.logpdf(x, mean, cnp.sqrt(cov)).sum(-1 if mean.ndim else ())
    if not mean.ndim:
        raise ShapeError(f"a covariance of {cov.type} needs a vector as the mean")
    factor = cnp.linalg.cholesky(cov)
    white = solve_triangular(factor, (x - mean)[..., None], lower=True)[..., 0]
    return -cnp.sum((white * white + _LOG_TAU) / 2 + cnp.log(cnp.linalg.diagonal(factor)), -1)


def _dirichlet_log_density(x: Any, alpha: Any) -> Array:
    """The log density of points of the simplex along the first axis. Their last coordinate may be left out."""
    x, alpha = promote(x, alpha, inexact=True)
    if x.sizes[0] != alpha.sizes[0]:
        x = cnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    x = cnp.moveaxis(x, 0, -1)
    value = xlogy(alpha - 1, x).sum(-1) + gammaln(alpha.sum()) - gammaln(alpha).sum()
    return cnp.where((x < 0).any(-1) | (abs(x.sum(-1) - 1) > 1e-6), -math.inf, value)


def _multinomial_log_mass(x: Any, n: Any, p: Any) -> Array:
    """The log probability of counts along the last axis, in `n` trials."""
    x, n, p = promote(x, n, p, inexact=True)
    return cnp.where(x.sum(-1) == n, gammaln(n + 1) + cnp.sum(xlogy(x, p) - gammaln(x + 1), -1), -math.inf)


multivariate_normal = _Multivariate(_normal_log_density)
dirichlet = _Multivariate(_dirichlet_log_density)
multinomial = _Multivariate(_multinomial_log_mass, is_discrete=True)
