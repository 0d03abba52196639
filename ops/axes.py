"""The arguments that functions along axes share: `axis`, `keepdims`, `dtype`, `out` and `where`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, device_of, dtypes
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import asarray
from gradmaker.ops.families import Shape, operand, reduced
from gradmaker.ops.movement import Axes, broadcast, permute, reshape_op, swapaxes
from gradmaker.ops.porting import advice, refuse_keywords


def axes_of(x: Tensor, axis: Axes | None) -> Shape:
    """An `axis` argument as a sorted tuple."""
    if type(axis) is int:
        return (normalize_axis_index(axis, x.ndim),)
    if type(axis) is bool:  # PyTorch's `x.std(False)`
        raise TypeError(f"an axis must be an integer, not {axis}; for a variance's divisor, pass ddof=")
    return tuple(range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim)))


def converted(x: Any, dtype: Any) -> Tensor:
    """`x` as a tensor, in `dtype` if one is given."""
    if type(dtype) is bool:
        raise TypeError(advice("x.sum(1,True)"))
    return operand(x) if dtype is None else astype(x, dtype)


def accumulating(x: Any, dtype: DTypeLike | None) -> Tensor:
    """`x` in the dtype of its sum or product: booleans and integers are widened to 64 bits."""
    tensor = converted(x, dtype)
    if dtype is not None or tensor.dtype in dtypes.INEXACT:
        return tensor
    return astype(tensor, dtypes.uint64 if tensor.dtype.kind == "u" else dtypes.int64)


def refuse_extras(function: str, out: Any, unknown: Mapping[str, object]) -> None:
    """Raise for keywords that a function does not take, and for any `out` but the None that NumPy passes."""
    if out is not None:
        cure = "pass keepdims by keyword" if type(out) is bool else "assign the result, as in out[...] = y"
        raise TypeError(f"{function} cannot write to out; {cure}")
    if unknown:
        refuse_keywords(function, unknown)


def mask_for(x: Tensor, where: Any) -> Tensor | None:
    """A `where` argument as booleans of the shape of `x`, or None if it selects everything."""
    if where is True:
        return None
    mask = astype(where if isinstance(where, Tensor) else asarray(where, None, device_of(x).runner), bool)
    if mask.ndim > x.ndim or any(n not in (1, m) for n, m in zip(mask.shape[::-1], x.shape[::-1])):
        raise ValueError(f"where= of shape {mask.shape} does not broadcast to the data's shape {x.shape}")
    return mask if mask.shape == x.shape else broadcast(mask, shape=x.shape)


def as_rows(x: Tensor, axis: Axes | None) -> Tensor:
    """`x` with the axes of a reduction joined into one, at the end."""
    axes = axes_of(x, axis)
    others = [i for i in range(x.ndim) if i not in axes]
    if axes == (x.ndim - 1,):
        return x
    shape = [*(x.shape[i] for i in others), math.prod(x.shape[i] for i in axes)]
    return permute(x, axes=(*others, *axes)).reshape(shape)


def on_last_axis(function: Callable[[Tensor], Tensor], x: Tensor, axis: int | None) -> Tensor:
    """Call a function of rows along another axis, or on the flattened tensor."""
    if axis is None or x.ndim == 0:
        x, axis = x.reshape(x.size), axis or 0
    if normalize_axis_index(axis, x.ndim) == x.ndim - 1:
        return function(x)
    return swapaxes(function(swapaxes(x, axis, -1)), axis, -1)


def dropped(result: Tensor, x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    """A result that has its reduced axes, in the shape that the caller asked for."""
    shape, _ = reduced(x, axis=axes_of(x, axis), keepdims=keepdims)
    return result if result.shape == shape else reshape_op(result, shape=shape)


def inexact(x: Tensor) -> Tensor:
    """`x`, with booleans and integers as the default float."""
    return x if x.dtype in dtypes.INEXACT else astype(x, dtypes.get_default_dtype())
