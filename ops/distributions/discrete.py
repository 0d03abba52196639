"""Distributions of whole numbers."""

from __future__ import annotations

import operator

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike, as_dtype, dtypes
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import ShapeLike
from gradmaker.ops.random import as_size, draw_bits


def integers(
    low: int,
    high: int | None = None,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    device: DeviceLike | None = None,
) -> Tensor:
    """Uniform whole numbers from `low` up to, but not including, `high`; or from 0 up to `low`.

    >>> sorted(set(gm.random.integers(1, 4, size=100).tolist()))
    [1, 2, 3]
    """
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    if low >= high:
        raise ValueError(f"integers needs low < high, got {low} and {high}")
    dtype, span = as_dtype(dtype), high - low
    if dtype in dtypes.INEXACT:
        raise TypeError(f"integers needs an integer dtype, not {dtype}; convert the result with astype")
    for bound in (low, high - 1):
        dtypes.check_range(bound, dtype)
    if min(2**64 % span, -(2**64) % span) > 2**48:  # 64 bits modulo this span would be noticeably uneven
        raise ValueError(f"integers cannot draw evenly from {span} values; use up to 2**48, or a power of 2")
    bits = draw_bits(as_size(size), device)
    offsets = bits % span if span < 2**64 else bits
    return astype(offsets + low % 2**64, dtype)  # the sum and the cast wrap round, which restores the sign
