"""Gradient clipping, and parameters as one vector."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, no_grad, primitive, zero_maker
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tensor import assign, wrap
from gradmaker.devices import Array, dtypes
from gradmaker.devices.backends import gpus
from gradmaker.nn import packing as rnn  # noqa: F401
from gradmaker.ops.arithmetic import clip, minimum
from gradmaker.ops.creation import zeros
from gradmaker.ops.families import floating
from gradmaker.ops.linalg.norms import squared_l2_norm, vector_norm
from gradmaker.ops.movement import concat, stack

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]

Parameters = Tensor | Iterable[Tensor]

_BLOCK = 1 << 16
"""BLAS sums this many float32 squares at a time: a longer sum loses digits."""


@primitive(floating)
def finite_norm(xp: Any, norm: Array) -> Array:
    """`norm` itself, or the error that PyTorch's users catch."""
    message = "the norm of the gradients is inf or NaN, so they cannot be clipped; skip this step"
    if xp is not np:
        gpus().fail_if(~xp.isfinite(norm), RuntimeError, f"clip_grad_norm_: {message}")
    elif not xp.all(xp.isfinite(norm)):
        raise RuntimeError(message)
    return norm


finite_norm.grad_maker(zero_maker)
finite_norm.checks = True


def _listed(parameters: Parameters) -> list[Tensor]:
    is_several = isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
    tensors: list[Any] = list(parameters) if is_several else [parameters]
    for p in tensors:
        if not isinstance(p, Tensor):
            raise TypeError(f"expected tensors, not {type(p).__name__}; pass model.parameters()")
    if not tensors and iter(parameters) is parameters:
        raise ValueError("got no parameters: model.parameters() can be gone through only once")
    return tensors


def _gradients(parameters: Parameters, name: str, limit: float | Tensor) -> list[Tensor]:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ValueError(f"{name} cannot be negative, got {limit}")
    return [grad for p in dict.fromkeys(_listed(parameters)) if (grad := p.grad) is not None]


def _total_norm(grads: list[Tensor], order: float) -> Tensor:
    """The norm of all the elements together, in float64."""
    norms = []
    for grad in grads:
        wide = grad.astype(dtypes.promote(grad.dtype, dtypes.float64))
        has_room = order == 2 and wide is not grad  # no square can overflow, so one pass is enough
        norm = squared_l2_norm(wide) ** 0.5 if has_room else vector_norm(wide, ord=order)
        norms.append(norm.to(grads[0].device.runner))
    return vector_norm(stack(norms), ord=order or 1)


def _is_plain(grads: list[Tensor], limit: float | Tensor) -> bool:
    """Whether this is the usual eager call, in which NumPy alone costs a tenth of what ops do."""
    kinds = {(type(grad._data), grad._data.dtype) for grad in grads}
    is_uniform = kinds in ({(np.ndarray, dtypes.float32)}, {(np.ndarray, dtypes.float64)})
    return is_uniform and current_mode().plain and not isinstance(limit, Tensor)


def _quick_norm(grads: list[Tensor], order: float) -> float | None:
    """The norm of plain gradients, or None if their powers come near the ends of float32's range."""
    flat = [grad._data.ravel("K") for grad in grads]
    blocks = (x[i : i + _BLOCK] for x in flat for i in range(0, x.size, _BLOCK))
    if order == math.inf:
        total, order = np.max([x[x.argmax()] for x in map(np.abs, blocks)]), 1
    else:
        halves = blocks if order == 2 else (np.abs(x) ** (order / 2) for x in blocks)
        total = sum(float(x.dot(x)) for x in halves)
    return float(total) ** (1 / order) if 1e-18 < total < 1e36 else None


@no_grad()
def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float | Tensor,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Shrink the gradients so that their joint norm is at most `max_norm`, and return the norm that they had.

    The norm is float32, or float64 for such gradients, and no square or power overflows on the way to it.

    >>> p = gm.zeros(2, requires_grad=True)
    >>> p.grad = gm.tensor([30.0, 40.0])
    >>> gm.nn.utils.clip_grad_norm_([p], 5).item(), p.grad.round(4).tolist()
    (50.0, [3.0, 4.0])
    """
    order = float(norm_type)
    grads = [grad for grad in _gradients(parameters, "max_norm", max_norm) if grad._data.size]
    if not grads:
        return zeros((), dtypes.float32)
    with np.errstate(all="ignore"):
        if order >= 1 and _is_plain(grads, max_norm) and (size := _quick_norm(grads, order)):
            if (shrink := float(max_norm) / (size + 1e-6)) < 1:
                for grad in grads:
                    assign(grad, wrap(np.asarray(grad._data * shrink)))
            return wrap(np.array(size, grads[0].dtype))
        norm = _total_norm(grads, order)
        if error_if_nonfinite:
            norm = finite_norm(norm)
        factor = minimum(max_norm / (norm + 1e-6), 1)
        for grad in grads:
            precision = dtypes.real_dtype(dtypes.compute_dtype(grad.dtype))
            assign(grad, (grad * factor.to(grad.device.runner, precision)).astype(grad.dtype))
        is_double = any(dtypes.real_dtype(grad.dtype) == dtypes.float64 for grad in grads)
        return norm if is_double else norm.astype(dtypes.float32)


@no_grad()
def clip_grad_value_(parameters: Parameters, clip_value: float | Tensor, foreach: bool | None = None) -> None:
    """Clip each element of the gradients to between `-clip_value` and `clip_value`.

    >>> p = gm.zeros(2, requires_grad=True)
    >>> p.grad = gm.tensor([-3.0, 0.5])
    >>> gm.nn.utils.clip_grad_value_([p], 1)
    >>> p.grad.tolist()
    [-1.0, 0.5]
    """
    grads = _gradients(parameters, "clip_value", clip_value)
    if any(grad.dtype in dtypes.COMPLEXES for grad in grads):
        raise TypeError("complex gradients have no order to be clipped by; use clip_grad_norm_")
    if _is_plain(grads, clip_value):
        with np.errstate(over="ignore"):
            low, high = np.array([-clip_value, clip_value], grads[0].dtype)
        for grad in grads:
            assign(grad, wrap(np.asarray(grad._data.clip(low, high))))
    else:
        for grad in grads:
            assign(grad, clip(grad, -clip_value, clip_value).astype(grad.dtype))


def parameters_to_vector(parameters: Parameters) -> Tensor:
    """The elements of all the parameters in one vector, which passes its gradient on to them.

    >>> gm.nn.utils.parameters_to_vector(gm.nn.Linear(4, 3).parameters()).shape
    (15,)
    """
    return concat([p.reshape(-1) for p in _listed(parameters)])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Parameters) -> None:
    """Write a vector from `parameters_to_vector` into the parameters, which keep their dtypes and devices.

    >>> layer = gm.nn.Linear(2, 1)
    >>> gm.nn.utils.vector_to_parameters(gm.arange(3.0), layer.parameters())
    >>> layer.weight.tolist(), layer.bias.tolist()
    ([[0.0, 1.0]], [2.0])
    """
    tensors = _listed(parameters)
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters takes a tensor first, not {type(vec).__name__}; use gm.tensor")
    start, size = 0, sum(p.size for p in tensors)
    if vec.shape != (size,):
        raise ValueError(f"the parameters need a vector of shape {(size,)}, and this has {vec.shape}")
    for p in tensors:
        assign(p, vec[start : start + p.size].reshape(p.shape).to(p.device, p.dtype))
        start += p.size
