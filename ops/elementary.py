"""The commonest roots, exponentials, trigonometry and special functions, which load with `gradmaker`."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor, primitive
from gradmaker.autograd.composite import compiled_when_large
from gradmaker.devices import Array, backend_of
from gradmaker.devices.dtypes import COMPLEXES
from gradmaker.ops.families import floating, real_floating


@primitive(floating)
def sqrt(xp: Any, x: Array) -> Array:
    """The square root.

    >>> gm.sqrt(gm.tensor([4, 9])).tolist()
    [2.0, 3.0]
    """
    return xp.sqrt(x)


@sqrt.grad_maker
def sqrt_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad / (2.0 * out)


@primitive(floating)
def exp(xp: Any, x: Array) -> Array:
    """The exponential.

    >>> print(f"{gm.exp(1.0):.4f}")
    2.7183
    """
    return xp.exp(x)


@exp.grad_maker
def exp_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out


@primitive(floating)
def expm1(xp: Any, x: Array) -> Array:
    """`exp(x) - 1`, accurate near 0.

    >>> print(f"{gm.expm1(1e-20):.1e}")
    1.0e-20
    """
    if x.dtype not in COMPLEXES:
        return xp.expm1(x)
    # NumPy's complex expm1 lacks the special cases that its exp has, and overflows too soon.
    is_plain = xp.isfinite(x) & (x.real < 40) & (x != 0)
    return xp.where(is_plain, xp.expm1(xp.where(is_plain, x, 0)), xp.exp(x) - 1)


@expm1.grad_maker
def expm1_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * exp(x)


@primitive(floating)
def log1p(xp: Any, x: Array) -> Array:
    """`log(1 + x)`, accurate near 0.

    >>> print(f"{gm.log1p(1e-20):.1e}")
    1.0e-20
    """
    out = xp.log1p(x)
    if x.dtype in COMPLEXES:  # NumPy rounds 1 + x first
        is_small = xp.abs(x) < 0.5
        out, small = xp.asarray(out), xp.where(is_small, x, 0)
        a, b = small.real, small.imag
        out.real = xp.where(is_small, 0.5 * xp.log1p(a * (2 + a) + b * b), out.real)
    return out


@log1p.grad_maker
def log1p_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (1.0 + x)


@primitive(floating)
def sin(xp: Any, x: Array) -> Array:
    """The sine.

    >>> print(f"{gm.sin(gm.pi / 6):.4f}")
    0.5000
    """
    return xp.sin(x)


@sin.grad_maker
def sin_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * cos(x)


@primitive(floating)
def cos(xp: Any, x: Array) -> Array:
    """The cosine.

    >>> print(f"{gm.cos(gm.pi / 3):.4f}")
    0.5000
    """
    return xp.cos(x)


@cos.grad_maker
def cos_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * -sin(x)


@primitive(floating)
def tanh(xp: Any, x: Array) -> Array:
    """The hyperbolic tangent.

    >>> gm.tanh(gm.tensor([-gm.inf, 0, gm.inf])).tolist()
    [-1.0, 0.0, 1.0]
    """
    return xp.tanh(x)


@tanh.grad_maker
def tanh_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1.0 - out * out)


@compiled_when_large
@primitive(real_floating)
def expit(xp: Any, x: Array) -> Array:
    """The logistic sigmoid, `1 / (1 + exp(-x))`.

    >>> gm.special.expit(gm.tensor([-200, 0, 200])).tolist()
    [0.0, 0.5, 1.0]
    """
    odds = xp.exp(xp.minimum(x, 80.0))  # which cannot overflow, and where the result is 1 anyway
    return odds / (odds + 1.0)


@expit.grad_maker
def expit_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (out * (1.0 - out))


@compiled_when_large
@primitive(real_floating)
def erf(xp: Any, x: Array) -> Array:
    """The error function.

    >>> print(f"{gm.special.erf(1.0):.4f}")
    0.8427
    """
    return backend_of(x).special("erf")(x)


@erf.grad_maker
def erf_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (2 / math.sqrt(math.pi) * exp(-(x * x)))


@compiled_when_large
@primitive(real_floating)
def erfc(xp: Any, x: Array) -> Array:
    """`1 - erf(x)`, accurate for large `x`.

    >>> print(f"{gm.special.erfc(5.0):.2e}")
    1.54e-12
    """
    return backend_of(x).special("erfc")(x)


@erfc.grad_maker
def erfc_grad(grad: Tensor, x: Tensor) -> Tensor:
    return erf_grad(-grad, x)
