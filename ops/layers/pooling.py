"""The greatest element or the mean of each window, for windows of one size or for a given number of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, zero_maker
from gradmaker.devices import dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import maximum, minimum
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import positions
from gradmaker.ops.families import COMPILE_FROM, Promoting, Shape, filled, layer
from gradmaker.ops.gathering import gather
from gradmaker.ops.indexing import take
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Axes, reshape_op
from gradmaker.ops.reducers import first_hit, is_extreme, kept, max_op, mean_op, min_op, sum_op
from gradmaker.ops.scripts import scripted
from gradmaker.ops.sliding import (
    Margins,
    by_position,
    channels_last,
    even_margins,
    for_each_rank,
    images,
    overlap_add,
    padded_shape,
    per_axis,
    windows,
    with_margins,
    without_margins,
)

Sizes = int | Sequence[int | None] | None
"""The lengths of a result. None stands for that of the input."""

_greatest = Promoting(accepts=dtypes.REAL_NUMBERS, batch=batching.leading)
averaging = replace(layer, batch=batching.leading)
"""Composites that mix the elements along the last axes, in floats."""


def _last(rank: int, x: Tensor) -> Shape:
    return tuple(range(x.ndim - rank, x.ndim))


def _candidates(x: Tensor, padding: Margins, **window: Shape) -> Tensor:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return windows(with_margins(channels_last(x, len(padding)), padding, lowest), **window)


@scripted(_greatest, COMPILE_FROM // 4)
def max_pool(x: Tensor, *, size: Shape, stride: Shape, padding: Margins, dilation: Shape) -> Tensor:
    """The greatest element of each window."""
    seen = _candidates(x, padding, size=size, stride=stride, dilation=dilation)
    return max_op(seen, axis=_last(len(size), seen), keepdims=False)


def _hits(x: Tensor, out: Tensor, padding: Margins, **window: Shape) -> Tensor:
    """Where in each window its greatest element is."""
    seen, rank = _candidates(x, padding, **window), len(padding)
    hits = is_extreme(seen, kept(out, seen.shape, _last(rank, seen)))
    if any(map(any, padding)):  # which must not win in a window that is all -inf
        hits = hits & windows(with_margins(filled(x.shape[-rank:], 1, hits), padding), **window)
    return hits


def _first_hits(x: Tensor, out: Tensor, padding: Margins, **window: Shape) -> Tensor:
    hits = _hits(x, channels_last(out, len(padding)), padding, **window)
    ranks, first = first_hit(hits, _last(len(padding), hits))
    return ranks == first


@max_pool.grad_maker
def max_pool_grad(grad: Tensor, x: Tensor, out: Tensor, **attrs: Any) -> Tensor:
    return to_greatest(grad, x, out, **attrs)


@scripted(_greatest, COMPILE_FROM // 4)
def to_greatest(
    grad: Tensor,
    x: Tensor,
    greatest: Tensor,
    *,
    size: Shape,
    stride: Shape,
    padding: Margins,
    dilation: Shape,
) -> Tensor:
    """`grad`, added where each window of `x` first has its greatest. As an op, it compiles in `vmap`."""
    is_first = _first_hits(x, greatest, padding, size=size, stride=stride, dilation=dilation)
    grad = kept(channels_last(grad, len(size)), is_first.shape, _last(len(size), is_first))
    shape = padded_shape(x.shape, padding)
    spread = overlap_add(where(is_first, grad, 0), shape=shape, stride=stride, dilation=dilation)
    return without_margins(spread, padding)


@to_greatest.grad_maker
def to_greatest_grad(outer: Tensor, x: Tensor, greatest: Tensor, *, padding: Margins, **window: Shape) -> Any:
    picked = where(
        _first_hits(x, greatest, padding, **window), windows(with_margins(outer, padding), **window), 0
    )
    return sum_op(picked, axis=_last(len(padding), picked), keepdims=False), None, None


@scripted(_greatest, COMPILE_FROM // 4)
def max_pool_indices(x: Tensor, *, size: Shape, stride: Shape, padding: Margins, dilation: Shape) -> Tensor:
    """Where the first greatest element of each window is, counting the positions as if they were flat."""
    window, lengths = {"size": size, "stride": stride, "dilation": dilation}, x.shape[-len(size) :]
    hits = _hits(x, max_pool(x, padding=padding, **window), padding, **window)
    places = windows(with_margins(positions(math.prod(lengths), x).reshape(lengths), padding), **window)
    first = min_op(where(hits, places, math.prod(lengths)), axis=_last(len(size), hits), keepdims=False)
    return astype(first, dtypes.int64)


max_pool_indices.grad_maker(zero_maker)


@scripted(averaging, COMPILE_FROM // 4)
def avg_pool(
    x: Tensor, *, size: Shape, stride: Shape, padding: Margins, counted: Margins, divisor: int | None
) -> Tensor:
    """The sum of each window over `divisor`, or else over its number of elements in the margins `counted`."""
    rank = len(size)
    seen = windows(with_margins(x, padding), size=size, stride=stride, dilation=(1,) * rank)
    total = sum_op(seen, axis=_last(rank, seen), keepdims=False)
    if divisor or counted == padding:
        return total / (divisor or math.prod(size))
    counts: Any = 1
    for i, (n, k, s) in enumerate(zip(x.shape[-rank:], size, stride)):
        start = positions(total.shape[i - rank], x, rank - 1 - i) * s - padding[i][0]
        counts = counts * (minimum(start + k, n + counted[i][1]) - maximum(start, -counted[i][0]))
    return total / astype(counts, x.dtype)


def _geometry(
    x: Tensor,
    rank: int,
    kernel_size: Axes,
    stride: Axes | None,
    padding: Axes,
    dilation: Shape,
    ceil_mode: bool,
) -> dict[str, Any]:
    size = per_axis(kernel_size, rank, "kernel_size")
    stride = per_axis(size if stride is None else stride, rank, "stride")
    margins = even_margins(padding, rank)
    if any(2 * margin > k for (margin, _), k in zip(margins, size)):
        raise ValueError(f"padding {padding} is more than half of the window {size}")

    def widened(n: int, k: int, s: int, margin: tuple[int, int], d: int) -> tuple[int, int]:
        """With room for one more window, if that starts before the far margin."""
        slack = n + sum(margin) - d * (k - 1) - 1
        more = -slack % s
        return margin[0], margin[1] + more * (slack + more < n + margin[0])

    if ceil_mode:
        margins = tuple(map(widened, x.shape[-rank:], size, stride, margins, dilation))
    return {"size": size, "stride": stride, "padding": margins}


def _max_pool(
    rank: int,
    x: Any,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest element of each window. Of equal elements, the first gets the whole gradient.

    With `return_indices`, also where each is among its channel's positions, counted as if flat.

    >>> F.max_pool2d(gm.tensor([[[1, 2, 5, 0], [4, 3, 0, 0]]]), 2).tolist()
    [[[4, 5]]]
    """
    x, dilation = images(x, rank, f"max_pool{rank}d"), per_axis(dilation, rank, "dilation")
    attrs = _geometry(x, rank, kernel_size, stride, padding, dilation, ceil_mode) | {"dilation": dilation}
    return (max_pool(x, **attrs), max_pool_indices(x, **attrs)) if return_indices else max_pool(x, **attrs)


