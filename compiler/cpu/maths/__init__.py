"""Elementary functions as inline vector code, for float32 and float64 at any power-of-two lane count.

Each is within 4 ulp over its whole range and has NumPy's special values. On one target, a lane's result
depends on neither the other lanes nor their number.
"""

from gradmaker.compiler.cpu.maths.error_function import erf, erfc
from gradmaker.compiler.cpu.maths.exponential import cosh, exp, exp2, expm1, sigmoid, sinh, tanh
from gradmaker.compiler.cpu.maths.floats import ceil, floor, fmod, hypot, rint, sign_bit, trunc, with_sign_of
from gradmaker.compiler.cpu.maths.halves import from_float16, to_float16
from gradmaker.compiler.cpu.maths.inverse import acos, acosh, asin, asinh, atan, atan2, atanh
from gradmaker.compiler.cpu.maths.logarithm import log, log1p, log2, log10, logaddexp, power
from gradmaker.compiler.cpu.maths.trigonometric import cos, sin, tan
from gradmaker.compiler.halves import from_bfloat16, to_bfloat16

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "fmod",
    "from_bfloat16",
    "from_float16",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "power",
    "rint",
    "sigmoid",
    "sign_bit",
    "sin",
    "sinh",
    "tan",
    "tanh",
    "to_bfloat16",
    "to_float16",
    "trunc",
    "with_sign_of",
]
