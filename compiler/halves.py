"""Between float32 and the 16-bit formats, which are held as unsigned integers. Ties round to even."""

from __future__ import annotations

from gradmaker.compiler.scalar import Value

_SIGN = 0x8000
_FLOAT16_INFINITY, _FLOAT16_NAN, _FLOAT16_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
_BFLOAT16_QUIET = 0x0040

# float32 has 13 more bits of fraction than float16, and its exponent's bias is larger by 112.
_EXTRA_BITS, _EXTRA_BIAS = 13, 112 << 23


def _round_off(word: Value, bits: int) -> Value:
    return (word + ((1 << (bits - 1)) - 1) + ((word >> bits) & 1)) >> bits


def from_float16(stored: Value) -> Value:
    """The float32 that these float16 bits stand for."""
    word = stored.to("u", 32).to("i")
    size = word & _SIGN - 1
    normal = (size << _EXTRA_BITS) + _EXTRA_BIAS
    large = (size < _FLOAT16_INFINITY).select(normal, normal + _EXTRA_BIAS)
    unsigned = (size < _FLOAT16_SMALLEST_NORMAL).select((size.to("f") * 2.0**-24).view("i"), large)
    return (unsigned | (word & _SIGN) << 16).view("f")


def to_float16(x: Value) -> Value:
    """The bits of the float16 nearest to the float32 `x`."""
    size = x.call("fabs")
    normal = _round_off(size.view("u") - _EXTRA_BIAS, _EXTRA_BITS)
    # Floats just above 0.5 are as far apart as float16's subnormals, so the addition rounds as they do.
    subnormal = (size + 0.5).view("u") - size.like(0.5).view("u")
    finite = (size < 2.0**-14).select(subnormal, normal)
    unsigned = x.ne(x).select(_FLOAT16_NAN, (size < 2.0**16).select(finite, _FLOAT16_INFINITY))
    return (unsigned | (x.view("u") >> 16) & _SIGN).to("u", 16)


def from_bfloat16(stored: Value) -> Value:
    """The float32 that these bfloat16 bits stand for."""
    return (stored.to("u", 32) << 16).view("f")


def to_bfloat16(x: Value) -> Value:
    """The bits of the bfloat16 nearest to the float32 `x`."""
    word = x.view("u")
    return x.ne(x).select(word >> 16 | _BFLOAT16_QUIET, _round_off(word, 16)).to("u", 16)
