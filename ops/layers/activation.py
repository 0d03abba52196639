"""Activations that have kinks. At each, the slope is PyTorch's."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.ops.arithmetic import maximum, minimum
from gradmaker.ops.elementary import exp, expm1
from gradmaker.ops.families import COMPILE_FROM, real_floating, real_layer, real_numeric
from gradmaker.ops.layers.common import per_channel, written_to
from gradmaker.ops.logic import where
from gradmaker.ops.scripts import scripted

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@composite(real_numeric, COMPILE_FROM, name="relu")
def relu_op(x: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return maximum(x, 0)


@relu_op.grad_maker_with(selects=True)
def relu_grad(grad: Tensor, out: Tensor) -> Tensor:
    return where(out <= 0, 0, grad)


def relu(x: Any, inplace: bool = False) -> Tensor:
    """`max(x, 0)`, with slope 0 at 0.

    >>> F.relu(gm.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return written_to(x, relu_op(x), inplace)


@scripted(real_numeric, COMPILE_FROM, name="hardtanh")
def hardtanh_op(x: Tensor, *, low: float, high: float) -> Tensor:
    """`x` limited to an interval. Unlike `clip`, it has slope 0 at the bounds."""
    return minimum(maximum(x, low), high)


@hardtanh_op.grad_maker_with(selects=True)
def hardtanh_grad(grad: Tensor, x: Tensor, *, low: float, high: float) -> Tensor:
    return where((x <= low) | (x >= high), 0, grad)


def hardtanh(x: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` limited to an interval, with slope 0 at its bounds. Integers give the default float.

    >>> F.hardtanh(gm.tensor([-3.0, 0.5, 3.0])).tolist()
    [-1.0, 0.5, 1.0]
    """
    if min_val > max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, got {min_val} and {max_val}")
    (floats,) = real_floating.prepare(hardtanh_op, (x,))
    return written_to(x, hardtanh_op(floats, low=float(min_val), high=float(max_val)), inplace)


@scripted(real_numeric, COMPILE_FROM, name="relu6")
def relu6_op(x: Tensor) -> Tensor:
    """`x` limited to the interval from 0 to 6."""
    return hardtanh_op(x, low=0, high=6)


def relu6(x: Any, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`, with slope 0 at 0 and at 6.

    >>> F.relu6(gm.tensor([-1.0, 2.0, 7.0])).tolist()
    [0.0, 2.0, 6.0]
    """
    return written_to(x, relu6_op(x), inplace)


@scripted(real_floating, COMPILE_FROM, name="leaky_relu")
def leaky_relu_op(x: Tensor, *, negative_slope: float) -> Tensor:
    """`x` above 0, and a multiple of it elsewhere."""
    return where(x > 0, x, x * negative_slope) if negative_slope else relu_op(x)


@leaky_relu_op.grad_maker_with(selects=True)
def leaky_relu_grad(grad: Tensor, x: Tensor, *, negative_slope: float) -> Tensor:
    return where(x > 0, grad, grad * negative_slope)


def leaky_relu(x: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` above 0, and `negative_slope * x` at or below it.

    >>> F.leaky_relu(gm.tensor([-4.0, 2.0]), 0.25).tolist()
    [-1.0, 2.0]
    """
    return written_to(x, leaky_relu_op(x, negative_slope=float(negative_slope)), inplace)


@scripted(real_layer, COMPILE_FROM, name="prelu")
def prelu_op(x: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a vector of slopes."""
    return where(x > 0, x, x * (weight.reshape(()) if weight.size == 1 else per_channel(weight, x)))


def prelu(x: Any, weight: Any) -> Tensor:
    """`leaky_relu` with slopes that can be learned: one, or one for each channel (axis 1).

    >>> F.prelu(gm.tensor([[-4.0, -4.0, 2.0]]), gm.tensor([0.5, 0.25, 0.0])).tolist()
    [[-2.0, -1.0, 2.0]]
    """
    x, weight = prelu_op.family.prepare(prelu_op, (x, weight))
    if weight.shape not in ((), (1,), x.shape[1:2]):
        raise ValueError(
            f"prelu needs one slope, or one for each channel (axis 1) of shape {x.shape}; got {weight.shape}"
        )
    return prelu_op(x, weight)


def _below_zero(x: Tensor) -> Tensor:
    """`min(x, 0)` with slope 0 at 0, so that a branch that is not taken cannot overflow."""
    return -relu_op(-x)


@scripted(real_floating, COMPILE_FROM, name="elu")
def elu_op(x: Tensor, *, alpha: float, rate: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(rate * x) - 1)` elsewhere."""
    return where(x > 0, x, alpha * expm1(rate * _below_zero(x)))


@elu_op.grad_maker
def elu_grad(grad: Tensor, x: Tensor, *, alpha: float, rate: float) -> Tensor:
    return grad * where(x > 0, 1, alpha * rate * exp(rate * _below_zero(x)))


def elu(x: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` at or below it.

    >>> F.elu(gm.tensor([-gm.inf, 2.0])).tolist()
    [-1.0, 2.0]
    """
    return written_to(x, elu_op(x, alpha=float(alpha)), inplace)


@scripted(real_floating, COMPILE_FROM, name="celu")
def celu_op(x: Tensor, *, alpha: float) -> Tensor:
    """`elu`, stretched so that its slope is continuous."""
    return elu_op(x, alpha=alpha, rate=1 / alpha)


def celu(x: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` at or below it.

    >>> F.celu(gm.tensor([-gm.inf, 2.0]), alpha=3).tolist()
    [-3.0, 2.0]
    """
    if alpha == 0:
        raise ValueError("celu divides by alpha, which cannot be 0; its limit there is relu")
    return written_to(x, celu_op(x, alpha=float(alpha)), inplace)


@scripted(real_floating, COMPILE_FROM, name="selu")
def selu_op(x: Tensor) -> Tensor:
    """`elu`, scaled."""
    return _SELU_SCALE * elu_op(x, alpha=_SELU_ALPHA)


def selu(x: Any, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that a standard normal input gives mean 0 and variance 1.

    >>> print(f"{F.selu(1.0):.4f}")
    1.0507
    """
    return written_to(x, selu_op(x), inplace)


@scripted(real_floating, COMPILE_FROM, name="hardsigmoid")
def hardsigmoid_op(x: Tensor, *, slope: float, offset: float) -> Tensor:
    """`slope * x + offset`, limited to the interval from 0 to 1."""
    return hardtanh_op(slope * x + offset, low=0, high=1)


def hardsigmoid(x: Any, inplace: bool = False, *, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """`clip(slope * x + offset, 0, 1)`. It has its slope only strictly between the bounds.

    >>> F.hardsigmoid(gm.tensor([-3.0, 0.0, 3.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return written_to(x, hardsigmoid_op(x, slope=float(slope), offset=float(offset)), inplace)


@scripted(real_floating, COMPILE_FROM, name="hardswish")
def hardswish_op(x: Tensor) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return maximum(x, -3) * (relu6_op(x + 3) / 6)


@hardswish_op.grad_maker
def hardswish_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * where(x <= -3, 0, where(x >= 3, 1, x / 3 + 0.5))


def hardswish(x: Any, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`, with slope 0 at -3 and 1 at 3.

    >>> F.hardswish(gm.tensor([1.5, 4.0])).tolist()
    [1.125, 4.0]
    """
    return written_to(x, hardswish_op(x), inplace)
