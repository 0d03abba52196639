"""What every distribution does with its arguments before it draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import (
    Device,
    DeviceLike,
    DType,
    DTypeLike,
    as_device,
    as_dtype,
    dtypes,
    is_array,
)
from gradmaker.ops import checks
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import ShapeLike, as_shape, asarray, full
from gradmaker.ops.families import Shape, holds_tensors, operand, plain_number
from gradmaker.ops.random import draw_bits, float_dtype, fractions, inner_fractions


class Domain(NamedTuple):
    """The values that a parameter may have. The test takes arrays and tensors."""

    words: str
    test: Callable[[Any], Any]
    axes: int = 0  # how many of its last axes belong to one distribution: 1 for a vector, 2 for a matrix


REAL = Domain("a number", lambda x: x == x)
FINITE = Domain("finite", lambda x: abs(x) < math.inf)
POSITIVE = Domain("above 0", lambda x: x > 0)
NOT_NEGATIVE = Domain("0 or more", lambda x: x >= 0)


def between(low: float, high: float) -> Domain:
    """The numbers from `low` to `high`, both included."""
    return Domain(f"from {low} to {high}", lambda x: (x >= low) & (x <= high))


def require(name: str, what: str, values: Any, domain: Domain) -> None:
    """Raise a ValueError unless all of a tensor or an array is in the domain: if traced, when it runs."""
    message = f"{name} needs {what} to be {domain.words}"
    if isinstance(values, Tensor):
        checks.require(domain.test(values), values, message=message)
    else:
        checks.require.kernel(np, domain.test(values), values, message=message)


def rounding(given: Any) -> float:
    """The relative error that a parameter may have from the dtype in which it was given."""
    given = operand(given) if holds_tensors(given) else given
    dtype = as_dtype(getattr(given, "dtype", dtypes.float64))
    return float(dtypes.float_info(dtype).eps) if dtype in dtypes.FLOATS else 0.0


def require_sum_of_one(name: str, key: str, probabilities: Tensor, error: float) -> None:
    """Refuse probabilities, each with this relative error, whose sum is too far from 1."""
    near_one = Domain("1", lambda total: abs(total - 1) <= max(2 * error, 3e-4))
    require(name, f"the sum of {key}", probabilities.sum(axis=-1), near_one)


def is_plain(x: Any) -> bool:
    """Whether this is a number, a NumPy array or a list, whose values can be read even while tracing."""
    return isinstance(x, np.ndarray) or not (isinstance(x, Tensor) or is_array(x) or holds_tensors(x))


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


def _checked(name: str, key: str, value: Any, domain: Domain) -> Any:
    if type(value) in (int, float) and not domain.axes and domain.test(float(value)):
        return value
    plain = is_plain(value)
    value = plain_number(value) if plain else operand(value)
    array = np.asarray(value, float if type(value) is int else None) if plain else value
    if array.dtype.kind in "cOSU":
        raise TypeError(f"{name} needs real numbers for {key}, not {array.dtype}")
    if array.ndim < domain.axes:
        kind = "a vector" if domain.axes == 1 else "a matrix"
        raise ValueError(f"{name} needs {key} to be {kind}, or a batch of them; got shape {array.shape}")
    if plain:
        require(name, key, array, domain)
    return value


class Request:
    """One call of a distribution, checked: the shape, dtype and device of the draw, and its parameters.

    Each parameter comes as `name=(value, domain)`, and becomes a tensor in the dtype that the draw is
    worked out in. The values of tensors are not checked, since that would wait for their device.
    """

    def __init__(
        self,
        name: str,
        size: ShapeLike | None,
        dtype: DTypeLike | None,
        device: DeviceLike | None,
        /,
        **parameters: tuple[Any, Domain],
    ) -> None:
        values = [_checked(name, key, value, domain) for key, (value, domain) in parameters.items()]
        # Numbers and lists are weak. Tensors and arrays bring their precision.
        given = {as_dtype(x.dtype) for x in values if hasattr(x, "dtype")} & dtypes.FLOATS
        self.name, self.device = name, common_device(name, values, device)
        self.dtype, self.working = self._dtypes(dtype, given)
        self.parameters = [self._converted(x) for x in values]
        shapes = [
            x.shape[: x.ndim - domain.axes] for x, (_, domain) in zip(self.parameters, parameters.values())
        ]
        self.shape = fitted_size(name, size, *shapes)

    def _dtypes(self, dtype: DTypeLike | None, given: set[DType]) -> tuple[DType, DType]:
        """The dtype of the result, and that in which it is worked out."""
        dtype = float_dtype(dtypes.common_dtype(given) if dtype is None and given else dtype)
        return dtype, dtypes.compute_dtype(dtype)

    def _converted(self, x: Any) -> Tensor:
        """A number goes through `full`, so that `jit` can let it change."""
        if type(x) in dtypes.SCALAR_TYPES:
            return full((), x, self.working, self.device)
        return asarray(x, self.working, self.device)

    def bits(self, *lengths: int) -> Tensor:
        """64 fresh bits for each element, or for each place in further axes of these lengths."""
        return draw_bits((*self.shape, *lengths), self.device)

    def fractions(self, *lengths: int) -> Tensor:
        """Fresh uniform floats from 0 up to, but not including, 1."""
        return draw_bits((*self.shape, *lengths), self.device, fractions, self.working)

    def inner_fractions(self, *lengths: int) -> Tensor:
        """Fresh uniform floats that are neither 0 nor 1, and so have logarithms."""
        return draw_bits((*self.shape, *lengths), self.device, inner_fractions, self.working)

    def result(self, x: Tensor) -> Tensor:
        """The draw in the dtype that was asked for."""
        return astype(x, self.dtype)


class WideRequest(Request):
    """A request that is worked out in float64."""

    def _dtypes(self, dtype: DTypeLike | None, given: set[DType]) -> tuple[DType, DType]:
        return super()._dtypes(dtype, given)[0], dtypes.float64


class CountRequest(Request):
    """A request for whole numbers. They have no NaN to show a bad parameter, so tensors are checked too."""

    def __init__(self, name: str, /, *options: Any, **parameters: tuple[Any, Domain]) -> None:
        super().__init__(name, *options, **parameters)
        for x, (key, (value, domain)) in zip(self.parameters, parameters.items()):
            if not is_plain(value):
                require(name, key, x, domain)

    def _dtypes(self, dtype: DTypeLike | None, given: set[DType]) -> tuple[DType, DType]:
        return dtypes.int64 if dtype is None else as_dtype(dtype), dtypes.float64

    def _converted(self, x: Any) -> Tensor:
        return super()._converted(detach(x) if isinstance(x, Tensor) else x)

    def result(self, x: Tensor) -> Tensor:
        if (greatest := dtypes.limits(self.dtype)[1]) < 2**63 - 1:
            require(self.name, f"draws of {self.dtype}", x, between(0, greatest))
        return astype(x, self.dtype)
