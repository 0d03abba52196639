"""erf and erfc."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from gradmaker.compiler.cpu.ir import Value
from gradmaker.compiler.cpu.maths import avx512
from gradmaker.compiler.cpu.maths.exponential import saturating_expm1, split_exp
from gradmaker.compiler.cpu.maths.floats import (
    FRACTION_BITS,
    at_most,
    has_fma,
    magnitude,
    multiply_add,
    nearest_integer,
    polynomial,
    scale,
    with_sign_of,
)

# From here on, erf rounds to 1 and erfc to 0.
_ERF_LIMIT = {32: 4.0, 64: 6.0}
_ERFC_LIMIT = {32: 10.1, 64: 27.3}

# -log(erfc(a)) / a - 1 for 0 <= a <= _ERF_LIMIT.
_LOG_ERFC = {
    32: (
        0.12837917, 0.63661957, 0.102776304, -0.019147826, -0.00016948425, 0.0016756381, -0.0006373301,
        0.00011884795, -9.385962e-06,
    ),
    64: (
        0.12837916709551256, 0.6366197723675898, 0.10277260330135721, -0.01912844699379787,
        -0.0002091948471982115, 0.0016962076289772793, -0.0005901322604947841, 2.590399584863289e-05,
        6.442158026543978e-05, -2.9577516770578886e-05, 3.1720540394402436e-06, 3.1305627573142145e-06,
        -2.035282969006889e-06, 5.694334624944936e-07, -1.1109570693673013e-08, -6.597018295527776e-08,
        3.465843488835244e-08, -1.0791142976091223e-08, 2.36379847677344e-09, -3.7652048024713233e-10,
        4.30613881914451e-11, -3.3671095630718746e-12, 1.6158542912112502e-13, -3.5935298586905405e-15,
    ),
}  # fmt: skip

# (erfc(a) exp(a**2) (1 + 2a) - 1) / t as a polynomial in t - 1/2, where t = a / (a + 3), up to _ERFC_LIMIT.
_SCALED_ERFC = {
    32: (
        0.50601614, -1.5545167, 2.728529, -3.3827384, 2.9490418, -1.5262147, 0.0032028132, 0.63652104,
        -0.24173166, -0.2405882,
    ),
    64: (
        0.5060161165394593, -1.5545166575772416, 2.7285349603268756, -3.382747381410531, 2.9487375335304042,
        -1.5257613169114224, 0.008896724354556265, 0.6297308476698009, -0.292452239153373,
        -0.21364347318010107, 0.21191996468960347, 0.08856085787237923, -0.13658219166996619,
        -0.0560817565731687, 0.08829106773361389, 0.050288535185903545, -0.054725222250037245,
        -0.04839039970667419, 0.02802094004549976, 0.03809598969827911, -0.008232058165754685,
        -0.016496606860198628,
    ),
}  # fmt: skip

# Sixteen pieces of this width, the first centred on 0, reach just past float32's _ERF_LIMIT.
_PIECE_WIDTH = 17 / 64


@cache
def _pieces() -> list[list[float]]:
    """Each power's coefficient in every piece, from interpolating erf at six Chebyshev points."""
    offsets = np.polynomial.chebyshev.chebpts1(6) * _PIECE_WIDTH / 2
    values = [[math.erf(piece * _PIECE_WIDTH + offset) for piece in range(16)] for offset in offsets]
    coefficients = np.linalg.solve(np.vander(offsets, increasing=True), values)
    coefficients[::2, 0] = 0  # erf is odd
    return [list(row) for row in coefficients]


def erf(x: Value) -> Value:
    """The error function."""
    a = at_most(magnitude(x), _ERF_LIMIT[x.type.bits])
    if x.type.bits == 32 and avx512.available(x):
        piece, index = nearest_integer(a, 1 / _PIECE_WIDTH)
        coefficients = [avx512.look_up(row, index) for row in _pieces()]
        return with_sign_of(polynomial(multiply_add(piece, -_PIECE_WIDTH, a), coefficients), x)
    return with_sign_of(saturating_expm1(-multiply_add(a, polynomial(a, _LOG_ERFC[x.type.bits]), a)), x)


def _square_error(a: Value) -> Value:
    """What rounding added to `a * a`."""
    if has_fma(a):
        return multiply_add(-a, a, a * a)
    high = (a.view("i") & -1 << (FRACTION_BITS[a.type.bits] // 2 + 1)).view("f")
    return (a * a - high * high) - (a - high) * (a + high)


def erfc(x: Value) -> Value:
    """`1 - erf(x)`, accurate for large `x`."""
    a = at_most(magnitude(x), _ERFC_LIMIT[x.type.bits])
    t = a / (a + 3)
    p = t * polynomial(t - 0.5, _SCALED_ERFC[x.type.bits])
    n, q = split_exp(-(a * a), _square_error(a))
    # This is (1 + p) (1 + q), with the 1 added last so that it costs one rounding.
    tail = scale((multiply_add(p, q, p + q) + 1) / multiply_add(a, 2, 1), n)
    return (x < 0).select(2 - tail, tail)
