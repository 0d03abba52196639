"""sin, cos and tan. All write `x = n pi/2 + r` with a small `r`, which they share for one Value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

from gradmaker.compiler.cpu.ir import BIT, I8, POINTER, VOID, Builder, Type, Value, Values
from gradmaker.compiler.cpu.maths.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    has_fma,
    magnitude,
    multiply_add,
    nearest_integer,
    polynomial,
)

# (sin(r) / r - 1) / r**2 and (cos(r) - 1) / r**2 as polynomials in r**2, for |r| a little over pi/4.
_SINE = {
    32: (-0.16666654, 0.008332106, -0.00019507883),
    64: (
        -0.1666666666666663, 0.00833333333332184, -0.00019841269829358536, 2.7557313538533673e-06,
        -2.505073439640012e-08, 1.589543400818283e-10,
    ),
}  # fmt: skip
_COSINE = {
    32: (-0.4999988, 0.041655526, -0.0013588427),
    64: (
        -0.49999999999999406, 0.041666666666485865, -0.0013888888870430274, 2.4801578592409107e-05,
        -2.7555233347615507e-07, 2.0630102919296293e-09,
    ),
}  # fmt: skip

# By width and FMA: how far the inline reduction is good, and the bits in each part of pi/2 that it subtracts.
# Without FMA the parts are short, so that their products with `n` are exact.
_INLINE = {
    (32, True): (2.0**17, (24, 24, 24)),
    (64, True): (2.0**32, (53, 53, 53)),
    (32, False): (2.0**10, (14, 14, 14, 24)),
    (64, False): (2.0**20, (33, 33, 33, 53)),
}

# Enough bits of pi for the largest float64, and how many of them matter to any one argument.
_PI_BITS, _WINDOW = 1216, 192

# With these, an x86 caller keeps its vectors in registers across the call, so the common path has no spills.
# The callee must use only integers: after restoring a vector register it would run `vzeroupper` on them all.
_KEEPS_REGISTERS = 'noimplicitfloat "no_caller_saved_registers"'


@cache
def _half_pi() -> Fraction:
    """pi/2 to more than `_PI_BITS` bits, as the sum over k of k! / (2k + 1)!!."""
    one = 1 << (_PI_BITS + 32)
    total, term, k = 0, one, 0
    while term:
        total, term, k = total + term, term * (k + 1) // (2 * k + 3), k + 1
    return Fraction(total, one)


@cache
def _half_pi_parts(widths: Sequence[int]) -> list[float]:
    """Floats of so many bits each that add up to pi/2. All are positive, which keeps the sign of -0."""
    parts, rest = [], _half_pi()
    for width in widths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - width)
        parts.append(float(rest // unit * unit))
        rest %= unit
    return parts


def _reduce_exactly(word: Value) -> tuple[Value, Value]:
    """`n` modulo 4 and the bits of `r`, from the bits of a large finite scalar: Payne and Hanek's method."""
    builder, bits = word.builder, word.type.bits
    point, bias = FRACTION_BITS[bits], EXPONENT_BIAS[bits]
    mantissa = (word & (1 << point) - 1) | 1 << point
    exponent = ((word << 1) >> (point + 1)) - (bias + point)
    # Bits of 2/pi above the window add only whole turns, and those below it too little to see.
    digits = int(2**_PI_BITS / _half_pi()).to_bytes((_PI_BITS + 2 * _WINDOW) // 8, "little")
    start = (_PI_BITS - (_WINDOW - 2) - exponent).to("u", 64)
    window = builder.load(Type("u", _WINDOW + 8), builder.table(I8, digits).offset(start >> 3))
    window = (window >> (start & 7).to("u", _WINDOW + 8)).to("u", _WINDOW)
    # Fixed point, with two bits for n and the rest for the fraction of a quarter turn.
    angle = window * mantissa.to("u", _WINDOW)
    n = ((angle + (1 << (_WINDOW - 3))) >> (_WINDOW - 2)).to("u", bits)
    fraction = (angle << 2).to("i")
    size = ((fraction < 0).select(-fraction, fraction).to("u") >> 64) * int(_half_pi() * 2**63)
    # The top bit of `size` stands for 1. Round it to a float, whose leading bit carries into the exponent.
    zeros = builder.external(f"llvm.ctlz.{size.type.suffix}", size.type, size, builder.constant(BIT, 0))
    rounded = (((size << zeros) >> (_WINDOW - point - 2)).to("u", bits) + 1) >> 1
    r = ((bias - 1 - zeros.to("u", bits)) << point) + rounded
    negative = word.to("i") < 0
    return negative.select(-n, n), r | (negative ^ (fraction < 0)).to("u", bits) << (bits - 1)


def _mend_large_lanes(x: Value, n: Value, r: Value, limit: float, memory: Value) -> Values:
    """`n` and `r`, made again out of line in the lanes where `limit < |x| < inf`."""
    builder, (_, bits, lanes), size = x.builder, x.type, x.type.bits // 8

    def rows(first: Value) -> list[Value]:
        return [first.offset(row * lanes, size) for row in range(3)]

    def function(inner: Builder, memory: Value) -> None:
        def one_lane(i: Value) -> None:
            source, *results = rows(memory.offset(i, size))
            word = inner.load(Type("u", bits), source)

            def mend() -> None:
                for value, place in zip(_reduce_exactly(word), results):
                    inner.store(value, place)

            low, high = (inner.constant(Type("f", bits), end).view("u") << 1 for end in (limit, math.inf))
            inner.when((word << 1 > low) & (word << 1 < high), mend)

        inner.loop(lanes, one_lane)

    for value, place in zip((x, n, r), rows(memory)):
        builder.store(value, place)
    name = builder.module.function(("mend", x.type), [POINTER], function, attributes=_KEEPS_REGISTERS)
    builder.call(name, VOID, memory)
    return [builder.load(value.type, place) for value, place in zip((n, r), rows(memory)[1:])]


def _reduce(x: Value) -> Values:
    """`n`, of which only the low two bits count, and `r`."""
    builder, (_, bits, lanes) = x.builder, x.type
    limit, widths = _INLINE[bits, has_fma(x)]
    count, n = nearest_integer(x, 2 / math.pi)
    r = x
    for part in _half_pi_parts(widths):
        r = multiply_add(count, -part, r)
    memory = builder.once(("mending memory", x.type), lambda: builder.stack(3 * lanes * bits // 8))
    large = (magnitude(x) > limit).any()
    return builder.when(large, lambda: _mend_large_lanes(x, n, r, limit, memory), n, r, rare=True)


def _reduced(x: Value) -> Values:
    return x.builder.once(("reduce", x.name, x.type), lambda: _reduce(x))


def _shifted_sine(x: Value, quarter_turns: int) -> Value:
    bits = x.type.bits
    n, r = _reduced(x)
    square = r * r
    # Adding 0 turns a cube of -0 into +0, so that the sine of -0 comes out as -0.
    sine = multiply_add(multiply_add(r, square, 0), polynomial(square, _SINE[bits]), r)
    cosine = polynomial(square, (1, *_COSINE[bits]))
    even, odd = (cosine, sine) if quarter_turns else (sine, cosine)
    sign = ((n + 1 if quarter_turns else n) << (bits - 2)) & 1 << (bits - 1)
    return ((n & 1).eq(0).select(even, odd).view("i") ^ sign).view("f")


def sin(x: Value) -> Value:
    """The sine."""
    return _shifted_sine(x, 0)


def cos(x: Value) -> Value:
    """The cosine."""
    return _shifted_sine(x, 1)


def tan(x: Value) -> Value:
    """The tangent."""
    bits = x.type.bits
    n, r = _reduced(x)
    square = r * r
    bend = polynomial(square, _COSINE[bits])
    # sin(r) / cos(r), as r and a small correction: the plain quotient would add up the errors of both.
    excess = (polynomial(square, _SINE[bits]) - bend) / multiply_add(square, bend, 1)
    tangent = multiply_add(r * square, excess, r)
    return (n & 1).eq(0).select(tangent, -1 / tangent)
