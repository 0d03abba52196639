"""Logarithms, powers and roots beyond the commonest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, primitive
from gradmaker.autograd.composite import compiled_when_large
from gradmaker.devices import Array, DType, device_of, dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import maximum, pow, without_numbers
from gradmaker.ops.creation import full
from gradmaker.ops.elementary import expit, log1p
from gradmaker.ops.families import (
    COMPILE_FROM,
    Plain,
    Shape,
    broadcast_shape,
    filled,
    floating,
    holds_tensors,
    in_dtype,
    operand,
    plain_number,
    real_floating,
)
from gradmaker.ops.logic import isinf, where
from gradmaker.ops.scripts import scripted

__all__ = ["cbrt", "exp2", "float_power", "ldexp", "log2", "log10", "logaddexp", "logaddexp2"]

_LN2 = math.log(2)


@primitive(floating)
def log2(xp: Any, x: Array) -> Array:
    """The logarithm to base 2.

    >>> gm.log2(gm.tensor([0.5, 8])).tolist()
    [-1.0, 3.0]
    """
    return xp.log2(x)


@log2.grad_maker
def log2_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (1 / _LN2 / x)


@primitive(floating)
def log10(xp: Any, x: Array) -> Array:
    """The logarithm to base 10.

    >>> print(f"{gm.log10(1000):.4f}")
    3.0000
    """
    return xp.log10(x)


@log10.grad_maker
def log10_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (math.log10(math.e) / x)


@primitive(floating)
def exp2(xp: Any, x: Array) -> Array:
    """`2 ** x`.

    >>> gm.exp2(gm.tensor([-1, 3])).tolist()
    [0.5, 8.0]
    """
    return xp.exp2(x)


@exp2.grad_maker
def exp2_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (_LN2 * out)


@primitive(real_floating)
def cbrt(xp: Any, x: Array) -> Array:
    """The real cube root, which has the sign of `x`.

    >>> print(f"{gm.cbrt(-8):.4f}")
    -2.0000
    """
    return xp.cbrt(x)


@cbrt.grad_maker
def cbrt_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad / (3.0 * out * out)


def _lead(x: Any, y: Any) -> Tensor:
    """`x - y`, where -inf trails even itself, and inf ties with itself."""
    x, y = without_numbers(x, y)
    tied = (x == y) & isinf(x)
    return where(tied & (x > 0), 0, x) - where(tied, 0, y)


@scripted(real_floating, COMPILE_FROM)
def share(x: Tensor, y: Tensor, *, rate: float) -> Tensor:
    """The part of `exp(rate*x) + exp(rate*y)` that the first term makes up."""
    return expit(rate * _lead(x, y))


@share.grad_maker
def share_grad(grad: Tensor, x: Tensor, y: Tensor, out: Tensor, *, rate: float) -> Any:
    made = grad * (rate * out * share(y, x, rate=rate))  # 1 - out would lose a small share
    return made, lambda: -made


def _shared_out(grad: Tensor, x: Any, y: Any, rate: float) -> Any:
    x, y = without_numbers(x, y)  # or each new number would compile a kernel
    return lambda: grad * share(x, y, rate=rate), lambda: grad * share(y, x, rate=rate)


@compiled_when_large
@primitive(real_floating)
def logaddexp(xp: Any, x: Array, y: Array) -> Array:
    """`log(exp(x) + exp(y))`, with no overflow. As in `logsumexp`, -inf gets no gradient.

    >>> print(f"{gm.logaddexp(1000.0, 1000.0):.3f}")
    1000.693
    """
    return xp.logaddexp(x, y)


@logaddexp.grad_maker
def logaddexp_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    # Not exp(x - out): beside a huge x, `out` has rounded away what y added.
    return _shared_out(grad, x, y, 1.0)


@scripted(real_floating)
def logaddexp2(x: Tensor, y: Tensor) -> Tensor:
    """`log2(2**x + 2**y)`, with no overflow.

    >>> gm.logaddexp2(1000.0, 1000.0).item()
    1001.0
    """
    return maximum(x, y) + log1p(exp2(-abs(_lead(x, y)))) / _LN2


@logaddexp2.grad_maker
def logaddexp2_grad(grad: Tensor, x: Tensor, y: Tensor) -> Any:
    return _shared_out(grad, x, y, _LN2)


def float_power(x: Any, y: Any) -> Tensor:
    """`x ** y` in double precision, whatever the dtypes of `x` and `y`.

    >>> gm.float_power(gm.tensor([2, 4]), -1).tolist()
    [0.5, 0.25]
    """

    def double(a: Any) -> Any:
        a = operand(a if hasattr(a, "dtype") or holds_tensors(a) else np.asarray(a))  # not through float32
        return in_dtype(a, dtypes.complex128 if a.dtype in dtypes.COMPLEXES else dtypes.float64)

    x, y = plain_number(x), plain_number(y)
    if type(y) in dtypes.SCALAR_TYPES:
        return pow(double(x), y)
    return pow(x if type(x) in dtypes.SCALAR_TYPES else double(x), double(y))


def _ldexp_rule(x: Array, exponent: Array) -> tuple[Shape, DType]:
    return broadcast_shape(x, exponent), x.dtype


@primitive(Plain(_ldexp_rule, computes=True, pointwise=True, batch=batching.pointwise), name="ldexp")
def ldexp_op(xp: Any, x: Array, exponent: Array) -> Array:
    """`x * 2**exponent` for a float `x` and an integer `exponent`."""
    # Every float has left its range long before this, and not every platform takes 64-bit exponents.
    return xp.ldexp(x, xp.clip(exponent.astype(dtypes.float32), -4096, 4096).astype(dtypes.int32))


@ldexp_op.grad_maker
def ldexp_grad(grad: Tensor, exponent: Tensor) -> Any:
    return grad * ldexp_op(filled((), 1, grad), exponent), None


def ldexp(x: Any, exponent: Any) -> Tensor:
    """`x * 2**exponent` for integer exponents, rounded once, even where `2**exponent` is out of range.

    >>> gm.ldexp(3.0, gm.tensor([-1, 4])).tolist()
    [1.5, 48.0]
    """
    x, exponent = plain_number(x), plain_number(exponent)
    if type(exponent) is int:
        x = operand(x)
        exponent = full((), exponent, dtype=dtypes.int64, device=device_of(x).runner)
    exponent = operand(exponent)
    if exponent.dtype not in dtypes.BITS:
        raise TypeError(f"ldexp takes integer exponents, got {exponent.dtype}; use x * gm.exp2(exponent)")
    if type(x) in dtypes.SCALAR_TYPES:
        x = full((), x * 1.0, device=device_of(exponent).runner)
    return ldexp_op(*real_floating.prepare(ldexp_op, [x]), exponent)
