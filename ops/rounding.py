"""Rounding, remainders, steps and sign bits."""

from __future__ import annotations

import math
import operator
from typing import Any

from gradmaker.autograd import Tensor, composite, primitive, zero_maker
from gradmaker.devices import Array, dtypes
from gradmaker.ops.arithmetic import (
    flat_grad,
    floor_divide,
    imag,
    positive,
    real,
    remainder,
    sign,
    without_numbers,
    zeroed,
)
from gradmaker.ops.casting import astype
from gradmaker.ops.families import (
    Elementwise,
    floating,
    operand,
    ordered,
    ordering,
    real_floating,
    real_numeric,
)
from gradmaker.ops.logic import isfinite, isinf, where

__all__ = [
    "ceil",
    "copysign",
    "divmod",
    "fabs",
    "fix",
    "fmod",
    "heaviside",
    "modf",
    "nextafter",
    "rint",
    "round",
    "signbit",
    "trunc",
]


@primitive(ordered)
def ceil(xp: Any, x: Array) -> Array:
    """The least whole number that is not below `x`.

    >>> gm.ceil(gm.tensor([-1.5, 1.5])).tolist()
    [-1.0, 2.0]
    """
    return xp.ceil(x) if x.dtype in dtypes.FLOATS else x


@primitive(ordered)
def trunc(xp: Any, x: Array) -> Array:
    """`x` without its fraction: rounded towards 0.

    >>> gm.trunc(gm.tensor([-1.5, 1.5])).tolist()
    [-1.0, 1.0]
    """
    return xp.trunc(x) if x.dtype in dtypes.FLOATS else x


fix = trunc


@primitive(floating)
def rint(xp: Any, x: Array) -> Array:
    """The nearest whole number, as a float. A tie goes to the even one.

    >>> gm.rint(gm.tensor([0.5, 1.5, 2.6])).tolist()
    [0.0, 2.0, 3.0]
    """
    return xp.rint(x)


@composite(floating, name="round")
def round_op(x: Tensor, *, decimals: int) -> Tensor:
    """The nearest multiple of `10**-decimals`."""
    if x.dtype in dtypes.COMPLEXES:
        a, b = (round_op(part(x), decimals=decimals) for part in (real, imag))
        return where(isfinite(b), a + 1j * where(isfinite(b), b, 0), x)  # 1j * inf has a real part of NaN
    largest = dtypes.limits(x.dtype)[1]
    if abs(decimals) > math.log10(largest):
        return positive(x) if decimals > 0 else where(isinf(x), x, sign(x) * 0.0)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return rint(x / scale) * scale
    overflows = abs(x) > largest / scale / 2  # and so has no digits there to round
    return where(overflows, x, rint(where(overflows, 0, x) * scale) / scale)


for _op in (ceil, trunc, rint, round_op):
    _op.grad_maker(flat_grad)


def round(a: Any, decimals: int = 0) -> Tensor:
    """`a` rounded to so many decimal places, in its own dtype. A tie goes to the even digit.

    >>> gm.round(gm.tensor([0.5, 1.5])).tolist(), gm.round(gm.tensor([149, 250]), -2).tolist()
    ([0.0, 2.0], [100, 200])
    """
    x, decimals = operand(a), operator.index(decimals)
    if x.dtype in dtypes.INEXACT:
        return round_op(x, decimals=decimals) if decimals else rint(x)
    if decimals >= 0:
        return positive(x)
    return astype(round_op(astype(x, dtypes.float64), decimals=decimals), x.dtype)


@primitive(real_numeric)
def fmod(xp: Any, x: Array, y: Array) -> Array:
    """The remainder of `x / y` that has the sign of `x`, as in C.

    >>> gm.fmod(gm.tensor([-7, 7]), 3).tolist()
    [-1, 1]
    """
    return xp.fmod(x, y)


@fmod.grad_maker_with(x="", y="x y out")
def fmod_grad(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Any:
    # Not trunc(x / y), which can round up to the next whole number.
    return grad, lambda: grad * rint((out - x) / y)


def divmod(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """`x // y` and `x % y`.

    >>> [part.item() for part in gm.divmod(-7, 3)]
    [-3, 2]
    """
    return floor_divide(x, y), remainder(x, y)


@composite(real_floating)
def fraction(x: Tensor) -> Tensor:
    """What `trunc` drops, with the sign of `x`."""
    finite = where(isinf(x), 0, x)
    return copysign(finite - trunc(finite), x)


@fraction.grad_maker
def fraction_grad(grad: Tensor) -> Tensor:
    return grad


def modf(x: Any) -> tuple[Tensor, Tensor]:
    """The fraction and the whole part of `x`, as floats with its sign.

    >>> [part.item() for part in gm.modf(-2.25)]
    [-0.25, -2.0]
    """
    part = fraction(x)
    return part, trunc(astype(x, part.dtype))


@composite(real_floating)
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    """0, `y` or 1, as `x` is below, at or above 0. Its slope in `x` is 0.

    >>> gm.heaviside(gm.tensor([-2, 0, 2]), 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    x, y = without_numbers(x, y)
    return where(x == 0, y, where(x < 0, 0, sign(x)))


@heaviside.grad_maker_with(x="", y="x", selects=True)
def heaviside_grad(grad: Tensor, x: Tensor) -> Any:
    return lambda: zeroed(grad), lambda: where(without_numbers(x, grad)[0] == 0, grad, 0)


@composite(real_floating)
def fabs(x: Tensor) -> Tensor:
    """The absolute value of a real number, as a float.

    >>> gm.fabs(gm.tensor([-2, 3])).tolist()
    [2.0, 3.0]
    """
    return abs(x)


@primitive(ordering)
def signbit(xp: Any, x: Array) -> Array:
    """Whether the sign bit is set, as it is for -0.

    >>> gm.signbit(gm.tensor([-1.0, -0.0, 0.0])).tolist()
    [True, True, False]
    """
    return xp.signbit(x)


signbit.grad_maker(zero_maker)


@primitive(real_floating)
def copysign(xp: Any, x: Array, y: Array) -> Array:
    """`x` with the sign bit of `y`.

    >>> gm.copysign(2, gm.tensor([-1.0, -0.0, 0.0])).tolist()
    [-2.0, -2.0, 2.0]
    """
    return xp.copysign(x, y)


@copysign.grad_maker_with(x="x out", y="")
def copysign_grad(grad: Tensor, x: Tensor, out: Tensor) -> Any:
    return lambda: grad * (sign(x) * sign(out)), lambda: zeroed(grad)


@primitive(Elementwise(dtypes.FLOATS, floating=True, computes=False))
def nextafter(xp: Any, x: Array, y: Array) -> Array:
    """The neighbour of `x`, in its dtype, in the direction of `y`. Its slope in `x` is 1.

    >>> gm.nextafter(gm.tensor(1, dtype=gm.float16), 2).item() == 1 + 2**-10
    True
    """
    # Beside bfloat16, NumPy would take a Python number for a wider float.
    dtype = (x if hasattr(x, "dtype") else y).dtype
    return xp.nextafter(*[a if hasattr(a, "dtype") else dtype.type(a) for a in (x, y)])


@nextafter.grad_maker
def nextafter_grad(grad: Tensor) -> Any:
    return grad, lambda: zeroed(grad)
