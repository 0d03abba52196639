"""Arrays as generated code wants them."""

from __future__ import annotations

import math
from ctypes import addressof, c_char
from pickle import PickleBuffer
from typing import Any

import numpy as np

from gradmaker.compiler.memory import ALIGNMENT
from gradmaker.devices import Array, DType


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An array that starts on a cache line. Every view refers to it, so its reference count counts them."""
    memory: Array = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    # NumPy points a view's `base` at the last array in the chain of owners; this wrapper ends the chain.
    owner: Any = PickleBuffer(memory)
    return np.ndarray(shape, dtype, owner, -addressof(c_char.from_buffer(memory)) % ALIGNMENT)


def is_aligned_array(array: Array) -> bool:
    """Whether `aligned_empty` made this very array, so that whatever shares its memory refers to it."""
    return type(array.base) is PickleBuffer and array.flags.writeable and array.flags.c_contiguous


def result_array(shape: tuple[int, ...], dtype: DType) -> Array:
    """An array for a result. Aligning it costs a microsecond, which only a large one repays."""
    return np.empty(shape, dtype) if math.prod(shape) < 8192 else aligned_empty(shape, dtype)
