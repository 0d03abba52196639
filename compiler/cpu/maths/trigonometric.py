"""sin and cos. Both write `x = n pi/2 + r` with a small `r`, and one Value's sine and cosine share the work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

from gradmaker.compiler.cpu.ir import I8, I64, POINTER, VOID, Builder, Type, Value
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


def _reduce_exactly(x: Value) -> tuple[Value, Value]:
    """`n` modulo 4 and `r`, for a large finite scalar: Payne and Hanek's method, in wide integers."""
    builder, word = x.builder, magnitude(x).to("f", 64).view("u")
    mantissa = (word & (1 << FRACTION_BITS[64]) - 1) | 1 << FRACTION_BITS[64]
    exponent = (word >> FRACTION_BITS[64]) - (EXPONENT_BIAS[64] + FRACTION_BITS[64])
    # Bits of 2/pi above the window add only whole turns, and those below it too little to see.
    digits = int(2**_PI_BITS / _half_pi()).to_bytes(_PI_BITS // 8 + 40, "little")
    start = _PI_BITS - (_WINDOW - 2) - exponent
    window = builder.load(Type("u", _WINDOW + 8), builder.table(I8, digits).offset(start >> 3))
    window = (window >> (start & 7).to("u", _WINDOW + 8)).to("u", _WINDOW)
    turns = window * mantissa.to("u", _WINDOW)
    high, low = (((turns << 2) >> (_WINDOW - shift)).to("u", 64) for shift in (64, 128))
    n = (turns >> (_WINDOW - 2)).to("u", 64) + (high >> 63)
    r = (high.to("i").to("f") + (low >> 1).to("i").to("f") * 2.0**-63) * (math.pi / 2 * 2.0**-64)
    return (x < 0).select(-n, n).to("i", x.type.bits), (x < 0).select(-r, r).to("f", x.type.bits)


def _reduce(x: Value) -> tuple[Value, Value]:
    """`n`, of which only the low two bits count, and `r`."""
    builder, (_, bits, lanes) = x.builder, x.type
    limit, widths = _INLINE[bits, has_fma(x)]
    count, n = nearest_integer(x, 2 / math.pi)
    r = x
    for part in _half_pi_parts(widths):
        r = multiply_add(count, -part, r)
    size = bits // 8

    def mend_lanes(inner: Builder, memory: Value, x: Value, n: Value, r: Value) -> None:
        def one_lane(i: Value) -> None:
            def mend() -> None:
                for row, value in enumerate(_reduce_exactly(x.lane(i))):
                    inner.store(value, memory.offset(i + row * lanes, size))

            inner.when((magnitude(x.lane(i)) > limit) & (magnitude(x.lane(i)) < math.inf), mend)

        inner.store(n, memory)
        inner.store(r, memory.offset(lanes, size))
        inner.loop(lanes, one_lane)

    def out_of_line() -> tuple[Value, Value]:
        memory = builder.stack(2 * lanes * size)
        name = builder.module.function(("reduce", x.type), [POINTER, x.type, n.type, r.type], mend_lanes)
        builder.call(name, VOID, memory, x, n, r)
        return builder.load(n.type, memory), builder.load(r.type, memory.offset(lanes, size))

    mended_n, mended_r = builder.when((magnitude(x) > limit).any(), out_of_line, n, r, rare=True)
    return mended_n, mended_r


def _shifted_sine(x: Value, quarter_turns: int) -> Value:
    bits = x.type.bits
    n, r = x.builder.once(("reduce", x.name, x.type), lambda: _reduce(x))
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
