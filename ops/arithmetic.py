"""Arithmetic, element by element."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor, composite, primitive, zero_maker
from gradmaker.autograd.composite import compiled_when_large
from gradmaker.devices import Array, dtypes
from gradmaker.ops.casting import astype, clone
from gradmaker.ops.families import (
    Elementwise,
    as_held,
    elementwise,
    filled,
    floating,
    numeric,
    operand,
    ordered,
    real_numeric,
)
from gradmaker.ops.logic import where

_to_real = Elementwise(result=dtypes.real_dtype)


def without_numbers(*operands: Any) -> list[Tensor]:
    """The operands of an elementwise op, with each Python number as a 0-d constant like the others."""
    model = next(x for x in operands if hasattr(x, "dtype"))
    return [x if hasattr(x, "dtype") else filled((), x, model) for x in operands]


@primitive(elementwise)
def add(xp: Any, x: Array, y: Array) -> Array:
    """`x + y`.

    >>> gm.add(gm.tensor([1, 2]), 10).tolist()
    [11, 12]
    """
    return xp.add(x, y)


@add.grad_maker
def add_grad(grad: Tensor) -> Any:
    return grad, grad


@primitive(numeric)
def subtract(xp: Any, x: Array, y: Array) -> Array:
    """`x - y`.

    >>> gm.subtract(10, gm.tensor([1, 2])).tolist()
    [9, 8]
    """
    return xp.subtract(x, y)


@subtract.grad_maker
def subtract_grad(grad: Tensor) -> Any:
    return grad, lambda: -grad


@primitive(numeric)
def negative(xp: Any, x: Array) -> Array:
    """`-x`.

    >>> gm.negative(gm.tensor([1, -2])).tolist()
    [-1, 2]
    """
    return xp.negative(x)


@negative.grad_maker
def negative_grad(grad: Tensor) -> Tensor:
    return -grad


@primitive(elementwise)
def multiply(xp: Any, x: Array, y: Array) -> Array:
    """`x * y`.

    >>> gm.multiply(gm.tensor([[1], [2]]), gm.tensor([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    return xp.multiply(x, y)


@multiply.grad_maker_with(x="y", y="x")
def multiply_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    return lambda: grad * y, lambda: grad * x


@primitive(floating)
def divide(xp: Any, x: Array, y: Array) -> Array:
    """`x / y`. Integers give the default float.

    >>> gm.divide(gm.tensor([1, 3]), 2).tolist()
    [0.5, 1.5]
    """
    return xp.divide(x, y)


@divide.grad_maker_with(x="y", y="y out")
def divide_grad(grad: Tensor, y: Tensor, out: Tensor) -> Any:
    return lambda: grad / y, lambda: -(grad * (out / y))


def _is_large_and_real(x: Any) -> bool:
    return getattr(x, "size", 0) > 32 and x.dtype.kind == "f"


@primitive(numeric)
def pow(xp: Any, x: Array, y: Array) -> Array:
    """`x ** y`. At `x = 0`, the slope of `x ** 0` in `x` and of `x ** y` in `y` is 0.

    >>> gm.pow(gm.tensor([2.0, 3.0]), 2).tolist()
    [4.0, 9.0]
    """
    if type(y) in (int, float) and y != 2 and _is_large_and_real(x) and y % 1 == 0 and -1e7 < y < 1e7:
        size = xp.power(xp.abs(x), y)  # NumPy's vector code leaves negative bases to a far slower loop
        return xp.copysign(size, x) if y % 2 else size
    return xp.power(x, y)


@pow.grad_maker_with(x="x y", y="x out")
def pow_grad(grad: Tensor, x: Any, y: Any, out: Tensor) -> Any:
    def of_base() -> Any:
        if hasattr(y, "dtype"):
            tiny = float(dtypes.float_info(x.dtype if hasattr(x, "dtype") else y.dtype).tiny)
            return grad * (y * x ** where((abs(x) < tiny) & (y == 0), 0, y - 1))  # or 0 times infinity
        if y == 0:
            return grad * 0.0
        return grad * (y * (x if y == 2 else x ** (y - 1)))

    def of_exponent() -> Any:
        base, _ = without_numbers(x, grad)
        return grad * (out * log(where(base == 0, 1, base)))

    return of_base, of_exponent


@primitive(floating)
def log(xp: Any, x: Array) -> Array:
    """The natural logarithm.

    >>> gm.grad(gm.log)(4.0).item()
    0.25
    """
    return xp.log(x)


@log.grad_maker
def log_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / x


@composite(numeric)
def square(x: Tensor) -> Tensor:
    """`x * x`.

    >>> gm.square(gm.tensor([2, -3])).tolist()
    [4, 9]
    """
    return x * x


@square.grad_maker
def square_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * x * 2.0


@composite(floating)
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`.

    >>> gm.reciprocal(gm.tensor([2, -4])).tolist()
    [0.5, -0.25]
    """
    return 1.0 / x


@primitive(_to_real)
def abs(xp: Any, x: Array) -> Array:
    """The absolute value. Its slope at 0 is 0.

    >>> gm.abs(gm.tensor([-2, 3 + 4j])).tolist()
    [2.0, 5.0]
    """
    return xp.abs(x)


@abs.grad_maker
def abs_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * conjugated(sign(x))


@primitive(numeric)
def sign(xp: Any, x: Array) -> Array:
    """`x / abs(x)`, and 0 at 0.

    >>> gm.sign(gm.tensor([-5, 0, 5])).tolist()
    [-1, 0, 1]
    """
    return xp.sign(x)


@primitive(ordered)
def floor(xp: Any, x: Array) -> Array:
    """The greatest whole number that is not above `x`.

    >>> gm.floor(gm.tensor([-1.5, 1.5])).tolist()
    [-2.0, 1.0]
    """
    return xp.floor(x)


@primitive(real_numeric)
def floor_divide(xp: Any, x: Array, y: Array) -> Array:
    """`x // y`.

    >>> gm.floor_divide(gm.tensor([-7, 7]), 2).tolist()
    [-4, 3]
    """
    return xp.floor_divide(x, y)


@composite(Elementwise(computes=False))
def zeroed(x: Tensor) -> Tensor:
    """Zeros like `x` that stay on the tape: `0 * x`, even where `x` is not finite."""
    return filled(x.shape, 0, x)


@zeroed.grad_maker
def flat_grad(grad: Tensor) -> Any:
    """The maker of a staircase: results stay on the tape, with slope 0."""
    return zeroed(grad)


@sign.grad_maker
def sign_grad(grad: Tensor, x: Tensor, out: Tensor) -> Any:
    if x.dtype not in dtypes.COMPLEXES:
        return zeroed(grad)
    return imag(grad * out) / where(x == 0, math.inf, abs(x)) * (1j * conj(out))


floor.grad_maker(flat_grad)
floor_divide.grad_maker(zero_maker)


@primitive(real_numeric)
def remainder(xp: Any, x: Array, y: Array) -> Array:
    """`x % y`, which has the sign of `y`.

    >>> gm.remainder(gm.tensor([-7, 7]), 3).tolist()
    [2, 1]
    """
    return xp.remainder(x, y)


@remainder.grad_maker_with(x="", y="x y")
def remainder_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    return grad, lambda: -(grad * floor_divide(x, y))


@primitive(ordered)
def maximum(xp: Any, x: Array, y: Array) -> Array:
    """The greater of each pair. NaN wins, and a tie shares the gradient evenly.

    >>> gm.maximum(gm.tensor([1, 5]), 3).tolist()
    [3, 5]
    """
    return xp.maximum(x, y)


@primitive(ordered)
def minimum(xp: Any, x: Array, y: Array) -> Array:
    """The lesser of each pair. NaN wins, and a tie shares the gradient evenly.

    >>> gm.minimum(gm.tensor([1, 5]), 3).tolist()
    [1, 3]
    """
    return xp.minimum(x, y)


@maximum.grad_maker_with(selects=True)
@minimum.grad_maker_with(selects=True)
def extreme_grad(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Any:
    share = where(x == y, grad * 0.5, grad)
    return lambda: where((out == x) | (x != x), share, 0), lambda: where((out == y) | (y != y), share, 0)


@primitive(elementwise)
def conj(xp: Any, x: Array) -> Array:
    """The complex conjugate.

    >>> gm.conj(gm.tensor(1 + 2j)).item()
    (1-2j)
    """
    return xp.conj(x) if x.dtype in dtypes.COMPLEXES else x


@conj.grad_maker
def conj_grad(grad: Tensor) -> Tensor:
    return conj(grad)


def conjugated(x: Tensor) -> Tensor:
    """`conj(x)`, at no cost for a real `x`."""
    return conj(x) if x.dtype in dtypes.COMPLEXES else x


@primitive(_to_real)
def imag(xp: Any, x: Array) -> Array:
    """The imaginary part.

    >>> gm.imag(gm.tensor(1 + 2j)).item()
    2.0
    """
    return xp.imag(x)


@imag.grad_maker
def imag_grad(grad: Tensor) -> Tensor:
    return grad * -1j


def real(x: Any) -> Tensor:
    """The real part.

    >>> gm.real(gm.tensor(1 + 2j)).item()
    1.0
    """
    x = operand(x)
    return astype(x, dtypes.real_dtype(x.dtype))


def positive(x: Any) -> Tensor:
    """`+x`, a copy.

    >>> gm.positive(gm.tensor([1, -2])).tolist()
    [1, -2]
    """
    return clone(x)


@compiled_when_large
@primitive(ordered, name="clip")
def clip_op(xp: Any, x: Array, low: Array, high: Array) -> Array:
    """`minimum(maximum(x, low), high)`, except that no tie shares its gradient."""
    return xp.minimum(high, xp.maximum(low, x))  # of equal zeros, NumPy on x86 gives the second


@clip_op.grad_maker_with(selects=True)
def clip_grad(grad: Tensor, x: Tensor, low: Any, high: Any) -> Any:
    def to_x() -> Any:
        return ((x >= low) & (x <= high)) | (x != x)

    def to_low() -> Any:
        return ((x < low) & (low <= high)) | ((low != low) & (x == x))

    return (
        lambda: where(to_x(), grad, 0),
        lambda: where(to_low(), grad, 0),
        lambda: where(to_x() | to_low(), 0, grad),
    )


def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """`x` limited to the interval from `min` to `max`. At a bound, the gradient passes to `x`.

    >>> gm.clip(gm.tensor([-5, 1, 5]), 0, 2).tolist()
    [0, 1, 2]
    """
    x = operand(x)
    if x.dtype in dtypes.INTEGERS:  # as in NumPy, a bound beyond the dtype's range binds nothing
        lowest, highest = dtypes.limits(x.dtype)
        min = None if type(min) is int and min < lowest else min
        max = None if type(max) is int and max > highest else max
    if min is None and max is None:
        return positive(x)
    x, low, high = ordered.prepare(clip_op, (x, False if min is None else min, False if max is None else max))
    lowest, highest = (-math.inf, math.inf) if x.dtype in dtypes.FLOATS else dtypes.limits(x.dtype)
    bounds = lowest if min is None else low, highest if max is None else high
    return clip_op(x, *[as_held(bound, x.dtype) for bound in bounds])
