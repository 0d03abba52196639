"""The ops behind `reduction.py`, which combine the elements along some axes."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, composite, primitive, zero_maker
from gradmaker.devices import Array, DType, dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import abs, conjugated, divide, log, maximum, sign
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import positions
from gradmaker.ops.elementary import exp, sqrt
from gradmaker.ops.families import (
    COMPILE_FROM,
    Shape,
    count_along,
    filled,
    layer,
    ordered_reduction,
    real_layer,
    reduced,
    reduction,
)
from gradmaker.ops.logic import isinf, times, where
from gradmaker.ops.movement import broadcast, reshape_op
from gradmaker.ops.scripts import MOST_ELEMENTS, scripted, scripted_maker


def kept(result: Tensor, shape: Shape, axis: Shape) -> Tensor:
    """The result of reducing `shape`, with the reduced axes present, so that it broadcasts against it."""
    if result.ndim == len(shape):
        return result
    return result.reshape([1 if i in axis else n for i, n in enumerate(shape)])


def has_short_rows(x: Array, axis: Shape) -> bool:
    """Whether to work column by column, because NumPy spends longer starting a row than finishing it."""
    if x.size < 1024 or axis != (x.ndim - 1,) or type(x) is not np.ndarray:
        return False
    length: int = x.shape[-1]
    return 2 <= length <= 12 and x.size >= 128 * length**2


def by_columns(combine: Any, x: Array, keepdims: bool) -> Array:
    """The reduction of the last axis by a ufunc."""
    out = combine(x[..., 0], x[..., 1])
    for column in range(2, x.shape[-1]):
        combine(out, x[..., column], out=out)
    return out[..., None] if keepdims else out


@lru_cache(1024)
def _reduced_first(shape: Shape, axis: Shape, keepdims: bool) -> tuple[Shape, int, Shape]:
    others = [i for i in range(len(shape)) if i not in axis]
    lengths = [1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis]
    return (*axis, *others), count_along(shape, axis), tuple(lengths)


def on_host(combine: Any, x: Array, axis: Shape, keepdims: bool) -> Array:
    """The reduction of a NumPy array by a ufunc. Short rows, as in pooling, are first made long."""
    if 128 <= x.size <= MOST_ELEMENTS and x.shape[-1] <= 4 and x.ndim - 1 in axis:
        order, count, shape = _reduced_first(x.shape, axis, keepdims)
        if count <= 16:
            return combine.reduce(x.transpose(order).copy().reshape(count, -1), 0, x.dtype).reshape(shape)
    return combine.reduce(x, axis, x.dtype, None, keepdims)


def has_long_rows(x: Array, axis: Shape) -> bool:
    """Whether `by_dot_products` is the quicker way to sum."""
    is_large = type(x) is np.ndarray and x.size >= 1 << 15 and x.dtype.char in "fd" and x.flags.c_contiguous
    return (
        is_large and axis == tuple(range(x.ndim - (len(axis) or 1), x.ndim)) and not has_short_rows(x, axis)
    )


def by_dot_products(x: Array, axis: Shape, keepdims: bool, squared: bool = False) -> Array:
    """The sum of `x` or its squares. BLAS adds whole vectors, so a block rounds as a short sum would."""
    rows, ones = x.reshape(-1, count_along(x.shape, axis)), np.ones(1024, x.dtype)
    head = rows[:, : rows.shape[1] % 1024]
    total = np.vecdot(head, head if squared else ones[: head.shape[1]])
    if head.size < x.size:
        blocks = rows[:, head.shape[1] :].reshape(len(rows), -1, 1024)
        total += np.vecdot(blocks, blocks if squared else ones).sum(1)
    return total.reshape(reduced(x, axis=axis, keepdims=keepdims)[0])


@primitive(reduction, name="sum")
def sum_op(xp: Any, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """The sum over some axes, in the dtype of `x`."""
    if type(x) is np.ndarray and x.size < 1024:
        return on_host(np.add, x, axis, keepdims)
    if has_short_rows(x, axis):
        return by_columns(xp.add, x, keepdims)
    if has_long_rows(x, axis):
        return by_dot_products(x, axis, keepdims)
    # NumPy adds pairwise only along contiguous memory; along other axes, a long float32 sum would stall.
    is_long = x.size > 1 << 14 and math.prod(x.shape[i] for i in axis if x.strides[i] != x.itemsize) > 1 << 14
    if is_long and x.dtype == dtypes.float32:
        return x.sum(axis, dtypes.float64, None, keepdims).astype(x.dtype)
    is_narrow = (
        type(x) is np.ndarray and x.dtype.char in "fd" and x.flags.c_contiguous and 1 < x.shape[-1] < 64
    )
    if (
        is_narrow and axis and x.ndim - 1 not in axis and x.ndim < 52
    ):  # `sum` would pay for a call on each row
        total = np.einsum(x, range(x.ndim), [i for i in range(x.ndim) if i not in axis])
        return total.reshape(reduced(x, axis=axis, keepdims=keepdims)[0])
    return x.sum(axis, x.dtype, None, keepdims)


@sum_op.grad_maker
def sum_grad(grad: Tensor, x_shape: Shape, *, axis: Shape) -> Tensor:
    return broadcast(kept(grad, x_shape, axis), shape=x_shape)


def _extreme_rule(x: Array, *, axis: Shape, keepdims: bool) -> tuple[Shape, DType]:
    if any(x.shape[i] == 0 for i in axis):
        raise ValueError("an axis of length 0 has no greatest or least element")
    return reduced(x, axis=axis, keepdims=keepdims)


def _extreme(pick: Any, x: Array, axis: Shape, keepdims: bool) -> Array:
    return by_columns(pick, x, keepdims) if has_short_rows(x, axis) else on_host(pick, x, axis, keepdims)


@primitive(ordered_reduction, _extreme_rule, name="max")
def max_op(xp: Any, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """The greatest element over some axes."""
    return _extreme(xp.maximum, x, axis, keepdims) if xp is np else x.max(axis=axis, keepdims=keepdims)


@primitive(ordered_reduction, _extreme_rule, name="min")
def min_op(xp: Any, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """The least element over some axes."""
    return _extreme(xp.minimum, x, axis, keepdims) if xp is np else x.min(axis=axis, keepdims=keepdims)


def is_extreme(x: Tensor, extreme: Tensor) -> Tensor:
    """Where `x` is its extreme, which is NaN if any element is."""
    return (x == extreme) | (x != x)


@max_op.grad_maker
@min_op.grad_maker
def extremum_grad(grad: Tensor, x: Tensor, out: Tensor, *, axis: Shape) -> Tensor:
    hits = is_extreme(x, kept(out, x.shape, axis))
    ties = sum_op(astype(hits, grad.dtype), axis=axis, keepdims=True)
    return where(hits, kept(grad, x.shape, axis) / ties, 0)


def first_hit(hits: Tensor, axis: Shape) -> tuple[Tensor, Tensor]:
    """Each hit's place along `axis`, counted as if flat, and more for a miss; and the least of these."""
    count = count_along(hits.shape, axis)
    places = positions(count, hits).reshape([n if i in axis else 1 for i, n in enumerate(hits.shape)])
    ranks = where(hits, places, count)
    return ranks, min_op(ranks, axis=axis, keepdims=True)


