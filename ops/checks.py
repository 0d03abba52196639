"""Checks of values that also run in compiled code."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import primitive, zero_maker
from gradmaker.devices import Array, dtypes
from gradmaker.ops.families import Elementwise


@primitive(Elementwise(dtypes.DTypes({dtypes.bool_})))
def require(xp: Any, condition: Array, *, message: str) -> Array:
    """`condition` itself, or a ValueError unless it holds everywhere."""
    if not xp.all(condition):
        raise ValueError(message)
    return condition


require.grad_maker(zero_maker)
require.checks = True
