"""Relatives of the error function, and the normal distribution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.devices import Array, backend_of
from gradmaker.devices.dtypes import float64
from gradmaker.ops.arithmetic import log, square
from gradmaker.ops.casting import astype
from gradmaker.ops.elementary import erfc, exp, log1p
from gradmaker.ops.families import COMPILE_FROM, real_floating
from gradmaker.ops.logic import where
from gradmaker.ops.special.gamma import has_digits_to_spare
from gradmaker.ops.trigonometry import power_series

_ROOT_HALF, _ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)


@primitive(real_floating)
def erfinv(xp: Any, x: Array) -> Array:
    """The inverse of `erf`.

    >>> print(f"{gm.special.erfinv(0.5):.4f}")
    0.4769
    """
    return backend_of(x).special("erfinv")(x)


@erfinv.grad_maker
def erfinv_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (_ROOT_PI / 2 * exp(out * out))


@primitive(real_floating)
def erfcinv(xp: Any, x: Array) -> Array:
    """The inverse of `erfc`.

    >>> print(f"{gm.special.erfcinv(1e-20):.4f}")
    6.6016
    """
    return backend_of(x).special("erfcinv")(x)


@erfcinv.grad_maker
def erfcinv_grad(grad: Tensor, out: Tensor) -> Tensor:
    return erfinv_grad(-grad, out)


@primitive(real_floating)
def erfc_fraction(xp: Any, x: Array, *, start: int) -> Array:
    """`K(start)`, where `K(n) = (n/2) / (x + K(n + 1))` and `sqrt(pi) * erfcx(x) = 1 / (x + K(1))`.

    The derivatives of `erfcx` are products of these, where the usual formulas cancel for large `x`.
    """
    # The recurrence is stable upwards for small x, and converges downwards for large x.
    small, large = xp.clip(x.astype(float64), -1e300, 4), xp.maximum(x.astype(float64), 4)
    upwards = 1 / _ROOT_PI / backend_of(x).special("erfcx")(small) - small
    for n in range(1, start):
        upwards = n / 2 / upwards - small
    downwards: Any = 0.0
    for n in range(start + 26, start - 1, -1) if xp is not np or not (x < 4).all() else ():
        downwards = n / 2 / (large + downwards)
    return xp.where(x < 4, upwards, downwards).astype(x.dtype)


@erfc_fraction.grad_maker
def erfc_fraction_grad(grad: Tensor, x: Tensor, out: Tensor, *, start: int) -> Tensor:
    return grad * (2.0 * out * (out - erfc_fraction(x, start=start + 1)))


@primitive(real_floating)
def erfcx(xp: Any, x: Array) -> Array:
    """`exp(x*x) * erfc(x)`, which does not underflow for large `x`.

    >>> print(f"{gm.special.erfcx(100.0):.6f}")
    0.005642
    """
    return backend_of(x).special("erfcx")(x)


@erfcx.grad_maker
def erfcx_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * (-2.0 * out * erfc_fraction(x, start=1))


@composite(real_floating)
def ndtr(x: Tensor) -> Tensor:
    """The standard normal distribution function.

    >>> print(f"{gm.special.ndtr(1.96):.4f}")
    0.9750
    """
    return 0.5 * erfc(-_ROOT_HALF * x)


@composite(real_floating, COMPILE_FROM)
def log_ndtr(x: Tensor) -> Tensor:
    """`log(ndtr(x))`, accurate in both tails.

    >>> print(f"{gm.special.log_ndtr(-40.0):.2f}")
    -804.61
    """
    if not has_digits_to_spare(x):
        return library_log_ndtr(x)
    wide = astype(x, float64)
    is_far = wide < -25.0  # where the square of ndtr would underflow, and a series has converged
    near, far = where(is_far, 0.0, wide), where(is_far, wide, -25.0)
    tail = ndtr(where(near < 0, near, -near))
    series = power_series(square(1.0 / far), (1, -1, 3, -15, 105))
    out = where(near < 0, log(tail), log1p(-tail))
    return astype(
        where(is_far, log(series * (_ROOT_HALF / _ROOT_PI)) - log(-far) - 0.5 * square(far), out), x.dtype
    )


@primitive(real_floating)
def library_log_ndtr(xp: Any, x: Array) -> Array:
    """SciPy's `log_ndtr`, which takes one element at a time."""
    return backend_of(x).special("log_ndtr")(x)


@library_log_ndtr.grad_maker
def library_log_ndtr_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # The density over the distribution function. On the left both underflow, and their logarithms cancel.
    is_left = x < 0
    left = erfc_fraction(where(is_left, -_ROOT_HALF * x, 0), start=1) / _ROOT_HALF - x
    right = _ROOT_HALF / _ROOT_PI * exp(where(is_left, 0, -0.5 * x * x - out))
    return grad * where(is_left, left, right)


@primitive(real_floating)
def ndtri(xp: Any, x: Array) -> Array:
    """The inverse of `ndtr`: the quantiles of the standard normal distribution.

    >>> print(f"{gm.special.ndtri(0.975):.2f}")
    1.96
    """
    return backend_of(x).special("ndtri")(x)


@ndtri.grad_maker
def ndtri_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (_ROOT_PI / _ROOT_HALF * exp(0.5 * out * out))
