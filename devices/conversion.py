"""Turns users' data into arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.devices.backends import Array, is_array, transfer
from gradmaker.devices.device import Device
from gradmaker.devices.dtypes import COMPLEXES, DType, as_dtype, scalar_dtype

_PYTHON_TYPES = {"f": float, "c": complex}


def _holds_arrays(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return not isinstance(data, list | tuple | range) and type(data) not in (bool, int, float, complex)


def to_array(data: Any, dtype: DType | None, device: Device) -> Array:
    """A new array of numbers, nested lists or an array. Arrays keep their dtype; Python floats take the default."""
    array = data if is_array(data) and not isinstance(data, np.ndarray) else np.asarray(data)
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise TypeError("a tensor cannot hold a mask; use data.filled(value)")
    if array.dtype.kind in "OSUMm" and (dtype is None or array.dtype.kind != "O"):
        raise TypeError(
            f"a tensor holds numbers of up to 64 bits, and NumPy reads this data as {array.dtype}"
        )
    if dtype is None:
        weak = array.dtype.kind in _PYTHON_TYPES and not _holds_arrays(data)
        dtype = scalar_dtype(_PYTHON_TYPES[array.dtype.kind]) if weak else as_dtype(array.dtype)
    elif array.dtype.kind == "c" and dtype not in COMPLEXES:
        raise TypeError(f"the data is complex and {dtype} is not; pass its .real or a complex dtype")
    elif dtype.kind in "iu" and not is_array(data):
        array = np.array(data, dtype)  # which refuses what does not fit, where astype would wrap round
    return transfer(array.astype(dtype, order="C"), device)
