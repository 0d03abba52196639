"""Ops and functions that make tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Never, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from gradmaker.autograd import Tensor, primitive, zero_maker
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tracer import Varying, constant
from gradmaker.devices import (
    Array,
    Device,
    DeviceLike,
    DType,
    DTypeLike,
    Scalar,
    as_device,
    as_dtype,
    backend,
    device_of,
    dtypes,
    is_array,
    to_array,
    transfer,
)
from gradmaker.devices.conversion import borrowed, can_borrow
from gradmaker.ops.casting import astype, detach, to
from gradmaker.ops.families import (
    Shape,
    holds_tensors,
    movement,
    operand,
    plain_number,
    stacked,
    with_precise_lists,
)
from gradmaker.ops.logic import where
from gradmaker.ops.mistakes import takes_one_shape
from gradmaker.ops.movement import broadcast_to, moveaxis, reshape_op
from gradmaker.ops.porting import refuse_keywords

ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


@primitive(movement, lambda *, shape, value, dtype, device: (shape, dtype), name="full")
def full_op(xp: Any, *, shape: Shape, value: Scalar, dtype: DType, device: Device) -> Array:
    """A constant with every element equal to `value`."""
    array = backend(device).full(shape, value, dtype)
    return transfer(array, device) if device.type == "pinned" else array


@primitive(movement, lambda *, length, dtype, device: ((length,), dtype))
def iota(xp: Any, *, length: int, dtype: DType, device: Device) -> Array:
    """The integers from 0 up to `length`."""
    return xp.arange(length, dtype=dtype)


full_op.grad_maker(zero_maker)
iota.grad_maker(zero_maker)


def as_shape(shape: ShapeLike) -> Shape:
    """A length or a sequence of lengths, as a tuple."""
    given: Any = (shape,) if type(shape) is int else shape
    given = given if isinstance(given, (tuple, Sequence)) or np.ndim(given) else [given]
    try:
        lengths = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"a shape holds integers, got {shape!r}; use int(n), or // to divide") from None
    if lengths and min(lengths) < 0:
        raise ValueError(f"a shape cannot have a negative length, got {lengths}")
    return lengths


def _leaf(x: Tensor, requires_grad: bool) -> Tensor:
    if requires_grad and x.dtype not in dtypes.INEXACT:
        raise TypeError(
            f"only float and complex tensors can require a gradient, and this is {x.dtype}; "
            "write 1.0 for 1, or pass dtype=gm.float32"
        )
    return x.requires_grad_() if requires_grad else x


def tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    **unknown: Never,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested lists, an array or a tensor.

    Arrays keep their dtype, and Python floats take the default. A tensor gives a fresh leaf,
    but a list of tensors is stacked, and their gradients flow.

    >>> gm.tensor([1.5, 2], requires_grad=True)
    tensor([1.5, 2. ], dtype=float32, device='cpu', requires_grad=True)
    """
    refuse_keywords("tensor", unknown)
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        made = to(astype(detach(data), data.dtype if dtype is None else dtype, copy=True), device)
    elif isinstance(data, Varying) and (dtype is None or dtype in dtypes.INEXACT):
        made = to(operand(data) if dtype is None else data.as_input(), as_device(device), dtype).clone()
    elif holds_tensors(data):
        made = to(stacked(data, dtype), device)
    else:
        on_gpu = device is None and is_array(data) and not isinstance(data, np.ndarray)
        made = constant(to_array(data, dtype, device_of(data) if on_gpu else as_device(device)))
    return _leaf(made, requires_grad)


def asarray(
    obj: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None, *, copy: bool | None = None
) -> Tensor:
    """`obj` itself if it is a tensor of that dtype and device, and otherwise a converted copy.

    With `copy=False`, the result shares the memory of an array or a buffer until it is first written to,
    and what cannot be shared is a ValueError. A tensor's gradient flows through a copy.

    >>> x = gm.asarray([1, 2])
    >>> gm.asarray(x) is x
    True
    """
    if copy is False:
        return _shared(obj, dtype, device)
    if not isinstance(obj, Tensor):
        return tensor(obj, dtype, device)
    return astype(obj, obj.dtype if dtype is None else dtype, bool(copy), device=device)


def _shared(obj: Any, dtype: DTypeLike | None, device: DeviceLike | None) -> Tensor:
    def refuse(reason: str) -> NoReturn:
        raise ValueError(f"asarray cannot share this data, since {reason}; pass copy=None")

    if not isinstance(obj, Tensor):
        if not is_array(obj):
            try:
                obj = np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj, copy=False)
            except ValueError:
                refuse(f"a {type(obj).__name__} has no buffer")
        if not can_borrow(obj):
            refuse("it is masked, misaligned or in the other byte order")
        obj = constant(borrowed(obj))
    if dtype is not None and as_dtype(dtype) != obj.dtype:
        refuse(f"it is {obj.dtype} and not {as_dtype(dtype)}")
    if device is not None and as_device(device) != device_of(obj):
        refuse(f"it is on {device_of(obj)} and not on {device}")
    shared: Tensor = obj
    return shared


