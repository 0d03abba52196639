"""Distributions of whole numbers. They have no gradients, and take no longer for large parameters."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DType, DTypeLike, as_dtype, dtypes
from gradmaker.ops.arithmetic import clip, floor, minimum
from gradmaker.ops.casting import astype, clone
from gradmaker.ops.creation import ShapeLike, asarray
from gradmaker.ops.distributions.continuous import unit_exponential
from gradmaker.ops.distributions.rejection import binomial_draw, poisson_draw
from gradmaker.ops.distributions.request import (
    NOT_NEGATIVE,
    CountRequest,
    Domain,
    between,
    common_device,
    fitted_size,
    require,
    require_sum_of_one,
    rounding,
)
from gradmaker.ops.elementary import log1p
from gradmaker.ops.logic import where
from gradmaker.ops.movement import assemble, broadcast, stack
from gradmaker.ops.random import as_size, draw_bits

_GREATEST = 9e18  # which leaves room for a draw's spread below 2**63
_TRIALS = Domain(
    f"a whole number from 0 to {_GREATEST}", lambda n: (n >= 0) & (n <= _GREATEST) & (n % 1 == 0)
)


def integers(
    low: Any,
    high: Any = None,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    endpoint: bool = False,
    device: DeviceLike | None = None,
) -> Tensor:
    """Uniform whole numbers from `low` up to `high`, or from 0 up to `low`. `endpoint` includes the last.

    >>> sorted(set(gm.random.integers(1, 4, size=100).tolist()))
    [1, 2, 3]
    """
    low, high = (0, low) if high is None else (low, high)
    dtype = as_dtype(dtype)
    if dtype in dtypes.INEXACT:
        raise TypeError(f"integers needs an integer dtype, not {dtype}; convert the result with astype")
    if not (np.isscalar(low) and np.isscalar(high)):
        return _between_arrays([low, high], size, dtype, endpoint, device)
    low, high = operator.index(low), operator.index(high)  # type: ignore[arg-type]
    span = high - low + bool(endpoint)
    if span < 1:
        raise ValueError(f"integers needs low {'<=' if endpoint else '<'} high, got {low} and {high}")
    for bound in (low, low + span - 1):
        dtypes.check_range(bound, dtype)
    if min(2**64 % span, -(2**64) % span) > 2**48:  # 64 bits modulo this span would be noticeably uneven
        raise ValueError(f"integers cannot draw evenly from {span} values; use up to 2**48, or a power of 2")
    bits = draw_bits(as_size(size), device)
    offsets = bits % span if span < 2**64 else bits
    # The sum and the cast wrap round, which restores the sign.
    return astype(offsets + low % 2**64 if low else offsets, dtype)


def _between_arrays(
    bounds: list[Any], size: ShapeLike | None, dtype: DType, endpoint: bool, device: DeviceLike | None
) -> Tensor:
    device = common_device("integers", bounds, device)
    bounds = [asarray(x, device=device) for x in bounds]
    if any(x.dtype in dtypes.INEXACT for x in bounds):
        raise TypeError("integers needs whole numbers as bounds; convert them with astype(gm.int64)")
    shape = fitted_size("integers", size, *(x.shape for x in bounds))
    low, high = (astype(x, dtypes.int64) for x in bounds)
    span = high - low + int(endpoint)
    require("integers", "the number of values between its bounds", span, between(1, 2**48))
    if dtype != dtypes.int64:
        for bound in (low, low + span - 1):
            require("integers", f"draws of {dtype}", bound, between(*dtypes.limits(dtype)))
    offsets = draw_bits(shape, device) % astype(span, dtypes.uint64)
    return astype(astype(offsets, dtypes.int64) + low, dtype)


def geometric(
    p: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    device: DeviceLike | None = None,
) -> Tensor:
    """The number of trials of chance `p` up to and including the first success. PyTorch's is 1 less.

    >>> print(f"{gm.random.geometric(0.5, size=10_000).mean():.1f}")
    2.0
    """
    chance = Domain("above 0 and at most 1", lambda p: (p > 0) & (p <= 1))
    draw = CountRequest("geometric", size, dtype, device, p=(p, chance))
    rate = -log1p(-clip(draw.parameters[0], 1e-300, 1 - 2.0**-53))  # at that bound, no draw is above 1
    return draw.result(minimum(-floor(-unit_exponential(draw) / rate), _GREATEST))


def poisson(
    lam: Any = 1.0,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    device: DeviceLike | None = None,
) -> Tensor:
    """Poisson counts with mean `lam`.

    >>> print(f"{gm.random.poisson(2, size=10_000).mean():.1f}")
    2.0
    """
    draw = CountRequest("poisson", size, dtype, device, lam=(lam, between(0, _GREATEST)))
    return draw.result(poisson_draw(draw.bits(), *draw.parameters))


def binomial(
    n: Any,
    p: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    device: DeviceLike | None = None,
) -> Tensor:
    """The number of successes in `n` trials of chance `p`. An `n` above `2**53` is rounded to a float64.

    >>> print(f"{gm.random.binomial(8, 0.25, size=10_000).mean():.1f}")
    2.0
    """
    draw = CountRequest("binomial", size, dtype, device, n=(n, _TRIALS), p=(p, between(0, 1)))
    return draw.result(binomial_draw(draw.bits(), *draw.parameters))


def multinomial(
    n: Any,
    pvals: Any,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    device: DeviceLike | None = None,
) -> Tensor:
    """How often each outcome comes up in `n` trials. The last axis of `pvals` must sum to 1.

    This is NumPy's function. For PyTorch's, which gives the outcomes, use `categorical` or `choice`.

    >>> gm.random.multinomial(10, [0, 1, 0], size=2).tolist()
    [[0, 10, 0], [0, 10, 0]]
    """
    draw = CountRequest(
        "multinomial", size, dtype, device, pvals=(pvals, NOT_NEGATIVE._replace(axes=1)), n=(n, _TRIALS)
    )
    chances, n = draw.parameters
    require_sum_of_one("multinomial", "pvals", chances, rounding(pvals))
    # Share the trials between two halves of the outcomes, then between their halves, and so on.
    *batch, length = chances.shape
    outcomes, padded = (..., slice(length)), 1 << (length - 1).bit_length()
    levels = [assemble(chances, shape=(*batch, padded), keys=(outcomes,))]
    while levels[0].shape[-1] > 1:
        levels.insert(0, levels[0][..., ::2] + levels[0][..., 1::2])
    counts = broadcast(n, shape=draw.shape)[..., None]
    for whole, halves in itertools.pairwise(levels):
        first = binomial_draw(
            draw.bits(whole.shape[-1]), counts, halves[..., ::2] / where(whole > 0, whole, 1)
        )
        counts = stack([first, counts - first], -1).reshape((*draw.shape, halves.shape[-1]))
    return draw.result(clone(counts[outcomes]))
