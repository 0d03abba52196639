"""What every distribution does with its arguments before it draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import Device, DeviceLike, DType, DTypeLike, as_device, as_dtype, dtypes
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import ShapeLike, as_shape, asarray, full
from gradmaker.ops.families import Shape, holds_tensors, operand, plain_number
from gradmaker.ops.random import draw_bits, float_dtype, fractions


class Domain(NamedTuple):
    """The values that a parameter may have. The test takes numbers, arrays and tensors."""

    words: str
    test: Callable[[Any], Any]


REAL = Domain("a number", lambda x: x == x)
FINITE = Domain("finite", lambda x: abs(x) < math.inf)
POSITIVE = Domain("above 0", lambda x: x > 0)
NOT_NEGATIVE = Domain("0 or more", lambda x: x >= 0)


def is_plain(x: Any) -> bool:
    """Whether this is a number, an array or a list, whose values can be read even while tracing."""
    return not isinstance(x, Tensor) and not holds_tensors(x) and not hasattr(x, "__cuda_array_interface__")


def common_device(name: str, values: Iterable[Any], device: DeviceLike | None) -> Device:
    """The device that was asked for, or else that of the tensors among `values`, or else the default."""
    found = {x.device.runner for x in values if isinstance(x, Tensor)}
    if device is not None or not found:
        return as_device(device).runner
    if len(found) > 1:
        names = " and ".join(sorted(map(str, found)))
        raise ValueError(f"{name} got parameters on {names}; move them to one device, or pass device=")
    return found.pop()


def fitted_size(name: str, size: ShapeLike | None, *shapes: Shape) -> Shape:
    """The shape of a draw: `size`, to which the parameters' shapes must broadcast, or else their own."""
    wanted = None if size is None else as_shape(size)
    try:
        shape = np.broadcast_shapes(wanted or (), *shapes) if any(shapes) else wanted or ()
        if wanted in (None, shape):
            return shape
    except ValueError:
        pass
    aim = "against each other" if size is None else f"to size={size}"
    raise ValueError(f"{name}: parameters of shape {' and '.join(map(str, shapes))} do not broadcast {aim}")


class Request:
    """One call of a distribution, checked: the shape, dtype and device of the draw, and its parameters.

    Each parameter comes as `name=(value, domain)`, and becomes a tensor in the dtype that the draw is
    worked out in: float64 if `wide`. The values of tensors are not checked, since that would read them.
    """

    def __init__(
        self,
        name: str,
        size: ShapeLike | None,
        dtype: DTypeLike | None,
        device: DeviceLike | None,
        wide: bool = False,
        **parameters: tuple[Any, Domain],
    ) -> None:
        values = [_checked(name, key, value, domain) for key, (value, domain) in parameters.items()]
        # Numbers and lists are weak. Tensors and arrays bring their precision.
        floats = {as_dtype(x.dtype) for x in values if hasattr(x, "dtype")} & dtypes.FLOATS
        self.dtype = float_dtype(dtypes.common_dtype(floats) if dtype is None and floats else dtype)
        self.working = dtypes.float64 if wide else dtypes.compute_dtype(self.dtype)
        self.device = common_device(name, values, device)
        self.parameters = [as_parameter(x, self.working, self.device) for x in values]
        self.shape = fitted_size(name, size, *(x.shape for x in self.parameters))

    def bits(self) -> Tensor:
        """64 fresh bits for each element."""
        return draw_bits(self.shape, self.device)

    def fractions(self) -> Tensor:
        """Fresh uniform floats from 0 up to, but not including, 1."""
        return fractions(self.bits(), self.working)

    def inner_fractions(self) -> Tensor:
        """Fresh uniform floats that are neither 0 nor 1, and so have logarithms."""
        return fractions(self.bits() | last_digit(self.working), self.working)

    def result(self, x: Tensor) -> Tensor:
        """The draw in the dtype that was asked for."""
        return astype(x, self.dtype)


def last_digit(dtype: DType) -> int:
    """The lowest of the 64 bits that `fractions` uses for this dtype."""
    return 1 << (63 - int(dtypes.float_info(dtype).nmant))


def as_parameter(x: Any, dtype: DType, device: Device) -> Tensor:
    """A parameter as a tensor. A number goes through `full`, so that `jit` can let it change."""
    return full((), x, dtype, device) if type(x) in dtypes.SCALAR_TYPES else asarray(x, dtype, device)


def _checked(name: str, key: str, value: Any, domain: Domain) -> Any:
    plain = is_plain(value)
    value = plain_number(value) if plain else operand(value)
    array = np.asarray(value, float if type(value) is int else None) if plain else value
    if array.dtype.kind in "cOSU":
        raise TypeError(f"{name} needs real numbers for {key}, not {array.dtype}")
    if plain and not (valid := domain.test(array)).all():
        raise ValueError(f"{name} needs {key} to be {domain.words}, got {array[~valid].flat[0]}")
    return value
