"""Arithmetic, elementary functions and logic."""

from functools import partial

import numpy as np
import scipy.special

import gradmaker as gm
from gradmaker.devices.dtypes import real_dtype
from gradmaker.ops.families import COMPILE_FROM
from tests.ops.record import (
    ALL,
    BOOLEANS,
    INTEGERS,
    NUMBERS,
    REALS,
    Data,
    Record,
    Sample,
    always,
    binary,
    counting,
    floating,
    positive,
    unary,
)

MASK = np.array([[True, False, True], [False, False, True]])
BITS = INTEGERS | BOOLEANS


def inexact(name, samples, dtypes=ALL, ours=gm, theirs=np):
    return Record(name, getattr(ours, name), getattr(theirs, name), samples, dtypes, floating)


def predicate(name, samples, dtypes=ALL):
    return Record(name, getattr(gm, name), getattr(np, name), samples, dtypes, always(gm.bool))


def exact(name, samples, dtypes=ALL, **options):
    return Record(name, getattr(gm, name), getattr(np, name), samples, dtypes, **options)


SPECIAL = [*unary(), Sample(np.array([np.nan, np.inf, -np.inf, 0.0]))]
TIED = [*binary(), Sample(np.array([1.0, 2.0, 3.0, np.nan]), np.array([2.0, 2.0, 2.0, np.nan]))]

