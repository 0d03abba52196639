"""The gamma distribution, and those that are made of it.

A draw moves with a shape parameter so as to stay the same quantile (Figurnov, Mohamed and Mnih, 2018).
Only the first derivative in such a parameter is known; asking for a higher one raises.
"""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.ops.arithmetic import log, minimum
from gradmaker.ops.creation import ShapeLike
from gradmaker.ops.distributions.continuous import unit_normal
from gradmaker.ops.distributions.rejection import log_gamma_draw
from gradmaker.ops.distributions.request import NOT_NEGATIVE, POSITIVE, WideRequest
from gradmaker.ops.elementary import exp, expit
from gradmaker.ops.layers.softmaxes import softmax


def gamma(
    shape: Any,
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Gamma floats with mean `shape * scale`. For a small `shape`, many are too small to tell from 0.

    >>> print(f"{gm.random.gamma(4, 0.5, size=10_000).mean():.1f}")
    2.0
    """
    draw = WideRequest("gamma", size, dtype, device, shape=(shape, NOT_NEGATIVE), scale=(scale, NOT_NEGATIVE))
    shape, scale = draw.parameters
    return draw.result(exp(log_gamma_draw(draw.bits(), shape)) * scale)


def standard_gamma(
    shape: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Gamma floats of scale 1.

    >>> print(f"{gm.random.standard_gamma(2, size=10_000).mean():.1f}")
    2.0
    """
    return gamma(shape, 1.0, size, dtype, device)


def chisquare(
    df: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Sums of the squares of `df` standard normal floats. `df` need not be whole.

    >>> print(f"{gm.random.chisquare(2, size=10_000).mean():.1f}")
    2.0
    """
    draw = WideRequest("chisquare", size, dtype, device, df=(df, POSITIVE))
    (df,) = draw.parameters
    return draw.result(2.0 * exp(log_gamma_draw(draw.bits(), df / 2.0)))


def standard_t(
    df: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats from Student's distribution with `df` degrees of freedom.

    >>> print(f"{gm.random.standard_t(12, size=10_000).std():.1f}")
    1.1
    """
    draw = WideRequest("standard_t", size, dtype, device, df=(df, POSITIVE))
    half = minimum(draw.parameters[0], 1e300) / 2.0  # so that inf gives the normal distribution
    return draw.result(unit_normal(draw) * exp((log(half) - log_gamma_draw(draw.bits(), half)) / 2.0))


def beta(
    a: Any,
    b: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Beta floats, from 0 to 1, with mean `a / (a + b)`.

    >>> print(f"{gm.random.beta(1, 4, size=10_000).mean():.1f}")
    0.2
    """
    draw = WideRequest("beta", size, dtype, device, a=(a, POSITIVE), b=(b, POSITIVE))
    a, b = draw.parameters
    return draw.result(expit(log_gamma_draw(draw.bits(), a) - log_gamma_draw(draw.bits(), b)))


def dirichlet(
    alpha: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Vectors that sum to 1, with mean proportional to `alpha`. Its last axis follows those of `size`.

    >>> gm.random.dirichlet([1, 2, 3], size=5).shape
    (5, 3)
    """
    draw = WideRequest("dirichlet", size, dtype, device, alpha=(alpha, NOT_NEGATIVE._replace(axes=1)))
    (alpha,) = draw.parameters
    return draw.result(softmax(log_gamma_draw(draw.bits(alpha.shape[-1]), alpha)))
