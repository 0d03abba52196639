"""`Var`: an array whose shape, dtype and device are known, but not its elements."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from gradmaker.devices import CPU, Device, DType, device_of
from gradmaker.devices.watching import user_line as user_line


class Var:
    """A value in a `Program`, and what a tensor holds in place of an array while a `Level` owns it."""

    __slots__ = ("device", "dtype", "level", "shape", "tangent", "value")

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, device: Device = CPU, level: object = None
    ) -> None:
        self.shape, self.dtype, self.device, self.level = shape, dtype, device, level
        self.value: Any = None  # what it stands for outside its level: under `vmap`, the whole batch
        self.tangent: Any = None  # in forward mode

    @classmethod
    def like(cls, array: Any, level: object = None) -> Var:
        """A new variable of the same type as an array or tensor."""
        return cls(array.shape, array.dtype, device_of(array), level)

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
    """A function did something that `jit`, `trace` or `vmap` cannot follow.

    >>> gm.trace(lambda x: x.item(), 1.0)
    Traceback (most recent call last):
    gradmaker.autograd.var.TraceError: ... .item() needs a tensor's elements, ...
    """


def refuse_leaked() -> NoReturn:
    """Explain why a tensor that holds a `Var` cannot be used outside its level."""
    raise TraceError(
        f"{user_line()}: this tensor was made while a function was being traced or transformed, and has no "
        "elements outside it. Return it from that function instead of storing it, and pass it to an op as "
        "an input instead of closing over it"
    )
