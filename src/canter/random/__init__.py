"""Random numbers from explicit keys, as in `jax.random`. A key is an array of two uint32 words."""

from canter.random.continuous import (
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    multivariate_normal,
    normal,
    orthogonal,
    pareto,
    rayleigh,
    triangular,
    truncated_normal,
    uniform,
    weibull_min,
)
from canter.random.discrete import bernoulli, categorical, choice, geometric, permutation, rademacher, randint
from canter.random.keys import PRNGKey, bits, clone, fold_in, key, key_data, split, wrap_key_data
from canter.random.rejection import beta, binomial, chisquare, dirichlet, f, gamma, loggamma, multinomial, poisson, t
