"""Ops and functions that make tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from gradmaker.autograd import Tensor, primitive, zero_maker
from gradmaker.autograd.tracer import constant
from gradmaker.devices import (
    Array,
    Device,
    DeviceLike,
    DType,
    DTypeLike,
    Scalar,
    as_device,
    as_dtype,
    device_of,
    dtypes,
    is_array,
    to_array,
    transfer,
)
from gradmaker.ops.casting import astype, detach, to
from gradmaker.ops.families import Shape, holds_tensors, movement, operand
from gradmaker.ops.movement import broadcast_to, stack

ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


@primitive(movement, lambda *, shape, value, dtype, device: (shape, dtype), name="full")
def full_op(xp: Any, *, shape: Shape, value: Scalar, dtype: DType, device: Device) -> Array:
    """A constant with every element equal to `value`."""
    array = xp.empty(shape, dtype)
    if array.size:
        array[...] = value
    return transfer(array, device) if device.type == "pinned" else array


@primitive(movement, lambda *, length, dtype, device: ((length,), dtype))
def iota(xp: Any, *, length: int, dtype: DType, device: Device) -> Array:
    """The integers from 0 up to `length`."""
    return xp.arange(length, dtype=dtype)


full_op.grad_maker(zero_maker)
iota.grad_maker(zero_maker)


def as_shape(shape: ShapeLike) -> Shape:
    """A length or a sequence of lengths, as a tuple."""
    lengths = tuple(map(operator.index, shape if isinstance(shape, Sequence) or np.ndim(shape) else [shape]))  # type: ignore[arg-type]
    if lengths and min(lengths) < 0:
        raise ValueError(f"a shape cannot have a negative length, got {lengths}")
    return lengths


def _leaf(x: Tensor, requires_grad: bool) -> Tensor:
    return x.requires_grad_() if requires_grad else x


def tensor(
    data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested lists, an array or a tensor.

    Arrays keep their dtype, and Python floats take the default. A tensor gives a fresh leaf,
    but a list of tensors is stacked, and their gradients flow.
    """
    if isinstance(data, Tensor):
        return _leaf(to(astype(detach(data), dtype or data.dtype, copy=True), device), requires_grad)
    if holds_tensors(data):
        first = next(x for x in data if isinstance(x, Tensor) or holds_tensors(x))
        like = first if isinstance(first, Tensor) else tensor(first, dtype)
        inexact = like.dtype if like.dtype in dtypes.INEXACT else None
        items = [
            x
            if isinstance(x, Tensor)
            else tensor(x, dtype or (inexact if type(x) in (int, float) else None), like.device)
            for x in data
        ]
        return _leaf(to(stack(items), device, dtype), requires_grad)
    on_gpu = device is None and is_array(data) and not isinstance(data, np.ndarray)
    array = to_array(
        data, None if dtype is None else as_dtype(dtype), device_of(data) if on_gpu else as_device(device)
    )
    return _leaf(constant(array), requires_grad)


def asarray(data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` itself if it is a tensor of that dtype and device, and otherwise a converted copy."""
    return to(data, device, dtype) if isinstance(data, Tensor) else tensor(data, dtype, device)


def full(
    shape: ShapeLike,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value, which must be in the range of the dtype. A tensor as the value gets its gradient."""
    shape = as_shape(shape)
    value = fill_value.item() if isinstance(fill_value, np.generic) else fill_value
    if type(value) not in dtypes.SCALAR_TYPES:
        source = to(operand(value), device, dtype)
        return _leaf(astype(broadcast_to(source, shape), source.dtype, copy=True), requires_grad)
    dtype = as_dtype(
        getattr(fill_value, "dtype", dtypes.scalar_dtype(type(value))) if dtype is None else dtype
    )
    if 0 in shape:
        value = 0
    dtypes.check_range(value, dtype)
    if dtype not in dtypes.COMPLEXES:
        value = (
            bool(value) if dtype == dtypes.bool_ else float(value) if dtype in dtypes.FLOATS else int(value)
        )
    return _leaf(full_op(shape=shape, value=value, dtype=dtype, device=as_device(device)), requires_grad)


def full_like(
    x: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full` with the shape, dtype and device of `x`, on which the result does not depend."""
    x = x if hasattr(x, "dtype") else operand(x)
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape, fill_value, dtype, device or device_of(x).runner, requires_grad)


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0.0, _not_a_length(dtype), device, requires_grad)


def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1.0, _not_a_length(dtype), device, requires_grad)


def _not_a_length(dtype: DTypeLike | None) -> DTypeLike | None:
    if isinstance(dtype, int):
        raise TypeError("pass the shape as one tuple, as in gm.zeros((2, 3))")
    return dtype


def zeros_like(
    x: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, device, requires_grad)


def ones_like(
    x: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype, device, requires_grad)


empty, empty_like = zeros, zeros_like  # so that no program can read memory that was never written


def positions(length: int, beside: Any, trailing: int = 0) -> Tensor:
    """The integers below `length` on the device of `beside`, followed by `trailing` axes of length 1."""
    dtype = dtypes.int32 if length < 2**31 else dtypes.int64
    counted = iota(length=length, dtype=dtype, device=device_of(beside).runner)
    return counted.reshape((length,) + (1,) * trailing) if trailing else counted


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("arange needs a step other than 0")
    whole = all(isinstance(n, int | np.integer) for n in (start, stop, step))
    length = (
        len(range(int(start), int(stop), int(step))) if whole else max(math.ceil((stop - start) / step), 0)
    )
    values = iota(length=length, dtype=dtypes.int64 if whole else dtypes.float64, device=as_device(device))
    values = values if (start, step) == (0, 1) else values * step + start
    return _leaf(
        astype(values, dtypes.scalar_dtype(int if whole else float) if dtype is None else dtype),
        requires_grad,
    )


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`."""
    values = np.linspace(start, stop, num, endpoint=endpoint)
    kind = complex if values.dtype.kind == "c" else float
    return tensor(values, dtypes.scalar_dtype(kind) if dtype is None else dtype, device, requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on its `k`-th diagonal and zeros elsewhere."""
    rows, columns = (
        arange(n, device=device) for n in as_shape((n_rows, n_rows if n_cols is None else n_cols))
    )
    return _leaf(
        astype(rows[:, None] + k == columns, dtypes.get_default_dtype() if dtype is None else dtype),
        requires_grad,
    )
