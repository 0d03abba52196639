"""Averages, ranges and correlations."""

from __future__ import annotations

from typing import Any, Never

from numpy.lib.array_utils import normalize_axis_tuple

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import without_autocast
from gradmaker.devices import DTypeLike, device_of, dtypes
from gradmaker.ops.arithmetic import clip, conj, maximum
from gradmaker.ops.axes import converted, inexact, refuse_extras, widened
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.checks import require
from gradmaker.ops.creation import full, full_like
from gradmaker.ops.families import operand
from gradmaker.ops.movement import Axes, broadcast, concat, moveaxis, squeeze
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import deviations
from gradmaker.ops.reduction import max, mean, min, std, sum
from gradmaker.ops.searching.bisection import beside, together

__all__ = ["average", "corrcoef", "cov", "ptp"]


def ptp(
    x: Any, axis: Axes | None = None, out: None = None, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The greatest element less the least, over some axes, by default all.

    >>> gm.ptp(gm.tensor([4, 9, 2])).item()
    7
    """
    refuse_extras("ptp", out, unknown)
    x = operand(x)
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def _spread_over(weights: Tensor, x: Tensor, axis: Axes | None) -> Tensor:
    """Weights for the axes `axis` of `x`, repeated along the others."""
    axes = () if axis is None else normalize_axis_tuple(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError(
            f"average needs weights of shape {x.shape}, or that of axis={axis}; got {weights.shape}"
        )
    padded = weights.reshape(weights.shape + (1,) * (x.ndim - len(axes)))
    return broadcast(moveaxis(padded, range(len(axes)), axes), shape=x.shape)


def average(
    x: Any,
    axis: Axes | None = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
    **unknown: Never,
) -> Any:
    """The weighted mean over some axes, and if `returned`, the sum of the weights.

    Weights that sum to zero give NaN or an infinity, where NumPy raises an error.

    >>> gm.average(gm.tensor([1, 5]), weights=[3, 1]).item()
    2.0
    """
    refuse_keywords("average", unknown)
    x = operand(x)
    if weights is None:
        found = mean(x, axis, keepdims=keepdims)
        return (found, full_like(found, x.size / (found.size or 1))) if returned else found
    dtype, x, weights = widened(x, weights if hasattr(weights, "dtype") else beside(weights, inexact(x)))
    weights = weights if weights.shape == x.shape else _spread_over(weights, x, axis)
    total = sum(weights, axis, keepdims=keepdims)
    found = astype(sum(x * weights, axis, keepdims=keepdims) / total, dtype)
    return (found, astype(total, dtype)) if returned else found


def _variables(function: str, x: Any, y: Any, rowvar: bool, dtype: DTypeLike | None) -> Tensor:
    """A row for each variable, and a column for each observation."""
    rows = []
    for part in [operand(x)] if y is None else together(x, y):
        if part.ndim > 2:
            raise ValueError(f"{function} takes vectors and matrices, got shape {part.shape}")
        rows.append(part.reshape(1, part.size) if part.ndim < 2 else part if rowvar else part.T)
    if rows[0].shape[1] != rows[-1].shape[1]:
        counts = " and ".join(str(part.shape[1]) for part in rows)
        raise ValueError(f"{function} needs as many observations of every variable, got {counts}")
    return converted(rows[0] if y is None else concat(rows), dtype)


def _weights(name: str, given: Any, rows: Tensor) -> Tensor:
    """A real weight for each observation, by default 1."""
    ones = full(rows.shape[1], 1, dtypes.real_dtype(rows.dtype), device_of(rows).runner)
    if given is None:
        return ones
    weights = astype(beside(given, ones), ones.dtype)
    if weights.shape != ones.shape:
        raise ValueError(f"cov needs {name} of shape {ones.shape}, one an observation; got {weights.shape}")
    require(~(weights < 0), message=f"cov needs {name} that are not negative")
    return weights


@without_autocast()
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The covariances of the rows of `m` and `y`, or of their columns. By default it divides by n - 1.

    `fweights` say how often each observation was made, and `aweights` how much it is trusted.

    >>> gm.cov(gm.tensor([[0, 1, 2], [4, 2, 0]])).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    result, rows = widened(_variables("cov", m, y, rowvar, dtype))
    ddof = int(not bias) if ddof is None else ddof
    centred = deviations(rows, None, (1,))
    if fweights is None and aweights is None:
        weighted = centred / float(rows.shape[1] - ddof if rows.shape[1] > ddof else 0)
    else:
        trust = _weights("aweights", aweights, rows)
        weights = _weights("fweights", fweights, rows) * trust
        shares = weights / sum(weights)
        centred = centred - sum(centred * shares, 1, keepdims=True)
        weighted = centred * (weights / maximum(sum(weights) - ddof * sum(shares * trust), 0))
    return astype(squeeze(centred @ conj(weighted).T), result)


@without_autocast()
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Tensor:
    """Pearson's correlations of the rows of `x` and `y`, or of their columns.

    >>> gm.corrcoef(gm.tensor([0, 2]), gm.tensor([5, 1])).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    result, rows = widened(_variables("corrcoef", x, y, rowvar, dtype))
    scores = deviations(rows, None, (1,)) / std(rows, 1, keepdims=True)
    found = squeeze(scores @ conj(scores).T) / float(rows.shape[1])
    if result in dtypes.FLOATS:  # what lies beyond 1 is rounding error, which must not cut off the gradient
        found = found + detach(clip(found, -1, 1) - found)
    return astype(found, result)
