"""Angles: the tangent, the inverse and hyperbolic functions, and polar coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.autograd.composite import compiled_when_large
from gradmaker.devices import Array
from gradmaker.devices.dtypes import COMPLEXES
from gradmaker.ops.arithmetic import imag, maximum, minimum, real, without_numbers
from gradmaker.ops.elementary import cos, sin, sqrt
from gradmaker.ops.families import COMPILE_FROM, floating, operand, real_floating
from gradmaker.ops.logic import where
from gradmaker.ops.rounding import signbit
from gradmaker.ops.scripts import scripted

__all__ = [
    "acos",
    "acosh",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cosh",
    "deg2rad",
    "degrees",
    "hypot",
    "rad2deg",
    "radians",
    "sinc",
    "sinh",
    "tan",
]


@primitive(floating)
def tan(xp: Any, x: Array) -> Array:
    """The tangent.

    >>> print(f"{gm.tan(gm.pi / 4):.4f}")
    1.0000
    """
    return xp.tan(x)


@tan.grad_maker
def tan_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1.0 + out * out)


@primitive(floating)
def sinh(xp: Any, x: Array) -> Array:
    """The hyperbolic sine.

    >>> print(f"{gm.sinh(1.0):.4f}")
    1.1752
    """
    return xp.sinh(x)


@sinh.grad_maker
def sinh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * cosh(x)


@primitive(floating)
def cosh(xp: Any, x: Array) -> Array:
    """The hyperbolic cosine.

    >>> print(f"{gm.cosh(1.0):.4f}")
    1.5431
    """
    return xp.cosh(x)


@cosh.grad_maker
def cosh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * sinh(x)


def _plus_one(x: Tensor) -> Tensor:
    """`x + 1`, which keeps an imaginary part of -0, and so stays on its side of a branch cut."""
    return x - -1.0


@composite(floating)
def other_leg(x: Tensor) -> Tensor:
    """`sqrt(1 - x*x)`, accurate near 1 and -1, with a slope that is accurate near 0."""
    if x.dtype in COMPLEXES:
        return sqrt(-(x - 1.0)) * sqrt(_plus_one(x))
    return sqrt((1.0 - x) * (1.0 + x))


@other_leg.grad_maker
def other_leg_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * -(x / out)


@primitive(floating)
def asin(xp: Any, x: Array) -> Array:
    """The inverse sine.

    >>> print(f"{gm.asin(1.0):.4f}")
    1.5708
    """
    return xp.arcsin(x)


@asin.grad_maker
def asin_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / other_leg(x)


@primitive(floating)
def acos(xp: Any, x: Array) -> Array:
    """The inverse cosine.

    >>> print(f"{gm.acos(-1.0):.4f}")
    3.1416
    """
    return xp.arccos(x)


@acos.grad_maker
def acos_grad(grad: Tensor, x: Tensor) -> Tensor:
    return -grad / other_leg(x)


@primitive(floating)
def atan(xp: Any, x: Array) -> Array:
    """The inverse tangent.

    >>> gm.grad(gm.atan)(1.0).item()
    0.5
    """
    return xp.arctan(x)


@atan.grad_maker
def atan_grad(grad: Tensor, x: Tensor) -> Tensor:
    return atanh_grad(grad, 1j * x) if x.dtype in COMPLEXES else grad * over_squared_radius(1.0, x)


@primitive(floating)
def asinh(xp: Any, x: Array) -> Array:
    """The inverse hyperbolic sine.

    >>> print(f"{gm.asinh(1.0):.4f}")
    0.8814
    """
    return xp.arcsinh(x)


@asinh.grad_maker
def asinh_grad(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype in COMPLEXES:  # the slope is even, and a real part of -0 would not survive the product
        return asin_grad(grad, 1j * where(signbit(real(x)), -x, x))
    return grad / hypot(1.0, x)


@primitive(floating)
def acosh(xp: Any, x: Array) -> Array:
    """The inverse hyperbolic cosine.

    >>> print(f"{gm.acosh(2.0):.4f}")
    1.3170
    """
    return xp.arccosh(x)


@acosh.grad_maker
def acosh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / sqrt(_plus_one(x)) / sqrt(x - 1.0)


@primitive(floating)
def atanh(xp: Any, x: Array) -> Array:
    """The inverse hyperbolic tangent.

    >>> print(f"{gm.atanh(0.5):.4f}")
    0.5493
    """
    return xp.arctanh(x)


@atanh.grad_maker
def atanh_grad(grad: Tensor, x: Tensor) -> Tensor:
    leg = other_leg(x)
    return grad / leg / leg


def _rescaled(x: Any, y: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`x / s`, `(x*x + y*y) / s**2` and `s`, for a scale `s` that keeps the second finite and above 0."""
    x, y = without_numbers(x, y)
    info = np.finfo(x.dtype)
    tiny, huge = float(info.tiny), float(info.max)
    scale = maximum(maximum(abs(x), abs(y)), tiny)
    finite = minimum(scale, huge)
    u, v = maximum(minimum(x, huge), -huge) / finite, minimum(abs(y), huge) / finite
    return u, maximum(u * u + v * v, tiny), scale


