"""Reductions that skip NaN. What is skipped gets a zero gradient, and spreads no NaN at any order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Never

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops import logic
from gradmaker.ops.axes import axes_of, dropped, mask_for, refuse_extras
from gradmaker.ops.casting import detach
from gradmaker.ops.checks import require
from gradmaker.ops.cumulative import cumprod, cumsum, prod
from gradmaker.ops.families import operand
from gradmaker.ops.logic import isnan
from gradmaker.ops.movement import Axes
from gradmaker.ops.quantiles import quantiles
from gradmaker.ops.reducers import masked, shared
from gradmaker.ops.reduction import argmax, ddof_of, extreme, mean, std, sum, var

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
]


def _present(x: Tensor, where: Any = True) -> Tensor:
    present = ~isnan(x)
    return present if where is True else present & mask_for(x, where)


def _replaced(x: Any, neutral: float) -> Tensor:
    tensor = operand(x)
    return masked(tensor, _present(tensor), neutral) if tensor.dtype in dtypes.INEXACT else tensor


def nansum(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """`sum`, with NaN as 0.

    >>> gm.nansum(gm.tensor([1, gm.nan, 5])).tolist()
    6.0
    """
    refuse_extras("nansum", out, unknown)
    return sum(_replaced(x, 0), axis, dtype, None, keepdims, initial, where)


def nanprod(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """`prod`, with NaN as 1.

    >>> gm.nanprod(gm.tensor([1, gm.nan, 5])).tolist()
    5.0
    """
    refuse_extras("nanprod", out, unknown)
    return prod(_replaced(x, 1), axis, dtype, None, keepdims, initial, where)


def nancumsum(
    x: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None, **unknown: Never
) -> Tensor:
    """`cumsum`, with NaN as 0.

    >>> gm.nancumsum(gm.tensor([1, gm.nan, 5])).tolist()
    [1.0, 1.0, 6.0]
    """
    refuse_extras("nancumsum", out, unknown)
    return cumsum(_replaced(x, 0), axis, dtype)


def nancumprod(
    x: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None, **unknown: Never
) -> Tensor:
    """`cumprod`, with NaN as 1.

    >>> gm.nancumprod(gm.tensor([1, gm.nan, 5])).tolist()
    [1.0, 1.0, 5.0]
    """
    refuse_extras("nancumprod", out, unknown)
    return cumprod(_replaced(x, 1), axis, dtype)


def nanmean(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The mean of what is not NaN, or NaN if nothing is left.

    >>> gm.nanmean(gm.tensor([1, gm.nan, 5])).tolist()
    3.0
    """
    refuse_extras("nanmean", out, unknown)
    x = operand(x)
    return mean(x, axis, dtype, None, keepdims, where=_present(x, where))


def _spread(
    function: Callable[..., Tensor],
    x: Tensor,
    axis: Axes | None,
    dtype: Any,
    ddof: float,
    keepdims: bool,
    where: Any,
) -> Tensor:
    present = _present(x, where)
    found = function(x, axis, dtype, None, ddof, keepdims, where=present)
    return masked(found, sum(present, axis, keepdims=keepdims) > ddof, math.nan)


def nanvar(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float = 0,
    **unknown: Never,
) -> Tensor:
    """The variance of what is not NaN, or NaN if no more than `ddof` elements are left.

    >>> gm.nanvar(gm.tensor([1, gm.nan, 5])).tolist()
    4.0
    """
    refuse_extras("nanvar", out, unknown)
    return _spread(var, operand(x), axis, dtype, ddof_of(ddof, correction), keepdims, where)


def nanstd(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float = 0,
    **unknown: Never,
) -> Tensor:
    """The standard deviation of what is not NaN, or NaN if no more than `ddof` elements are left.

    >>> gm.nanstd(gm.tensor([1, gm.nan, 5])).tolist()
    2.0
    """
    refuse_extras("nanstd", out, unknown)
    return _spread(std, operand(x), axis, dtype, ddof_of(ddof, correction), keepdims, where)


def _extreme(
    x: Tensor, axis: Axes | None, keepdims: bool, initial: Any, where: Any, greatest: bool
) -> Tensor:
    if x.dtype not in dtypes.FLOATS:
        return extreme(x, axis, keepdims, initial, where, greatest)
    neutral = -math.inf if greatest else math.inf
    found = extreme(_replaced(x, neutral), axis, keepdims, initial, where, greatest)
    if initial is not None:
        return found
    # What stands for a NaN ties with a real infinity, and must not take part of its gradient.
    infinite = dropped(shared(x, neutral, axes_of(x, axis)), x, axis, keepdims)
    return logic.where(found != neutral, found, masked(infinite, infinite == neutral, math.nan))


def nanmax(
    x: Any,
    axis: Axes | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The greatest element that is not NaN, or NaN if there is none.

    >>> gm.nanmax(gm.tensor([1, gm.nan, 5])).tolist()
    5.0
    """
    refuse_extras("nanmax", out, unknown)
    return _extreme(operand(x), axis, keepdims, initial, where, greatest=True)


def nanmin(
    x: Any,
    axis: Axes | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The least element that is not NaN, or NaN if there is none.

    >>> gm.nanmin(gm.tensor([1, gm.nan, 5])).tolist()
    1.0
    """
    refuse_extras("nanmin", out, unknown)
    return _extreme(operand(x), axis, keepdims, initial, where, greatest=False)


def _arg(function: str, x: Tensor, axis: int | None, keepdims: bool, greatest: bool) -> Tensor:
    found = _extreme(detach(x), axis, True, None, True, greatest)
    require(~isnan(found), message=f"{function} has no answer where every element is NaN")
    return argmax(x == found, axis, keepdims=keepdims)


def nanargmax(
    x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The position of the first greatest element that is not NaN. If there is none, it is an error.

    >>> gm.nanargmax(gm.tensor([1, gm.nan, 5])).tolist()
    2
    """
    refuse_extras("nanargmax", out, unknown)
    return _arg("nanargmax", operand(x), axis, keepdims, greatest=True)


def nanargmin(
    x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The position of the first least element that is not NaN. If there is none, it is an error.

    >>> gm.nanargmin(gm.tensor([1, gm.nan, 5])).tolist()
    0
    """
    refuse_extras("nanargmin", out, unknown)
    return _arg("nanargmin", operand(x), axis, keepdims, greatest=False)


def nanmedian(
    x: Any,
    axis: Axes | None = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """The median of what is not NaN, or NaN if nothing is left.

    >>> gm.nanmedian(gm.tensor([1, gm.nan, 5])).tolist()
    3.0
    """
    refuse_extras("nanmedian", out, unknown)
    return quantiles("nanmedian", x, 0.5, axis, "linear", keepdims)


def nanquantile(
    x: Any,
    q: Any,
    axis: Axes | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """`quantile` of what is not NaN, or NaN if nothing is left.

    >>> gm.nanquantile(gm.tensor([1, gm.nan, 5]), 0.25).tolist()
    2.0
    """
    refuse_extras("nanquantile", out, unknown)
    return quantiles("nanquantile", x, q, axis, method, keepdims)


def nanpercentile(
    x: Any,
    q: Any,
    axis: Axes | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """`nanquantile`, with `q` from 0 to 100.

    >>> gm.nanpercentile(gm.tensor([1, gm.nan, 5]), 25).tolist()
    2.0
    """
    refuse_extras("nanpercentile", out, unknown)
    return quantiles("nanpercentile", x, q, axis, method, keepdims, whole=100)
