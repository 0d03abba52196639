"""Logarithms and powers."""

from __future__ import annotations

import math

from gradmaker.compiler.cpu.ir import Builder, Value
from gradmaker.compiler.cpu.maths import avx512
from gradmaker.compiler.cpu.maths.exponential import LN2_HIGH, LN2_LOW, exp, long_exp
from gradmaker.compiler.cpu.maths.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    exact_product,
    exact_sum,
    floor,
    has_fma,
    magnitude,
    multiply_add,
    polynomial,
    with_sign_of,
)

# (2 atanh(s) / s - 2) / s**2 as a polynomial in s**2, for |s| <= 0.2.
_ATANH = {
    32: (0.6666695, 0.39957678, 0.3036375),
    64: (
        0.6666666666667271, 0.399999999961599, 0.28571429395621534, 0.22222138473920267,
        0.18186357216791743, 0.15250165375277594, 0.15368373095468718,
    ),
}  # fmt: skip

# log10(2) in two parts. The first has 11 bits, so its product with any `n` is exact.
_LOG10_2_HIGH, _LOG10_2_LOW = 1233 / 2**12, 4.605038981195214e-06

# Asks `getmant` for a result in [0.75, 1.5), and for NaN from a negative number.
_CENTRED_MANTISSA = 0b1111


def _split(x: Value) -> tuple[Value, Value]:
    """`n` and `m` in [0.75, 1.5) with `x = 2**n m`. Where `log(x)` is not finite, neither is `n` or `m`."""
    if avx512.available(x):
        m = avx512.instruction("getmant", x, immediate=_CENTRED_MANTISSA)
        return avx512.instruction("getexp", x) - avx512.instruction("getexp", m), m
    shift, bias = FRACTION_BITS[x.type.bits], EXPONENT_BIAS[x.type.bits]
    subnormal = x < 2.0 ** (1 - bias)
    word = subnormal.select(x * 2.0**shift, x).view("i")
    exponent = (word - x.like(0.75).view("i")) >> shift
    n = exponent.to("i", 32).to("f", x.type.bits) - subnormal.select(x.like(shift), 0)
    n = (x < math.inf).select(n, x)
    n = (x <= 0).select(x.eq(0).select(x.like(-math.inf), math.nan), n)
    return n, (word - (exponent << shift)).view("f")


def _split_log(x: Value) -> tuple[Value, Value]:
    """`n` and a small `r` with `log(x) = n ln 2 + r`."""
    n, m = _split(x)
    # log(m) = 2 atanh(s). Its first term 2s is taken as f - s f, so that the exact f leads the sum.
    f = m - 1
    s = f / (m + 1)
    square = s * s
    rest = multiply_add(square, polynomial(square, _ATANH[x.type.bits]), -f)
    return n, multiply_add(s, rest, f)


def log(x: Value) -> Value:
    """The natural logarithm."""
    n, r = _split_log(x)
    return multiply_add(n, math.log(2), r)


def log2(x: Value) -> Value:
    """The logarithm to base 2, exact for powers of 2."""
    n, r = _split_log(x)
    return multiply_add(r, math.log2(math.e), n)


def log10(x: Value) -> Value:
    """The logarithm to base 10, exact for powers of 10."""
    n, r = _split_log(x)
    return multiply_add(n, _LOG10_2_HIGH, multiply_add(n, _LOG10_2_LOW, r * math.log10(math.e)))


def log1p(x: Value) -> Value:
    """`log(1 + x)`, accurate near 0."""
    total = 1 + x
    rounded_away = (x - (total - 1)) / total
    return with_sign_of(log(total) + rounded_away.eq(rounded_away).select(rounded_away, 0), x)


def logaddexp(x: Value, y: Value) -> Value:
    """`log(exp(x) + exp(y))`. Where its two terms cancel, the error is ulps of those terms, as in NumPy."""
    high, low = (x > y).select(x, y), (x > y).select(y, x)
    gap = x.eq(y).select(0, low - high)  # inf - inf
    ratio = exp(gap)
    rounded_away = (low - gap) - high  # which exp would magnify
    return high + log1p((magnitude(rounded_away) < 1).select(multiply_add(ratio, rounded_away, ratio), ratio))


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a float64 as the sum of two floats, good to 62 bits. It needs `multiply_add` fused."""
    n, m = _split(x)
    f, d = m - 1, m + 1
    s = f / d
    s_tail = (multiply_add(-s, d, f) - s * ((1 - d) + m)) / d
    # log(m) = 2 s + 2/3 s**3 + 2/5 s**5 + ..., where the first two terms need their tails.
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    second, second_tail = exact_product(cube, s.like(2 / 3))
    second_tail += multiply_add(multiply_add(square_tail, s, cube_tail), 2 / 3, cube * (2.0**-53 / 3))
    rest = cube * square * polynomial(square, [2 / k for k in range(5, 29, 2)])
    rest += multiply_add(s_tail + s_tail, 1 + multiply_add(square, square, square), second_tail)
    head, head_tail = exact_sum(s + s, second)
    total, total_tail = exact_sum(n * LN2_HIGH, head)
    return exact_sum(total, multiply_add(n, LN2_LOW, rest + head_tail) + total_tail)


def _long_power(x: Value, y: Value) -> Value:
    """`x**y` for a float64 `x` that is not negative."""
    high, low = _long_log(x)
    product, tail = exact_product(y, high)
    is_modest = magnitude(product) < 800  # or else the result is 0, infinite or NaN
    return long_exp(is_modest.select(product, y * log(x)), is_modest.select(multiply_add(y, low, tail), 0))


def power(x: Value, y: Value) -> Value:
    """`x**y`, with the special cases of C's `pow`."""
    # The product magnifies the logarithm's error by up to a thousand, so it is taken with more digits.
    if x.type.bits == 32:
        size = exp(y.to("f", 64) * log(magnitude(x).to("f", 64))).to("f", 32)
    elif has_fma(x):
        size = _long_power(magnitude(x), y)
    else:
        function = x.builder.module.function(("pow", x.type), [x.type, x.type], _power_by_lane, "pow")
        return x.builder.call(function, x.type, x, y, pure=True)
    size = (y.eq(0) | magnitude(x).eq(1)).select(1, size)
    whole, half = floor(y).eq(y), y * 0.5
    signed = (whole & floor(half).ne(half)).select(with_sign_of(size, x), size)
    return ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, signed)


def _power_by_lane(builder: Builder, x: Value, y: Value) -> Value:
    def one_lane(i: Value, result: Value) -> list[Value]:
        return [result.with_lane(i, x.lane(i).call("pow", y.lane(i)))]

    return builder.loop(x.type.lanes, one_lane, x)[0]
