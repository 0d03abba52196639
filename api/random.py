"""Random numbers, with the names of NumPy's Generator. Eager and compiled code draw the same."""

from gradmaker.ops.distributions import permutation
from gradmaker.ops.random import (
    get_state,
    integers,
    normal,
    random,
    seed,
    set_state,
    standard_normal,
    uniform,
)

__all__ = [
    "get_state",
    "integers",
    "normal",
    "permutation",
    "random",
    "seed",
    "set_state",
    "standard_normal",
    "uniform",
]
