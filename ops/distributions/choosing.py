"""Draws that pick from, or reorder, what is given."""

from __future__ import annotations

import math
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.devices import Device, DeviceLike, DTypeLike, dtypes
from gradmaker.ops.creation import ShapeLike, as_shape, asarray
from gradmaker.ops.cumulative import cumsum_op
from gradmaker.ops.distributions.continuous import unit_exponential
from gradmaker.ops.distributions.discrete import integers
from gradmaker.ops.distributions.request import (
    FINITE,
    NOT_NEGATIVE,
    CountRequest,
    Domain,
    common_device,
    is_plain,
    require,
    require_sum_of_one,
    rounding,
)
from gradmaker.ops.elementary import exp
from gradmaker.ops.families import Shape, operand
from gradmaker.ops.indexing import take, take_along_axis
from gradmaker.ops.logic import where
from gradmaker.ops.movement import inverse_order, moveaxis, permute, roll
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.random import as_size, draw_bits
from gradmaker.ops.searching import searchsorted_op
from gradmaker.ops.sorting import sort_op, sort_order, topk

_LOGITS = Domain("finite or -inf", lambda x: x < math.inf, axes=1)


def _by_weight(draw: CountRequest, weights: Tensor) -> Tensor:
    """Positions along the last axis, in proportion to their weights. Each row is summed only once."""
    *batch, length = weights.shape
    batch = [1] * (len(draw.shape) - len(batch)) + batch
    # Put the axes along which draws share a row last, so that those draws are side by side.
    order = tuple(sorted(range(len(batch)), key=lambda axis: batch[axis] == 1))
    repeats = math.prod(n for n, rows in zip(draw.shape, batch) if rows == 1)
    lead = [math.prod(batch)] if weights.ndim > 1 else []
    totals = cumsum_op(weights.reshape((*lead, length)))
    # A fraction below 1 stays below the last total, and a weight of 0 leaves no room before the next one.
    levels = draw.fractions().reshape((*lead, repeats)) * totals[..., -1:]
    found = searchsorted_op(totals, levels, right=True)
    return permute(found.reshape([draw.shape[axis] for axis in order]), axes=inverse_order(order))


def categorical(
    logits: Any,
    axis: int = -1,
    size: ShapeLike | None = None,
    dtype: DTypeLike = dtypes.int64,
    device: DeviceLike | None = None,
    **unknown: Never,
) -> Tensor:
    """Positions along an axis, drawn with the probabilities `softmax(logits, axis)`: never one of `-inf`.

    The other axes of `logits` must broadcast to `size`.

    >>> gm.random.categorical([[0, -gm.inf], [-gm.inf, 5]], size=(3, 2)).tolist()
    [[0, 1], [0, 1], [0, 1]]
    """
    refuse_keywords("categorical", unknown)
    rows = moveaxis(logits, axis, -1)
    if rows.shape[-1] == 0:
        raise ValueError(f"categorical has nothing to draw along axis {axis}, whose length is 0")
    draw = CountRequest("categorical", size, dtype, device, logits=(rows, _LOGITS))
    (logits,) = draw.parameters
    greatest = logits.max(axis=-1, keepdims=True)
    require("categorical", "the greatest logit of each row", greatest, FINITE)
    return draw.result(_by_weight(draw, exp(logits - greatest)))


def _distinct(population: int, count: int, device: Device) -> Tensor:
    """`count` different numbers below `population`, in random order."""
    tries = 2 * count + 64
    if population < 8 * tries:
        return topk(draw_bits((population,), device), count).indices
    # Draw with replacement, and skip repeats. The chance that too few are left is below 2**-130.
    drawn = integers(population, size=tries, device=device)
    order = sort_order(drawn)
    ascending = drawn[order]
    firsts = sort_op(where(ascending == roll(ascending, 1), tries, order))
    return take(drawn, firsts[:count])


