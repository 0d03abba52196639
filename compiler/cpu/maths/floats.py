"""What the elementary functions are made of: polynomials, signs, rounding and powers of two.

Every table of coefficients in this package is keyed by the float's width and starts at the constant term.
Each is a minimax fit of the relative error of the function that it serves, found by linear programming on
300 Chebyshev points. The coefficients were rounded one at a time, and the higher ones fitted again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradmaker.compiler.cpu.ir import Value, Values
from gradmaker.compiler.cpu.maths import avx512

FRACTION_BITS = {32: 23, 64: 52}
EXPONENT_BIAS = {32: 127, 64: 1023}


def has_fma(x: Value) -> bool:
    """Whether `multiply_add` rounds once on the target that `x` is compiled for."""
    return x.builder.module.target.has_fma


def multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c`. Unlike with `fmuladd`, how it rounds is settled here, the same for every type."""
    return a.call("fma", b, c) if has_fma(a) else a * b + c


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """`a * b`, and what rounding took from it, if `multiply_add` rounds once."""
    return a * b, multiply_add(a, b, -(a * b))


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The sum, and what rounding took from it. `large` may also be 0."""
    return large + small, (large - (large + small)) + small


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """`coefficients[0] + coefficients[1] * x + ...`, by Horner's rule."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(x, total, coefficient)
    return total


def magnitude(x: Value) -> Value:
    """`abs(x)`."""
    return x.call("fabs")


def with_sign_of(x: Value, model: Value) -> Value:
    """`x` with the sign bit of `model`."""
    return x.call("copysign", model)


def sign_bit(x: Value) -> Value:
    """Whether `x` is negative, or is -0."""
    return (x.view("i") if x.type.kind == "f" else x) < 0


def at_most(x: Value, limit: float) -> Value:
    """The smaller of the two. NaN stays NaN."""
    return (x > limit).select(limit, x)


def at_least(x: Value, limit: float) -> Value:
    """The larger of the two. NaN stays NaN."""
    return (x < limit).select(limit, x)


def nearest_integer(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The integer nearest to a modest `x * factor`: as a float, and plus `offset` in a word's low bits."""
    # Floats of this size are one apart, so adding it rounds.
    rounder = 1.5 * 2 ** FRACTION_BITS[x.type.bits] + offset
    shifted = multiply_add(x, factor, rounder)
    return shifted - rounder, shifted.view("i")


def from_exponent(biased: Value) -> Value:
    """The power of two whose exponent field is the low bits of `biased`."""
    return (biased << FRACTION_BITS[biased.type.bits]).view("f")


def scale(x: Value, n: Value) -> Value:
    """`x * 2**n`, rounded once, for a whole float `n` of up to nearly twice the largest exponent."""
    if avx512.available(x):
        return avx512.instruction("scalef", x, n)
    bits = x.type.bits
    biased = (n + (1.5 * 2 ** FRACTION_BITS[bits] + 2 * EXPONENT_BIAS[bits])).view("u")
    half = biased >> 1
    return x * from_exponent(half) * from_exponent(biased - half)


def _rounds_natively(x: Value) -> bool:
    target = x.builder.module.target
    return "sse4.1" in target.features or not target.is_x86


def rint(x: Value) -> Value:
    """The nearest whole number. A tie goes to the even one."""
    if _rounds_natively(x):
        return x.call("roundeven")
    all_whole = 2.0 ** FRACTION_BITS[x.type.bits]
    return (magnitude(x) < all_whole).select(with_sign_of(magnitude(x) + all_whole - all_whole, x), x)


def floor(x: Value) -> Value:
    """The largest whole number that is not above `x`."""
    return x.call("floor") if _rounds_natively(x) else (rint(x) > x).select(rint(x) - 1, rint(x))


def ceil(x: Value) -> Value:
    """The least whole number that is not below `x`."""
    return -floor(-x)


def trunc(x: Value) -> Value:
    """`x` without its fraction."""
    return with_sign_of(floor(magnitude(x)), x)


def fmod(x: Value, y: Value) -> Value:
    """What is left of `x`, with its sign, after taking out `y` a whole number of times. It is exact."""
    builder, defined = x.builder, (magnitude(x) < math.inf) & (magnitude(y) > 0)
    dividend, divisor = defined.select(magnitude(x), 0), defined.select(magnitude(y), 1)

    def double(multiple: Value) -> tuple[Value, Values]:
        fits = multiple * 2 <= dividend
        return fits.any(), [fits.select(multiple * 2, multiple)]

    def take_out(rest: Value, multiple: Value) -> tuple[Value, Values]:
        """One digit of a long division in base 2. The rest is below twice the multiple, so nothing rounds."""
        goes_on = multiple > divisor
        rest = (rest >= multiple).select(rest - multiple, rest)
        return goes_on.any(), [rest, goes_on.select(multiple * 0.5, multiple)]

    def divide() -> Value:
        return builder.repeat(take_out, dividend, *builder.repeat(double, divisor))[0]

    return defined.select(with_sign_of(builder.once(("fmod", str(x), str(y)), divide), x), math.nan)


def hypot(x: Value, y: Value) -> Value:
    """`sqrt(x**2 + y**2)`. Scaling by a power of two keeps the squares in range, and rounds nothing."""
    a, b = magnitude(x), magnitude(y)
    edge, factor = (2.0**50, 2.0**90) if x.type.bits == 32 else (2.0**400, 2.0**700)
    huge, tiny = a + b > edge, a + b < 1 / edge
    forth, back = (huge.select(1 / f, tiny.select(f, x.like(1))) for f in (factor, 1 / factor))
    u, v = a * forth, b * forth
    return (a.eq(math.inf) | b.eq(math.inf)).select(math.inf, multiply_add(u, u, v * v).call("sqrt") * back)
