"""exp and its relatives. All write `x = n ln 2 + r` with a small `r`, so that `exp(x) = 2**n exp(r)`."""

from __future__ import annotations

import math

from gradmaker.compiler.cpu.ir import Value
from gradmaker.compiler.cpu.maths.floats import (
    EXPONENT_BIAS,
    at_least,
    at_most,
    exact_sum,
    from_exponent,
    magnitude,
    multiply_add,
    nearest_integer,
    polynomial,
    scale,
    with_sign_of,
)

# ln 2 in two parts. The first has 15 bits, so its product with any `n` is exact.
LN2_HIGH, LN2_LOW = 22713 / 2**15, 1.4286068203094173e-06

# Past this, exp has long overflowed or underflowed, but `scale` still works.
_OUT_OF_RANGE = {32: 160, 64: 1300}

# exp(-_NEGLIGIBLE) vanishes beside 1 in either precision.
_NEGLIGIBLE = 40

# (expm1(r) - r) / r**2 for |r| <= 0.3467.
_EXPM1 = {
    32: (0.49999997, 0.16666546, 0.041667435, 0.00836626, 0.0013870669),
    64: (
        0.5000000000000006, 0.16666666666666646, 0.041666666666576126, 0.008333333333361819,
        0.0013888888931452863, 0.0001984126976703252, 2.4801505526568697e-05, 2.7557372012741806e-06,
        2.7625923602758765e-07, 2.5063330482027918e-08,
    ),
}  # fmt: skip


def _reduce(x: Value) -> tuple[Value, Value]:
    n, _ = nearest_integer(x, 1 / math.log(2))
    return n, multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x))


def _small_exp(r: Value) -> Value:
    return polynomial(r, (1, 1, *_EXPM1[r.type.bits]))


def _small_expm1(r: Value) -> Value:
    return multiply_add(r * r, polynomial(r, _EXPM1[r.type.bits]), r)


def split_exp(x: Value, tail: Value) -> tuple[Value, Value]:
    """`n` and `q` with `exp(x + tail) = 2**n (1 + q)`, for a `tail` of the size of a rounding error."""
    n, r = _reduce(x)
    return n, _small_expm1(r + tail)


def saturating_expm1(x: Value) -> Value:
    """A cheaper expm1, for callers whose result levels off as `|x|` grows to its limit of 80.

    The error that this adds to `x` grows with `|x|`, and the levelling off hides it.
    """
    n, biased = nearest_integer(x, 1 / math.log(2), EXPONENT_BIAS[x.type.bits])
    two_to_n = from_exponent(biased)
    return multiply_add(_small_expm1(multiply_add(n, -math.log(2), x)), two_to_n, two_to_n - 1)


def exp(x: Value) -> Value:
    """`e**x`."""
    limit = _OUT_OF_RANGE[x.type.bits]
    n, r = _reduce(at_most(at_least(x, -limit), limit))
    return scale(_small_exp(r), n)


def long_exp(x: Value, tail: Value) -> Value:
    """`exp(x + tail)` in float64, so close to correctly rounded that a result that fits is exact."""
    x = at_most(at_least(x, -_OUT_OF_RANGE[64]), _OUT_OF_RANGE[64])
    n, _ = nearest_integer(x, 1 / math.log(2))
    head, small = multiply_add(n, -LN2_HIGH, x), multiply_add(n, -LN2_LOW, tail)
    r = head + small
    total, lost = exact_sum(x.like(1), head)
    higher = polynomial(r, [1 / math.factorial(k) for k in range(2, 15)])
    return scale(total + multiply_add(r * r, higher, small + lost), n)


def exp2(x: Value) -> Value:
    """`2**x`, exact for whole numbers."""
    limit = _OUT_OF_RANGE[x.type.bits]
    x = at_most(at_least(x, -limit), limit)
    n, _ = nearest_integer(x, 1)
    return scale(_small_exp((x - n) * math.log(2)), n)


def _split_expm1(x: Value) -> tuple[Value, Value]:
    """`m` and `n` with `expm1(x) = m 2**n`. The power alone overflows a little before the product does."""
    n, r = _reduce(at_most(x, _OUT_OF_RANGE[x.type.bits]))
    return _small_expm1(r) + (1 - scale(x.like(1), -n)), n


def expm1(x: Value) -> Value:
    """`exp(x) - 1`, accurate near 0."""
    return with_sign_of(scale(*_split_expm1(at_least(x, -_NEGLIGIBLE))), x)


def _half_expm1(x: Value) -> Value:
    m, n = _split_expm1(magnitude(x))
    return scale(m, n - 1)


def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    half = _half_expm1(x)
    bounded = at_most(half, math.exp(_NEGLIGIBLE))
    size = half + bounded / multiply_add(bounded, 2, 1)
    return (magnitude(x) < math.exp(-_NEGLIGIBLE)).select(x, with_sign_of(size, x))  # halving would round


def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    half = _half_expm1(x) + 0.5
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    size = at_most(magnitude(x), _NEGLIGIBLE / 2)
    grown = saturating_expm1(size + size)
    return with_sign_of(grown / (grown + 2), x)


def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, accurate in both tails."""
    n, r = _reduce(at_least(-magnitude(x), -_OUT_OF_RANGE[x.type.bits]))
    small = scale(_small_exp(r), n)
    return (x < 0).select(small, 1) / (1 + small)
