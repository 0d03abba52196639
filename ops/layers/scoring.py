"""Losses for ranking and embeddings, and negative log-likelihoods of counts and measurements."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.ops.arithmetic import abs, log, maximum, minimum, square
from gradmaker.ops.casting import detach
from gradmaker.ops.checks import require
from gradmaker.ops.elementary import exp
from gradmaker.ops.families import COMPILE_FROM, operand, real_layer
from gradmaker.ops.layers.activation import relu
from gradmaker.ops.layers.loss import checked, matched, reduce
from gradmaker.ops.layers.normalization import cosine_similarity
from gradmaker.ops.linalg.norms import vector_norm_op
from gradmaker.ops.logic import where
from gradmaker.ops.scripts import scripted


def _is_alike(function: str, target: Tensor) -> Tensor:
    """Where a target of 1 and -1 is 1."""
    require(abs(target) == 1, message=f"{function} needs targets of 1 and -1; for 1 and 0 pass 2 * y - 1")
    return target == 1


def _hinge(function: str, target: Any, if_alike: Tensor, if_not: Tensor, reduction: str) -> Tensor:
    target = operand(target)
    if target.shape != if_alike.shape:
        raise ValueError(f"{function} needs a target of shape {if_alike.shape}, got {target.shape}")
    return reduce(where(_is_alike(function, target), if_alike, relu(if_not)), checked(reduction))


@scripted(real_layer, COMPILE_FROM, name="margin_ranking_loss")
def margin_ranking_loss_op(
    x1: Tensor, x2: Tensor, target: Tensor, *, margin: float, reduction: str
) -> Tensor:
    """`max(0, margin - target * (x1 - x2))`."""
    return reduce(relu(margin - target * (x1 - x2)), reduction)


def margin_ranking_loss(
    x1: Any, x2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """The mean of `max(0, margin - target * (x1 - x2))`: a target of 1 wants `x1` higher, and -1 lower.

    >>> F.margin_ranking_loss([1.0, 1.0], [3.0, 3.0], [1, -1], reduction="none").tolist()
    [2.0, 0.0]
    """
    op = margin_ranking_loss_op
    (x1, x2), (_, target) = matched(op, x1, x2), matched(op, x1, target)
    return op(x1, x2, target, margin=float(margin), reduction=checked(reduction))


def hinge_embedding_loss(x: Any, target: Any, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """The mean of the distance `x` where the target is 1, and of `max(0, margin - x)` where it is -1.

    >>> F.hinge_embedding_loss([0.25, 0.25], [1, -1], reduction="none").tolist()
    [0.25, 0.75]
    """
    x = operand(x)
    return _hinge("hinge_embedding_loss", target, x, float(margin) - x, reduction)


def cosine_embedding_loss(
    x1: Any, x2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """The mean of `1 - cos` where the target is 1, and of `max(0, cos - margin)` where it is -1.

    The cosine is that of the vectors along the last axis.

    >>> F.cosine_embedding_loss([[2.0, 0.0]], [[-3.0, 0.0]], [1]).item()
    2.0
    """
    cosine = cosine_similarity(x1, x2, -1)
    return _hinge("cosine_embedding_loss", target, 1 - cosine, cosine - margin, reduction)


@scripted(real_layer, COMPILE_FROM, name="triplet_margin_loss")
def triplet_margin_loss_op(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    margin: float,
    p: float,
    eps: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    """`max(0, margin + distance(anchor, positive) - distance(anchor, negative))`."""

    def distance(x: Tensor, y: Tensor) -> Tensor:
        return vector_norm_op(x - y + eps, axis=(x.ndim - 1,), keepdims=False, ord=p)

    apart = distance(anchor, negative)
    apart = minimum(apart, distance(positive, negative)) if swap else apart
    return reduce(relu(margin + distance(anchor, positive) - apart), reduction)


def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The mean of `max(0, margin + d(anchor, positive) - d(anchor, negative))`, for inputs of one shape.

    `d(x, y)` is the `p`-norm of `x - y + eps` along the last axis. With `swap`, the positive stands in for
    the anchor where it is nearer to the negative.

    >>> F.triplet_margin_loss([[0.0]], [[3.0]], [[2.0]], eps=0).item()
    2.0
    """
    op = triplet_margin_loss_op
    (anchor, positive), (_, negative) = matched(op, anchor, positive), matched(op, anchor, negative)
    if anchor.ndim == 0 or not margin > 0:
        raise ValueError(f"{op.name} needs vectors and a margin above 0; got shape {anchor.shape}, {margin}")
    numbers = {"margin": float(margin), "p": float(p), "eps": float(eps)}
    return op(anchor, positive, negative, **numbers, swap=bool(swap), reduction=checked(reduction))


@scripted(real_layer, COMPILE_FROM // 4, name="poisson_nll_loss")
def poisson_nll_loss_op(
    x: Tensor, target: Tensor, *, log_input: bool, full: bool, eps: float, reduction: str
) -> Tensor:
    """`rate - target * log(rate)`."""
    losses = exp(x) - target * x if log_input else x - target * log(x + eps)
    if full:
        n = where(target > 1, target, 1)
        losses = losses + where(target > 1, n * log(n) - n + 0.5 * log(2 * math.pi * n), 0)
    return reduce(losses, reduction)


def poisson_nll_loss(
    x: Any,
    target: Any,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The mean of `rate - target * log(rate)`, where the rate is `exp(x)` or, without `log_input`, `x`.

    `full` adds Stirling's approximation of `log(target!)`.

    >>> F.poisson_nll_loss([0.0], [3]).item()
    1.0
    """
    operands = matched(poisson_nll_loss_op, x, target)
    return poisson_nll_loss_op(
        *operands, log_input=bool(log_input), full=bool(full), eps=float(eps), reduction=checked(reduction)
    )


@scripted(real_layer, COMPILE_FROM // 4, name="gaussian_nll_loss")
def gaussian_nll_loss_op(
    x: Tensor, target: Tensor, var: Tensor, *, full: bool, eps: float, reduction: str
) -> Tensor:
    """`(log(var) + (x - target) ** 2 / var) / 2`."""
    var = maximum(detach(var), eps) + (var - detach(var))  # so that a variance below `eps` can still grow
    losses = 0.5 * (log(var) + square(x - target) / var)
    return reduce(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def gaussian_nll_loss(
    x: Any, target: Any, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The mean of `(log(var) + (x - target) ** 2 / var) / 2`, with `var` at least `eps`.

    `var` is one number, or has the axes of `x`, or all but the last. `full` adds `log(2 * pi) / 2`.

    >>> F.gaussian_nll_loss([1.0], [3.0], 1.0).item()
    2.0
    """
    op = gaussian_nll_loss_op
    x, var = real_layer.prepare(op, (operand(x), var))
    if var.ndim and var.shape == x.shape[:-1]:
        var = var[..., None]
    if var.ndim not in (0, x.ndim):
        raise ValueError(f"{op.name} needs a var of shape {x.shape} or {x.shape[:-1]}, got {var.shape}")
    operands = matched(op, x, target, var=var)
    require(~(var < 0), message=f"{op.name} got a negative var; pass the exp or softplus of a prediction")
    return op(*operands, full=bool(full), eps=float(eps), reduction=checked(reduction))
