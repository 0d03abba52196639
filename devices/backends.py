"""NumPy and CuPy behind one interface. CuPy is imported when a GPU is first asked for."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gradmaker.devices.device import CPU, PINNED, Device, DeviceLike, as_device, nth_gpu
from gradmaker.devices.dtypes import DType, Scalar

if TYPE_CHECKING:
    from gradmaker.devices.gpu import CupyBackend

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

ON_HOST = np.ndarray, np.generic
"""The types of the arrays that are on no GPU."""


class Backend:
    """The NumPy back end, and the interface of every other."""

    xp: Any = np

    def on(self, device: Device) -> Any:
        """A context in which bare arrays of `device` can be used."""
        return nullcontext()

    def run(self, device: Device, kernel: Callable[..., Array], arrays: Sequence[Array], attrs: Any) -> Array:
        """Call a kernel so that what it allocates is on `device`."""
        return kernel(self.xp, *arrays, **attrs)

    def to_host(self, array: Array) -> Array:
        """An array as a NumPy array. It may share memory."""
        return array

    def pointer(self, array: Array) -> int:
        """The address of the first element."""
        return int(array.ctypes.data)

    def special(self, name: str) -> Callable[..., Array]:
        """A function of `scipy.special`."""
        function: Callable[..., Array] = getattr(importlib.import_module("scipy.special"), name)
        return function

    def numbers(self, values: Sequence[float], device: Device) -> Array:
        """A float64 vector of settings, which nobody may write to."""
        return transfer(np.array(values, float), device)

    def full(self, shape: tuple[int, ...], value: Scalar, dtype: DType) -> Array:
        """A new array. If it has no elements, the value is not looked at."""
        array = np.empty(shape, dtype)
        if array.size:
            array[...] = value
        return array

    def linalg(self, name: str, *args: Any, cure: str) -> Any:
        """Call a function of `xp.linalg`, so that a factorisation that fails raises `LinAlgError`."""
        try:
            return getattr(np.linalg, name)(*args)
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(f"{name}: {error}; {cure}") from None

    def add_at(self, target: Array, indices: tuple[Array, ...], values: Array) -> None:
        """`target[indices] += values`, where repeated indices add up."""
        rows = indices[0] if len(indices) == 1 else None
        are_rows = type(rows) is np.ndarray and rows.dtype.kind in "iu" and 0 < len(target) < values.size
        if not (are_rows and target.size > len(target) and target.flags.c_contiguous):
            return np.add.at(target, indices, values)
        starts = np.arange(0, target.size, target[0].size)[rows]  # NumPy is far quicker with one axis
        if values.shape != (shape := starts.shape + target.shape[1:]):
            values = np.broadcast_to(values, shape)
        places = np.add.outer(starts, np.arange(target[0].size))
        np.add.at(target.reshape(-1), places.reshape(-1), values.reshape(-1))


# glibc hands large blocks back to the system until it has seen one freed, so that every step of a training
# loop would fault its temporaries in again. This block is never touched, and costs a few microseconds.
np.empty(31 << 20, np.uint8)

NUMPY = Backend()


@cache
def gpus() -> CupyBackend:
    """The GPU back end, or a RuntimeError that says what is missing."""
    from gradmaker.devices.gpu import CupyBackend

    return CupyBackend()


def backend(device: Device) -> Backend:
    """The back end that runs kernels for `device`."""
    return gpus() if device.type == "cuda" else NUMPY


def backend_of(array: Array) -> Backend:
    """The back end that `array` belongs to."""
    return backend(device_of(array))


def is_array(value: object) -> bool:
    """Whether `value` is a NumPy or CuPy array."""
    return isinstance(value, (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)))


def device_of(array: Array) -> Device:
    """The device of an array, or of anything else with a `device`."""
    if isinstance(array, ON_HOST):
        owner = array.base
        if isinstance(owner, np.ndarray):
            owner = owner.base
        return PINNED if type(owner).__name__ == "PinnedMemoryPointer" else CPU
    device = array.device
    return device if isinstance(device, Device) else nth_gpu(device.id)


def transfer(array: Array, device: Device, non_blocking: bool = False) -> Array:
    """`array` on `device`: itself if it is there already, or else a copy."""
    source = device_of(array)
    if source == device:
        return array
    if source == PINNED and device == CPU:
        return array.copy()
    return gpus().copy(array, source, device, non_blocking)


def is_available() -> bool:
    """Whether CuPy, a driver and a GPU are all present.

    >>> x = gm.ones(2, device="cuda" if gm.cuda.is_available() else "cpu")
    """
    try:
        return bool(gpus().count)
    except RuntimeError:
        return False


def uses_gpus() -> bool:
    """Whether any array may be on a GPU. It never imports CuPy."""
    return "gradmaker.devices.gpu" in sys.modules and gpus.cache_info().currsize > 0  # the first is quicker


def uses_several_gpus() -> bool:
    """Whether arrays may be on a GPU other than the current one."""
    return uses_gpus() and gpus().count > 1


def device_count() -> int:
    """The number of GPUs that can be used.

    >>> devices = [f"cuda:{index}" for index in range(gm.cuda.device_count())]
    """
    return gpus().count if is_available() else 0


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait until a GPU, or every one, has finished its work, and raise any error that it has found.

    >>> gm.cuda.synchronize()
    """
    for one in map(nth_gpu, range(device_count())) if device is None else [as_device(device)]:
        if one.type == "cuda":
            gpus().synchronize(one)
