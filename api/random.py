"""Random numbers, with the names of NumPy's Generator. Eager and compiled code draw the same."""

from gradmaker.ops import porting as _porting
from gradmaker.ops.distributions.choosing import categorical, choice, permutation, permuted, shuffle
from gradmaker.ops.distributions.continuous import (
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    normal,
    pareto,
    rayleigh,
    standard_cauchy,
    standard_exponential,
    standard_normal,
    triangular,
    uniform,
    weibull,
)
from gradmaker.ops.distributions.discrete import binomial, geometric, integers, multinomial, poisson
from gradmaker.ops.distributions.gammas import beta, chisquare, dirichlet, gamma, standard_gamma, standard_t
from gradmaker.ops.distributions.multivariate import multivariate_normal
from gradmaker.ops.random import get_state, random, seed, set_state

__all__ = [
    "beta",
    "binomial",
    "categorical",
    "chisquare",
    "choice",
    "dirichlet",
    "exponential",
    "gamma",
    "geometric",
    "get_state",
    "gumbel",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "normal",
    "pareto",
    "permutation",
    "permuted",
    "poisson",
    "random",
    "rayleigh",
    "seed",
    "set_state",
    "shuffle",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "uniform",
    "weibull",
]

_porting.explain_missing_from(__name__)
