"""Checks of values that also run in compiled code."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.autograd import primitive, zero_maker
from gradmaker.devices import Array
from gradmaker.devices.backends import gpus
from gradmaker.ops import batching
from gradmaker.ops.families import Plain, same


@primitive(Plain(same, batch=batching.pointwise))
def require(xp: Any, condition: Array, *shown: Array, message: str) -> Array:
    """`condition` itself, or a ValueError unless it holds everywhere, with `shown` where it first fails."""
    if xp is not np:
        gpus().fail_if(~condition, ValueError, f"require: {message}")
    elif not xp.all(condition):
        raise ValueError(message + "".join(f", got {x[~condition].ravel()[0]}" for x in shown))
    return condition


require.grad_maker(zero_maker)
require.checks = True