@scripted(real_floating, COMPILE_FROM)
def over_radius(x: Tensor, y: Tensor) -> Tensor:
    """`x / sqrt(x*x + y*y)`, with no overflow or underflow on the way. At the origin it is 0."""
    u, squares, _ = _rescaled(x, y)
    return u / sqrt(squares)


@over_radius.grad_maker
def over_radius_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    sine = over_radius(y, x)
    return (
        lambda: grad * (sine * over_squared_radius(y, x)),
        lambda: grad * -(sine * over_squared_radius(x, y)),
    )


@scripted(real_floating, COMPILE_FROM)
def over_squared_radius(x: Tensor, y: Tensor) -> Tensor:
    """`x / (x*x + y*y)`, with no overflow or underflow on the way. At the origin it is 0."""
    u, squares, scale = _rescaled(x, y)
    return u / squares / scale


@over_squared_radius.grad_maker
def over_squared_radius_grad(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Any:
    other = over_squared_radius(y, x)
    return lambda: grad * ((other - out) * (other + out)), lambda: grad * (-2.0 * (out * other))


@compiled_when_large
@primitive(real_floating)
def hypot(xp: Any, x: Array, y: Array) -> Array:
    """`sqrt(x*x + y*y)`, with no overflow or underflow on the way. Its slopes at the origin are 0.

    >>> gm.hypot(gm.tensor([3, 0]), 4).tolist()
    [5.0, 4.0]
    """
    return xp.hypot(x, y)


@hypot.grad_maker
def hypot_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    x, y = without_numbers(x, y)  # or each new number would compile a kernel
    return lambda: grad * over_radius(x, y), lambda: grad * over_radius(y, x)


@primitive(real_floating)
def atan2(xp: Any, y: Array, x: Array) -> Array:
    """The angle of the point `(x, y)`, from -pi to pi. Its slopes at the origin are 0.

    >>> print(f"{gm.atan2(1.0, -1.0):.4f}")
    2.3562
    """
    return xp.arctan2(y, x)


@atan2.grad_maker
def atan2_grad(grad: Tensor, y: Tensor, x: Tensor) -> Any:
    x, y = without_numbers(x, y)
    return lambda: grad * over_squared_radius(x, y), lambda: grad * -over_squared_radius(y, x)


def angle(z: Any, deg: bool = False) -> Tensor:
    """The argument of a complex number, in radians or, with `deg`, in degrees.

    >>> gm.angle(gm.tensor([1, 1j]), deg=True).tolist()
    [0.0, 90.0]
    """
    z = operand(z)
    turned = atan2(imag(z), real(z)) if z.dtype in COMPLEXES else atan2(0.0, z)
    return rad2deg(turned) if deg else turned


@composite(real_floating)
def deg2rad(x: Tensor) -> Tensor:
    """Degrees as radians.

    >>> print(f"{gm.deg2rad(180):.4f}")
    3.1416
    """
    return x * (math.pi / 180)


@composite(real_floating)
def rad2deg(x: Tensor) -> Tensor:
    """Radians as degrees.

    >>> gm.rad2deg(gm.pi).item()
    180.0
    """
    return x * (180 / math.pi)


radians, degrees = deg2rad, rad2deg


def power_series(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """`coefficients[0] + coefficients[1] * x + ...`, of two terms or more, by Horner's rule."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    summed: Tensor = total
    return summed


@scripted(floating)
def sinc(x: Tensor) -> Tensor:
    """`sin(pi*x) / (pi*x)`, and 1 at 0.

    >>> print(f"{gm.sinc(0.0):.4f} {gm.sinc(0.5):.4f}")
    1.0000 0.6366
    """
    turned = where(abs(x) < 1e-20, 1e-20, math.pi * x)
    return sin(turned) / turned


# The slope of sin(t) / t, over t, in powers of t*t.
_SINC_SLOPE = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 12)]


@sinc.grad_maker
def sinc_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    is_near = abs(x) < 1 / math.pi
    t, far = math.pi * where(is_near, x, 0), where(is_near, 1, x)
    series = math.pi * t * power_series(t * t, _SINC_SLOPE)
    return grad * where(is_near, series, (cos(math.pi * far) - out) / far)
