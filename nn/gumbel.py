"""`gumbel_softmax`: a draw among classes that gradients can pass through."""

from __future__ import annotations

from typing import Any, Never

from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.axes import inexact
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import positions
from gradmaker.ops.distributions.continuous import gumbel
from gradmaker.ops.families import operand
from gradmaker.ops.layers.softmaxes import softmax
from gradmaker.ops.porting import refuse_keywords


def gumbel_softmax(
    logits: Any, tau: Any = 1.0, hard: bool = False, *, axis: int = -1, **unknown: Never
) -> Tensor:
    """The softmax of `(logits + Gumbel noise) / tau`, which nears a one-hot draw as `tau` nears 0.

    With `hard`, the result is exactly that one-hot draw, and has the gradient of the softmax.

    >>> F.gumbel_softmax(gm.tensor([-gm.inf, 0.0]), hard=True).tolist()
    [0.0, 1.0]
    """
    refuse_keywords("gumbel_softmax", unknown)
    if not isinstance(tau, Tensor) and not tau > 0:
        raise ValueError(f"gumbel_softmax needs tau above 0, got {tau}; for a one-hot draw pass hard=True")
    x = inexact(operand(logits))
    axis, wide = normalize_axis_index(axis, x.ndim), dtypes.compute_dtype(x.dtype)
    scores = astype(x, wide) + gumbel(size=x.shape, dtype=wide, device=x.device.runner)
    out = softmax(scores / tau, axis)
    if hard:
        chosen = positions(x.shape[axis], x, x.ndim - 1 - axis) == scores.argmax(axis=axis, keepdims=True)
        out = chosen + (out - detach(out))
    return astype(out, x.dtype)
