"""Losses that compare numbers, and how losses are checked and reduced."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Op, Tensor
from gradmaker.ops.arithmetic import abs, square
from gradmaker.ops.families import COMPILE_FROM, broadcasts_to, operand, real_layer
from gradmaker.ops.layers.activation import hardtanh_op
from gradmaker.ops.logic import where
from gradmaker.ops.movement import broadcast_to
from gradmaker.ops.reduction import mean, sum
from gradmaker.ops.scripts import scripted


def checked(reduction: str, *others: str) -> str:
    """`reduction`, if it is one of the usual three or of `others`."""
    if reduction not in (choices := (*others, "mean", "sum", "none")):
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"reduction must be {listed} or 'none', got {reduction!r}")
    return reduction


def reduce(losses: Tensor, reduction: str, shares: Tensor | None = None) -> Tensor:
    """The losses, their sum or their mean. With `shares`, the mean divides by the sum of those, or is 0."""
    if reduction != "mean":
        return sum(losses) if reduction == "sum" else losses
    if shares is None:
        return mean(losses)
    count = sum(shares if shares.shape == losses.shape else broadcast_to(shares, losses.shape))
    return sum(losses) / where(count == 0, 1, count)


def matched(op: Op, x: Any, target: Any, **weights: Any) -> list[Any]:
    """The operands of a loss. Only weights are broadcast, and only to the shape of `x`."""
    x, target, *given = op.family.prepare(op, (operand(x), target, *weights.values()))
    if x.shape != target.shape:
        raise ValueError(f"{op.name} got shapes {x.shape} and {target.shape}; reshape one to match the other")
    for name, weight in zip(weights, given):
        if weight is not None and not broadcasts_to(weight.shape, x.shape):
            raise ValueError(
                f"{op.name} needs a {name} that broadcasts to shape {x.shape}, got {weight.shape}"
            )
    return [x, target, *given]


def weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    """The losses times their weights, if there are any."""
    return losses if weight is None else losses * weight


@scripted(real_layer, COMPILE_FROM, name="mse_loss")
def mse_loss_op(x: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str) -> Tensor:
    """The squared error."""
    return reduce(weighted(square(x - target), weight), reduction, weight)


def mse_loss(x: Any, target: Any, reduction: str = "mean", *, weight: Any = None) -> Tensor:
    """The mean of `(x - target) ** 2`, or their weighted mean. The shapes must be equal.

    >>> F.mse_loss(gm.tensor([1.0, 2.0]), gm.tensor([1.0, 5.0])).item()
    4.5
    """
    return mse_loss_op(*matched(mse_loss_op, x, target, weight=weight), reduction=checked(reduction))


@scripted(real_layer, COMPILE_FROM, name="l1_loss")
def l1_loss_op(x: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str) -> Tensor:
    """The absolute error."""
    return reduce(weighted(abs(x - target), weight), reduction, weight)


def l1_loss(x: Any, target: Any, reduction: str = "mean", *, weight: Any = None) -> Tensor:
    """The mean of `abs(x - target)`, or their weighted mean. The shapes must be equal.

    >>> F.l1_loss(gm.tensor([1.0, 2.0]), gm.tensor([1.0, 5.0])).item()
    1.5
    """
    return l1_loss_op(*matched(l1_loss_op, x, target, weight=weight), reduction=checked(reduction))


def _parabola_then_line(error: Tensor, corner: float, curvature: float) -> Tensor:
    """`curvature * error**2 / 2` up to the corner, and its tangent from there on."""
    within = hardtanh_op(error, low=-corner, high=corner)
    return (curvature * within) * (error - 0.5 * within)


@scripted(real_layer, COMPILE_FROM, name="huber_loss")
def huber_loss_op(
    x: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str, delta: float
) -> Tensor:
    """Half the squared error up to `delta`, and linear from there on."""
    return reduce(weighted(_parabola_then_line(x - target, delta, 1.0), weight), reduction)


def huber_loss(
    x: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    """The mean of `r * r / 2` for errors `r` up to `delta`, and of `delta * (abs(r) - delta / 2)` beyond.

    As in PyTorch, the mean of weighted losses divides by their number.

    >>> F.huber_loss(gm.tensor([1.0, 5.0]), gm.zeros(2), "none", delta=2).tolist()
    [0.5, 8.0]
    """
    if not delta > 0:
        raise ValueError(f"huber_loss needs a delta above 0, got {delta}")
    operands = matched(huber_loss_op, x, target, weight=weight)
    return huber_loss_op(*operands, reduction=checked(reduction), delta=float(delta))


@scripted(real_layer, COMPILE_FROM, name="smooth_l1_loss")
def smooth_l1_loss_op(x: Tensor, target: Tensor, *, reduction: str, beta: float) -> Tensor:
    """The absolute error, rounded off below `beta`."""
    return reduce(_parabola_then_line(x - target, beta, 1 / beta) if beta else abs(x - target), reduction)


def smooth_l1_loss(x: Any, target: Any, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` with `delta=beta`, divided by `beta`. At `beta=0` it is `l1_loss`.

    >>> F.smooth_l1_loss(gm.tensor([1.0, 5.0]), gm.zeros(2), "none", beta=2).tolist()
    [0.25, 4.0]
    """
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss needs a beta of 0 or more, got {beta}")
    operands = matched(smooth_l1_loss_op, x, target)
    return smooth_l1_loss_op(*operands, reduction=checked(reduction), beta=float(beta))
