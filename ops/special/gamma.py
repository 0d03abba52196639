"""The gamma and beta functions, and their logarithms."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.devices import Array, backend_of, dtypes
from gradmaker.ops.arithmetic import abs, log, minimum, square, without_numbers
from gradmaker.ops.casting import astype
from gradmaker.ops.elementary import log1p, sin
from gradmaker.ops.families import COMPILE_FROM, operand, plain_number, real_floating
from gradmaker.ops.logic import isinf, where
from gradmaker.ops.rounding import rint
from gradmaker.ops.scripts import scripted
from gradmaker.ops.trigonometry import power_series, tan


def in_double(xp: Any, name: str, *operands: Any) -> Array:
    """SciPy's function of several operands, some of which may be numbers, in the dtype of the others."""
    model = next(x for x in operands if hasattr(x, "dtype"))
    wide = [x.astype(dtypes.float64) if hasattr(x, "dtype") else xp.full((), float(x)) for x in operands]
    return backend_of(model).special(name)(*wide).astype(model.dtype)


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


@primitive(real_floating)
def library_gamma(xp: Any, x: Array, *, name: str) -> Array:
    """SciPy's `gammaln` or `digamma`, which takes one element at a time."""
    return backend_of(x).special(name)(x)


@library_gamma.grad_maker
def library_gamma_grad(grad: Tensor, x: Tensor, *, name: str) -> Tensor:
    return grad * (digamma if name == "gammaln" else trigamma)(x)


def has_digits_to_spare(x: Tensor) -> bool:
    """Whether `x` is compiled, and float64 has digits to spare for terms that cancel."""
    return x.dtype == dtypes.float32 and x.size >= COMPILE_FROM


def _moved_up(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """In float64: `z = y + 10`, where `y` is `x` or, below 0, `1 - x`; `p = gamma(z) / gamma(y)`; its slope;
    and an angle whose tangent is that of `pi x`.
    """
    x = astype(x, dtypes.float64)
    y = where(x < 0, 1.0 - x, x)
    near = minimum(y, 1e30)  # beyond which `p` would overflow, and changes nothing
    product, slope = near * (near + 1), 2 * near + 1
    for k in range(2, 10):
        product, slope = product * (near + k), slope * (near + k) + product
    return y + 10.0, product, slope, math.pi * (x - rint(x))


@composite(real_floating, COMPILE_FROM)
def gammaln(x: Tensor) -> Tensor:
    """`log(abs(gamma(x)))`.

    >>> print(f"{gm.special.gammaln(100.0):.2f}")
    359.13
    """
    if not has_digits_to_spare(x):
        return library_gamma(x, name="gammaln")
    z, product, _, angle = _moved_up(x)
    r, terms = 1.0 / z, [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    stirling = (z - 0.5) * log(z) - z + math.log(math.tau) / 2 + r * power_series(r * r, terms)
    size = log(where(x < 0, product * math.pi / abs(sin(angle)), product))
    out = astype(where(x < 0, size - stirling, stirling - size), x.dtype)
    return where(isinf(x), x, where((x == 1) | (x == 2), 0, out))


@gammaln.grad_maker
def gammaln_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * digamma(x)


@primitive(real_floating)
def gamma(xp: Any, x: Array) -> Array:
    """The gamma function: `(x - 1)!` for whole numbers.

    >>> gm.special.gamma(5).item()
    24.0
    """
    return backend_of(x).special("gamma")(x)


@gamma.grad_maker
def gamma_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * (out * digamma(x))


@composite(real_floating, COMPILE_FROM)
def digamma(x: Tensor) -> Tensor:
    """The derivative of `gammaln`.

    >>> print(f"{gm.special.digamma(1.0):.4f}")
    -0.5772
    """
    if not has_digits_to_spare(x):
        return library_gamma(x, name="digamma")
    z, product, slope, angle = _moved_up(x)
    r, terms = 1.0 / z, [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    out = log(z) - r * (0.5 + r * power_series(r * r, terms)) - slope / product
    reflected = where(angle == 0, math.nan, out - math.pi / tan(angle))
    return astype(where(x < 0, reflected, out), x.dtype)


@digamma.grad_maker
def digamma_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * trigamma(x)


@scripted(real_floating, COMPILE_FROM)
def trigamma(x: Tensor) -> Tensor:
    """`polygamma(1, x)`, many times faster than SciPy's: ten terms of its sum, and a series for the rest."""
    reflects = x < 0
    y = where(reflects, 1.0 - x, x)
    r = 1.0 / (y + 10.0)
    total = r + r * r * (0.5 + r * power_series(r * r, _BERNOULLI))
    for k in reversed(range(10)):
        total = total + square(1.0 / (y + k))
    return where(reflects, square(math.pi / sin(math.pi * where(reflects, x - rint(x), 0.5))) - total, total)


@trigamma.grad_maker
def trigamma_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * polygamma_op(2, x)


@primitive(real_floating, name="polygamma")
def polygamma_op(xp: Any, n: Array, x: Array) -> Array:
    """The `n`-th derivative of `digamma`, for a whole `n`."""
    return in_double(xp, "polygamma", n, x)


@polygamma_op.grad_maker
def polygamma_grad(grad: Tensor, n: Tensor, x: Tensor) -> Any:
    return None, lambda: grad * polygamma_op(n + 1, x)


def polygamma(n: Any, x: Any) -> Tensor:
    """The `n`-th derivative of `digamma`. `n` is an integer, or a tensor of them.

    >>> print(f"{gm.special.polygamma(1, 1.0):.4f}")
    1.6449
    """
    n = plain_number(n)
    if type(n) is int:
        if n < 0:
            raise ValueError(f"polygamma takes an order n of 0 or more, got {n}")
    elif (dtype := operand(n).dtype) not in dtypes.INTEGERS:
        raise TypeError(f"polygamma(n, x) takes the order n first, as an integer; got {dtype}")
    return polygamma_op(n, x)


def _betaln_slope(a: Any, b: Any) -> Tensor:
    """`digamma(a) - digamma(a + b)`. For a large `a` those cancel, so their asymptotic series are used."""
    a, b = without_numbers(a, b)
    is_large = minimum(a, a + b) > (200 if a.dtype == dtypes.float64 else 10)
    p, q = 1.0 / where(is_large, a, math.inf), 1.0 / where(is_large, a + b, math.inf)
    series = log1p(b * p) + b * q * p * (0.5 + (p + q) * (1 / 12 - (p * p + q * q) / 120))
    return where(is_large, -series, digamma(a) - digamma(a + b))


@primitive(real_floating)
def betaln(xp: Any, a: Array, b: Array) -> Array:
    """`log(abs(beta(a, b)))`.

    >>> print(f"{gm.special.betaln(2.0, 3.0):.4f}")
    -2.4849
    """
    return in_double(xp, "betaln", a, b)


@betaln.grad_maker
def betaln_grad(grad: Tensor, a: Tensor, b: Tensor) -> Any:
    return lambda: grad * _betaln_slope(a, b), lambda: grad * _betaln_slope(b, a)


@primitive(real_floating)
def beta(xp: Any, a: Array, b: Array) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`.

    >>> print(f"{gm.special.beta(2.0, 3.0):.4f}")
    0.0833
    """
    return in_double(xp, "beta", a, b)


@beta.grad_maker
def beta_grad(grad: Tensor, a: Tensor, b: Tensor, out: Tensor) -> Any:
    return betaln_grad(grad * out, a, b)
