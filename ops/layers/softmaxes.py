"""Softmax, its relatives, and attention, which is made of it."""

from __future__ import annotations

import math
from typing import Any, Never

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import log
from gradmaker.ops.axes import axes_of
from gradmaker.ops.casting import detach
from gradmaker.ops.contraction import matmul
from gradmaker.ops.creation import positions
from gradmaker.ops.elementary import exp
from gradmaker.ops.families import COMPILE_FROM, Shape, operand, real_layer
from gradmaker.ops.layers.common import keeping
from gradmaker.ops.layers.dropout import dropout
from gradmaker.ops.logic import times, where
from gradmaker.ops.movement import Axes, broadcast_to
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import max_op, peak, sum_op
from gradmaker.ops.scripts import scripted


def _total(x: Tensor, axis: Shape) -> Tensor:
    return sum_op(x, axis=axis, keepdims=True)


def _below_peak(x: Tensor, axis: Shape) -> Tensor:
    return x - max_op(detach(x), axis=axis, keepdims=True) if x.size else x


@scripted(real_layer, COMPILE_FROM // 4, name="softmax")
def softmax_op(x: Tensor, *, axis: Shape, masked: bool) -> Tensor:
    """`exp(x)` scaled to sum to 1. If `masked`, a row that is all `-inf` gives zeros, not NaN."""
    weights = exp(x - peak(x, axis) if masked else _below_peak(x, axis))
    total = _total(weights, axis)
    return weights * (1.0 / (where(total == 0, 1, total) if masked else total))


@softmax_op.grad_maker
def softmax_grad(grad: Tensor, out: Tensor, *, axis: Shape) -> Tensor:
    return times(grad - _total(times(grad, out), axis), out)


@scripted(real_layer, COMPILE_FROM // 4, name="log_softmax")
def log_softmax_op(x: Tensor, *, axis: Shape) -> Tensor:
    """The logarithm of softmax."""
    shifted = _below_peak(x, axis)
    return shifted - log(_total(exp(shifted), axis)) if x.size else x + 0.0


softmax_op.batch = log_softmax_op.batch = batching.along_axis


@log_softmax_op.grad_maker
def log_softmax_grad(grad: Tensor, out: Tensor, *, axis: Shape) -> Tensor:
    return grad - times(_total(grad, axis), exp(out))


def softmax(x: Any, axis: Axes = -1, **unknown: Never) -> Tensor:
    """`exp(x)` scaled to sum to 1 along an axis, without overflow.

    >>> F.softmax(gm.tensor([1000, 1000, -gm.inf])).tolist()
    [0.5, 0.5, 0.0]
    """
    refuse_keywords("softmax", unknown)
    x = operand(x)
    return softmax_op(x, axis=axes_of(x, axis), masked=False)


def log_softmax(x: Any, axis: Axes = -1, **unknown: Never) -> Tensor:
    """The logarithm of `softmax`, accurate where softmax itself would be 0.

    >>> F.log_softmax(gm.tensor([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """
    refuse_keywords("log_softmax", unknown)
    x = operand(x)
    return log_softmax_op(x, axis=axes_of(x, axis))


@scripted(real_layer, COMPILE_FROM // 4, name="softmin")
def softmin_op(x: Tensor, *, axis: Shape) -> Tensor:
    """The softmax of `-x`."""
    return softmax_op(-x, axis=axis, masked=False)


def softmin(x: Any, axis: Axes = -1, **unknown: Never) -> Tensor:
    """The `softmax` of `-x`.

    >>> F.softmin(gm.tensor([0, 0, gm.inf])).tolist()
    [0.5, 0.5, 0.0]
    """
    refuse_keywords("softmin", unknown)
    x = operand(x)
    return softmin_op(x, axis=axes_of(x, axis))


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    """How much each query takes from each key."""
    scores = matmul(query, key.mT) * scale
    if causal:
        not_later = positions(key.shape[-2], key) <= positions(query.shape[-2], query, 1)
        scores = where(not_later, scores, -math.inf)
    if mask is not None and mask.dtype == dtypes.bool_:
        scores = where(mask, scores, -math.inf)
    elif mask is not None:
        scores = scores + mask
    return softmax_op(scores, axis=(scores.ndim - 1,), masked=True)


@scripted(keeping(3), COMPILE_FROM // 4)
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scale: float
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`."""
    return matmul(attention_weights(query, key, mask, causal, scale), value)


def _shared_heads(x: Tensor, query: Tensor) -> Tensor:
    """Keys or values, with each head repeated for its group of the query's heads."""
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise ValueError(
            f"enable_gqa needs shapes (..., heads, positions, features), where the heads of key and value "
            f"divide those of the query; got {x.shape} for a query of shape {query.shape}"
        )
    (*batch, heads), rows, wanted = x.shape[:-2], x.shape[-2:], query.shape[-3]
    groups = broadcast_to(x[..., None, :, :], (*batch, heads, wanted // heads, *rows))
    return groups.reshape((*batch, wanted, *rows))


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention over the last two axes, `(positions, features)`. A query that may see no key gives zeros.

    A boolean mask is True where a query may look; a float mask is added to the scores. With `enable_gqa`,
    neighbouring heads of the query (the third axis from the end) share one head of the keys and values.

    >>> x, values = gm.ones((2, 1)), gm.tensor([[2.0], [6.0]])
    >>> F.scaled_dot_product_attention(x, x, values, is_causal=True).tolist()
    [[2.0], [4.0]]
    """
    query, key, value, mask = attention.family.prepare(attention, (query, key, value, attn_mask))
    if (
        min(query.ndim, key.ndim, value.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise ValueError(
            f"attention got shapes {query.shape}, {key.shape} and {value.shape}; "
            "they must end in (queries, features), (keys, features) and (keys, value features)"
        )
    if mask is not None and mask.dtype not in (dtypes.bool_, *dtypes.FLOATS):
        raise TypeError(f"attn_mask must be boolean or float, not {mask.dtype}; use attn_mask != 0")
    if enable_gqa:
        key, value = _shared_heads(key, query), _shared_heads(value, query)
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else float(scale)
    if dropout_p:
        return matmul(dropout(attention_weights(query, key, mask, is_causal, scale), dropout_p), value)
    return attention(query, key, value, mask, causal=bool(is_causal), scale=scale)
