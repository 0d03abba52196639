"""The GPU back end. Every way in which CuPy differs from NumPy is handled here or in `filling.py`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.devices.backends import Array, Backend, device_of
from gradmaker.devices.device import CPU, PINNED, Device
from gradmaker.devices.dtypes import COMPLEXES, INTEGERS, bool_, int64
from gradmaker.devices.failures import Flag, note
from gradmaker.devices.watching import report

_INSTALL = "install gradmaker[cuda12] or gradmaker[cuda13], as nvidia-smi reports CUDA 12 or 13"


def _load_cupy() -> tuple[Any, int]:
    """CuPy and the number of GPUs, or an error that says what is missing."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise RuntimeError(f"GPUs and pinned memory need CuPy: {_INSTALL}") from error
    if int(cupy.__version__.partition(".")[0]) < 14:  # which promotes scalars otherwise, and has no bfloat16
        raise RuntimeError(f"CuPy {cupy.__version__} is older than 14: {_INSTALL}")
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if not cupy.cuda.runtime.driverGetVersion():
            lack = "no NVIDIA driver: install one"
        elif getattr(error, "status", None) == 35:
            lack = "an NVIDIA driver that is too old for it: update that, or install gradmaker[cuda12]"
        else:
            lack = "no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise RuntimeError(f"CuPy is installed, but found {lack}, or use device='cpu' ({error})") from error


class CupyBackend(Backend):
    """All the GPUs. Work goes to each one's current stream, and only a read-back waits for it."""

    def __init__(self) -> None:
        self.xp, self.count = _load_cupy()
        self._cupyx = importlib.import_module("cupyx")
        self.flags: dict[Device, Flag] = {}
        self._arriving: dict[Device, list[Array]] = {}  # pinned memory that must outlive a copy to it

    def on(self, device: Device) -> Any:
        """A context in which `device` is the current GPU."""
        if not (device.index or 0) < self.count:
            raise ValueError(f"there is no {device}: this machine has {self.count} GPU(s)")
        return self.xp.cuda.Device(device.index)

    def run(self, device: Device, kernel: Callable[..., Array], arrays: Sequence[Array], attrs: Any) -> Array:
        with self.on(device):
            return kernel(self.xp, *arrays, **attrs)

    def flag(self, device: Device) -> Flag:
        """The flag that failed checks set. Ask for it before capturing a graph: the first call allocates."""
        return self.flags.get(device) or self.flags.setdefault(device, Flag(self.xp, device))

    def fail_if(self, bad: Array, kind: type[Exception], message: str) -> None:
        """Have the next read-back raise `kind(message)` if any of `bad` is true. It does not wait."""
        self.flag(device_of(bad)).set_if(bad, note(kind, message))

    def _caught_up(self, device: Device) -> None:
        self._arriving.pop(device, None)
        if device in self.flags:
            self.flags[device].raise_if_set()

    def synchronize(self, device: Device) -> None:
        """Wait until a GPU has finished its work, and raise what its checks have found."""
        report(device)
        self.on(device).synchronize()
        self._caught_up(device)

    def to_host(self, array: Array) -> Array:
        return self.copy(array, device_of(array), CPU)

    def copy(self, array: Array, source: Device, target: Device, non_blocking: bool = False) -> Array:
        """A copy of `array` in another memory, of which one at least is a GPU's or pinned."""
        if target.type == "cuda":
            return self._to_gpu(array, source, target, non_blocking)
        out = self._cupyx.empty_pinned(array.shape, array.dtype) if target == PINNED else None
        if source.type != "cuda":
            assert out is not None
            out[...] = array
            return out
        report(source, target, array.nbytes)
        waits = out is None or not non_blocking
        with self.on(source):
            host = array.get(out=out, blocking=waits)
        if waits:
            self._caught_up(source)
        else:
            self._arriving.setdefault(source, []).append(host)
        return host

    def _to_gpu(self, array: Array, source: Device, target: Device, non_blocking: bool) -> Array:
        with self.on(target):
            if source.type != "cuda" and (not array.ndim or not array.size):
                out = self.xp.empty(array.shape, array.dtype)
                if array.size:  # one number travels as an argument of a kernel
                    out.fill(array[()])
                return out
            report(source, target, array.nbytes)
            if source.type == "cuda":
                return array.copy()
            # CuPy first copies pageable memory to a buffer of its own, so there is nothing to wait for.
            return self.xp.asarray(array, blocking=source == PINNED and not non_blocking)

    def pointer(self, array: Array) -> int:
        return int(array.data.ptr)

    def special(self, name: str) -> Callable[..., Array]:
        function: Callable[..., Array] = getattr(importlib.import_module("cupyx.scipy.special"), name)
        return function

    def linalg(self, name: str, *args: Any) -> Any:
        with self._cupyx.errstate(linalg="raise"):  # CuPy ignores failures otherwise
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
