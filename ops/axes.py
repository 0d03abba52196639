"""The arguments that functions along axes share: `axis`, `keepdims`, `dtype`, `out` and `where`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, device_of, dtypes
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import asarray
from gradmaker.ops.families import Shape, broadcasts_to, count_along, in_dtype, operand, reduced
from gradmaker.ops.movement import Axes, broadcast, operands, permute, reshape_op, swapaxes
from gradmaker.ops.porting import advice, refuse_keywords


def axes_of(x: Tensor, axis: Axes | None) -> Shape:
    """An `axis` argument as a sorted tuple."""
    if type(axis) is int:
        return (normalize_axis_index(axis, x.ndim),)
    if type(axis) is bool:  # PyTorch's `x.std(False)`
        raise TypeError(f"an axis must be an integer, not {axis}; for a variance's divisor, pass ddof=")
    return tuple(range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim)))


def with_axis(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and its axis counted from the start; for no axis, the flattened tensor and 0."""
    x = operand(x)
    return (reshape_op(x, shape=(-1,)), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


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
    if not broadcasts_to(mask.shape, x.shape):
        raise ValueError(f"where= of shape {mask.shape} does not broadcast to the data's shape {x.shape}")
    return mask if mask.shape == x.shape else broadcast(mask, shape=x.shape)


def as_rows(x: Tensor, axis: Axes | None) -> Tensor:
    """`x` with the axes of a reduction joined into one, at the end."""
    axes = axes_of(x, axis)
    others = [i for i in range(x.ndim) if i not in axes]
    if axes == (x.ndim - 1,):
        return x
    shape = [*(x.shape[i] for i in others), count_along(x.shape, axes)]
    return reshape_op(permute(x, axes=(*others, *axes)), shape=tuple(shape))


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


def widened(*args: Any) -> tuple[Any, ...]:
    """The inexact dtype in which the arguments meet, then each as an operand of 32 bits or more.

    Widening here, and not op by op, lets makers start from factors that were never rounded to 16 bits.
    """
    if len(args) == 1 and isinstance(args[0], Tensor) and (dtype := args[0].dtype) in dtypes.INEXACT:
        return dtype, in_dtype(args[0], dtypes.compute_dtype(dtype))
    xs = operands(*args)
    dtype = dtypes.common_dtype([x.dtype for x in xs], [0.0])
    return dtype, *(in_dtype(x, dtypes.compute_dtype(dtype)) for x in xs)