@composite(ordered_reduction)
def arg_extreme(x: Tensor, *, axis: int, greatest: bool) -> Tensor:
    """The position of the first greatest or least element along an axis, which is kept with length 1."""
    extreme = (max_op if greatest else min_op)(x, axis=(axis,), keepdims=True)
    _, first = first_hit(is_extreme(x, extreme), (axis,))
    return astype(first, dtypes.int64)


@arg_extreme.small_kernel  # one pass, where the decomposition takes five
def _arg_extreme_kernel(xp: Any, x: Array, *, axis: int, greatest: bool) -> Array:
    return (xp.argmax if greatest else xp.argmin)(x, axis, keepdims=True)


arg_extreme.grad_maker(zero_maker)


@composite(layer, name="mean")
def mean_op(x: Tensor, *, axis: Shape, keepdims: bool) -> Tensor:
    """The mean over some axes."""
    return sum_op(x, axis=axis, keepdims=keepdims) / float(count_along(x.shape, axis))


sum_op.reduces = max_op.reduces = min_op.reduces = mean_op.reduces = True
arg_extreme.batch = mean_op.batch = batching.along_axis


@mean_op.grad_maker
def mean_grad(grad: Tensor, x_shape: Shape, *, axis: Shape) -> Tensor:
    return sum_grad(grad / float(count_along(x_shape, axis)), x_shape, axis=axis)


def count_of(x: Tensor, mask: Tensor | None, axis: Shape) -> Any:
    """How many elements of each line a mask of its shape selects: one float, or a tensor of them."""
    if mask is None:
        return float(count_along(x.shape, axis))
    return astype(sum_op(astype(mask, dtypes.int64), axis=axis, keepdims=True), dtypes.real_dtype(x.dtype))


def masked(x: Tensor, mask: Tensor | None, neutral: Any = 0) -> Tensor:
    """`x` where there is no mask or it holds, and `neutral` elsewhere."""
    return x if mask is None else where(mask, x, filled((), neutral, x))


_masked_layer = replace(layer, keeps=(1,))


@composite(_masked_layer)
def masked_mean(x: Tensor, mask: Tensor, *, axis: Shape) -> Tensor:
    """The mean of the selected elements over some axes, which are kept with length 1."""
    return divide(sum_op(masked(x, mask), axis=axis, keepdims=True), count_of(x, mask, axis))


def deviations(x: Tensor, mask: Tensor | None, axis: Shape) -> Tensor:
    """`x` less its mean. A second pass removes that mean's rounding error, so equal elements give zeros."""
    count = count_of(x, mask, axis)
    rough = masked(x - sum_op(masked(detach(x) / count, mask), axis=axis, keepdims=True), mask)
    # Unlike a division, scaling by a power of two is exact; it keeps the sum from overflowing.
    shrink = 0.5 ** count_along(x.shape, axis).bit_length()
    return masked(rough - sum_op(rough * shrink, axis=axis, keepdims=True) / (count * shrink), mask)