def array(
    obj: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    ndmin: int = 0,
    device: DeviceLike | None = None,
) -> Tensor:
    """A copy of `obj`, with at least `ndmin` axes. Unlike `tensor`, it passes the gradient on to a tensor.

    >>> gm.grad(lambda x: gm.array(x) * 3)(1.0).item()
    3.0
    """
    made = asarray(obj, dtype, device, copy=copy)
    return made if made.ndim >= ndmin else made.reshape((1,) * (ndmin - made.ndim) + made.shape)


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
    value = fill_value
    if type(value) not in dtypes.SCALAR_TYPES:
        if isinstance(value, Varying) and isinstance(value, float) and abs(value) < 6e4:
            value = tensor(value, dtype, device)  # which is within the range of every float dtype
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value, natural = value.item(), value.dtype
            dtype = natural if dtype is None and type(value) in dtypes.SCALAR_TYPES else dtype
        value = plain_number(value)
    if type(value) not in dtypes.SCALAR_TYPES:
        if dtype is not None and 0 not in shape:
            _check_ranges(value, as_dtype(dtype))
        source = asarray(value, dtype, device)
        return _leaf(astype(broadcast_to(source, shape), source.dtype, copy=True), requires_grad)
    dtype = dtypes.scalar_dtype(type(value)) if dtype is None else as_dtype(dtype)
    if 0 in shape:
        value = 0
    if type(value) is complex or value not in (0, 1):
        dtypes.check_range(value, dtype)
    if dtype in dtypes.FLOATS:
        value = float(value)
    elif dtype not in dtypes.COMPLEXES:
        value = bool(value) if dtype == dtypes.bool_ else int(value)
    made = full_op(shape=shape, value=value, dtype=dtype, device=as_device(device))
    return _leaf(made, requires_grad)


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


@takes_one_shape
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


@takes_one_shape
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
    if (mode := current_mode()).direct and type(getattr(beside, "_data", beside)) is np.ndarray:
        array: Any = np.arange(length, dtype=dtype).reshape((length,) + (1,) * trailing)  # as the ops would
        return array if mode.raw else wrap(array)
    counted = iota(length=length, dtype=dtype, device=device_of(beside).runner)
    return reshape_op(counted, shape=(length,) + (1,) * trailing) if trailing else counted


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`. They must fit the dtype.

    >>> gm.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = [n if type(n) is int else np.asarray(n).item() for n in (start, stop, step)]
    if step == 0:
        raise ValueError("arange needs a step other than 0")
    whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    dtype = dtypes.scalar_dtype(int if whole else float) if dtype is None else as_dtype(dtype)
    length = max(int(-((start - stop) // step)) if whole else math.ceil((stop - start) / step), 0)
    for end in (start, start + (length - 1) * step) if length else ():
        dtypes.check_range(end, dtype)
    if whole and max(abs(start), abs(stop), abs(step)) < 2**63:
        working = dtypes.int64
    elif whole and dtype in dtypes.INTEGERS:  # the arithmetic wraps round, and arrives at values that fit
        working, start, step = dtypes.uint64, start % 2**64, step % 2**64
    else:
        working, start, step = dtypes.float64, float(start), float(step)
    values = iota(length=length, dtype=working, device=as_device(device))
    return _leaf(astype(values if (start, step) == (0, 1) else values * step + start, dtype), requires_grad)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` the spacing too.

    The ends may be tensors, which get their gradients. Their values then run along the new `axis`.

    >>> gm.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    if not isinstance(endpoint, int | np.bool_):
        raise TypeError(f"linspace's fourth argument is endpoint, and got {endpoint!r}; pass dtype= by name")
    if operator.index(num) < 0:
        raise ValueError(f"linspace cannot make {num} values")
    ends = [plain_number(start), plain_number(stop)]
    numbers = [end for end in ends if type(end) in dtypes.SCALAR_TYPES]
    arrays = [operand(end) for end in with_precise_lists(ends) if type(end) not in dtypes.SCALAR_TYPES]
    natural = dtypes.common_dtype([end.dtype for end in arrays], [*numbers, 0.0])
    dtype = natural if dtype is None else as_dtype(dtype)
    if natural in dtypes.COMPLEXES and dtype not in dtypes.COMPLEXES:
        raise TypeError(f"linspace's ends are complex and {dtype} is not; pass a complex dtype")
    device = arrays[0].device.runner if arrays and device is None else as_device(device)
    wide = dtypes.promote(natural, dtypes.float64)
    first, last = (asarray(end, wide, device) for end in ends)
    span, intervals = last - first, num - 1 if endpoint else num
    step = span / intervals if intervals > 0 else span * math.nan
    counts = astype(positions(operator.index(num), span, span.ndim), dtypes.float64)
    values = first + counts * (step if intervals > 0 else span)
    if endpoint and intervals > 0:
        values = where(counts == intervals, last, values)
    values = astype(values // 1 if dtype in dtypes.INTEGERS else values, dtype)
    values = _leaf(moveaxis(values, 0, axis) if axis else values, requires_grad)
    return (values, astype(step, dtype if dtype in dtypes.INEXACT else natural)) if retstep else values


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
    k = max(-n_rows, min(operator.index(k), n_cols))  # so that the sum cannot overflow
    rows, columns = (iota(length=n, dtype=dtypes.int64, device=as_device(device)) for n in (n_rows, n_cols))
    on_diagonal = reshape_op(rows + k if k else rows, shape=(n_rows, 1)) == columns
    return _leaf(astype(on_diagonal, dtypes.get_default_dtype() if dtype is None else dtype), requires_grad)
