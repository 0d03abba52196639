"""Ops that keep the values and change the dtype, the device, or the place on the tape."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, primitive, zero_maker
from gradmaker.autograd.running import recast
from gradmaker.devices import (
    Array,
    Device,
    DeviceLike,
    DType,
    DTypeLike,
    as_device,
    as_dtype,
    device_of,
    transfer,
)
from gradmaker.devices.dtypes import COMPLEXES, HALVES, REALS, bool_, float32
from gradmaker.ops import batching
from gradmaker.ops.families import Shape, in_dtype, movement, operand, same


def _cast_rule(x: Array, *, in_dtype: DTypeLike, out_dtype: DTypeLike) -> tuple[Shape, DType]:
    if x.dtype != in_dtype:
        raise TypeError(f"in_dtype is {in_dtype}, but the input is {x.dtype}")
    return x.shape, as_dtype(out_dtype)


@primitive(movement, _cast_rule)
def cast(xp: Any, x: Array, *, in_dtype: DType, out_dtype: DType) -> Array:
    """A copy of `x` in another dtype. From complex to real, it keeps the real part.

    >>> gm.ops.cast(gm.tensor([1.75]), in_dtype=gm.float32, out_dtype=gm.int8).tolist()
    [1]
    """
    if x.dtype is in_dtype and out_dtype in REALS and in_dtype.kind != "c" and x.size <= 1000:
        return x.astype(out_dtype)
    _, out_dtype = _cast_rule(x, in_dtype=in_dtype, out_dtype=out_dtype)
    if (
        type(x) is np.ndarray
        and x.size > 1000
        and len(both := {x.dtype, out_dtype}) == 2
        and both - HALVES == {float32}
    ):
        return recast(x, x.dtype, out_dtype)
    drops_imaginary = x.dtype in COMPLEXES and out_dtype not in COMPLEXES and out_dtype != bool_
    return (x.real if drops_imaginary else x).astype(out_dtype)


@cast.grad_maker
def cast_grad(grad: Tensor, *, in_dtype: DType, out_dtype: DType) -> Tensor:
    return cast(grad, in_dtype=out_dtype, out_dtype=in_dtype)


@primitive(movement, same)
def identity(xp: Any, x: Array) -> Array:
    """`x` with a node of its own on the tape."""
    return x


@identity.grad_maker
def identity_grad(grad: Tensor) -> Tensor:
    return grad


@primitive(movement, same)
def detach(xp: Any, x: Array) -> Array:
    """The values of `x`, off the tape. Later writes to either leave the other alone.

    >>> gm.ones(2, requires_grad=True).detach().requires_grad
    False
    """
    return x


detach.grad_maker(zero_maker)


@primitive(movement, same)
def to_device(xp: Any, x: Array, *, source: Device, device: Device, non_blocking: bool = False) -> Array:
    """`x` on another device."""
    return transfer(x, device, non_blocking)


@to_device.grad_maker
def to_device_grad(grad: Tensor, *, source: Device, device: Device) -> Tensor:
    return to_device(grad, source=device, device=source.runner)


cast.batch = identity.batch = detach.batch = to_device.batch = batching.leading


def astype(x: Any, dtype: DTypeLike, copy: bool = False, *, device: DeviceLike | None = None) -> Tensor:
    """`x` in another dtype. If it has that dtype already, this is `x` itself, unless `copy` is set.

    >>> x = gm.ones(2)
    >>> x.astype("float32") is x, x.astype("float64").dtype
    (True, dtype('float64'))
    """
    x, dtype = operand(x), as_dtype(dtype)
    converted: Tensor = cast(x, in_dtype=x.dtype, out_dtype=dtype) if copy else in_dtype(x, dtype)
    return converted if device is None else to(converted, as_device(device))


def clone(x: Any) -> Tensor:
    """A copy in a new buffer, which passes its gradient on to `x`.

    >>> gm.grad(lambda x: 3 * x.clone())(1.0).item()
    3.0
    """
    x = operand(x)
    return astype(x, x.dtype, copy=True)


def to(
    x: Tensor,
    device: DeviceLike | DTypeLike | Tensor | None = None,
    dtype: DTypeLike | None = None,
    non_blocking: bool = False,
) -> Tensor:
    """`x` on another device, in another dtype, or both; `x` itself if nothing changes.

    With `non_blocking`, a copy between a GPU and pinned memory is not waited for. Call
    `gm.cuda.synchronize()` before using a pinned result.

    >>> gm.ones(2).to("cpu", gm.float16).dtype
    dtype('float16')
    """
    target, dtype = device_and_dtype(device, dtype)
    x = x if dtype is None else astype(x, dtype)
    if target in (None, device_of(x)):
        return x
    return to_device(x, source=device_of(x), device=target, non_blocking=bool(non_blocking))


def device_and_dtype(device: Any, dtype: DTypeLike | None) -> tuple[Device | None, DType | None]:
    """The arguments of a `to` method, where a lone positional one may be a dtype, or a tensor to match."""
    if isinstance(device, Tensor):
        return device.device, as_dtype(device.dtype if dtype is None else dtype)
    if dtype is None and device is not None and not isinstance(device, Device):
        try:
            return None, as_dtype(device)
        except TypeError:
            pass
    return None if device is None else as_device(device), None if dtype is None else as_dtype(dtype)
