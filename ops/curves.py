"""Curves through samples: straight lines between them, and polynomials."""

from __future__ import annotations

import sys
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.autograd.mode import without_autocast
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import abs, imag, real, sign, zeroed
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import asarray
from gradmaker.ops.families import contraction, real_layer
from gradmaker.ops.gathering import gather
from gradmaker.ops.linalg import inv, lstsq, vector_norm
from gradmaker.ops.logic import isfinite, isinf, where
from gradmaker.ops.matrices import vander
from gradmaker.ops.movement import concat_op, get_slice, operands
from gradmaker.ops.searching import searchsorted
from gradmaker.ops.sorting import sort_order

__all__ = ["interp", "polyfit", "polyval"]


def _slopes(knots: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The slope to the right of each knot, and the slope on it."""
    if knots.shape[0] == 1:
        return zeroed(values), zeroed(values)
    gaps, left, right = knots[1:] - knots[:-1], values[:-1], values[1:]
    # With this for a slope, a line that starts at an infinity stays there, unless it ends at the other.
    slopes = where(isinf(left), right, (right - where(isinf(left), 0, left)) / where(gaps == 0, 1, gaps))
    slopes = where(gaps == 0, 0, slopes)
    before, after = concat_op(slopes[:1], slopes, axis=0), concat_op(slopes, slopes[-1:], axis=0)
    gentler = where(abs(before) < abs(after), before, after)
    return after, where((sign(before) == sign(after)) & isfinite(gentler) & isfinite(values), gentler, 0)


@composite(real_layer, name="interp")
def interp_op(x: Tensor, knots: Tensor, values: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Straight lines between `values` at rising `knots`, with `left` and `right` beyond them."""
    below, above = x < knots[0], x > knots[-1]
    index = searchsorted(knots[1:], x, "right")
    offset = where(below | above, 0, x - gather(knots, index))
    after, on = _slopes(knots, values)
    inside = gather(values, index) + offset * where(offset == 0, gather(on, index), gather(after, index))
    return where(below, left, where(above, right, inside))


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    """At each `x`, the straight line between the points `(xp, fp)` on either side. `xp` must rise.

    Beyond the ends it is `left` and `right`, by default the nearest value. With a `period`, it wraps
    round, and `xp` may be in any order. On a point, the slope is the gentler of the two that meet there,
    or 0 at a peak or a trough; on the first and the last, it is the slope inside.

    >>> gm.interp([-1, 0.5, 3], [0, 1, 2], [0, 10, 40]).tolist()
    [0.0, 5.0, 40.0]
    """
    knots, values = operands(x, xp, fp)[1:]
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        raise ValueError(
            f"interp needs xp and fp as vectors of one length, got {knots.shape} and {values.shape}"
        )
    ends = [values[0] if left is None else left, values[-1] if right is None else right]
    if values.dtype in dtypes.COMPLEXES:
        ends = operands(values, *ends)[1:]
        re, im = (
            interp(x, knots, part(values), part(ends[0]), part(ends[1]), period) for part in (real, imag)
        )
        return re + 1j * im
    x, knots, values, *ends = operands(x, knots, values, *ends)
    if period is None:
        return interp_op(x, knots, values, *ends)
    if not isinstance(period, Tensor) and period == 0:
        raise ValueError("interp needs a period other than 0")
    dtype = dtypes.common_dtype({x.dtype, knots.dtype, values.dtype}, [0.0])
    wide = dtypes.compute_dtype(dtype)
    span = abs(asarray(period, wide, x.device.runner))
    knots = astype(knots, wide) % span
    order = sort_order(knots)
    knots, values = gather(knots, order), gather(astype(values, wide), order)
    knots = concat_op(knots[-1:] - span, knots, knots[:1] + span, axis=0)
    return astype(
        interp(astype(x, wide) % span, knots, concat_op(values[-1:], values, values[:1], axis=0)), dtype
    )


@composite(contraction, name="polyval")
def polyval_op(p: Tensor, x: Tensor) -> Tensor:
    """Horner's rule, for the coefficients along the first axis of `p`."""
    total = zeroed(x)
    for power in range(p.shape[0]):
        total = (total * x if power else total) + get_slice(p, key=(power,))
    return total


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with coefficients `p`, from the highest power down, at each `x`.

    >>> gm.polyval([1, 0, -1], [2, 3]).tolist()
    [3, 8]
    """
    p, x = operands(p, x)
    if p.ndim == 0:
        raise ValueError("polyval needs a vector of coefficients, got shape ()")
    return polyval_op(p, x)


@without_autocast()
def polyfit(
    x: Any,
    y: Any,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: bool | str = False,
) -> Any:
    """The coefficients, from the highest power down, of the polynomial that fits `y`, or each of its columns.

    It minimises the squares of the errors, each multiplied by its `w`, and works in double precision.
    `full` adds the squared residuals, the rank, the singular values and `rcond`, and `cov` the
    coefficients' covariance, which is scaled by the residuals unless it is "unscaled".

    >>> gm.polyfit([0, 1, 2], [1, 2, 9], 2).tolist()
    [3.0, -2.0, 1.0]
    """
    given = operands(x, y, 1 if w is None else w)
    dtype = dtypes.common_dtype({z.dtype for z in given} & dtypes.INEXACT, [0.0])
    x, y, weights = (astype(z, dtypes.promote(dtype, dtypes.float64)) for z in given)
    if (
        x.ndim != 1
        or not x.size
        or y.ndim > 2
        or y.shape[:1] != x.shape
        or weights.shape not in ((), x.shape)
    ):
        raise ValueError(
            f"polyfit needs a row of y {y.shape} and a weight for each element of a vector x {x.shape}"
        )
    spare = x.size - int(deg) - 1
    if deg < 0 or (cov and cov != "unscaled" and spare < 1):
        raise ValueError(
            f"polyfit needs deg >= 0, and for cov two more points than that; got {deg} and {x.size}"
        )
    rcond = x.size * sys.float_info.epsilon if rcond is None else rcond
    powers = vander(x, int(deg) + 1) * weights[..., None]
    norms = vector_norm(powers, axis=0)
    scales = where(norms == 0, 1, norms)  # columns of one size are far better conditioned
    fit = lstsq(powers / scales, (y.T * weights).T, rcond)
    coefficients = astype((fit[0].T / scales).T, dtype)
    if full:
        narrow = dtypes.real_dtype(dtype)
        return coefficients, astype(fit[1], narrow), fit[2], astype(fit[3], narrow), rcond
    if not cov:
        return coefficients
    spread = inv((powers / scales).T @ (powers / scales)) / (scales[:, None] * scales)
    spread = spread if y.ndim == 1 else spread[..., None]
    return coefficients, astype(spread if cov == "unscaled" else spread * (fit[1] / spare), dtype)
