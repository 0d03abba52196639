"""Losses that compare labels and probabilities."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import log, maximum
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.checks import require
from gradmaker.ops.creation import positions
from gradmaker.ops.elementary import exp, log1p
from gradmaker.ops.families import COMPILE_FROM, operand, real_layer
from gradmaker.ops.gathering import check_index, gather
from gradmaker.ops.layers.common import keeping
from gradmaker.ops.layers.loss import checked, matched, reduce, weighted
from gradmaker.ops.layers.softmaxes import log_softmax_op
from gradmaker.ops.logarithms import logaddexp
from gradmaker.ops.logic import where
from gradmaker.ops.movement import moveaxis
from gradmaker.ops.reduction import mean, sum
from gradmaker.ops.scripts import scripted

_FLOOR = -100.0


def _expected(chance: Tensor, surprise: Tensor) -> Tensor:
    """`chance * surprise`, where what cannot happen adds 0 even if it is infinitely surprising."""
    return chance * where((chance == 0) & (surprise == math.inf), 0, surprise)


def _at_labels(
    surprise: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    """The loss of integer labels, given that of each class along the last axis."""
    classes, surprise = surprise.shape[-1], weighted(surprise, weight)
    target = astype(target, dtypes.int64)
    counted = target != ignore_index
    labels = astype(check_index(where(counted, target, 0), length=classes, what="label"), dtypes.int32)
    losses = sum(where(labels[..., None] == positions(classes, surprise), surprise, 0), -1)
    if smoothing:
        losses = losses * (1 - smoothing) + mean(surprise, -1) * smoothing
    shares = astype(counted, losses.dtype) if weight is None else where(counted, gather(weight, labels), 0)
    return reduce(where(counted, losses, 0), reduction, shares)


def _labels_cure(scores: tuple[int, ...], target: tuple[int, ...], soft: bool) -> str:
    if len(scores) == 2 and target == (scores[0], 1):
        return ". For a column of labels, pass target[:, 0]"
    if len(scores) > 1 and target == scores:
        return ". For one-hot rows, pass target.argmax(axis=1)"
    if len(scores) > 2 and target == scores[:-1]:
        return ". If the classes come last, use gm.moveaxis(x, -1, 1)"
    return ". Pass the model's output first, and the labels second" * (soft and len(target) > len(scores))


def _classes_last(op: Op, scores: Tensor, target: Tensor, weight: Any, soft: bool) -> tuple[Tensor, Tensor]:
    """Scores `(batch, classes, ...)` and their target, checked, with the classes moved to the last axis."""
    axis = 1 if scores.ndim > 1 else 0
    without_classes = scores.shape[:axis] + scores.shape[axis + 1 :]
    if scores.ndim == 0 or target.shape != (scores.shape if soft else without_classes):
        raise ValueError(
            f"{op.name} got {op.inputs[0]} of shape {scores.shape} and a {target.dtype} target of shape "
            f"{target.shape}. The first must be (batch, classes, ...). Labels are integers without the class "
            "axis (use astype(gm.int64))"
            + "; floats are read as probabilities, with the logits' shape" * soft
            + _labels_cure(scores.shape, target.shape, soft)
        )
    classes = scores.shape[axis]
    if weight is not None and (found := operand(weight).shape) != (classes,):
        raise ValueError(f"{op.name} needs a weight for each of {classes} classes, got shape {found}")
    if scores.ndim > 2:
        return moveaxis(scores, 1, -1), moveaxis(target, 1, -1) if soft else target
    return scores, target


@scripted(keeping(1), 256, name="cross_entropy")  # it is many ops, and its shapes seldom change
def cross_entropy_op(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    """Cross entropy of logits with the classes on the last axis, against labels or probabilities."""
    surprise = -log_softmax_op(logits, axis=(logits.ndim - 1,))
    if target.dtype not in dtypes.FLOATS:
        return _at_labels(surprise, target, weight, ignore_index, reduction, smoothing)
    chances = target * (1 - smoothing) + smoothing / logits.shape[-1]
    return reduce(sum(_expected(weighted(chances, weight), surprise), -1), reduction)


def cross_entropy(
    logits: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross entropy of logits `(batch, classes, ...)` against integer labels or probabilities.

    A label out of range is an error, unless it is `ignore_index`. If all are ignored, the mean is 0.

    >>> print(f"{F.cross_entropy(gm.zeros((2, 10)), gm.tensor([3, 7])):.4f}")
    2.3026
    """
    logits, target = operand(logits), operand(target)
    logits, target = _classes_last(cross_entropy_op, logits, target, weight, target.dtype in dtypes.FLOATS)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    return cross_entropy_op(
        logits,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=checked(reduction),
        smoothing=float(label_smoothing),
    )


