"""Medians and other quantiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Never

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import device_of, dtypes
from gradmaker.ops.arithmetic import clip, floor, maximum, minimum
from gradmaker.ops.axes import as_rows, axes_of, inexact, refuse_extras
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.checks import require
from gradmaker.ops.creation import full, positions
from gradmaker.ops.families import Shape, count_along, filled, movement, operand, reduced, rowwise
from gradmaker.ops.gathering import scatter_add
from gradmaker.ops.indexing import take_along_axis
from gradmaker.ops.logic import isnan, times, where
from gradmaker.ops.mistakes import refuse_values_and_indices
from gradmaker.ops.movement import Axes, concat, get_slice, moveaxis, reshape_op
from gradmaker.ops.reduction import any, sum
from gradmaker.ops.rounding import ceil, rint
from gradmaker.ops.scripts import scripted
from gradmaker.ops.searching.bisection import beside, searchsorted_op
from gradmaker.ops.sorting import sort_op

__all__ = ["median", "percentile", "quantile"]

Place = Callable[[Tensor, Tensor], Tensor]
"""Where the quantile `q` lies among `n` sorted elements, counting from 0."""


def _plotting(alpha: float, beta: float) -> Place:
    """The continuous methods of Hyndman and Fan (1996)."""
    return lambda n, q: q * (n + (1 - alpha - beta)) + (alpha - 1)


_PICKING: dict[str, Place] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "closest_observation": lambda n, q: rint(n * q) - 1,
}
METHODS: dict[str, Place] = {
    "linear": _plotting(1, 1),
    **_PICKING,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (floor(n * q) + ceil(n * q) - 1) / 2,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(1 / 2, 1 / 2),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}


@composite(replace(rowwise, keeps=(1,), accepts=dtypes.REALS))
def ranked(rows: Tensor, places: Tensor) -> Tensor:
    """The elements at `places` in each row, were it sorted. As for `max`, ties share the gradient evenly."""
    return take_along_axis(sort_op(rows), places)


@ranked.grad_maker
def ranked_grad(grad: Tensor, rows: Tensor, out: Tensor) -> Any:
    count = out.shape[-1]
    if count <= 8:  # a few comparisons are quicker than a search
        hits = rows[..., None, :] == out[..., None]
        return sum(where(hits, (grad / maximum(sum(hits, -1), 1))[..., None], 0), -2), None
    picks = sort_op(detach(out))
    lines = [positions(n, rows, rows.ndim - 1 - i) for i, n in enumerate(rows.shape[:-1])]
    slots, slots_of_out = (searchsorted_op(picks[..., :-1], part, right=False) for part in (rows, out))
    hits = take_along_axis(picks, slots) == rows
    ties = scatter_add(astype(hits, dtypes.int64), *lines, slots, shape=out.shape)
    shares = scatter_add(grad, *lines, slots_of_out, shape=out.shape) / maximum(ties, 1)
    return where(hits, take_along_axis(shares, slots), 0), None


def _places(count: Tensor, q: Tensor, method: str) -> tuple[Tensor, ...]:
    """Which of `count` sorted elements each `q` lies between, and the weights of those two.

    The lower places come before the upper ones. A method that picks has only places.
    """
    last = count - 1
    places = clip(METHODS[method](count, q), 0, last)
    if method in _PICKING:
        return (astype(places, dtypes.int64),)
    below = minimum(floor(detach(places)), maximum(last - 1, 0))
    return (
        astype(concat([below, minimum(below + 1, last)], -1), dtypes.int64),
        below + 1 - places,
        places - below,
    )


def _between(rows: Tensor, places: Tensor, of_low: Tensor, of_high: Tensor) -> Tensor:
    """The weighted means of two elements of each sorted row."""
    both, count = ranked(rows, places), of_low.shape[-1]
    low, high = (get_slice(both, key=(..., half)) for half in (slice(count), slice(count, None)))
    # Unlike `high - low`, a weighted mean cannot overflow; an infinity with no weight must not count.
    mixed = times(astype(of_low, rows.dtype), low) + times(astype(of_high, rows.dtype), high)
    return where(low == high, low, mixed)


def quantiles(
    function: str, x: Any, q: Any, axis: Axes | None, method: str, keepdims: bool, whole: int = 1
) -> Tensor:
    """The quantiles `q / whole` for the function of this name, which skips NaN if that starts with "nan"."""
    if method not in METHODS:
        raise ValueError(f"{function} has no method {method!r}; use one of {', '.join(METHODS)}")
    x = operand(x)
    if x.dtype in dtypes.COMPLEXES:
        raise TypeError(f"{function} does not take {x.dtype}, which has no order; pass real numbers")
    axes = axes_of(x, axis)
    if method not in _PICKING or count_along(x.shape, axes) == 0:
        x = inexact(x)  # here, because a script would keep the default dtype of its first call
    if function.endswith("median"):
        q = None  # so that a script knows the places
    else:
        q = astype(beside(q, full((), 0, dtypes.float64, device_of(x).runner)), dtypes.float64)
    return quantile_op(
        x, q, function=function, axis=axes, method=method, keepdims=bool(keepdims), whole=whole
    )


@scripted(movement, name="quantile")
def quantile_op(
    x: Tensor, q: Tensor | None, *, function: str, axis: Shape, method: str, keepdims: bool, whole: int
) -> Tensor:
    """`quantiles`, for an `x` in the result's dtype, and a `q` in float64 or None for the middle."""
    rows = as_rows(x, axis)
    if rows.shape[-1] == 0:
        rows = filled((*rows.shape[:-1], 1), math.nan, rows)
    missing = isnan(rows)
    if function.startswith("nan"):
        count = maximum(sum(~missing, -1, dtypes.float64, keepdims=True), 1)
    else:
        count = full((1,), rows.shape[-1], dtypes.float64, device_of(rows).runner)
    q = filled((), 0.5, count) if q is None else q
    require((q >= 0) & (q <= whole), message=f"{function} needs q from 0 to {whole}")
    places, *weights = _places(count, q.reshape(q.size) / whole, method)
    if not function.startswith("nan"):  # a NaN is sorted last
        has_nan = any(missing, -1, keepdims=True)
        places = where(has_nan, rows.shape[-1] - 1, places)
        weights = [where(has_nan, 1, weight) for weight in weights]
    if method in _PICKING:
        found = ranked(rows, places)
    else:
        found = astype(_between(astype(rows, dtypes.compute_dtype(rows.dtype)), places, *weights), rows.dtype)
    shape, _ = reduced(x, axis=axis, keepdims=keepdims)
    return reshape_op(found if q.size == 1 else moveaxis(found, -1, 0), shape=q.shape + shape)


def median(
    x: Any,
    axis: Axes | None = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """The middle element over some axes, or as in NumPy the mean of the middle two. Ties share the gradient.

    >>> gm.median(gm.tensor([9, 1, 4, 2])).item()
    3.0
    """
    refuse_extras("median", out, unknown)
    if axis is not None:
        refuse_values_and_indices("median")
    return quantiles("median", x, 0.5, axis, "linear", keepdims)


def quantile(
    x: Any,
    q: Any,
    axis: Axes | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """The value below which a fraction `q` of the elements lie, by any of NumPy's methods.

    The axes of `q` come first in the result. It is differentiable in `q` too.

    >>> gm.quantile(gm.tensor([0, 10, 20]), [0.25, 1]).tolist()
    [5.0, 20.0]
    """
    refuse_extras("quantile", out, unknown)
    return quantiles("quantile", x, q, axis, method, keepdims)


def percentile(
    x: Any,
    q: Any,
    axis: Axes | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """`quantile`, with `q` from 0 to 100.

    >>> gm.percentile(gm.tensor([0, 10, 20]), 25).item()
    5.0
    """
    refuse_extras("percentile", out, unknown)
    return quantiles("percentile", x, q, axis, method, keepdims, whole=100)
