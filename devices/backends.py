"""NumPy and CuPy behind one interface. CuPy is imported when a GPU is first asked for."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from gradmaker.devices.device import CPU, PINNED, Device
from gradmaker.devices.dtypes import COMPLEXES, INTEGERS, bool_, int64

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


class Backend:
    """The NumPy back end, and the interface of every other."""

    xp: Any = np

    def run(self, device: Device, kernel: Callable[..., Array], arrays: Sequence[Array], attrs: Any) -> Array:
        """Call a kernel so that what it allocates is on `device`."""
        return kernel(self.xp, *arrays, **attrs)

    def from_host(self, array: Array, device: Device) -> Array:
        """A NumPy array as an array on `device`. It may share memory."""
        return array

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

    def linalg(self, name: str, *args: Any) -> Any:
        """Call a function of `xp.linalg`, so that a factorisation that fails raises `LinAlgError`."""
        return getattr(self.xp.linalg, name)(*args)

    def add_at(self, target: Array, indices: tuple[Array, ...], values: Array) -> None:
        """`target[indices] += values`, where repeated indices add up."""
        self.xp.add.at(target, indices, values)


class CupyBackend(Backend):
    """The GPU back end."""

    def __init__(self) -> None:
        try:
            self.xp = importlib.import_module("cupy")
        except ImportError as error:
            raise RuntimeError(
                "GPUs and pinned memory need CuPy: install gradmaker[cuda12] or gradmaker[cuda13]"
            ) from error
        try:
            self.count = self.xp.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise RuntimeError(
                f"CuPy is installed, but found no NVIDIA driver or no GPU ({error}); use device='cpu'"
            ) from error

    def _on(self, device: Device) -> Any:
        if not (device.index or 0) < self.count:
            raise ValueError(f"there is no {device}: this machine has {self.count} GPU(s)")
        return self.xp.cuda.Device(device.index)

    def run(self, device: Device, kernel: Callable[..., Array], arrays: Sequence[Array], attrs: Any) -> Array:
        with self._on(device):
            return kernel(self.xp, *arrays, **attrs)

    def from_host(self, array: Array, device: Device) -> Array:
        if device == PINNED:
            pinned = importlib.import_module("cupyx").empty_pinned(array.shape, array.dtype)
            pinned[...] = array
            return pinned
        with self._on(device):
            return self.xp.asarray(array, blocking=True)

    def to_host(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def pointer(self, array: Array) -> int:
        return int(array.data.ptr)

    def special(self, name: str) -> Callable[..., Array]:
        function: Callable[..., Array] = getattr(importlib.import_module("cupyx.scipy.special"), name)
        return function

    def linalg(self, name: str, *args: Any) -> Any:
        with importlib.import_module("cupyx").errstate(linalg="raise"):  # CuPy ignores failures otherwise
            return super().linalg(name, *args)

    def add_at(self, target: Array, indices: tuple[Array, ...], values: Array) -> None:
        # CuPy's add.at has no loops for complex numbers, booleans or narrow integers.
        if target.dtype in COMPLEXES:
            self.xp.add.at(target.real, indices, values.real)
            self.xp.add.at(target.imag, indices, values.imag)
        elif target.dtype == bool_ or (target.dtype in INTEGERS and target.itemsize < 4):
            wide = target.astype(int64)
            self.xp.add.at(wide, indices, values.astype(int64))
            target[...] = wide
        else:
            self.xp.add.at(target, indices, values)


# glibc hands large blocks back to the system until it has seen one freed, so that every step of a training
# loop would fault its temporaries in again. This block is never touched, and costs a few microseconds.
np.empty(31 << 20, np.uint8)

NUMPY = Backend()
_cupy = cache(CupyBackend)


def backend(device: Device) -> Backend:
    """The back end that runs kernels for `device`."""
    return _cupy() if device.type == "cuda" else NUMPY


def backend_of(array: Array) -> Backend:
    """The back end that `array` belongs to."""
    return backend(device_of(array))


def is_array(value: object) -> bool:
    """Whether `value` is a NumPy or CuPy array."""
    return isinstance(value, (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)))


def device_of(array: Array) -> Device:
    """The device of an array, or of anything else with a `device`."""
    if isinstance(array, np.ndarray | np.generic):
        owner = array.base
        if isinstance(owner, np.ndarray):
            owner = owner.base
        return PINNED if type(owner).__name__ == "PinnedMemoryPointer" else CPU
    device = array.device
    return device if isinstance(device, Device) else Device("cuda", device.id)


def transfer(array: Array, device: Device) -> Array:
    """`array` on `device`: itself if it is there already, or else a copy."""
    source = device_of(array)
    if source == device:
        return array
    host = backend(source).to_host(array)
    if device == CPU:
        return host.copy() if source == PINNED else host
    return _cupy().from_host(host, device)


def is_available() -> bool:
    """Whether CuPy, a driver and a GPU are all present.

    >>> x = gm.ones(2, device="cuda" if gm.cuda.is_available() else "cpu")
    """
    try:
        return bool(_cupy().count)
    except RuntimeError:
        return False


def uses_several_gpus() -> bool:
    """Whether arrays may be on a GPU other than the current one. It never imports CuPy."""
    return _cupy.cache_info().currsize > 0 and _cupy().count > 1


def synchronize() -> None:
    """Wait until every GPU has finished its work. Without one, do nothing.

    >>> gm.cuda.synchronize()
    """
    if is_available():
        for index in range(_cupy().count):
            _cupy().xp.cuda.Device(index).synchronize()
