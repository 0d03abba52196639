"""The modified Bessel functions of the first kind, of orders 0 and 1."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import Array, backend_of
from gradmaker.devices.dtypes import float64
from gradmaker.ops.arithmetic import sign
from gradmaker.ops.elementary import exp, sqrt
from gradmaker.ops.families import real_floating
from gradmaker.ops.logic import isinf, where
from gradmaker.ops.trigonometry import power_series

__all__ = ["i0"]

# i1(x) / x in powers of x*x. Near 0 the quotient itself is 0/0, and its derivatives cancel.
_I1_OVER_X = [0.5 / 4**k / math.factorial(k) / math.factorial(k + 1) for k in range(11)]


def _over_x(x: Tensor, out: Tensor, scaled: bool) -> Tensor:
    """`out / x`, where `out` is `i1(x)` or, if `scaled`, `i1e(x)`."""
    is_near = abs(x) < 1
    near, far = where(is_near, x, 0), where(is_near, 1, x)  # so that neither branch overflows where unused
    series = power_series(near * near, _I1_OVER_X)
    return where(is_near, series * exp(-abs(near)) if scaled else series, out / far)


def _scaled_slope(x: Tensor, order: int, nearby: Tensor) -> Tensor:
    """The slope of `i0e` or `i1e`: `nearby`, until its terms cancel and an asymptotic series takes over."""
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 18):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    is_far = abs(x) > (30 if x.dtype == float64 else 10)
    inverse = 1.0 / where(is_far, abs(x), 1)
    far = power_series(inverse, [-(k + 0.5) * term for k, term in enumerate(terms)]) * inverse * sqrt(inverse)
    return where(is_far, far if order else far * sign(x), nearby)


@primitive(real_floating)
def i0(xp: Any, x: Array) -> Array:
    """The modified Bessel function of order 0.

    >>> print(f"{gm.i0(1.0):.4f}")
    1.2661
    """
    return backend_of(x).special("i0")(x)


@i0.grad_maker
def i0_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * i1(x)


@primitive(real_floating)
def i1(xp: Any, x: Array) -> Array:
    """The modified Bessel function of order 1.

    >>> print(f"{gm.special.i1(1.0):.4f}")
    0.5652
    """
    return backend_of(x).special("i1")(x)


@i1.grad_maker
def i1_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * (i0(x) - where(isinf(out), 0, _over_x(x, out, scaled=False)))


@primitive(real_floating)
def i0e(xp: Any, x: Array) -> Array:
    """`exp(-abs(x)) * i0(x)`, which does not overflow.

    >>> print(f"{gm.special.i0e(1000.0):.4f}")
    0.0126
    """
    return backend_of(x).special("i0e")(x)


@i0e.grad_maker
def i0e_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * _scaled_slope(x, 0, i1e(x) - sign(x) * out)


@primitive(real_floating)
def i1e(xp: Any, x: Array) -> Array:
    """`exp(-abs(x)) * i1(x)`, which does not overflow.

    >>> print(f"{gm.special.i1e(-1000.0):.4f}")
    -0.0126
    """
    return backend_of(x).special("i1e")(x)


@i1e.grad_maker
def i1e_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * _scaled_slope(x, 1, i0e(x) - _over_x(x, out, scaled=True) - sign(x) * out)
