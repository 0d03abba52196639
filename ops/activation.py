"""Activations."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import maximum
from gradmaker.ops.elementary import erf, exp, expit, tanh
from gradmaker.ops.families import Elementwise, real_floating
from gradmaker.ops.logic import where

LARGE = 1 << 14
"""From this many elements, machine code repays its compile time within a short training run."""

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


@composite(Elementwise(dtypes.REAL_NUMBERS), LARGE)
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with slope 0 at 0.

    >>> F.relu(gm.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return maximum(x, 0)


@relu.grad_maker_with(selects=True)
def relu_grad(grad: Tensor, out: Tensor) -> Tensor:
    return where(out <= 0, 0, grad)


@composite(real_floating, LARGE)
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> gm.grad(F.sigmoid)(0.0).item()
    0.25
    """
    return expit(x)


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    """The standard normal distribution function, less one half, times two."""
    return tanh(_SLOPE * (x + _CUBIC * (x * x * x))) if approximate == "tanh" else erf(x * math.sqrt(0.5))


@composite(real_floating, LARGE // 4, name="gelu")
def gelu_op(x: Tensor, *, approximate: str) -> Tensor:
    """`x` times the standard normal distribution function of `x`, or that approximated with tanh."""
    return x * (0.5 + 0.5 * _gelu_gate(x, approximate))


@gelu_op.grad_maker
def gelu_grad(grad: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    # One factor that does not involve `grad`, so that a compiled forward pass stores one array for it.
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        flank = 1.0 - gate * gate
        bend = where(flank == 0, 0, flank * x * (1 + 3 * _CUBIC * (x * x)))
    else:
        bend = x * exp(-0.5 * (x * x))
    return grad * (0.5 + 0.5 * gate + 0.5 * _SLOPE * bend)


def gelu(x: Any, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit, exact or with `approximate="tanh"`.

    >>> print(f"{F.gelu(1.0):.4f}")
    0.8413
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu takes approximate='none' or 'tanh', got {approximate!r}")
    return gelu_op(x, approximate=approximate)
