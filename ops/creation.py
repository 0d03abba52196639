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
from gradmaker.ops.families import Shape, holds_tensors, movement, operand, plain_number, stacked
from gradmaker.ops.movement import broadcast_to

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
    given: Any = shape
    lengths = tuple(map(operator.index, given if isinstance(given, Sequence) or np.ndim(given) else [given]))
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

    >>> gm.tensor([1.5, 2], requires_grad=True)
    tensor([1.5, 2. ], dtype=float32, device='cpu', requires_grad=True)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        made = to(astype(detach(data), data.dtype if dtype is None else dtype, copy=True), device)
    elif holds_tensors(data):
        made = to(stacked(data, dtype), device)
    else:
        on_gpu = device is None and is_array(data) and not isinstance(data, np.ndarray)
        made = constant(to_array(data, dtype, device_of(data) if on_gpu else as_device(device)))
    return _leaf(made, requires_grad)


def asarray(data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` itself if it is a tensor of that dtype and device, and otherwise a converted copy.

    >>> x = gm.asarray([1, 2])
    >>> gm.asarray(x) is x
    True
    """
    return to(data, device, dtype) if isinstance(data, Tensor) else tensor(data, dtype, device)


def full(
    shape: ShapeLike,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value, which must be in the dtype's range. A tensor as the value gets its gradient.

    >>> gm.full((2, 2), 7).tolist()
    [[7, 7], [7, 7]]
    """
    shape = as_shape(shape)
    is_numpy_number = isinstance(fill_value, np.generic | np.ndarray) and fill_value.ndim == 0
    value = fill_value.item() if is_numpy_number else plain_number(fill_value)
    if type(value) not in dtypes.SCALAR_TYPES:
        if dtype is not None and 0 not in shape:
            _check_ranges(value, as_dtype(dtype))
        source = asarray(value, dtype, device)
        return _leaf(astype(broadcast_to(source, shape), source.dtype, copy=True), requires_grad)
    if dtype is None:
        dtype = fill_value.dtype if is_numpy_number else dtypes.scalar_dtype(type(value))
    dtype = as_dtype(dtype)
    if 0 in shape:
        value = 0
    dtypes.check_range(value, dtype)
    if dtype in dtypes.FLOATS:
        value = float(value)
    elif dtype not in dtypes.COMPLEXES:
        value = bool(value) if dtype == dtypes.bool_ else int(value)
    return _leaf(full_op(shape=shape, value=value, dtype=dtype, device=as_device(device)), requires_grad)


def _check_ranges(values: Any, dtype: DType) -> None:
    """`check_range` for a list or a NumPy array. A tensor's values may be traced, or on a GPU."""
    if isinstance(values, list | tuple | np.ndarray) and not holds_tensors(values):
        for value in np.asarray(values).ravel().tolist():
            if type(value) in dtypes.SCALAR_TYPES:
                dtypes.check_range(value, dtype)


def full_like(
    x: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full` with the shape, dtype and device of `x`, on which the result does not depend.

    >>> gm.full_like(gm.ones(2), 7).tolist()
    [7.0, 7.0]
    """
    x = x if hasattr(x, "dtype") else operand(x)
    dtype = x.dtype if dtype is None else dtype
    device = device_of(x).runner if device is None else device
    return full(x.shape, fill_value, dtype, device, requires_grad)


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros.

    >>> gm.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return full(shape, 0.0, dtype, device, requires_grad)


def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of ones.

    >>> gm.ones(2, gm.int8).tolist()
    [1, 1]
    """
    return full(shape, 1.0, dtype, device, requires_grad)


def zeros_like(
    x: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Zeros with the shape, dtype and device of `x`.

    >>> gm.zeros_like(gm.tensor([4, 5])).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype, device, requires_grad)


def ones_like(
    x: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Ones with the shape, dtype and device of `x`.

    >>> gm.ones_like(gm.tensor([4, 5])).tolist()
    [1, 1]
    """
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
    """Evenly spaced values from `start` up to, but not including, `stop`.

    >>> gm.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (np.asarray(n).item() for n in (start, stop, step))
    if step == 0:
        raise ValueError("arange needs a step other than 0")
    whole = all(isinstance(n, int) for n in (start, stop, step))
    if whole:
        length = len(range(int(start), int(stop), int(step)))
    else:
        length = max(math.ceil((stop - start) / step), 0)
    values = iota(length=length, dtype=dtypes.int64 if whole else dtypes.float64, device=as_device(device))
    values = values if (start, step) == (0, 1) else values * step + start
    dtype = dtypes.scalar_dtype(int if whole else float) if dtype is None else dtype
    return _leaf(astype(values, dtype), requires_grad)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`.

    >>> gm.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    values = np.linspace(np.asarray(start), np.asarray(stop), num, endpoint=endpoint)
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
    """A matrix with ones on its `k`-th diagonal and zeros elsewhere.

    >>> gm.eye(2, 3, k=1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    n_rows, n_cols = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    on_diagonal = arange(n_rows, device=device)[:, None] + k == arange(n_cols, device=device)
    return _leaf(astype(on_diagonal, dtypes.get_default_dtype() if dtype is None else dtype), requires_grad)
