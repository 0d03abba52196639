"""The inverse trigonometric functions, all from atan2, and the inverse hyperbolic ones, all from log1p."""

from __future__ import annotations

import math

from gradmaker.compiler.cpu.ir import Value
from gradmaker.compiler.cpu.maths.floats import (
    has_fma,
    magnitude,
    multiply_add,
    polynomial,
    sign_bit,
    with_sign_of,
)
from gradmaker.compiler.cpu.maths.logarithm import log1p

# (atan(t) / t - 1) / t**2 as a polynomial in t**2, for |t| <= 1.
_ATAN = {
    32: (
        -0.33333153, 0.19993767, -0.14211003, 0.10665788, -0.0755174, 0.043206263, -0.016364548, 0.002919874,
    ),
    64: (
        -0.3333333333333307, 0.19999999999951754, -0.1428571428258832, 0.11111111007347463,
        -0.09090907007874992, 0.07692279889643733, -0.06666404428491671, 0.05880529836290728,
        -0.05253526904371968, 0.047223487950324154, -0.04219244795194437, 0.036643187062733854,
        -0.029905794413661133, 0.02198714036534547, -0.013902640158235054, 0.007197930504639144,
        -0.002885632736853923, 0.0008315677316912977, -0.00015221289911234725, 1.3230176784651376e-05,
    ),
}  # fmt: skip

# From here on, 1 vanishes beside x in either precision, and up to here x**2 overflows in neither.
_HUGE = 2.0**53


def atan2(y: Value, x: Value) -> Value:
    """The angle of the point `(x, y)`."""
    height, width = magnitude(y), magnitude(x)
    steep = height > width
    t = steep.select(width, height) / steep.select(height, width)
    t = height.eq(width).select(width.eq(0).select(0, x.like(1)), t)  # 0/0 and inf/inf
    square = t * t
    angle = multiply_add(t * square, polynomial(square, _ATAN[x.type.bits]), t)
    angle = steep.select(math.pi / 2 - angle, angle)
    return with_sign_of(sign_bit(x).select(math.pi - angle, angle), y)


def atan(x: Value) -> Value:
    """The inverse tangent."""
    return atan2(x, x.like(1))


def _other_leg(x: Value) -> Value:
    """`sqrt(1 - x**2)`."""
    square = multiply_add(-x, x, 1)
    if not has_fma(x):
        square = (magnitude(x) < 0.5).select(square, (1 - x) * (1 + x))
    return square.call("sqrt")


def asin(x: Value) -> Value:
    """The inverse sine."""
    return atan2(x, _other_leg(x))


def acos(x: Value) -> Value:
    """The inverse cosine."""
    return atan2(_other_leg(x), x)


def _log_of_sum(x: Value, excess: Value) -> Value:
    """`log1p(excess)`, where `excess` tends to `2 x` but overflows before `x` does."""
    huge = x > _HUGE
    return log1p(huge.select(x, excess)) + huge.select(x.like(math.log(2)), 0)


def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    a = magnitude(x)
    return with_sign_of(_log_of_sum(a, a + a * a / (1 + multiply_add(a, a, 1).call("sqrt"))), x)


def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine."""
    t = (x < 1).select(math.nan, x - 1)
    return _log_of_sum(x, t + multiply_add(t, t, t + t).call("sqrt"))


def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent."""
    a = magnitude(x)
    return with_sign_of(0.5 * log1p((a + a) / (1 - a)), x)
