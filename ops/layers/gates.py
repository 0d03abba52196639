"""Smooth activations, and the gated units that are made of them."""

from __future__ import annotations

import math
from typing import Any, Never

from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import abs, maximum, square
from gradmaker.ops.elementary import erf, exp, expit, tanh
from gradmaker.ops.families import COMPILE_FROM, operand, real_floating, real_layer
from gradmaker.ops.layers.activation import hardtanh_op
from gradmaker.ops.layers.common import written_to
from gradmaker.ops.logarithms import logaddexp
from gradmaker.ops.logic import where
from gradmaker.ops.movement import split
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.scripts import scripted

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715

_FAR = 1000.0
"""From here on every gate is exactly 0 or 1, so holding `x` back changes nothing but `inf * 0`."""


def _near(x: Tensor) -> Tensor:
    return hardtanh_op(x, low=-_FAR, high=_FAR)


def sigmoid(x: Any) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> gm.grad(F.sigmoid)(0.0).item()
    0.25
    """
    return expit(x)


@scripted(real_floating, COMPILE_FROM // 4, name="softplus")
def softplus_op(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above the threshold."""
    scaled = beta * x
    return where(scaled > threshold, x, logaddexp(scaled, 0) / beta)


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`.

    >>> print(f"{F.softplus(0.0):.4f}")
    0.6931
    """
    if beta == 0:
        raise ValueError("softplus divides by beta, which cannot be 0")
    return softplus_op(x, beta=float(beta), threshold=float(threshold))


@scripted(real_floating, COMPILE_FROM // 4)
def logsigmoid(x: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, accurate where that would be 0 or 1.

    >>> F.logsigmoid(gm.tensor([-1000.0])).tolist()
    [-1000.0]
    """
    return -logaddexp(-x, 0)


@scripted(real_floating, COMPILE_FROM)
def softsign(x: Tensor) -> Tensor:
    """`x / (1 + abs(x))`.

    >>> F.softsign(gm.tensor([-3.0, gm.inf])).tolist()
    [-0.75, 1.0]
    """
    low, high = dtypes.limits(x.dtype)
    x = hardtanh_op(x, low=low, high=high)
    return x / (1 + abs(x))


@softsign.grad_maker
def softsign_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * square(1 / (1 + abs(x)))


@scripted(real_floating, COMPILE_FROM)
def tanhshrink(x: Tensor) -> Tensor:
    """`x - tanh(x)`.

    >>> F.tanhshrink(gm.tensor([0.0, 100.0])).tolist()
    [0.0, 99.0]
    """
    return x - tanh(x)


@tanhshrink.grad_maker
def tanhshrink_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * square(tanh(x))


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    """The standard normal distribution function, less one half, times two."""
    return tanh(_SLOPE * (x + _CUBIC * (x * x * x))) if approximate == "tanh" else erf(x * math.sqrt(0.5))


@scripted(real_floating, COMPILE_FROM // 4, name="gelu")
def gelu_op(x: Tensor, *, approximate: str) -> Tensor:
    """`x` times the standard normal distribution function of `x`, or that approximated with tanh."""
    return maximum(x, -_FAR) * (0.5 + 0.5 * _gelu_gate(_near(x), approximate))


@gelu_op.grad_maker
def gelu_grad(grad: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    # One factor that does not involve `grad`, so that a compiled forward pass stores one array for it.
    x = _near(x)
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        bend = (1.0 - gate * gate) * x * (1 + 3 * _CUBIC * (x * x))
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


@scripted(real_floating, COMPILE_FROM // 4, name="silu")
def silu_op(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return maximum(x, -_FAR) * expit(x)


@silu_op.grad_maker
def silu_grad(grad: Tensor, x: Tensor) -> Tensor:
    gate = expit(x)
    return grad * (gate * (1 + _near(x) * (1 - gate)))


def silu(x: Any, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`, also known as swish.

    >>> F.silu(gm.tensor([0.0, 100.0])).tolist()
    [0.0, 100.0]
    """
    return written_to(x, silu_op(x), inplace)


@scripted(real_floating, COMPILE_FROM // 4, name="mish")
def mish_op(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return maximum(x, -_FAR) * tanh(logaddexp(x, 0))


@mish_op.grad_maker
def mish_grad(grad: Tensor, x: Tensor) -> Tensor:
    gate = tanh(logaddexp(x, 0))
    return grad * (gate + _near(x) * (1 - gate * gate) * expit(x))


def mish(x: Any, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`.

    >>> print(f"{F.mish(1.0):.4f}")
    0.8651
    """
    return written_to(x, mish_op(x), inplace)


def _halved_axis(function: str, x: Tensor, axis: int) -> int:
    if x.ndim == 0 or x.shape[normalize_axis_index(axis, x.ndim)] % 2:
        raise ValueError(
            f"{function} halves axis {axis}, which must have an even length; got shape {x.shape}"
        )
    return axis % x.ndim


@scripted(real_layer, COMPILE_FROM // 4, name="glu")
def glu_op(x: Tensor, *, axis: int) -> Tensor:
    """The first half along an axis, times the sigmoid of the second."""
    values, gates = split(x, 2, axis)
    return values * expit(gates)


def glu(x: Any, axis: int = -1, **unknown: Never) -> Tensor:
    """The gated linear unit: the first half of an axis, times the sigmoid of the second half.

    >>> F.glu(gm.tensor([4.0, 6.0, 0.0, gm.inf])).tolist()
    [2.0, 6.0]
    """
    refuse_keywords("glu", unknown)
    x = operand(x)
    return glu_op(x, axis=_halved_axis("glu", x, axis))


@scripted(real_layer, COMPILE_FROM // 4, name="swiglu")
def swiglu_op(x: Tensor, y: Tensor | None) -> Tensor:
    """`silu(x) * y`, or that of the halves of the last axis of `x`."""
    if y is None:
        x, y = split(x, 2, -1)
    return silu_op(x) * y


def swiglu(x: Any, y: Any = None) -> Tensor:
    """`silu(x) * y`. Without `y`, these are the halves of the last axis: unlike in `glu`, the first gates.

    >>> F.swiglu(gm.tensor([0.0, 100.0, 5.0, 2.0])).tolist()
    [0.0, 200.0]
    """
    if y is None:
        _halved_axis("swiglu", x := operand(x), -1)
    return swiglu_op(x, y)
