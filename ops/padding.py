"""`pad`: new elements at the ends of axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.convolution import with_margins
from gradmaker.ops.families import operand

__all__ = ["pad"]


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Tensor:
    """`x` with a constant added at the ends of its axes. `pad_width` is `(before, after)` by axis.

    >>> gm.pad(gm.tensor([1, 2]), (1, 2)).tolist()
    [0, 1, 2, 0, 0]
    """
    x, widths = operand(x), np.asarray(pad_width)
    value = np.asarray(constant_values)
    if mode != "constant" or value.ndim:
        raise ValueError(f"pad has only mode='constant' with one value; got {mode!r} and {constant_values}")
    dtypes.check_range(value.item(), x.dtype)
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad needs widths that are whole numbers and not negative, got {pad_width!r}")
    margins = tuple((before, after) for before, after in np.broadcast_to(widths, (x.ndim, 2)).tolist())
    padded = with_margins(x, margins, value.item())
    return padded.clone() if padded is x else padded
