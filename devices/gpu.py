"""The GPU back end. Every way in which CuPy differs from NumPy is handled here or in `filling.py`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gradmaker.devices.backends import NUMPY, Array, Backend, device_of, transfer
from gradmaker.devices.device import CPU, PINNED, Device
from gradmaker.devices.dtypes import COMPLEXES, INTEGERS, DType, Scalar, bool_, float64, int64
from gradmaker.devices.failures import Flag, note
from gradmaker.devices.filling import FilledCupy
from gradmaker.devices.locks import new_lock
from gradmaker.devices.watching import report

_INSTALL = "install gradmaker[cuda12] or gradmaker[cuda13], as nvidia-smi reports CUDA 12 or 13"
_LINALG_FAULTS = {
    "cholesky": "Matrix is not positive definite",
    "inv": "Singular matrix",
    "solve": "Singular matrix",
}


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
        cupy, self.count = _load_cupy()
        self.xp = FilledCupy(cupy)
        self._cupyx = importlib.import_module("cupyx")
        self.flags: dict[Device, Flag] = {}
        self.capturing = new_lock()  # waiting for a whole GPU would fail, and spoil another thread's graph
        self._uploaded = lru_cache(256)(self._upload)  # so that settings travel only when they change
        self._arriving: dict[Device, list[Array]] = {}  # pinned memory that must outlive a copy to it

    def on(self, device: Device) -> Any:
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

    def failed(self, device: Device) -> Array | None:
        """On `device`, whether any GPU holds an error that has not been raised. None if no check has run."""
        codes = [transfer(flag.array, device) for flag in list(self.flags.values())]
        with self.on(device):
            return reduce(or_, codes)[0] != 0 if codes else None

    def check_indices(self, op: str, indices: Sequence[Array], shape: Sequence[int]) -> None:
        """Fail later for an index that is outside its axis, which CuPy would wrap round."""
        for index, length in zip(indices, shape):
            message = f"an index is out of bounds for an axis of length {length}"
            if index.size and not length:
                raise IndexError(message)
            self.fail_if((index < -length) | (index >= length), IndexError, f"{op}: {message}")

    def _caught_up(self, device: Device) -> None:
        self._arriving.pop(device, None)
        if device in self.flags:
            self.flags[device].raise_if_set()

    def synchronize(self, device: Device) -> None:
        """Wait until a GPU has finished its work, and raise what its checks have found."""
        report(device)
        with self.capturing:
            self.on(device).synchronize()
        self._caught_up(device)

    def to_host(self, array: Array) -> Array:
        return self.copy(array, device_of(array), CPU)

    def copy(self, array: Array, source: Device, target: Device, non_blocking: bool = False) -> Array:
        """A copy of `array` in another memory, of which one at least is a GPU's or pinned."""
        if target.type == "cuda":
            return self._to_gpu(array, source, target, non_blocking)
        out = self._pinned_like(array) if target == PINNED else None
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

    def _pinned_like(self, array: Array) -> Array:
        # With no bytes, NumPy would make the array on memory of its own, and it would count as the CPU's.
        return self._cupyx.empty_pinned(max(array.size, 1), array.dtype)[: array.size].reshape(array.shape)

    def _to_gpu(self, array: Array, source: Device, target: Device, non_blocking: bool) -> Array:
        with self.on(target):
            if not array.size:
                return self.xp.empty(array.shape, array.dtype)
            if source.type != "cuda" and not array.ndim:
                # One number travels as an argument of a kernel.
                return self.full(array.shape, array[()], array.dtype)
            report(source, target, array.nbytes)
            if source.type == "cuda":
                return self._from_other_gpu(array, source)
            # CuPy first copies pageable memory to a buffer of its own, so there is nothing to wait for.
            return self.xp.array(array, blocking=source == PINNED and not non_blocking)

    def _from_other_gpu(self, array: Array, source: Device) -> Array:
        """CuPy copies on this GPU's stream, which waits for no other's: both must be told to."""
        ours = self.xp.cuda.get_current_stream()
        with self.on(source):
            theirs, array = self.xp.cuda.get_current_stream(), array.astype(array.dtype, "C", copy=False)
            is_written = theirs.record()
        ours.wait_event(is_written)
        copied, is_read = array.copy(), ours.record()
        with self.on(source):
            theirs.wait_event(is_read)
        return copied

    def pointer(self, array: Array) -> int:
        return int(array.data.ptr)

    def special(self, name: str) -> Callable[..., Array]:
        function: Callable[..., Array] = getattr(importlib.import_module("cupyx.scipy.special"), name)
        return partial(self._scaled_bessel, function, int(name[1])) if name in ("i0e", "i1e") else function

    def _scaled_bessel(self, function: Callable[..., Array], order: int, x: Array) -> Array:
        """CuPy's scales the plain function, which overflows. By then an asymptotic series is exact."""
        xp, wide = self.xp, x.astype(float64)
        size, series = xp.abs(wide), 1.0
        for k in range(7, 0, -1):
            series = 1 + series * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) / size
        far = series / xp.sqrt(size) / math.sqrt(2 * math.pi) * xp.sign(wide) ** order
        return xp.where(size > 500, far, function(wide)).astype(x.dtype)

    def numbers(self, values: Sequence[float], device: Device) -> Array:
        return self._uploaded(np.array(values, float).tobytes(), device)

    def _upload(self, raw: bytes, device: Device) -> Array:
        return transfer(np.frombuffer(raw), device)

    def full(self, shape: tuple[int, ...], value: Scalar, dtype: DType) -> Array:
        if 0 in shape:
            return self.xp.empty(shape, dtype)
        # `fill` would drop the sign of -0.0.
        return self.xp.full(shape, NUMPY.full((), value, dtype)[()], dtype)

    def linalg(self, name: str, *args: Any, cure: str) -> Any:
        """CuPy reports cuSOLVER's failures only by waiting for it, so they are told from the results."""
        xp, a = self.xp, args[0]
        if name == "inv" and a.size:  # dividing by a zero pivot shows; the batched inverse need not
            result = xp.linalg.solve(a, xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype), a.shape))
        else:
            result = getattr(xp.linalg, name)(*args)
        if name != "qr" and a.size:
            bad = ~self._all_finite(result if isinstance(result, tuple) else [result])
            if name == "cholesky":
                bad = bad | (result.diagonal(0, -2, -1).real <= 0).any()
            if name not in ("svd", "eig"):  # the others pass NaN on
                bad = bad & self._all_finite(args)
            self.fail_if(
                bad, LinAlgError, f"{name}: {_LINALG_FAULTS.get(name, 'it did not converge')}; {cure}"
            )
        return result

    def _all_finite(self, arrays: Sequence[Array]) -> Array:
        return reduce(and_, [self.xp.isfinite(x).all() for x in arrays])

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
