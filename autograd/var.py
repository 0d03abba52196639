"""`Var`: an array whose shape, dtype and device are known, but not its elements."""

from __future__ import annotations

import math
import sys
from typing import Any, NoReturn

from gradmaker.autograd.mode import current_mode
from gradmaker.devices import CPU, Device, DType, device_of


class Var:
    """A value in a `Program`, and what a tensor holds in place of an array while it is traced."""

    __slots__ = ("device", "dtype", "shape", "trace")

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, device: Device = CPU, trace: object = None
    ) -> None:
        self.shape, self.dtype, self.device, self.trace = shape, dtype, device, trace

    @classmethod
    def like(cls, array: Any, trace: object = None) -> Var:
        """A new variable of the same type as an array or tensor."""
        return cls(array.shape, array.dtype, device_of(array), trace)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        place = "" if self.device == CPU else f" on {self.device}"
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]{place}"


class TraceError(RuntimeError):
    """A function did something that cannot be written down as a `Program`.

    >>> gm.trace(lambda x: x.item(), 1.0)
    Traceback (most recent call last):
    gradmaker.autograd.var.TraceError: ... .item() needs a tensor's elements, ...
    """


def user_line() -> str:
    """The file and line of the innermost call from outside gradmaker and NumPy."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("gradmaker", "numpy"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def refuse_traced(action: str) -> NoReturn:
    """Explain that `action` needs elements, which a traced tensor lacks."""
    if current_mode().tracer is None:
        raise TraceError(
            f"{user_line()}: this tensor was made while a function was being traced, and has no elements. "
            "Return it from that function instead of storing it"
        )
    raise TraceError(
        f"{user_line()}: {action} needs a tensor's elements, and gm.jit and gm.trace do not know them yet. "
        "Return the tensor and look at it outside, or choose between values with gm.where"
    )
