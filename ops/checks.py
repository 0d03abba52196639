"""Checks of values that also run in compiled code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Op, zero_maker
from gradmaker.autograd.family import Family
from gradmaker.autograd.op import Attrs
from gradmaker.devices import Array
from gradmaker.devices.backends import gpus
from gradmaker.ops import batching
from gradmaker.ops.families import Plain, same


class _Check(Op):
    def _explained(self, error: Exception, arrays: Sequence[Any], attrs: Attrs) -> Exception:
        return error  # it speaks of the function that the user called, who has never heard of this op


def check(family: Family) -> Callable[[Callable[..., Array]], Op]:
    """`primitive`, for a kernel that gives back its input or raises. It runs even if the result is unused."""

    def made(kernel: Callable[..., Array]) -> Op:
        op = _Check(kernel, family, None, kernel.__name__)
        op.grad_maker(zero_maker)
        op.checks = True
        return op

    return made


@check(Plain(same, batch=batching.pointwise))
def require(xp: Any, condition: Array, *shown: Array, message: str) -> Array:
    """`condition` itself, or a ValueError unless it holds everywhere, with `shown` where it first fails."""
    if xp is not np:
        gpus().fail_if(~condition, ValueError, f"require: {message}")
    elif np.count_nonzero(condition) < np.size(condition):
        raise ValueError(message + "".join(f", got {x[~condition].ravel()[0]}" for x in shown))
    return condition
