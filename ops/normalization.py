"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.ops.activation import LARGE
from gradmaker.ops.creation import as_shape
from gradmaker.ops.elementary import sqrt
from gradmaker.ops.families import Shape, operand, real_layer
from gradmaker.ops.reduction import mean_op
from gradmaker.ops.softmaxes import times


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
    along_out = mean_op(times(grad, out), axis=axis, keepdims=True)
    return times(grad - mean_op(grad, axis=axis, keepdims=True) - times(along_out, out), scale)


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
