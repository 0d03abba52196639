"""Turns users' data into arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gradmaker.devices.backends import Array, backend_of, device_of, is_array, transfer
from gradmaker.devices.device import Device
from gradmaker.devices.dtypes import COMPLEXES, SCALAR_TYPES, DType, as_dtype, scalar_dtype

_PYTHON_TYPES = {"f": float, "c": complex}


def _holds_arrays(data: Any) -> bool:
    """Whether anything in `data` brings a dtype of its own."""
    if not isinstance(data, list | tuple):
        return not isinstance(data, range | int) and type(data) not in SCALAR_TYPES
    return not SCALAR_TYPES.issuperset(map(type, data)) and any(map(_holds_arrays, data))


def _copy(xp: Any, array: Array, *, dtype: DType) -> Array:
    return array.astype(dtype, order="C")


RAGGED = (
    "the rows of a tensor must have equal lengths, and these lists differ. Pad them, as with "
    "gm.nn.utils.rnn.pad_sequence([gm.tensor(row) for row in rows], batch_first=True)"
)


def to_array(data: Any, dtype: DType | None, device: Device) -> Array:
    """A new array of numbers, lists or an array. Arrays keep their dtype; Python floats take the default."""
    data = memoryview(data) if isinstance(data, bytes) else data  # NumPy would read it as text
    on_gpu = is_array(data) and not isinstance(data, np.ndarray)
    try:
        array = data if on_gpu else np.asarray(data)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ValueError(f"{RAGGED}. NumPy says: {error}") from None
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise TypeError("a tensor cannot hold a mask; use data.filled(value)")
    kind = array.dtype.kind
    if kind in "SUMm" or (kind == "O" and (dtype is None or any(x is None for x in array.flat))):
        raise TypeError(
            f"a tensor holds numbers of up to 64 bits, and NumPy reads this data as {array.dtype}"
        )
    if dtype is None:
        if kind == "u" and not _holds_arrays(data):
            raise OverflowError("Python integers become int64, and these do not fit; pass dtype=gm.uint64")
        weak = kind in _PYTHON_TYPES and not _holds_arrays(data)
        dtype = scalar_dtype(_PYTHON_TYPES[kind]) if weak else as_dtype(array.dtype)
    elif kind == "c" and dtype not in COMPLEXES:
        raise TypeError(f"the data is complex and {dtype} is not; pass its .real or a complex dtype")
    elif dtype.kind in "iu" and not is_array(data):
        array = np.array(data, dtype)  # which refuses what does not fit, where astype would wrap round
    return transfer(backend_of(array).run(device_of(array), _copy, [array], {"dtype": dtype}), device)


def borrowed(array: Array) -> Array:
    """An array on the memory of someone else's, which nothing here writes to."""
    if not isinstance(array, np.ndarray):
        return array.view()
    # Its base is no array, so its own views refer to it and not to the lender's array.
    return as_strided(array, writeable=False).view(as_dtype(array.dtype))


def can_borrow(array: Array) -> bool:
    """Whether kernels can read this memory as it is."""
    if not isinstance(array, np.ndarray):
        return True
    is_masked = type(array) is not np.ndarray and np.ma.is_masked(array)
    return array.dtype.isnative and array.flags.aligned and not is_masked
