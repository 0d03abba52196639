"""Dtypes, devices and the array libraries behind them. Nothing here knows about gradients."""

from gradmaker.devices.backends import Array, backend, backend_of, device_of, is_array, transfer
from gradmaker.devices.conversion import to_array
from gradmaker.devices.device import CPU, PINNED, Device, DeviceLike, as_device
from gradmaker.devices.dtypes import DType, DTypeLike, Scalar, as_dtype

__all__ = [
    "CPU",
    "PINNED",
    "Array",
    "DType",
    "DTypeLike",
    "Device",
    "DeviceLike",
    "Scalar",
    "as_device",
    "as_dtype",
    "backend",
    "backend_of",
    "device_of",
    "is_array",
    "to_array",
    "transfer",
]
