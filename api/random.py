"""Random numbers, with the names of NumPy's Generator. Eager and compiled code draw the same."""

from gradmaker.ops.distributions.choosing import permutation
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
from gradmaker.ops.distributions.discrete import integers
from gradmaker.ops.random import get_state, random, seed, set_state

__all__ = [
    "exponential",
    "get_state",
    "gumbel",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "normal",
    "pareto",
    "permutation",
    "random",
    "rayleigh",
    "seed",
    "set_state",
    "standard_cauchy",
    "standard_exponential",
    "standard_normal",
    "triangular",
    "uniform",
    "weibull",
]