@scripted(keeping(1), COMPILE_FROM // 4, name="nll_loss")
def nll_loss_op(
    log_probabilities: Tensor, target: Tensor, weight: Tensor | None, *, ignore_index: int, reduction: str
) -> Tensor:
    """Minus the entries at the labels, with the classes on the last axis."""
    return _at_labels(-log_probabilities, target, weight, ignore_index, reduction, 0.0)


def nll_loss(
    x: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`cross_entropy` of integer labels, for an `x` that has been through `log_softmax` already.

    >>> F.nll_loss(gm.tensor([[-1.0, -2.0], [-3.0, -4.0]]), gm.tensor([1, 0])).item()
    2.5
    """
    x, target = operand(x), operand(target)
    if target.dtype in dtypes.INEXACT:
        raise TypeError(f"nll_loss needs integer labels, not {target.dtype}; use astype(gm.int64)")
    x, target = _classes_last(nll_loss_op, x, target, weight, False)
    return nll_loss_op(x, target, weight, ignore_index=ignore_index, reduction=checked(reduction))


@scripted(real_layer, COMPILE_FROM // 4, name="binary_cross_entropy")
def binary_cross_entropy_op(p: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str) -> Tensor:
    """`-y * log(p) - (1 - y) * log(1 - p)`, with each logarithm floored at -100."""
    # The slope 1 / p of a subnormal overflows, and a sigmoid before it would hand that infinity on.
    p_for_log = where(p < float(np.finfo(p.dtype).smallest_normal), detach(p), p)
    log_yes = where(p == 0, _FLOOR, maximum(log(where(p == 0, 1, p_for_log)), _FLOOR))
    log_no = where(p == 1, _FLOOR, log1p(-where(p == 1, 0, p)))
    return reduce(weighted((target - 1) * log_no - target * log_yes, weight), reduction)


def binary_cross_entropy(p: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
    """The mean of `-y * log(p) - (1 - y) * log(1 - p)`, for probabilities `p` and targets `y` of one shape.

    Each logarithm is floored at -100, and is flat there. A `p` outside the interval from 0 to 1 is an error.
    After a sigmoid, `binary_cross_entropy_with_logits` is more accurate.

    >>> F.binary_cross_entropy(gm.tensor([0.0, 1.0]), gm.ones(2)).item()
    50.0
    """
    operands = matched(binary_cross_entropy_op, p, target, weight=weight)
    message = "binary_cross_entropy needs probabilities; for logits use binary_cross_entropy_with_logits"
    require(~((operands[0] < 0) | (operands[0] > 1)), message=message)
    return binary_cross_entropy_op(*operands, reduction=checked(reduction))


@scripted(keeping(1), COMPILE_FROM // 4, name="binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits_op(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    *,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    """`(1 - y) * softplus(x) + pos_weight * y * softplus(-x)`, in which nothing cancels."""
    target = astype(target, logits.dtype)
    counted = target != ignore_index
    # The two share one logarithm. Each side of `where` holds for every x, so unlike with abs, 0 is no kink.
    above, below = where(logits < 0, 0, logits), where(logits < 0, logits, 0)
    tail = logaddexp(below - above, 0)
    losses = _expected(1 - target, tail + above) + _expected(weighted(target, pos_weight), tail - below)
    return reduce(where(counted, weighted(losses, weight), 0), reduction, astype(counted, logits.dtype))


def binary_cross_entropy_with_logits(
    logits: Any,
    target: Any,
    weight: Any = None,
    *,
    reduction: str = "mean",
    pos_weight: Any = None,
    ignore_index: int = -100,
) -> Tensor:
    """`binary_cross_entropy` of the sigmoid of the logits, accurate however large they are.

    `pos_weight` multiplies the part that a target of 1 gives. Where the target is `ignore_index`,
    the loss is 0 and is left out of the mean.

    >>> F.binary_cross_entropy_with_logits(gm.tensor([-1000.0, 1000.0, 3.0]), gm.tensor([1, 1, -100])).item()
    500.0
    """
    op = binary_cross_entropy_with_logits_op
    operands = matched(op, logits, target, weight=weight, pos_weight=pos_weight)
    return op(*operands, ignore_index=ignore_index, reduction=checked(reduction))


@scripted(real_layer, COMPILE_FROM // 4, name="log_loss")
def log_loss_op(p: Tensor, target: Tensor, *, epsilon: float) -> Tensor:
    """`-y * log(p + epsilon) - (1 - y) * log(1 - p + epsilon)`."""
    return _expected(target, -log(p + epsilon)) + _expected(1 - target, -log(1 - p + epsilon))


def log_loss(p: Any, y: Any, epsilon: float = 1e-4) -> Tensor:
    """`-y * log(p + epsilon) - (1 - y) * log(1 - p + epsilon)`, for each element. The shapes must be equal.

    >>> print(f"{F.log_loss(0.0, 1.0):.4f}")
    9.2103
    """
    return log_loss_op(*matched(log_loss_op, p, y), epsilon=float(epsilon))


@scripted(real_layer, COMPILE_FROM // 4, name="kl_div")
def kl_div_op(x: Tensor, target: Tensor, *, reduction: str, log_target: bool) -> Tensor:
    """`y * (log(y) - x)`, and 0 where `y` is."""
    never = target == (-math.inf if log_target else 0)
    log_y = where(never, 0, target) if log_target else log(where(never, 1, target))
    losses = (exp(target) if log_target else target) * where(never, 0, log_y - x)
    if reduction == "batchmean":
        return sum(losses) / float(x.shape[0] if x.ndim else 1)
    return reduce(losses, reduction)


def kl_div(x: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`y * (log(y) - x)`, for logarithms of probabilities `x` and probabilities `y`; 0 where `y` is 0.

    With `log_target`, the target is `log(y)`. The divergence of a batch of distributions is
    `reduction="batchmean"`, the sum over the length of the first axis; `"mean"` divides by all the elements.

    >>> F.kl_div(gm.tensor([[-2.0, -gm.inf]]), gm.tensor([[1.0, 0.0]]), reduction="batchmean").item()
    2.0
    """
    operands = matched(kl_div_op, x, target)
    return kl_div_op(*operands, reduction=checked(reduction, "batchmean"), log_target=bool(log_target))
