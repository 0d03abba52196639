"""Sorting."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import primitive, zero_maker
from gradmaker.devices import Array, dtypes
from gradmaker.ops.families import rowwise

__all__: list[str] = []


@primitive(rowwise, lambda keys: (keys.shape, dtypes.int64))
def sort_order(xp: Any, keys: Array) -> Array:
    """The positions that sort the last axis, keeping ties in order."""
    return xp.argsort(keys, axis=-1, kind="stable")


sort_order.grad_maker(zero_maker)
