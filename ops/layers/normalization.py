"""Normalisation: of each sample, of each channel over a batch, and of vectors to length 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Never

import numpy as np

from gradmaker.autograd import Op, Tensor, no_grad, zero_maker
from gradmaker.autograd.tensor import assign
from gradmaker.devices import dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import maximum
from gradmaker.ops.axes import axes_of
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import as_shape
from gradmaker.ops.elementary import sqrt
from gradmaker.ops.families import COMPILE_FROM, Shape, broadcast_shape, count_along, operand, real_layer
from gradmaker.ops.layers.common import keeping, per_channel
from gradmaker.ops.linalg.norms import vector_norm_op
from gradmaker.ops.logic import times
from gradmaker.ops.movement import Axes, broadcast_to
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import mean_op, sum_op
from gradmaker.ops.reduction import mean
from gradmaker.ops.scripts import scripted


def _centred(x: Tensor, axis: Shape) -> Tensor:
    """`x` less its mean."""
    # Far from 0 the mean is coarsely rounded, while differences from one of the elements are exact.
    first = tuple(slice(1 if i in axis else None) for i in range(x.ndim))
    x = x - detach(x)[first]
    return x - mean_op(x, axis=axis, keepdims=True) if x.size else x


def _scale(x: Tensor, axis: Shape, eps: float) -> Tensor:
    """One over the root of the mean square."""
    return 1.0 / sqrt(mean_op(x * x, axis=axis, keepdims=True) + eps) if x.size else x


@scripted(real_layer)
def standardize(x: Tensor, *, axis: Shape, eps: float, centre: bool = True) -> Tensor:
    """`x` shifted to mean 0 over some axes, if `centre` is set, and scaled to a mean square of 1."""
    x = _centred(x, axis) if centre else x
    return x * _scale(x, axis, eps)


standardize.batch = batching.along_axis


@standardize.grad_maker
def standardize_grad(
    grad: Tensor, x: Tensor, out: Tensor, *, axis: Shape, eps: float, centre: bool
) -> Tensor:
    along_out = mean_op(times(grad, out), axis=axis, keepdims=True)
    if centre:
        grad, x = grad - mean_op(grad, axis=axis, keepdims=True), _centred(x, axis)
    return times(grad - times(along_out, out), _scale(x, axis, eps))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@scripted(real_layer, COMPILE_FROM // 4, name="layer_norm")
def layer_norm_op(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, axis: Shape, eps: float
) -> Tensor:
    """`standardize(x) * weight + bias`."""
    return _affine(standardize(x, axis=axis, eps=eps), weight, bias)


def _last_axes(function: str, normalized_shape: int | Sequence[int], x: Tensor, *parameters: Any) -> Shape:
    shape = as_shape(normalized_shape)
    found = [x.shape[x.ndim - len(shape) :], *(operand(p).shape for p in parameters if p is not None)]
    if any(one != shape for one in found):
        raise ValueError(
            f"{function} over {shape} needs the input's last axes, weight and bias to match; got {found}"
        )
    return tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    x: Any, normalized_shape: int | Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift.

    >>> F.layer_norm(gm.tensor([[1.0, 5.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0]]
    """
    x = operand(x)
    axis = _last_axes("layer_norm", normalized_shape, x, weight, bias)
    return layer_norm_op(x, weight, bias, axis=axis, eps=float(eps))


