"""Finding where values belong among sorted ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Tensor, primitive, zero_maker
from gradmaker.devices import Array, device_of, dtypes, is_array
from gradmaker.ops import batching
from gradmaker.ops.checks import require
from gradmaker.ops.creation import asarray, full
from gradmaker.ops.families import holds_tensors, operand, plain_number, rowwise
from gradmaker.ops.indexing import take
from gradmaker.ops.logic import where
from gradmaker.ops.reduction import any


def beside(value: Any, x: Tensor) -> Tensor:
    """An argument as a tensor on the device of `x`. Python floats take its precision, or else keep theirs."""
    if isinstance(value, Tensor) or holds_tensors(value):
        return operand(value)
    device, number = device_of(x).runner, plain_number(value)
    is_number = type(number) in dtypes.SCALAR_TYPES
    array = value if hasattr(value, "dtype") and not is_number else np.asarray(number)
    dtype = array.dtype
    if array is not value and x.dtype in dtypes.INEXACT and dtype.kind != "c":
        largest = np.abs(array[np.isfinite(array)]).max(initial=0).item()
        dtype = x.dtype if largest <= dtypes.limits(x.dtype)[1] else dtypes.float64
    elif array is not value and x.dtype == dtypes.uint64 and dtype.kind == "i" and (array >= 0).all():
        dtype = x.dtype  # with int64, it would be compared as floats
    return full((), number, dtype, device) if is_number else asarray(array, dtype, device)


def together(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two arguments that will be compared, as tensors. One that is an array leads."""
    is_led = isinstance(y, Tensor) or (is_array(y) and not hasattr(x, "dtype"))
    first = beside(x, operand(y)) if is_led else operand(x)
    return first, beside(y, first)


@primitive(rowwise, lambda rows, values, *, right: (values.shape, dtypes.int64), name="searchsorted")
def searchsorted_op(xp: Any, rows: Array, values: Array, *, right: bool) -> Array:
    """For each value, how many elements of its sorted row are less than it, or if `right`, not greater."""
    if rows.ndim == 1:
        return xp.searchsorted(rows, values, "right" if right else "left")
    length, counts = rows.shape[-1], xp.zeros(values.shape, dtypes.int64)
    for bit in reversed(range(length.bit_length())):  # a bisection of every row at once
        tried = xp.minimum(counts + (1 << bit), length)
        last = xp.take_along_axis(rows, tried - 1, -1)
        if right:
            precedes = (last <= values) | (values != values)
        else:
            precedes = (last < values) | ((values != values) & (last == last))
        counts = xp.where(precedes, tried, counts)
    return counts


searchsorted_op.grad_maker(zero_maker)


@searchsorted_op.batch_rule
def searchsorted_batch(op: Op, mapped: Sequence[bool], rows: Tensor, values: Tensor, *, right: bool) -> Any:
    if rows.ndim == 1:
        return op(rows, values.reshape(values.size), right=right).reshape(values.shape)
    return batching.leading(op, mapped, rows, values, right=right)


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each element of `v` would go in the sorted vector `x`: before its equals, or after them.

    >>> gm.searchsorted(gm.tensor([1, 2, 2, 5]), [2, 9], side="right").tolist()
    [3, 4]
    """
    x, v = together(x, v)
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted takes side='left' or side='right', not {side!r}")
    if x.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not shape {x.shape}; use gm.vmap for several")
    if sorter is not None:
        sorter = operand(sorter)
        if sorter.shape != x.shape:
            raise ValueError(f"searchsorted needs a sorter of shape {x.shape}, got {sorter.shape}")
        x = take(x, sorter)
    return searchsorted_op(x, v.reshape(v.size), right=side == "right").reshape(v.shape)


def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The bin of each element, given edges that rise or fall. With `right`, a bin includes its upper edge.

    >>> gm.digitize(gm.tensor([0.5, 1.0, 9.0]), [0, 1, 2]).tolist()
    [1, 2, 3]
    """
    x, bins = together(x, bins)
    if bins.ndim != 1:
        raise ValueError(f"digitize needs a vector of bins, got shape {bins.shape}")
    falls = any(bins[:1] > bins[-1:])
    rising = where(falls, bins[::-1], bins)
    require(~(rising[1:] < rising[:-1]), message="digitize needs bins that only rise or only fall")
    found = searchsorted(rising, x, "left" if right else "right")
    return where(falls, bins.shape[0] - found, found)
