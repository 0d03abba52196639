"""Draws that pick from, or reorder, what is given."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike
from gradmaker.ops.creation import as_shape
from gradmaker.ops.families import operand
from gradmaker.ops.random import draw_bits
from gradmaker.ops.sorting import sort_order


def permutation(x: Any, device: DeviceLike | None = None) -> Tensor:
    """The numbers below `x` in random order, or the rows of a tensor.

    >>> sorted(gm.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    if isinstance(x, int | np.integer):
        return sort_order(draw_bits(as_shape(x), device))
    x = operand(x)
    shuffled: Tensor = x[permutation(len(x), x.device)]
    return shuffled
