"""Python's binary operators on tensors. They are most of a program's calls, so they have a short way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs, Op
from gradmaker.autograd.tensor import Tensor, wrap
from gradmaker.devices import is_array

NO_ATTRIBUTES: Attrs = {}
_OPERANDS = (Tensor, int, float, complex, list, tuple, np.ndarray, np.generic)


def operator(op: Op, swapped: bool, declined: Callable[[Any], Any]) -> Callable[[Any, Any], Tensor]:
    """The method for `self op other`, or `other op self`. It is `Op.on`, written out for two operands."""
    usual, large = op._usual if type(op) is Op else (), op.compile_from

    def method(x: Any, y: Any) -> Any:
        a, p, mode = x._data, x._node, current_mode()
        if isinstance(y, Tensor):
            b, q = y._data, y._node
            fits = type(b) is ndarray and b.dtype is a.dtype and b.size < large
        else:
            b, q = y, None
            fits = a.dtype.kind == "f" if type(y) is float else type(y) is int and a.dtype.kind != "b"
        fits = fits and type(a) is ndarray and a.dtype in usual and a.size < large
        if not (fits and mode.direct) or mode.raw:
            if not (isinstance(y, _OPERANDS) or is_array(y)):
                return declined(y)
            return op.on((y, x) if swapped else (x, y), NO_ATTRIBUTES)
        if swapped:
            a, b, p, q = b, a, q, p
        try:
            out = op.kernel(np, a, b)
        except (ValueError, OverflowError):  # the long way says why
            return op.on((y, x) if swapped else (x, y), NO_ATTRIBUTES)
        if type(out) is not ndarray:
            out = np.asarray(out)
        if (p is None and q is None) or op.constant or not mode.recording:
            return wrap(out)
        maker: Any = op.maker
        saved = maker.savers[4 + 2 * (p is not None) + (q is not None)]((a, b), out) if maker.needs else ()
        return wrap(out, Node(op, NO_ATTRIBUTES, (p, q), saved, out.shape, out.dtype))

    return method
