"""The elementwise ops as expressions, with NumPy's results. Every back end generates them from here.

A back end brings two things. Its `Value` has Python's operators, a `type` with `kind` and `bits`, and `eq`,
`ne`, `select`, `like`, `to`, `view`, `call`, `any` and `is_number`, as in `cpu/ir.py`. Its `maths` is a
module of elementary functions.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from gradmaker.devices import DType
from gradmaker.devices.dtypes import HALVES, float16, int64, limits, uint32, uint64

Value: TypeAlias = Any


def stored_as(dtype: DType) -> tuple[str, int]:
    """The kind and the bits of a dtype in memory. Booleans are bytes, and 16-bit floats are their bits."""
    return "u" if dtype in HALVES or dtype.kind == "b" else dtype.kind, 8 * dtype.itemsize


def held_as(dtype: DType) -> tuple[str, int]:
    """The kind and the bits of a dtype while it is worked on."""
    return ("b", 1) if dtype.kind == "b" else stored_as(dtype)


def held_number(number: Any, dtype: DType) -> Any:
    """The number that stands for one of `dtype` while it is worked on."""
    with np.errstate(over="ignore"):
        return int(np.array(number, dtype).view(np.uint16)) if dtype in HALVES else number


def identity_of(op: str, dtype: DType) -> Any:
    """The number that a reduction starts from."""
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else limits(dtype)
    return {"maximum": low, "minimum": high}.get(op, 0)


def cast(maths: ModuleType, x: Value, old: DType, new: DType) -> Value:
    """`x` in another dtype."""
    if old in HALVES:
        x = maths.from_float16(x) if old == float16 else maths.from_bfloat16(x)
    if new in HALVES:
        return (maths.to_float16 if new == float16 else maths.to_bfloat16)(_round_to_odd(x))
    if x.type.kind == "f" and new.kind in "iu":
        x = truncated(x, new)
    return x.ne(0) if new.kind == "b" else x.to(new.kind, 8 * new.itemsize)


def truncated(x: Value, dtype: DType) -> Value:
    """A float as an integer of 32 or 64 bits. One that does not fit gives what NumPy gives on x86."""

    def signed(x: Value, bits: int) -> Value:
        return (x.call("fabs") < 2.0 ** (bits - 1)).select(x.to("i", bits), 1 << (bits - 1))

    if dtype == uint64:
        is_high = x >= 2.0**63
        return signed(is_high.select(x - 2.0**63, x), 64) ^ (is_high.to("i", 64) << 63)
    return signed(x, 64 if dtype in (uint32, int64) else 32)


def _round_to_odd(x: Value) -> Value:
    """`x` as a float32 that is odd if inexact, so that rounding it again is the same as rounding `x` once."""
    if x.type.kind in "iu" and x.type.bits == 64:  # likewise, to the digits of a float64
        odd = (x ^ (x & 2047)) | ((x & 2047).ne(0).to(x.type.kind, 64) << 11)
        x = (x.to("f", 64).call("fabs") < 2.0**53).select(x, odd)
    if x.type.kind in "iu" and x.type.bits >= 32:
        x = x.to("f", 64)
    rounded = x.to("f", 32)
    if x.type[:2] != ("f", 64):
        return rounded
    back, bits = rounded.to("f", 64), rounded.view("u")
    truncated = bits - (back.call("fabs") > x.call("fabs")).to("u", 32)
    return (truncated | ((back < x) | (back > x)).to("u", 32)).view("f")


def _extreme(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def choose(x: Value, y: Value) -> Value:
        chosen = beats(y, x).select(y, x)  # one instruction, which already keeps a NaN in x
        return chosen if x.type.kind != "f" or y.is_number else y.ne(y).select(y, chosen)

    return choose


def _abs(x: Value) -> Value:
    return x.call("fabs") if x.type.kind == "f" else (x < 0).select(-x, x) if x.type.kind == "i" else x


def _safe_divisor(y: Value) -> Value:
    """1 in place of the integers that can make the processor trap: 0 and -1."""
    return (y.eq(0) | (y.eq(-1) & (y < 0))).select(1, y)


def _fmod(maths: ModuleType, x: Value, y: Value) -> Value:
    return maths.fmod(x, y) if x.type.kind == "f" else x % _safe_divisor(y)


def _borrows(maths: ModuleType, x: Value, y: Value) -> Value:
    """Whether the quotient that is rounded towards 0 is above the one that is rounded down."""
    return _fmod(maths, x, y).ne(0) & ((_fmod(maths, x, y) < 0) ^ (y < 0))


def _remainder(maths: ModuleType, x: Value, y: Value) -> Value:
    rest = _borrows(maths, x, y).select(_fmod(maths, x, y) + y, _fmod(maths, x, y))
    return maths.with_sign_of(rest, y) if x.type.kind == "f" else rest


def _floor_divide(maths: ModuleType, x: Value, y: Value) -> Value:
    """The quotient that goes with the exact remainder. An integer divided by 0 gives 0."""
    borrowed = _borrows(maths, x, y).select(x.like(1), 0)
    if x.type.kind != "f":
        return y.eq(0).select(0, (y.eq(-1) & (y < 0)).select(-x, x / _safe_divisor(y) - borrowed))
    nearly = (x - _fmod(maths, x, y)) / y - borrowed
    below = maths.floor(nearly)
    whole = (nearly - below > 0.5).select(below + 1, below)
    return y.eq(0).select(x / y, maths.with_sign_of(whole, x / y))


def _power(maths: ModuleType, x: Value, y: Value) -> Value:
    if x.type.kind == "f":
        return maths.power(x, y)

    def next_bit(product: Value, square: Value, bits: Value) -> tuple[Value, Sequence[Value]]:
        product = (bits & 1).ne(0).select(product * square, product)
        return (bits > 1).any(), [product, square * square, bits >> 1]

    return x.builder.repeat(next_bit, x.like(1), x, y)[0]


def _shift(shift: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def shifted(x: Value, by: Value) -> Value:
        in_range = by.to("u") < x.type.bits
        if shift is operator.rshift and x.type.kind == "i":
            return x >> in_range.select(by, x.type.bits - 1)
        return in_range.select(shift(x, by & (x.type.bits - 1)), 0)

    return shifted


def _rounding(of_floats: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: of_floats(x) if x.type.kind == "f" else x


def _is_float(test: Callable[[Value], Value], otherwise: bool) -> Callable[[Value], Value]:
    return lambda x: test(x) if x.type.kind == "f" else x.builder.constant(x.type.of("b", 1), otherwise)


def operations(maths: ModuleType) -> dict[str, tuple[Callable[..., Value], str, int]]:
    """For each op: its expression, the kinds of dtype that it takes, and roughly its cycles a vector."""
    return {
        "copy": (lambda x: x, "biuf", 0),
        "add": (lambda x, y: x | y if x.type.kind == "b" else x + y, "biuf", 1),
        "subtract": (operator.sub, "iuf", 1),
        "negative": (operator.neg, "iuf", 1),
        "multiply": (operator.mul, "biuf", 1),
        "divide": (operator.truediv, "f", 8),
        "floor_divide": (partial(_floor_divide, maths), "iuf", 200),
        "remainder": (partial(_remainder, maths), "iuf", 200),
        "fmod": (partial(_fmod, maths), "iuf", 200),
        "pow": (partial(_power, maths), "iuf", 100),
        "sqrt": (lambda x: x.call("sqrt"), "f", 10),
        "abs": (_abs, "biuf", 1),
        "sign": (lambda x: (x > 0).select(x.like(1), (x < 0).select(-1, x.eq(0).select(0, x))), "iuf", 3),
        "signbit": (maths.sign_bit, "biuf", 1),
        "copysign": (maths.with_sign_of, "f", 1),
        "floor": (_rounding(maths.floor), "biuf", 1),
        "ceil": (_rounding(maths.ceil), "biuf", 1),
        "trunc": (_rounding(maths.trunc), "biuf", 2),
        "rint": (maths.rint, "f", 1),
        "hypot": (maths.hypot, "f", 16),
        "maximum": (_extreme(operator.gt), "biuf", 2),
        "minimum": (_extreme(operator.lt), "biuf", 2),
        "clip": (lambda x, low, high: _extreme(operator.lt)(_extreme(operator.gt)(x, low), high), "biuf", 4),
        "exp": (maths.exp, "f", 11),
        "exp2": (maths.exp2, "f", 10),
        "expm1": (maths.expm1, "f", 13),
        "log": (maths.log, "f", 10),
        "log1p": (maths.log1p, "f", 14),
        "log2": (maths.log2, "f", 10),
        "log10": (maths.log10, "f", 11),
        "logaddexp": (maths.logaddexp, "f", 28),
        "sin": (maths.sin, "f", 15),
        "cos": (maths.cos, "f", 15),
        "tan": (maths.tan, "f", 22),
        "asin": (maths.asin, "f", 26),
        "acos": (maths.acos, "f", 26),
        "atan": (maths.atan, "f", 16),
        "atan2": (maths.atan2, "f", 18),
        "sinh": (maths.sinh, "f", 20),
        "cosh": (maths.cosh, "f", 17),
        "tanh": (maths.tanh, "f", 14),
        "asinh": (maths.asinh, "f", 32),
        "acosh": (maths.acosh, "f", 26),
        "atanh": (maths.atanh, "f", 22),
        "expit": (maths.sigmoid, "f", 14),
        "erf": (maths.erf, "f", 12),
        "erfc": (maths.erfc, "f", 33),
        "equal": (lambda x, y: x.eq(y), "biuf", 1),
        "not_equal": (lambda x, y: x.ne(y), "biuf", 1),
        "less": (operator.lt, "biuf", 1),
        "less_equal": (operator.le, "biuf", 1),
        "greater": (operator.gt, "biuf", 1),
        "greater_equal": (operator.ge, "biuf", 1),
        "isnan": (lambda x: x.ne(x), "biuf", 1),
        "isinf": (_is_float(lambda x: x.call("fabs").eq(np.inf), False), "biuf", 1),
        "isfinite": (_is_float(lambda x: x.call("fabs") < np.inf, True), "biuf", 1),
        "bitwise_and": (operator.and_, "biu", 1),
        "bitwise_or": (operator.or_, "biu", 1),
        "bitwise_xor": (operator.xor, "biu", 1),
        "bitwise_invert": (operator.invert, "biu", 1),
        "bitwise_left_shift": (_shift(operator.lshift), "iu", 2),
        "bitwise_right_shift": (_shift(operator.rshift), "iu", 2),
        "where": (lambda condition, x, y: condition.select(x, y), "biuf", 1),
        # Where the gradient is 0, its multiple is 0 or NaN, so there is no need to look at it.
        "keep_zeros": (lambda product, grad: grad.eq(0).select(0, product), "f", 1),
    }
