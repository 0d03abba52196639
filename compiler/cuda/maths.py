"""The elementary functions that the shared expressions ask for, from CUDA's maths library."""

from __future__ import annotations

from collections.abc import Callable

from gradmaker.compiler.cuda.source import Value
from gradmaker.compiler.halves import from_bfloat16 as from_bfloat16
from gradmaker.compiler.halves import from_float16 as from_float16
from gradmaker.compiler.halves import to_bfloat16 as to_bfloat16
from gradmaker.compiler.halves import to_float16 as to_float16


def _library(*names: str) -> list[Callable[..., Value]]:
    return [lambda x, *others, name=name: x.call(name, *others) for name in names]


exp, exp2, expm1, erf, erfc = _library("exp", "exp2", "expm1", "erf", "erfc")
log, log1p, log2, log10 = _library("log", "log1p", "log2", "log10")
sin, cos, tan, asin, acos, atan, atan2 = _library("sin", "cos", "tan", "asin", "acos", "atan", "atan2")
sinh, cosh, tanh, asinh, acosh, atanh = _library("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
floor, ceil, trunc, rint, fmod = _library("floor", "ceil", "trunc", "rint", "fmod")
power, hypot, with_sign_of = _library("pow", "hypot", "copysign")


def sign_bit(x: Value) -> Value:
    """Whether `x` is negative, or is -0."""
    return (x.view("i") if x.type.kind == "f" else x) < 0


def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, accurate in both tails."""
    small = exp(-x.call("fabs"))
    return (x < 0).select(small, 1) / (1 + small)


def logaddexp(x: Value, y: Value) -> Value:
    """`log(exp(x) + exp(y))`."""
    gap = x.eq(y).select(0, x - y)  # inf - inf
    return (x > y).select(x, y) + log1p(exp(-gap.call("fabs")))
