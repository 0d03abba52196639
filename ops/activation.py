"""Activations, softmax, normalisation and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Never

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import log, maximum
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.contraction import matmul
from gradmaker.ops.creation import as_shape, positions
from gradmaker.ops.elementary import erf, exp, expit, sqrt, tanh
from gradmaker.ops.families import Elementwise, Shape, operand, real_floating, real_layer
from gradmaker.ops.logic import keep_zeros, where
from gradmaker.ops.movement import Axes
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.random import dropout
from gradmaker.ops.reduction import axes_of, max_op, mean_op, peak, sum_op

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


def _total(x: Tensor, axis: Shape) -> Tensor:
    return sum_op(x, axis=axis, keepdims=True)


def _times(grad: Tensor, factor: Tensor) -> Tensor:
    """`grad * factor`, but 0 wherever `grad` is, so that a row of NaN that was dropped spreads nothing."""
    return keep_zeros(grad * factor, grad)


def _below_peak(x: Tensor, axis: Shape) -> Tensor:
    return x - max_op(detach(x), axis=axis, keepdims=True) if x.size else x


@composite(real_layer, LARGE // 4, name="softmax")
def softmax_op(x: Tensor, *, axis: Shape, masked: bool) -> Tensor:
    """`exp(x)` scaled to sum to 1. If `masked`, a row that is all `-inf` gives zeros, not NaN."""
    weights = exp(x - peak(x, axis) if masked else _below_peak(x, axis))
    total = _total(weights, axis)
    return weights * (1.0 / (where(total == 0, 1, total) if masked else total))


@softmax_op.grad_maker
def softmax_grad(grad: Tensor, out: Tensor, *, axis: Shape) -> Tensor:
    return _times(grad - _total(_times(grad, out), axis), out)


@composite(real_layer, LARGE // 4, name="log_softmax")
def log_softmax_op(x: Tensor, *, axis: Shape) -> Tensor:
    """The logarithm of softmax."""
    shifted = _below_peak(x, axis)
    return shifted - log(_total(exp(shifted), axis)) if x.size else x + 0.0


@log_softmax_op.grad_maker
def log_softmax_grad(grad: Tensor, out: Tensor, *, axis: Shape) -> Tensor:
    return grad - _times(_total(grad, axis), exp(out))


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


def _moments(x: Tensor, axis: Shape, eps: float) -> tuple[Tensor, Tensor]:
    """`x` less its mean, and one over its standard deviation."""
    centred = x - mean_op(x, axis=axis, keepdims=True)
    return centred, 1.0 / sqrt(mean_op(centred * centred, axis=axis, keepdims=True) + eps)


@composite(real_layer)
def standardize(x: Tensor, *, axis: Shape, eps: float) -> Tensor:
    """`x` shifted and scaled to mean 0 and variance 1 over some axes."""
    centred, scale = _moments(x, axis, eps)
    return centred * scale


@standardize.grad_maker
def standardize_grad(grad: Tensor, x: Tensor, out: Tensor, *, axis: Shape, eps: float) -> Tensor:
    _, scale = _moments(x, axis, eps)
    along_out = mean_op(_times(grad, out), axis=axis, keepdims=True)
    return _times(grad - mean_op(grad, axis=axis, keepdims=True) - _times(along_out, out), scale)


@composite(real_layer, LARGE // 4, name="layer_norm")
def layer_norm_op(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, axis: Shape, eps: float
) -> Tensor:
    """`standardize(x) * weight + bias`."""
    out = standardize(x, axis=axis, eps=eps)
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


def layer_norm(
    x: Any, normalized_shape: int | Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift.

    >>> F.layer_norm(gm.tensor([[1.0, 5.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0]]
    """
    x, shape = operand(x), as_shape(normalized_shape)
    found = [x.shape[x.ndim - len(shape) :], *(operand(p).shape for p in (weight, bias) if p is not None)]
    if any(one != shape for one in found):
        raise ValueError(
            f"layer_norm over {shape} needs the input's last axes, weight and bias to match; got {found}"
        )
    return layer_norm_op(x, weight, bias, axis=tuple(range(x.ndim - len(shape), x.ndim)), eps=float(eps))


def _attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    scores = matmul(query, key.mT) * scale
    if causal:
        not_later = positions(key.shape[-2], key) <= positions(query.shape[-2], query, 1)
        scores = where(not_later, scores, -math.inf)
    if mask is not None and mask.dtype == dtypes.bool_:
        scores = where(mask, scores, -math.inf)
    elif mask is not None:
        scores = scores + astype(mask, scores.dtype)
    return softmax_op(scores, axis=(scores.ndim - 1,), masked=True)


@composite(replace(real_layer, keeps=(3,)), LARGE // 4)
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scale: float
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`."""
    return matmul(_attention_weights(query, key, mask, causal, scale), value)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attention over the last two axes, `(positions, features)`. A query that may see no key gives zeros.

    A boolean mask is True where a query may look; a float mask is added to the scores.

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
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else float(scale)
    if dropout_p:
        return matmul(dropout(_attention_weights(query, key, mask, is_causal, scale), dropout_p), value)
    return attention(query, key, value, mask, causal=bool(is_causal), scale=scale)