def _avg_pool(
    rank: int,
    x: Any,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, in which padding counts as zeros unless `count_include_pad` is off.

    >>> F.avg_pool2d(gm.tensor([[[1, 2, 5, 0], [4, 3, 0, 0]]]), 2).tolist()
    [[[2.5, 1.25]]]
    """
    x = images(x, rank, f"avg_pool{rank}d")
    if divisor_override == 0:
        raise ValueError("divisor_override cannot be 0; pass None for the mean, or 1 for the sum")
    attrs = _geometry(x, rank, kernel_size, stride, padding, (1,) * rank, ceil_mode)
    counted = even_margins(padding if count_include_pad else 0, rank)
    return avg_pool(x, counted=counted, divisor=divisor_override, **attrs)


def _bins(length: int, count: int, beside: Tensor) -> tuple[Tensor, Tensor]:
    """An axis shared among windows: a row of positions for each, filled up with its last, and its length."""
    which = astype(positions(count, beside, 1), dtypes.int64)
    start, stop = which * length // count, ((which + 1) * length + count - 1) // count
    longest = (length + 2 * count - 1 - math.gcd(length, count)) // count
    return minimum(start + positions(longest, beside), stop - 1), stop - start


@scripted(averaging, COMPILE_FROM // 4)
def adaptive_avg_pool(x: Tensor, *, shape: Shape) -> Tensor:
    """The means of windows that share the last axes among the positions of `shape`."""
    rank = len(shape)
    if not any(n % m for n, m in zip(x.shape[-rank:], shape)):
        split = [k for n, m in zip(x.shape[-rank:], shape) for k in (m, n // m)]
        within = tuple(range(x.ndim - rank + 1, x.ndim + rank, 2))
        return mean_op(x.reshape((*x.shape[:-rank], *split)), axis=within, keepdims=False)

    def resize(x: Tensor, axis: int) -> Tensor:
        (places, lengths), after = _bins(x.shape[axis], shape[axis], x), (1,) * (x.ndim - 1 - axis)
        is_new = (positions(places.shape[1], x) < lengths).reshape(places.shape + after)
        total = sum_op(where(is_new, take(x, places, axis), 0), axis=(axis + 1,), keepdims=False)
        return total / astype(lengths, x.dtype).reshape((shape[axis], *after))

    return by_position(x, rank, resize)


def _output_shape(x: Tensor, rank: int, output_size: Sizes) -> Shape:
    given: list[Any] = list(output_size) if np.iterable(output_size) else [output_size] * rank
    if len(given) != rank:
        raise ValueError(f"output_size must be one length, or {rank} of them; got {output_size!r}")
    return per_axis([n if m is None else m for n, m in zip(x.shape[-rank:], given)], rank, "output_size")


def _adaptive_avg_pool(rank: int, x: Any, output_size: Sizes) -> Tensor:
    """The means of `output_size` windows, which cover the positions as evenly as they can.

    >>> F.adaptive_avg_pool1d([[1.0, 2.0, 6.0]], 2).tolist()
    [[1.5, 4.0]]
    """
    x = images(x, rank, f"adaptive_avg_pool{rank}d")
    return adaptive_avg_pool(x, shape=_output_shape(x, rank, output_size))


def _gathered_bins(x: Tensor, shape: Shape) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """A row of flat positions for each window, the elements there, and how to pool each such row whole."""
    rank = len(shape)
    places: Any = 0
    for i, (length, count) in enumerate(zip(x.shape[-rank:], shape)):
        bins, between = _bins(length, count, x)[0], (1,) * (rank - 1)
        places = places * length + bins.reshape((count, *between, bins.shape[1], *between[i:]))
    places = places.reshape((math.prod(shape), -1))
    seen = take(x.reshape((*x.shape[:-rank], math.prod(x.shape[-rank:]))), places, -1)
    size = places.shape[1:]
    return places, seen, {"size": size, "stride": size, "padding": ((0, 0),), "dilation": (1,)}


@scripted(_greatest, COMPILE_FROM // 4)
def adaptive_max_pool(x: Tensor, *, shape: Shape) -> Tensor:
    """The greatest elements of windows that share the last axes among the positions of `shape`."""
    _, seen, attrs = _gathered_bins(x, shape)
    return reshape_op(max_pool(seen, **attrs), shape=x.shape[: -len(shape)] + shape)


def _adaptive_max_pool(rank: int, x: Any, output_size: Sizes, return_indices: bool = False) -> Any:
    """The greatest elements of `output_size` windows, which cover the positions as evenly as they can.

    >>> [part.tolist() for part in F.adaptive_max_pool1d([[1, 2, 6]], 2, return_indices=True)]
    [[[2, 6]], [[1, 2]]]
    """
    x = images(x, rank, f"adaptive_max_pool{rank}d")
    lengths, shape = x.shape[-rank:], _output_shape(x, rank, output_size)
    if not any(n % m for n, m in zip(lengths, shape)):
        return _max_pool(rank, x, [n // m for n, m in zip(lengths, shape)], return_indices=return_indices)
    out = adaptive_max_pool(x, shape=shape)
    if not return_indices:
        return out
    places, seen, attrs = _gathered_bins(x, shape)
    chosen = gather(places, positions(len(places), x, 1), max_pool_indices(seen, **attrs))
    return out, reshape_op(chosen, shape=out.shape)


max_pool1d, max_pool2d, max_pool3d = for_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(_avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(_adaptive_max_pool)
