"""Losses."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import dtypes
from gradmaker.ops.activation import LARGE
from gradmaker.ops.arithmetic import square
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import positions
from gradmaker.ops.families import operand, real_layer
from gradmaker.ops.gathering import check_index, gather
from gradmaker.ops.logic import where
from gradmaker.ops.movement import moveaxis
from gradmaker.ops.reduction import mean, sum
from gradmaker.ops.softmaxes import log_softmax_op


def _checked(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    return mean(losses) if reduction == "mean" else sum(losses) if reduction == "sum" else losses


@composite(real_layer, name="mse_loss")
def mse_loss_op(x: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    """The squared error."""
    return _reduce(square(x - target), reduction)


def mse_loss(x: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The mean of `(x - target) ** 2`. The shapes must be equal: nothing is broadcast.

    >>> F.mse_loss(gm.tensor([1.0, 2.0]), gm.tensor([1.0, 5.0])).item()
    4.5
    """
    x, target = operand(x), operand(target)
    if x.shape != target.shape:
        raise ValueError(f"mse_loss got shapes {x.shape} and {target.shape}; reshape one to match the other")
    return mse_loss_op(x, target, reduction=_checked(reduction))


@composite(replace(real_layer, keeps=(1,)), LARGE // 4, name="cross_entropy")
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
    classes = logits.shape[-1]
    surprise = -log_softmax_op(logits, axis=(logits.ndim - 1,))
    surprise = surprise if weight is None else surprise * weight
    if target.dtype in dtypes.FLOATS:
        target = astype(target, logits.dtype) * (1 - smoothing) + smoothing / classes
        impossible = (target == 0) & (surprise == math.inf)  # here 0 times infinity counts as 0
        return _reduce(sum(where(impossible, 0, surprise) * target, -1), reduction)
    target = astype(target, dtypes.int64)
    counted = target != ignore_index
    labels = astype(check_index(where(counted, target, 0), length=classes, what="label"), dtypes.int32)
    losses = sum(where(labels[..., None] == positions(classes, logits), surprise, 0), -1)
    if smoothing:
        losses = losses * (1 - smoothing) + mean(surprise, -1) * smoothing
    losses = where(counted, losses, 0)
    if reduction != "mean":
        return _reduce(losses, reduction)
    shares = astype(counted, losses.dtype) if weight is None else where(counted, gather(weight, labels), 0)
    count = sum(shares)
    return sum(losses) / where(count == 0, 1, count)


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
    soft = target.dtype in dtypes.FLOATS
    axis = 1 if logits.ndim > 1 else 0
    without_classes = logits.shape[:axis] + logits.shape[axis + 1 :]
    if logits.ndim == 0 or target.shape != (logits.shape if soft else without_classes):
        raise ValueError(
            f"cross_entropy got logits of shape {logits.shape} and a {target.dtype} target of shape "
            f"{target.shape}. Logits are (batch, classes, ...). Labels are integers without the class axis "
            "(use astype(gm.int64)); floats are read as probabilities, with the logits' shape"
        )
    classes = logits.shape[axis]
    if weight is not None and (found := operand(weight).shape) != (classes,):
        raise ValueError(f"cross_entropy needs a weight for each of {classes} classes, got shape {found}")
    if logits.ndim > 2:
        logits = moveaxis(logits, 1, -1)
        target = moveaxis(target, 1, -1) if soft else target
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    return cross_entropy_op(
        logits,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=_checked(reduction),
        smoothing=float(label_smoothing),
    )
