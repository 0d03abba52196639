"""Arithmetic, elementary functions and logic."""

import numpy as np
import scipy.special

import gradmaker as gm
from gradmaker.devices.dtypes import real_dtype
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
    exact("sign", unary(), REALS & NUMBERS),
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