def _by_probability(p: Any, population: int, shape: Shape, replace: bool, device: Device) -> Tensor:
    draw = CountRequest(
        "choice", shape if replace else None, None, device, p=(p, NOT_NEGATIVE._replace(axes=1))
    )
    (weights,) = draw.parameters
    require_sum_of_one("choice", "p", weights, rounding(p))
    if replace:
        return _by_weight(draw, weights)
    count = math.prod(shape)
    enough = Domain(f"at least {count} without replacement", lambda found: found >= count)
    require("choice", "the number of probabilities above 0", (weights > 0).sum(), enough)
    # A race of exponential clocks finishes in the order of draws made one after another.
    return topk(weights / unit_exponential(draw, population), count).indices.reshape(shape)


def choice(
    a: Any,
    size: ShapeLike | None = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
    device: DeviceLike | None = None,
    **unknown: Never,
) -> Tensor:
    """Random slices of `a` along an axis, or numbers below it: evenly, or with the probabilities `p`.

    Gradients flow to `a`. The draws are in random order, whatever `shuffle` is.

    >>> sorted(gm.random.choice([10, 20, 30], 2, replace=False, p=[0.5, 0, 0.5]).tolist())
    [10, 30]
    """
    refuse_keywords("choice", unknown)
    device, shape = common_device("choice", [a, p], device), as_size(size)
    items = None if isinstance(a, int | np.integer) else asarray(a, device=device)
    population = as_shape(a)[0] if items is None else _length("choice", items, axis)
    count = math.prod(shape)
    if count > population and not (replace and population):
        how = "" if replace else " without replacement"
        raise ValueError(f"choice cannot draw {count} from {population}{how}")
    if p is not None:
        p = p if is_plain(p) else operand(p)
        if (found := np.shape(p) if is_plain(p) else p.shape) != (population,):
            raise ValueError(
                f"choice needs one probability for each of {population} items, got shape {found}"
            )
        picks = _by_probability(p, population, shape, replace, device)
    elif replace:
        picks = integers(population or 1, size=shape, device=device)
    else:
        picks = _distinct(population, count, device).reshape(shape)
    return picks if items is None else take(items, picks, axis)


def _length(name: str, x: Tensor, axis: int) -> int:
    if x.ndim == 0:
        raise ValueError(f"{name} needs a tensor with an axis, or a Python int; got shape ()")
    return x.shape[normalize_axis_index(axis, x.ndim)]


def permutation(x: Any, axis: int = 0, device: DeviceLike | None = None, **unknown: Never) -> Tensor:
    """The numbers below `x` in random order, or the slices of a tensor along an axis.

    >>> sorted(gm.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    refuse_keywords("permutation", unknown)
    if isinstance(x, int | np.integer):
        return sort_order(draw_bits(as_shape(x), device))
    x = asarray(x, device=device)
    return take(x, permutation(_length("permutation", x, axis), device=x.device), axis)


def shuffle(x: Tensor, axis: int = 0, **unknown: Never) -> None:
    """Put the slices of a tensor along an axis in random order, in place.

    >>> x = gm.arange(4)
    >>> gm.random.shuffle(x)
    >>> sorted(x.tolist())
    [0, 1, 2, 3]
    """
    refuse_keywords("shuffle", unknown)
    if not isinstance(x, Tensor):
        raise TypeError(f"shuffle changes a tensor in place, not a {type(x).__name__}; use permutation")
    x[...] = permutation(x, axis)


def permuted(x: Any, *, axis: int | None = None, **unknown: Never) -> Tensor:
    """A copy of `x` with each line along an axis in a random order of its own, or with all elements mixed.

    >>> gm.random.permuted([[1, 1], [2, 2]], axis=1).tolist()
    [[1, 1], [2, 2]]
    """
    refuse_keywords("permuted", unknown)
    x = operand(x)
    if axis is None:
        return permutation(x.reshape(-1)).reshape(x.shape)
    rows = moveaxis(x, axis, -1)
    return moveaxis(take_along_axis(rows, sort_order(draw_bits(rows.shape, x.device))), -1, axis)