def _divisor(count: Any, ddof: float) -> Any:
    return max(count - ddof, 0.0) if type(count) is float else maximum(count - ddof, 0)


@composite(_masked_layer, COMPILE_FROM)
def spread(x: Tensor, mask: Tensor | None, *, axis: Shape, keepdims: bool, ddof: float, root: bool) -> Tensor:
    """The variance, or its root, of the selected elements over some axes."""
    count, sizes = count_of(x, mask, axis), abs(deviations(x, mask, axis))
    # Squares are taken of numbers up to 1, so that only the result can overflow or underflow.
    scale = peak(sizes, axis)
    ratios = sizes / where(scale == 0, 1, scale)
    scaled = sum_op(ratios * ratios, axis=axis, keepdims=True) / _divisor(count, ddof)
    out = scale * sqrt(scaled) if root else scale * scaled * scale
    return reshape_op(out, shape=reduced(x, axis=axis, keepdims=keepdims)[0])


@spread.small_kernel  # inputs that need no scaling take a third of the time
def _spread_kernel(
    xp: Any, x: Array, mask: Array | None, *, axis: Shape, keepdims: bool, ddof: float, root: bool
) -> Array:
    count, total = count_of(x, None, axis), sum_op.kernel
    if xp is np and mask is None and x.dtype.kind == "f" and count > max(ddof, 0):
        with suppress(FloatingPointError), np.errstate(all="raise"):
            centred = x - total(xp, x, axis=axis, keepdims=True) / count
            centred = centred - total(xp, centred, axis=axis, keepdims=True) / count
            variance = total(xp, centred * centred, axis=axis, keepdims=keepdims) / (count - ddof)
            return np.sqrt(variance) if root else variance
    return spread.function(x, mask, axis=axis, keepdims=keepdims, ddof=ddof, root=root)


@spread.grad_maker
def spread_grad(
    grad: Tensor, x: Tensor, mask: Tensor | None, out: Tensor, *, axis: Shape, ddof: float, root: bool
) -> Any:
    return _spread_pullback(grad, x, mask, out, axis=axis, ddof=ddof, root=root), None


@scripted_maker
def _spread_pullback(
    grad: Tensor, x: Tensor, mask: Tensor | None, out: Tensor, *, axis: Shape, ddof: float, root: bool
) -> Tensor:
    grad, out = kept(grad, x.shape, axis), kept(out, x.shape, axis)
    slopes = conjugated(deviations(x, mask, axis))
    divisor = _divisor(count_of(x, mask, axis), ddof)
    slopes = slopes / where(out == 0, math.inf, out) / divisor if root else slopes / (divisor / 2)
    return masked(times(grad, slopes), mask)


def peak(x: Tensor, axis: Shape) -> Tensor:
    """What to subtract from `x` so that `exp` cannot overflow: its maximum, where that is finite."""
    if x.size == 0:
        return filled((), 0, x)
    greatest = max_op(detach(x), axis=axis, keepdims=True)
    return where(isinf(greatest), 0, greatest)


def shared(x: Tensor, infinity: float, axis: Shape) -> Tensor:
    """`infinity` for each line that has it, as the mean of those elements, which so share its gradient."""
    hits = x == infinity
    return sum_op(masked(x, hits), axis=axis, keepdims=True) / maximum(count_of(x, hits, axis), 1)


@scripted(real_layer, COMPILE_FROM, name="logsumexp")
def logsumexp_op(x: Tensor, *, axis: Shape) -> Tensor:
    """`log(sum(exp(x)))` over some axes, which are kept with length 1."""
    shift = peak(x, axis)
    return _log_of(sum_op(exp(x - shift), axis=axis, keepdims=True), shift)


@logsumexp_op.grad_maker
def logsumexp_grad(grad: Tensor, x: Tensor, *, axis: Shape) -> Tensor:
    weights = exp(x - peak(x, axis))
    # Infinities are the whole of their sum, and share the gradient that inf / inf would lose.
    is_infinite = sum_op(weights, axis=axis, keepdims=True) == math.inf
    weights = where(is_infinite, astype(x == math.inf, x.dtype), weights)
    total = sum_op(weights, axis=axis, keepdims=True)
    return times(grad, weights / where(total == 0, 1, total))


@composite(real_layer)
def weighted_logsumexp(x: Tensor, weights: Tensor, *, axis: Shape) -> tuple[Tensor, Tensor]:
    """The logarithm of the size of `sum(weights * exp(x))` over some axes, which are kept; and its sign."""
    shift = peak(where(weights == 0, -math.inf, x), axis)
    total = sum_op(times(weights, exp(x - shift)), axis=axis, keepdims=True)
    return _log_of(abs(total), shift), sign(total)


def _log_of(total: Tensor, shift: Tensor) -> Tensor:
    return where(total == 0, -math.inf, log(where(total == 0, 1, total)) + shift)
