"""gradmaker: automatic differentiation in which one grad maker an op gives everything else."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from gradmaker import autograd, cuda, ops
from gradmaker import devices as _devices
from gradmaker.autograd import Program, Tensor, TraceError, enable_grad, no_grad
from gradmaker.autograd.printing import set_printoptions
from gradmaker.compiler import jit
from gradmaker.devices.device import as_device as device
from gradmaker.devices.device import set_default_device
from gradmaker.devices.dtypes import bool_ as bool
from gradmaker.devices.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from gradmaker.ops import porting as _porting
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
    where,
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
from gradmaker.transforms import (
    checkpoint,
    grad,
    gradcheck,
    hessian,
    hvp,
    jacobian,
    jvp,
    trace,
    value_and_grad,
    vjp,
    vmap,
)

if _typing.TYPE_CHECKING:
    from gradmaker import fft, linalg, nn, optim, random, special
    from gradmaker.ops.namespace import *  # noqa: F403

    bfloat16: _devices.DType
else:

    def __getattr__(name: str) -> object:
        """What is loaded on first use, to keep the import quick."""
        if name == "bfloat16":
            return _devices.as_dtype(name)
        if name in ("fft", "linalg", "nn", "optim", "random", "special"):
            return _importlib.import_module(f"gradmaker.{name}")
        if (
            not name.startswith("_")
            and name in (rest := _importlib.import_module("gradmaker.ops.namespace")).__all__
        ):
            return globals().setdefault(name, getattr(rest, name))
        if f"gm.{name}" in _porting.CURES:
            raise AttributeError(_porting.advice(f"gm.{name}"))
        raise AttributeError(f"module 'gradmaker' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


__all__ = [
    "Program",
    "Tensor",
    "TraceError",
    "abs",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "astype",
    "autograd",
    "bfloat16",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_to",
    "checkpoint",
    "clip",
    "complex64",
    "complex128",
    "concat",
    "conj",
    "cos",
    "cuda",
    "device",
    "divide",
    "e",
    "empty",
    "empty_like",
    "enable_grad",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fft",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "full",
    "full_like",
    "get_default_dtype",
    "grad",
    "gradcheck",
    "greater",
    "greater_equal",
    "hessian",
    "hvp",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "jacobian",
    "jit",
    "jvp",
    "less",
    "less_equal",
    "linalg",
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
    "nn",
    "no_grad",
    "not_equal",
    "ones",
    "ones_like",
    "ops",
    "optim",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "random",
    "real",
    "reciprocal",
    "remainder",
    "reshape",
    "roll",
    "set_default_device",
    "set_default_dtype",
    "set_printoptions",
    "sign",
    "sin",
    "special",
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
    "trace",
    "transpose",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unstack",
    "value_and_grad",
    "var",
    "vjp",
    "vmap",
    "where",
    "zeros",
    "zeros_like",
]
