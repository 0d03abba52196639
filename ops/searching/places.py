"""The positions of elements that are not zero, and conversion between flat and nested positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Never

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.tensor import wrap
from gradmaker.devices import Array, device_of, dtypes
from gradmaker.ops.arithmetic import clip
from gradmaker.ops.casting import astype
from gradmaker.ops.checks import require
from gradmaker.ops.creation import ShapeLike, as_shape, asarray
from gradmaker.ops.families import operand
from gradmaker.ops.indexing import take
from gradmaker.ops.movement import Axes
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reduction import sum


def on_host(x: Tensor, function: str) -> Array:
    """The elements of `x`, for a function that cannot be traced. 16-bit floats are widened."""
    tensor = x if isinstance(x, Tensor) else wrap(x)
    values = tensor._values(f"{function}, whose result's shape depends on the data,")
    return values.astype(dtypes.compute_dtype(x.dtype), copy=False)


def back_beside(x: Tensor, array: Array) -> Tensor:
    """What was found on the host, on the device of `x`."""
    return asarray(array, device=device_of(x).runner)


def integers(x: Any, function: str) -> Tensor:
    """Positions or counts as int64. Floats are refused, unless there are none, as in `[]`."""
    found = operand(x)
    if found.dtype in dtypes.INEXACT and found.size:
        raise TypeError(f"{function} takes integers, not {found.dtype}; convert with astype(gm.int64)")
    return astype(found, dtypes.int64)


def nonzero(x: Any, **unknown: Never) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero. PyTorch's `nonzero` is `argwhere`.

    >>> [places.tolist() for places in gm.nonzero(gm.tensor([[0, 4], [5, 6]]))]
    [[0, 1, 1], [1, 0, 1]]
    """
    refuse_keywords("nonzero", unknown)
    x = operand(x)
    if x.ndim == 0:
        raise ValueError("nonzero needs at least one axis, got shape (); use flatnonzero")
    return tuple(back_beside(x, places) for places in np.nonzero(on_host(x, "nonzero")))


def flatnonzero(x: Any) -> Tensor:
    """The positions, in the flattened tensor, of the elements that are not zero.

    >>> gm.flatnonzero(gm.tensor([[0, 4], [5, 0]])).tolist()
    [1, 2]
    """
    x = operand(x)
    return back_beside(x, np.flatnonzero(on_host(x, "flatnonzero")))


def argwhere(x: Any) -> Tensor:
    """A row for each element that is not zero, with its position on every axis.

    >>> gm.argwhere(gm.tensor([[0, 4], [5, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    x = operand(x)
    return back_beside(x, np.argwhere(on_host(x, "argwhere")))


def extract(condition: Any, arr: Any) -> Tensor:
    """The elements of `arr` where `condition` is not zero, with both flattened.

    >>> gm.extract(gm.tensor([1, 0, 1]), gm.tensor([4, 5, 6])).tolist()
    [4, 6]
    """
    arr = operand(arr)
    return take(arr, np.flatnonzero(on_host(operand(condition), "extract")))


def count_nonzero(x: Any, axis: Axes | None = None, *, keepdims: bool = False, **unknown: Never) -> Tensor:
    """How many elements are not zero, over some axes, by default all.

    >>> gm.count_nonzero(gm.tensor([[0, 4], [5, 6]]), axis=1).tolist()
    [1, 2]
    """
    refuse_keywords("count_nonzero", unknown)
    return sum(astype(x, bool), axis, keepdims=keepdims)


def _strides(shape: Sequence[int], order: str) -> list[int]:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    return [math.prod(shape[i + 1 :] if order == "C" else shape[:i]) for i in range(len(shape))]


def unravel_index(indices: Any, shape: ShapeLike, order: str = "C") -> tuple[Tensor, ...]:
    """For each axis of `shape`, where on it the given flat positions are.

    >>> [place.item() for place in gm.unravel_index(gm.tensor(5), (2, 3))]
    [1, 2]
    """
    flat, lengths = integers(indices, "unravel_index"), as_shape(shape)
    inside = (flat >= 0) & (flat < math.prod(lengths))
    require(inside, message=f"unravel_index got a position outside shape {lengths}")
    return tuple(flat // stride % length for length, stride in zip(lengths, _strides(lengths, order)))


def ravel_multi_index(
    multi_index: Any, dims: ShapeLike, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Tensor:
    """The flat positions of positions on each axis. For one outside, `mode` says "raise", "wrap" or "clip".

    >>> gm.ravel_multi_index(([1, 0], [2, 1]), (2, 3)).tolist()
    [5, 1]
    """
    lengths = as_shape(dims)
    modes = [mode] * len(lengths) if isinstance(mode, str) else list(mode)
    if not len(multi_index) == len(modes) == len(lengths):
        raise ValueError(f"ravel_multi_index needs positions and a mode for each axis of shape {lengths}")
    flat: Any = 0
    for given, how, length, stride in zip(multi_index, modes, lengths, _strides(lengths, order)):
        places = integers(given, "ravel_multi_index")
        if how not in ("raise", "wrap", "clip"):
            raise ValueError(f"ravel_multi_index takes mode 'raise', 'wrap' or 'clip', not {how!r}")
        if how == "raise" or length == 0:
            inside = (places >= 0) & (places < length)
            require(inside, message=f"ravel_multi_index got a position outside shape {lengths}")
        flat = flat + stride * (places % length if how == "wrap" else clip(places, 0, length - 1))
    return operand(flat)