RECORDS = [
    exact("add", binary()),
    exact("subtract", binary(), NUMBERS),
    exact("multiply", binary()),
    exact("negative", unary(), NUMBERS),
    exact("square", unary(), NUMBERS),
    exact("pow", binary(positive, positive), NUMBERS),
    Record("pow/whole", gm.pow, np.pow, [Sample(Data(5), n) for n in range(4)], ALL, counting),
    Record("pow/fraction", gm.pow, np.pow, [Sample(positive(5), n) for n in (0.5, -1.5)], ALL, floating),
    exact("abs", unary(), result=real_dtype),
    exact("real", unary(), result=real_dtype),
    exact("imag", unary(), result=real_dtype),
    exact("conj", unary()),
    exact("sign", unary(), NUMBERS),
    Record("zeroed", gm.ops.zeroed, np.zeros_like, unary()),
    exact("floor", unary(), REALS),
    exact("floor_divide", binary(Data, positive), REALS & NUMBERS, differentiable=False),
    exact("remainder", binary(Data, positive), REALS & NUMBERS),
    exact("maximum", binary(), REALS),
    exact("minimum", binary(), REALS),
    Record("positive", gm.positive, np.copy, unary()),
    exact(
        "clip",
        [
            Sample(Data(3, 19), Data(19, high=0), Data(3, 1, low=0)),
            Sample(Data(9), False, True),
            Sample(Data(9), None, Data()),
            Sample(Data(0), Data(), None),
        ],
        REALS,
    ),
    inexact("divide", binary(Data, positive)),
    inexact("reciprocal", unary(positive)),
    *(inexact(name, unary(positive)) for name in ("log", "log1p", "sqrt")),
    *(inexact(name, unary()) for name in ("exp", "expm1", "sin", "cos", "tanh")),
    *(inexact(name, unary(), REALS, gm.special, scipy.special) for name in ("expit", "erf", "erfc")),
    *(predicate(name, TIED) for name in ("equal", "not_equal")),
    *(predicate(name, TIED, REALS) for name in ("less", "less_equal", "greater", "greater_equal")),
    *(predicate(name, SPECIAL) for name in ("isnan", "isinf", "isfinite", "logical_not")),
    *(predicate(name, binary()) for name in ("logical_and", "logical_or", "logical_xor")),
    *(exact(name, binary(), BITS) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    exact("bitwise_invert", unary(), BITS),
    exact("bitwise_left_shift", binary(Data, positive), INTEGERS),
    exact("bitwise_right_shift", binary(Data, positive), INTEGERS),
    exact(
        "where",
        [
            Sample(MASK, Data(2, 3), Data(3)),
            Sample(MASK, Data(), False),
            Sample(MASK[0], True, Data(4, 1)),
            Sample(np.array(True), Data(), Data()),
            Sample(MASK[:0], Data(0, 3), Data(1)),
        ],
    ),
    Record(
        "keep_zeros",
        lambda factor, grad: gm.ops.keep_zeros(factor * grad, gm.astype(grad, factor.dtype)),
        np.multiply,
        [Sample(Data(2, 3), MASK), Sample(Data(), np.array(False)), Sample(Data(0, 3), MASK[:0])],
    ),
]


def few(x=Data, y=Data):
    """Fewer samples than `binary`: broadcasting, 0-size, and a number on either side."""
    return [Sample(x(3, 19), y(19)), Sample(x(0, 1), y()), Sample(x(4), True), Sample(True, y())]


def inside(*shape):
    """Data between -1 and 1, clear of both."""
    return Data(*shape, low=-0.9, high=0.9)


def there_and_back(step):
    """Two steps that cancel, as each is of a size that depends on the dtype."""
    return lambda x, y: step(step(x, y), x)


def floating_real(dtype):
    return floating(real_dtype(dtype))


EXPONENTS = np.array([-3, 0, 2])
POINTS = [Sample(Data(3, 19), positive(19)), Sample(Data(COMPILE_FROM), True)]

RECORDS += [
    inexact("tan", unary(inside)),
    *(inexact(name, unary(inside)) for name in ("asin", "acos")),
    Record("atanh", *map(np.errstate(divide="ignore"), (gm.atanh, np.atanh)), unary(inside), ALL, floating),
    *(inexact(name, unary()) for name in ("sinh", "cosh", "atan", "asinh", "exp2", "sinc", "rint")),
    inexact("acosh", unary(partial(Data, low=1))),
    *(inexact(name, unary(positive)) for name in ("log2", "log10")),
    *(inexact(name, unary(), REALS) for name in ("deg2rad", "rad2deg", "fabs")),
    inexact("cbrt", unary(positive), REALS),
    *(inexact(name, few(), REALS) for name in ("atan2", "hypot", "logaddexp", "logaddexp2", "copysign")),
    inexact("heaviside", [*few(), Sample(MASK, Data(2, 1))], REALS),
    Record("other_leg", gm.ops.other_leg, lambda x: np.sqrt(1 - x * x), unary(inside), ALL, floating),
    Record("over_radius", gm.ops.over_radius, lambda x, y: x / np.hypot(x, y), POINTS, REALS, floating),
    Record(
        "over_squared_radius",
        gm.ops.over_squared_radius,
        lambda x, y: x / (x * x + y * y),
        POINTS,
        REALS,
        floating,
    ),
    Record(
        "share",
        partial(gm.ops.share, rate=0.5),
        lambda x, y: scipy.special.expit((x - y) / 2),
        POINTS,
        REALS,
        floating,
    ),
    Record("angle", gm.angle, np.angle, unary(), ALL, floating_real),
    Record(
        "float_power",
        gm.float_power,
        np.float_power,
        few(positive),
        result=lambda dtype: np.promote_types(dtype, gm.float64),
    ),
    inexact(
        "ldexp", [Sample(Data(2, 1), EXPONENTS), Sample(Data(), 3), Sample(Data(0, 3), EXPONENTS)], REALS
    ),
    *(exact(name, unary(), REALS) for name in ("ceil", "trunc")),
    Record(
        "round",
        gm.round,
        lambda x, decimals: np.round(x * 1, decimals),
        [Sample(Data(3, 19), 1), Sample(Data(), 0), Sample(Data(5, high=100), -1), Sample(Data(2, 0), 2)],
    ),
    exact("fmod", few(Data, positive), REALS & NUMBERS),
    Record(
        "divmod",
        lambda x, y: gm.subtract(*gm.divmod(x, y)),
        lambda x, y: np.subtract(*np.divmod(x, y)),
        [Sample(Data(3, 19), True)],
        REALS & NUMBERS,
    ),
    Record("fraction", gm.ops.fraction, lambda x: np.modf(x)[0], unary(), REALS, floating),
    Record("modf", lambda x: gm.add(*gm.modf(x)), np.copy, unary(), REALS, floating),
    predicate("signbit", SPECIAL, REALS),
    Record("nextafter", there_and_back(gm.nextafter), there_and_back(np.nextafter), few(), REALS, floating),
]

CLOSE = [Sample(Data(3, 19), Data(19), rtol=0.3, atol=0.25), Sample(Data(0), True), *TIED[-1:]]

RECORDS += [
    *(exact(name, few(), REALS) for name in ("fmax", "fmin")),
    *(predicate(name, SPECIAL, REALS) for name in ("isposinf", "isneginf")),
    *(predicate(name, unary()) for name in ("isreal", "iscomplex")),
    *(predicate(name, CLOSE) for name in ("isclose", "allclose")),
    predicate("array_equal", [Sample(Data(3), Data(3)), Sample(Data(0), Data(0)), Sample(Data(1), Data())]),
    exact("nan_to_num", unary()),
    Record(
        "select",
        lambda p, q, x, y: gm.select([p, q], [x, y], True),
        lambda p, q, x, y: np.select([p, q], [x, y], True),
        [Sample(MASK, MASK[::-1], Data(2, 3), Data(3)), Sample(MASK[:0], MASK[0], Data(), Data(1))],
    ),
]
