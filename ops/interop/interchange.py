"""DLPack: memory shared with NumPy, PyTorch, JAX and others, until the tensor is first written to."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from sys import getrefcount
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import is_transformed
from gradmaker.autograd.tracer import constant
from gradmaker.autograd.var import Var
from gradmaker.devices import (
    CPU,
    Array,
    Device,
    DeviceLike,
    as_device,
    as_dtype,
    backend,
    device_of,
    dtypes,
    transfer,
)
from gradmaker.devices.conversion import borrowed, can_borrow
from gradmaker.ops.creation import tensor

__all__ = ["from_dlpack"]

_HOST, _GPU, _PINNED = 1, 2, 3  # DLPack's codes for devices
_UNSIGNED, _BFLOAT = 1, 4  # and for kinds of dtype

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _dtype_code(capsule: Any) -> ctypes.c_uint8:
    """The byte of a capsule that names the kind of dtype. NumPy lacks bfloat16, so it passes as uint16."""
    name, pointer = _name_of(capsule), ctypes.sizeof(ctypes.c_void_p)
    header = 16 + 2 * pointer if name == b"dltensor_versioned" else 0
    return ctypes.c_uint8.from_address(_address_in(capsule, name) + header + pointer + 12)


@dataclass
class _Relay:
    """Stands between a producer and NumPy or CuPy, and relabels bfloat16."""

    producer: Any
    is_bfloat16: bool = False

    def __dlpack_device__(self) -> Any:
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        code = _dtype_code(capsule)
        if code.value == _BFLOAT:
            self.is_bfloat16, code.value = True, _UNSIGNED
        return capsule


def _device(kind: int, index: int) -> Device:
    if kind not in (_HOST, _GPU, _PINNED):
        raise BufferError(f"tensors live on the CPU or on a CUDA GPU, not on DLPack's device type {kind}")
    return Device("cuda", index) if kind == _GPU else CPU


def from_dlpack(x: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, which a write to the tensor never changes.

    Until that first write, the tensor and what the tape saves of it see the owner's writes.
    Pass `copy=True` if there will be any.

    >>> array = np.arange(3)
    >>> gm.from_dlpack(array).data_ptr() == array.ctypes.data
    True
    """
    relay = _Relay(x)
    array = backend(_device(*x.__dlpack_device__())).xp.from_dlpack(relay)
    if relay.is_bfloat16:
        array = array.view(as_dtype("bfloat16"))
    target = device_of(array) if device is None else as_device(device)
    if not copy and target == device_of(array) and can_borrow(array):
        shared: Tensor = constant(borrowed(array))
        return shared
    if copy is False:
        raise BufferError(f"from_dlpack must copy this array to use it on {target}; pass copy=None")
    return tensor(array, device=target)


def _is_private(x: Tensor) -> bool:
    """Whether a write to the memory of `x` could reach no other tensor, and nothing that the tape saved."""
    # Whatever shares the memory refers to its owner. Two references are the holder's and getrefcount's.
    if getrefcount(x._data) > 2:
        return False
    return type(x._data.base) is not type(x._data) or getrefcount(x._data.base) == 2


def _is_borrowed(array: Array) -> bool:
    """Whether the memory is another library's, which can write to it in any case."""
    owner = array.base if type(array.base) is np.ndarray else array
    return type(owner) is np.ndarray and not owner.flags.owndata and not owner.flags.writeable


def _has_gaps(array: Array) -> bool:
    """Whether elements are skipped, repeated or reversed, which some consumers refuse."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return not array.transpose(order).flags.c_contiguous


def _safe_to_lend(x: Tensor, can_mark: bool) -> Array:
    """The elements of `x`, in memory that no other tensor uses and that any consumer can read."""
    if _is_borrowed(x._data):
        return x._data.view() if can_mark and not _has_gaps(x._data) else x._data.copy()
    if _has_gaps(x._data) or not _is_private(x) or not getattr(x._data.flags, "writeable", True):
        x._data = x._data.copy("K")
    return x._data.view()


class Methods:
    """The DLPack protocol."""

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return (_GPU, self.device.index) if self.device.type == "cuda" else (_HOST, 0)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule on this tensor's memory, marked read-only for consumers that know the mark.

        PyTorch ignores it. So a tensor that shares its memory with others, or with the tape, first
        moves to memory of its own, unless `copy=False` forbids that.
        """
        in_transform = type(self._data) is Var or is_transformed()
        values = self._values("exporting by DLPack") if in_transform else None
        self._refuse_if_recorded("Exporting by DLPack", "x.detach()")
        can_mark = max_version is not None and max_version >= (1, 0)
        device = (
            self.device if dl_device is None or dl_device == self.__dlpack_device__() else _device(*dl_device)
        )
        with backend(device).on(device):
            if copy or in_transform or device != self.device:
                if copy is False:
                    raise BufferError(
                        f"this tensor must be copied to be exported to {device}; pass copy=None"
                    )
                array = transfer(self._data if values is None else values, device).copy()
            else:
                array = self._data.view() if copy is False else _safe_to_lend(self, can_mark)
                if can_mark and type(array) is np.ndarray:
                    array.flags.writeable = False
            is_bfloat16 = array.dtype.name == "bfloat16"
            array = array.view(dtypes.uint16) if is_bfloat16 else array
            capsule = array.__dlpack__(stream=stream, max_version=max_version)
        if is_bfloat16:
            _dtype_code(capsule).value = _BFLOAT
        return capsule
