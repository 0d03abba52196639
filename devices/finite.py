"""A quick test that clears almost every gradient of the need for a guard."""

from __future__ import annotations

from cmath import isfinite
from typing import Any

import numpy as np

from gradmaker.devices.dtypes import float32

_vdot = getattr(np.vdot, "__wrapped__", np.vdot)  # without NumPy's dispatch


def is_surely_finite(x: Any) -> bool:
    """Whether one pass shows that `x` has no NaN or infinity. It never waits for a GPU to find out."""
    if type(x) is not np.ndarray:
        return isinstance(x, np.generic) and isfinite(x)
    # OpenBLAS wakes its threads for a long dot product of doubles, which takes milliseconds on busy cores.
    if x.dtype is not float32 and x.size > 10_000:
        return bool(np.isfinite(x).all())
    return isfinite(_vdot(x, x))
