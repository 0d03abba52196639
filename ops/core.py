"""The public names that load with `gradmaker`. `namespace` adds the rest, on first use."""

from __future__ import annotations

import importlib
from math import e, inf, nan, pi
from typing import Any, overload

from gradmaker.autograd import Tensor
from gradmaker.devices.dtypes import bool_ as bool
from gradmaker.devices.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from gradmaker.ops import logic
from gradmaker.ops.arithmetic import (
    abs,
    add,
    clip,
    conj,
    divide,
    floor,
    floor_divide,
    imag,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    sign,
    square,
    subtract,
)
from gradmaker.ops.casting import astype
from gradmaker.ops.contraction import matmul
from gradmaker.ops.creation import (
    arange,
    array,
    asarray,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from gradmaker.ops.elementary import cos, exp, expm1, log1p, sin, sqrt, tanh
from gradmaker.ops.indexing import take, take_along_axis
from gradmaker.ops.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from gradmaker.ops.movement import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    transpose,
    unstack,
)
from gradmaker.ops.reduction import all, any, argmax, argmin, max, mean, min, std, sum, var

__all__ = [
    "abs",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "array",
    "asarray",
    "astype",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_to",
    "clip",
    "complex64",
    "complex128",
    "concat",
    "conj",
    "cos",
    "divide",
    "e",
    "empty",
    "empty_like",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "full",
    "full_like",
    "greater",
    "greater_equal",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "reshape",
    "roll",
    "sign",
    "sin",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tanh",
    "tensor",
    "transpose",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unstack",
    "var",
    "where",
    "zeros",
    "zeros_like",
]

newaxis = None


@overload
def where(condition: Any) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Any, x: Any, y: Any) -> Tensor: ...
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds and `y` elsewhere. A NaN in the branch not taken reaches no gradient.

    Given only the condition, it is `nonzero`.

    >>> gm.where(gm.tensor([True, False]), gm.tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    if x is not None and y is not None:
        return logic.where(condition, x, y)
    if x is not None or y is not None:
        raise ValueError("where takes both x and y, or neither")
    return public("nonzero")(condition)


def public(name: str) -> Any:
    """The public function of that name, or None. It loads the less common ones only if it must."""
    if name in __all__:
        return globals()[name]
    namespace = importlib.import_module("gradmaker.ops.namespace")
    return getattr(namespace, name) if name in namespace.__all__ else None