@scripted(real_layer, COMPILE_FROM // 4, name="rms_norm")
def rms_norm_op(x: Tensor, weight: Tensor | None, *, axis: Shape, eps: float) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`."""
    return _affine(standardize(x, axis=axis, eps=eps, centre=False), weight, None)


def rms_norm(
    x: Any, normalized_shape: int | Sequence[int], weight: Any = None, eps: float | None = None
) -> Tensor:
    """Divide by the root of the mean square over the last axes, which have `normalized_shape`, then scale.

    By default `eps` is the machine epsilon of the dtype that is computed in.

    >>> F.rms_norm(gm.tensor([[0.0, 0.0, 0.0, 4.0]]), 4, eps=0).tolist()
    [[0.0, 0.0, 0.0, 2.0]]
    """
    x, weight = real_layer.prepare(rms_norm_op, (x, weight))
    axis = _last_axes("rms_norm", normalized_shape, x, weight)
    eps = float(np.finfo(dtypes.compute_dtype(x.dtype)).eps if eps is None else eps)
    return rms_norm_op(x, weight, axis=axis, eps=eps)


def _channel_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(x, *(None if p is None else per_channel(p, x) for p in (weight, bias)))


def _check_channels(op: Op, x: Tensor, **vectors: Any) -> None:
    if x.ndim < 2:
        raise ValueError(f"{op.name} needs an input of shape (batch, channels, ...), got {x.shape}")
    for name, vector in vectors.items():
        if vector is not None and (found := operand(vector).shape) != x.shape[1:2]:
            raise ValueError(
                f"{op.name} needs a {name} for each channel (axis 1) of shape {x.shape}, got shape {found}"
            )


@scripted(real_layer, COMPILE_FROM // 4, name="group_norm")
def group_norm_op(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, groups: int, eps: float
) -> Tensor:
    """Each sample standardised in groups of channels, then scaled and shifted by channel."""
    grouped = x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    out = standardize(grouped, axis=tuple(range(2, grouped.ndim)), eps=eps)
    return _channel_affine(out.reshape(x.shape), weight, bias)


def group_norm(x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Standardise each sample of `(batch, channels, ...)` in groups of channels, then scale and shift.

    >>> F.group_norm(gm.tensor([[1.0, 5.0, 30.0, 10.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    x = operand(x)
    _check_channels(group_norm_op, x, weight=weight, bias=bias)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(
            f"group_norm cannot split the channels (axis 1) of shape {x.shape} into {num_groups} equal groups"
        )
    return group_norm_op(x, weight, bias, groups=int(num_groups), eps=float(eps))


def _by_channel(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    axis: Shape,
    eps: float,
) -> Tensor:
    """`x` standardised by the running statistics, or else by its own over `axis`, then scaled and shifted."""
    if running_mean is None or running_var is None:
        return _channel_affine(standardize(x, axis=axis, eps=eps), weight, bias)
    out = (x - per_channel(running_mean, x)) * per_channel(1.0 / sqrt(running_var + eps), x)
    return _channel_affine(out, weight, bias)


batch_norm_op = scripted(keeping(1, 2), COMPILE_FROM // 4, name="batch_norm")(_by_channel)
instance_norm_op = scripted(keeping(1, 2), COMPILE_FROM // 4, name="instance_norm")(_by_channel)


@scripted(real_layer, COMPILE_FROM // 4)
def channel_moments(x: Tensor, *, axis: Shape) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and its unbiased variance over `axis`, averaged over the other axes."""
    centred, count = _centred(x, axis), count_along(x.shape, axis)
    others = (0, *range(2, x.ndim))
    return mean(x - centred, others), mean(centred * centred, others) * (count / (count - 1))


channel_moments.grad_maker(zero_maker)


def _with_running_statistics(
    op: Op, operands: Sequence[Any], axis: Shape, measure: bool, momentum: float, eps: float
) -> Tensor:
    """Call `op`. If it is to `measure` its input, also move the running statistics towards the input's."""
    x, running_mean, running_var, weight, bias = operands
    _check_channels(op, x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if not measure:
        if running_mean is None or running_var is None:
            raise ValueError(f"{op.name} needs running_mean and running_var when it does not use the input's")
        return op(*operands, axis=axis, eps=float(eps))
    if count_along(x.shape, axis) == 1:
        raise ValueError(
            f"{op.name} cannot measure a variance on one value a channel, as in shape {x.shape}; "
            "pass more values, or use the running statistics, as in evaluation"
        )
    running = {i: old for i, old in enumerate((running_mean, running_var)) if old is not None}
    if not all(isinstance(old, Tensor) and old.dtype in dtypes.FLOATS for old in running.values()):
        raise TypeError(f"{op.name} writes to running_mean and running_var, so they must be float tensors")
    out = op(x, None, None, weight, bias, axis=axis, eps=float(eps))
    if running and x.size:
        with no_grad():
            found: Any = channel_moments(astype(x, dtypes.compute_dtype(out.dtype)), axis=axis)
            updates = [
                (old, astype(old, dtypes.compute_dtype(old.dtype)) * (1 - momentum) + found[i] * momentum)
                for i, old in running.items()
            ]
            for old, new in updates:
                assign(old, astype(new, old.dtype))
    return out


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of `(batch, channels, ...)`, then scale and shift it.

    In training it uses the batch's statistics, and moves the running ones, unless they are None, a share
    `momentum` of the way towards the batch's mean and unbiased variance. Otherwise it uses the running ones.

    >>> mean, var = gm.zeros(1), gm.ones(1)
    >>> F.batch_norm(gm.tensor([[1.0], [5.0]]), mean, var, training=True, momentum=0.5, eps=0).tolist()
    [[-1.0], [1.0]]
    >>> mean.item(), var.item()
    (1.5, 4.5)
    """
    x = operand(x)
    operands = x, running_mean, running_var, weight, bias
    return _with_running_statistics(batch_norm_op, operands, (0, *range(2, x.ndim)), training, momentum, eps)


def instance_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each sample of `(batch, channels, ...)`, then scale and shift it.

    Running statistics work as in `batch_norm`, and follow the average of the samples' own.

    >>> F.instance_norm(gm.tensor([[[1.0, 5.0]], [[30.0, 10.0]]]), eps=0).tolist()
    [[[-1.0, 1.0]], [[1.0, -1.0]]]
    """
    x = operand(x)
    operands, axis = (x, running_mean, running_var, weight, bias), tuple(range(2, x.ndim))
    return _with_running_statistics(instance_norm_op, operands, axis, use_input_stats, momentum, eps)


@scripted(real_layer, COMPILE_FROM // 4, name="normalize")
def normalize_op(x: Tensor, *, p: float, axis: Shape, eps: float) -> Tensor:
    """`x` over its norm, or over `eps` if that is greater."""
    return x / maximum(vector_norm_op(x, axis=axis, keepdims=True, ord=p), eps) if x.size else x + 0.0


def normalize(x: Any, p: float = 2.0, axis: Axes = 1, eps: float = 1e-12, **unknown: Never) -> Tensor:
    """`x / max(vector_norm(x, ord=p), eps)` along an axis. A vector of zeros stays so.

    >>> F.normalize(gm.tensor([[1.0, -3.0], [0.0, 0.0]]), p=1).tolist()
    [[0.25, -0.75], [0.0, 0.0]]
    """
    refuse_keywords("normalize", unknown)
    x = operand(x)
    return normalize_op(x, p=float(p), axis=axes_of(x, axis), eps=float(eps))


@scripted(real_layer, COMPILE_FROM // 4, name="cosine_similarity")
def cosine_similarity_op(x1: Tensor, x2: Tensor, *, axis: Shape, eps: float) -> Tensor:
    """The dot product of the normalised vectors, so that nothing overflows."""
    shape = broadcast_shape(x1, x2)
    x1, x2 = (normalize_op(broadcast_to(x, shape), p=2.0, axis=axis, eps=eps) for x in (x1, x2))
    return sum_op(x1 * x2, axis=axis, keepdims=False)


def cosine_similarity(x1: Any, x2: Any, axis: int = 1, eps: float = 1e-8, **unknown: Never) -> Tensor:
    """The cosine of the angle between the vectors along an axis, after broadcasting. With zeros it is 0.

    >>> F.cosine_similarity(gm.tensor([[2.0, 0.0]]), gm.tensor([[-5.0, 0.0], [0.0, 1.0]])).tolist()
    [-1.0, 0.0]
    """
    refuse_keywords("cosine_similarity", unknown)
    x1, x2 = real_layer.prepare(cosine_similarity_op, (x1, x2))
    return cosine_similarity_op(x1, x2, axis=axes_of(x1 if x1.ndim > x2.ndim else x2, axis), eps=float(eps))
