"""Elementary functions as inline vector code, for float32 and float64 at any power-of-two lane count.

Each is within 4 ulp over its whole range and has NumPy's special values. On one target, a lane's result
depends on neither the other lanes nor their number.
"""

from gradmaker.compiler.cpu.maths.error_function import erf, erfc
from gradmaker.compiler.cpu.maths.exponential import exp, expm1, sigmoid, tanh
from gradmaker.compiler.cpu.maths.floats import floor
from gradmaker.compiler.cpu.maths.halves import from_bfloat16, from_float16, to_bfloat16, to_float16
from gradmaker.compiler.cpu.maths.logarithm import log, log1p, power
from gradmaker.compiler.cpu.maths.trigonometric import cos, sin

__all__ = [
    "cos",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "from_bfloat16",
    "from_float16",
    "log",
    "log1p",
    "power",
    "sigmoid",
    "sin",
    "tanh",
    "to_bfloat16",
    "to_float16",
]
