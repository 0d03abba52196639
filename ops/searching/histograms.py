"""Counting elements into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, TraceError
from gradmaker.devices import dtypes
from gradmaker.ops.axes import accumulating, inexact
from gradmaker.ops.casting import astype
from gradmaker.ops.checks import require
from gradmaker.ops.creation import full_like, positions
from gradmaker.ops.families import operand
from gradmaker.ops.gathering import scatter_add
from gradmaker.ops.logic import isfinite, where
from gradmaker.ops.recurrences import doubled
from gradmaker.ops.reduction import max, min, sum
from gradmaker.ops.searching.bisection import beside, searchsorted
from gradmaker.ops.searching.places import integers, on_host


def _totals(function: str, slots: Tensor, weights: Any, length: int) -> Tensor:
    """For each slot below `length`, how many elements name it, or the sum of their weights."""
    weights = full_like(slots, 1) if weights is None else operand(weights)
    if weights.shape != slots.shape:
        raise ValueError(f"{function} needs weights of the data's shape {slots.shape}, got {weights.shape}")
    # Weights are added one by one, so in single precision a large total would stall.
    wide = doubled(weights.dtype) if weights.dtype in dtypes.INEXACT else None
    totals = scatter_add(
        accumulating(weights, wide).reshape(slots.size), slots.reshape(slots.size), shape=(length,)
    )
    return astype(totals, weights.dtype) if weights.dtype in dtypes.INEXACT else totals


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of the weights of each.

    Under `gm.jit` and `gm.vmap`, `minlength` must be given and be above every element.

    >>> gm.bincount(gm.tensor([0, 2, 2]), gm.tensor([0.5, 1.0, 2.0])).tolist()
    [0.5, 0.0, 3.0]
    """
    x, length = integers(x, "bincount"), operator.index(minlength)
    if x.ndim != 1 or length < 0:
        raise ValueError(f"bincount needs a vector and a minlength from 0, got shape {x.shape} and {length}")
    require(x >= 0, message="bincount cannot count negative numbers")
    try:
        length = int(on_host(x, "bincount without minlength=").max(initial=length - 1)) + 1
    except TraceError:
        if not length:
            raise
        require(x < length, message=f"a traced bincount needs minlength={length} to be above every element")
    return _totals("bincount", x, None if weights is None else inexact(operand(weights)), length)


def _even_edges(x: Tensor, count: int, range: Any) -> Tensor:
    """The edges of `count` equal bins, in double precision."""
    if count < 1:
        raise ValueError(f"histogram needs at least one bin, got {count}")
    x = astype(x, dtypes.float64)
    if range is None:
        range = (min(x), max(x)) if x.size else (0, 1)
    low, high = (astype(beside(end, x), dtypes.float64) for end in range)
    require(isfinite(high - low) & (low <= high), message="histogram needs a finite range, from low to high")
    low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
    steps = positions(count + 1, x)
    return where(steps == count, high, steps * ((high - low) / count) + low)


def histogram(
    x: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    """The count, or the sum of the weights, in each bin; and the edges. The last bin includes both its own.

    `bins` is a number of equal bins, their edges, or one of NumPy's rules, which cannot be traced.

    >>> [part.tolist() for part in gm.histogram(gm.tensor([0.0, 0.5, 2.0]), 2)]
    [[2, 1], [0.0, 1.0, 2.0]]
    """
    x = operand(x)
    if x.dtype in dtypes.COMPLEXES:
        raise TypeError(f"histogram does not take {x.dtype}; pass the real part or abs(x)")
    if isinstance(bins, str):
        bins = len(np.histogram_bin_edges(on_host(x, f"histogram with bins={bins!r}"), bins, range)) - 1
    if isinstance(bins, int | np.integer):
        edges = _even_edges(x, int(bins), range)
        shown = astype(edges, inexact(x).dtype)
        edges = shown if x.dtype in dtypes.FLOATS else edges
    else:
        shown = edges = astype(found := beside(bins, x), found.dtype, copy=True)
        if edges.ndim != 1 or edges.size == 0:
            raise ValueError(
                f"histogram needs a number of bins or a vector of edges, got shape {edges.shape}"
            )
        require(edges[1:] >= edges[:-1], message="histogram needs edges that rise")
    slots = searchsorted(edges, x, "right") - (x == edges[-1])
    totals = _totals("histogram", slots, weights, edges.size + 1)[1:-1]
    if density:
        totals = astype(totals, inexact(shown).dtype) if totals.dtype not in dtypes.INEXACT else totals
        totals = totals / sum(totals) / (shown[1:] - shown[:-1])
    return totals, shown
