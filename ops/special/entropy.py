"""The logistic function's relatives, and the terms of entropies."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.devices import Array, backend_of
from gradmaker.ops.arithmetic import log, without_numbers
from gradmaker.ops.elementary import log1p
from gradmaker.ops.families import COMPILE_FROM, real_floating
from gradmaker.ops.logarithms import logaddexp
from gradmaker.ops.logic import where
from gradmaker.ops.scripts import scripted
from gradmaker.ops.special.gamma import in_double


@composite(real_floating, COMPILE_FROM)
def logit(x: Tensor) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `expit`.

    >>> print(f"{gm.special.logit(0.75):.4f}")
    1.0986
    """
    return where(x < 0.25, log(x / (1.0 - x)), log1p((2.0 * x - 1.0) / (1.0 - x)))


logit.small_kernel(lambda xp, x: backend_of(x).special("logit")(x))  # which warns of nothing at the ends


@logit.grad_maker
def logit_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (x * (1.0 - x))


def softplus(x: Any) -> Tensor:
    """`log(1 + exp(x))`, with no overflow.

    >>> gm.special.softplus(gm.tensor([-200, 200])).tolist()
    [0.0, 200.0]
    """
    return logaddexp(x, 0)


@composite(real_floating)
def log_expit(x: Tensor) -> Tensor:
    """`log(expit(x))`, accurate in both tails.

    >>> gm.special.log_expit(-200.0).item()
    -200.0
    """
    return -softplus(-x)


@scripted(real_floating)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, and 0 where `x` is. Where that hides a logarithm that is not finite, the slopes are 0.

    >>> gm.special.xlogy(gm.tensor([0, 2]), gm.tensor([0, 1])).tolist()
    [0.0, 0.0]
    """
    x, y = without_numbers(x, y)
    # Hiding every y beside an x of 0 would lose the slope in x. Adding 0 turns -0 into 0.
    return x * log(where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y)) + 0.0


@scripted(real_floating)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    """`x * log1p(y)`, and 0 where `x` is, with slopes as for `xlogy`.

    >>> gm.special.xlog1py(0.0, -1.0).item()
    0.0
    """
    x, y = without_numbers(x, y)
    return x * log1p(where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y)) + 0.0


@scripted(real_floating)
def entr(x: Tensor) -> Tensor:
    """`-x * log(x)`: 0 at 0 and -inf below, where its slope is 0.

    >>> print(f"{gm.special.entr(gm.tensor([0.5, 0.5, 0.0])).sum():.4f}")
    0.6931
    """
    return where(x < 0, -math.inf, 0.0 - x * log(where(x <= 0, 1, x)))


@primitive(real_floating)
def rel_entr(xp: Any, x: Array, y: Array) -> Array:
    """`x * log(x / y)`: 0 where `x` is 0, and otherwise inf unless both are positive. There its slopes are 0.

    >>> print(f"{gm.special.rel_entr(gm.tensor([1.0, 0.0]), 0.5).sum():.4f}")
    0.6931
    """
    return in_double(xp, "rel_entr", x, y)


@rel_entr.grad_maker
def rel_entr_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    x, y = without_numbers(x, y)
    return (
        lambda: grad * where((x <= 0) | (y <= 0), 0, log(x) - log(y) + 1.0),
        lambda: grad * where((x < 0) | (y <= 0), 0, -x / y),
    )
