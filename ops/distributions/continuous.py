"""Continuous distributions that are a formula in uniform draws, so that gradients reach their parameters."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.ops.arithmetic import abs, log, minimum, sign
from gradmaker.ops.creation import ShapeLike
from gradmaker.ops.distributions.request import FINITE, NOT_NEGATIVE, POSITIVE, REAL, Request, is_plain
from gradmaker.ops.elementary import cos, exp, expm1, log1p, sin, sqrt
from gradmaker.ops.logic import where


def unit_normal(draw: Request, *lengths: int) -> Tensor:
    """Standard normal floats, by Box and Muller's transform."""
    radius, turn = draw.fractions(*lengths), draw.fractions(*lengths)
    return sqrt(-2.0 * log(1.0 - radius)) * cos(2 * math.pi * turn)


def unit_exponential(draw: Request, *lengths: int) -> Tensor:
    """Exponential floats with mean 1, which are finite and above 0."""
    return -log(draw.inner_fractions(*lengths))


def _refuse_disorder(name: str, **bounds: Any) -> None:
    known = [x for x in bounds.values() if is_plain(x)]
    if any(np.count_nonzero(np.greater(low, high)) for low, high in itertools.pairwise(known)):
        raise ValueError(f"{name} needs {' <= '.join(bounds)}, got {', '.join(map(str, bounds.values()))}")


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Uniform floats between `low` and `high`.

    >>> print(f"{gm.random.uniform(2, 4, size=10_000).mean():.1f}")
    3.0
    """
    draw = Request("uniform", size, dtype, device, low=(low, FINITE), high=(high, FINITE))
    _refuse_disorder("uniform", low=low, high=high)
    low, high = draw.parameters
    return draw.result(draw.fractions() * (high - low) + low)


def standard_normal(
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Normal floats with mean 0 and standard deviation 1.

    >>> print(f"{gm.random.standard_normal(10_000).std():.1f}")
    1.0
    """
    draw = Request("standard_normal", size, dtype, device)
    return draw.result(unit_normal(draw))


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Normal floats with mean `loc` and standard deviation `scale`.

    >>> print(f"{gm.random.normal(5, 2, size=10_000).mean():.1f}")
    5.0
    """
    draw = Request("normal", size, dtype, device, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))
    loc, scale = draw.parameters
    return draw.result(unit_normal(draw) * scale + loc)


def lognormal(
    mean: Any = 0.0,
    sigma: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats whose logarithm is normal, with this mean and standard deviation.

    >>> print(f"{gm.random.lognormal(0, 0.5, size=10_000).mean():.1f}")
    1.1
    """
    draw = Request("lognormal", size, dtype, device, mean=(mean, REAL), sigma=(sigma, NOT_NEGATIVE))
    mean, sigma = draw.parameters
    return draw.result(exp(unit_normal(draw) * sigma + mean))


def standard_exponential(
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Exponential floats with mean 1.

    >>> print(f"{gm.random.standard_exponential(10_000).mean():.1f}")
    1.0
    """
    return exponential(1.0, size, dtype, device)


def exponential(
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Exponential floats with mean `scale`, which is the reciprocal of PyTorch's rate.

    >>> print(f"{gm.random.exponential(2, size=10_000).mean():.1f}")
    2.0
    """
    draw = Request("exponential", size, dtype, device, scale=(scale, NOT_NEGATIVE))
    (scale,) = draw.parameters
    return draw.result(unit_exponential(draw) * scale)


def laplace(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats whose distance from `loc`, on either side, is exponential with mean `scale`.

    >>> print(f"{gm.random.laplace(3, size=10_000).mean():.1f}")
    3.0
    """
    draw = Request("laplace", size, dtype, device, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))
    loc, scale = draw.parameters
    signed = 2.0 * draw.inner_fractions() - 1.0
    return draw.result(loc - sign(signed) * log1p(-abs(signed)) * scale)


def logistic(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats whose distribution function is the sigmoid of `(x - loc) / scale`.

    >>> print(f"{gm.random.logistic(3, size=10_000).mean():.1f}")
    3.0
    """
    draw = Request("logistic", size, dtype, device, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))
    loc, scale = draw.parameters
    u = draw.inner_fractions()
    return draw.result(log(u / (1.0 - u)) * scale + loc)


def gumbel(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats from Gumbel's distribution of the greatest of many values, whose mode is `loc`.

    >>> print(f"{gm.random.gumbel(size=10_000).mean():.1f}")
    0.6
    """
    draw = Request("gumbel", size, dtype, device, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))
    loc, scale = draw.parameters
    return draw.result(loc - log(unit_exponential(draw)) * scale)


def standard_cauchy(
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Cauchy floats, half of which are between -1 and 1.

    >>> print(f"{(abs(gm.random.standard_cauchy(10_000)) < 1).mean():.1f}")
    0.5
    """
    draw = Request("standard_cauchy", size, dtype, device)
    u = draw.inner_fractions()
    # The tangent. Its cosine is the sine of a small angle, which rounding cannot carry past 0.
    return draw.result(sin(math.pi * (u - 0.5)) / sin(math.pi * minimum(u, 1.0 - u)))


def rayleigh(
    scale: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """The lengths of vectors of two normal floats with standard deviation `scale`.

    >>> print(f"{gm.random.rayleigh(0.8, size=10_000).mean():.1f}")
    1.0
    """
    draw = Request("rayleigh", size, dtype, device, scale=(scale, NOT_NEGATIVE))
    (scale,) = draw.parameters
    return draw.result(sqrt(2.0 * unit_exponential(draw)) * scale)


def weibull(
    a: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Weibull floats of shape `a` and scale 1.

    >>> print(f"{gm.random.weibull(2, size=10_000).mean():.1f}")
    0.9
    """
    draw = Request("weibull", size, dtype, device, a=(a, POSITIVE))
    (a,) = draw.parameters
    return draw.result(exp(log(unit_exponential(draw)) / a))


def pareto(
    a: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Pareto floats of shape `a`. As in NumPy they start at 0: add 1 for the classical distribution.

    >>> print(f"{gm.random.pareto(6, size=10_000).mean():.1f}")
    0.2
    """
    draw = Request("pareto", size, dtype, device, a=(a, POSITIVE))
    (a,) = draw.parameters
    return draw.result(expm1(unit_exponential(draw) / a))


def triangular(
    left: Any,
    mode: Any,
    right: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats whose density rises in a line from `left` to `mode`, and falls in a line to `right`.

    >>> print(f"{gm.random.triangular(0, 1, 2, size=10_000).mean():.1f}")
    1.0
    """
    draw = Request(
        "triangular", size, dtype, device, left=(left, FINITE), mode=(mode, FINITE), right=(right, FINITE)
    )
    _refuse_disorder("triangular", left=left, mode=mode, right=right)
    left, mode, right = draw.parameters
    u, width = draw.inner_fractions(), right - left
    peak = (mode - left) / where(width == 0, 1, width)
    rising = u < peak
    reach = sqrt(where(rising, u * peak, (1.0 - u) * (1.0 - peak))) * width
    return draw.result(where(rising, left + reach, right - reach))
