"""Ops that combine the elements along some axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Mapping
from typing import Any, Never

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Tensor, composite, primitive, zero_maker
from gradmaker.devices import Array, DType, DTypeLike, dtypes
from gradmaker.ops.arithmetic import abs, log, square
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import positions
from gradmaker.ops.elementary import exp, sqrt
from gradmaker.ops.families import (
    Shape,
    filled,
    layer,
    operand,
    ordered_reduction,
    real_layer,
    reduced,
    reduction,
)
from gradmaker.ops.logic import isinf, where
from gradmaker.ops.movement import Axes, broadcast, permute, reshape, swapaxes
from gradmaker.ops.porting import advice, refuse_keywords


def kept(result: Tensor, shape: Shape, axis: Shape) -> Tensor:
    """The result of reducing `shape`, with the reduced axes present, so that it broadcasts against it."""
    if result.ndim == len(shape):
        return result
    return result.reshape([1 if i in axis else n for i, n in enumerate(shape)])


@primitive(reduction, name="sum")
def sum_op(xp: Any, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """The sum over some axes, in the dtype of `x`."""
    # NumPy adds pairwise only along contiguous memory; along other axes, a long float32 sum would stall.
    is_long = x.size > 1 << 14 and math.prod(x.shape[i] for i in axis if x.strides[i] != x.itemsize) > 1 << 14
    if is_long and x.dtype == dtypes.float32:
        return x.sum(axis, dtypes.float64, None, keepdims).astype(x.dtype)
    return x.sum(axis, x.dtype, None, keepdims)


@sum_op.grad_maker
def sum_grad(grad: Tensor, x_shape: Shape, *, axis: Shape) -> Tensor:
    return broadcast(kept(grad, x_shape, axis), shape=x_shape)


def _extreme_rule(x: Array, *, axis: Shape, keepdims: bool) -> tuple[Shape, DType]:
    if builtins.any(x.shape[i] == 0 for i in axis):
        raise ValueError("an axis of length 0 has no greatest or least element")
    return reduced(x, axis=axis, keepdims=keepdims)


@primitive(ordered_reduction, _extreme_rule, name="max")
def max_op(xp: Any, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """The greatest element over some axes."""
    return x.max(axis=axis, keepdims=keepdims)


@primitive(ordered_reduction, _extreme_rule, name="min")
def min_op(xp: Any, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """The least element over some axes."""
    return x.min(axis=axis, keepdims=keepdims)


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
    count = math.prod(hits.shape[i] for i in axis)
    places = positions(count, hits).reshape([n if i in axis else 1 for i, n in enumerate(hits.shape)])
    ranks = where(hits, places, count)
    return ranks, min_op(ranks, axis=axis, keepdims=True)


@composite(ordered_reduction)
def arg_extreme(x: Tensor, *, axis: int, greatest: bool) -> Tensor:
    """The position of the first greatest or least element along an axis, which is kept with length 1."""
    extreme = (max_op if greatest else min_op)(x, axis=(axis,), keepdims=True)
    _, first = first_hit(is_extreme(x, extreme), (axis,))
    return astype(first, dtypes.int64)


def _arg_extreme_kernel(xp: Any, x: Array, *, axis: int, greatest: bool) -> Array:
    return (xp.argmax if greatest else xp.argmin)(x, axis, keepdims=True)


arg_extreme.grad_maker(zero_maker)
arg_extreme.kernel = _arg_extreme_kernel  # one pass, where the decomposition takes five


@composite(layer, name="mean")
def mean_op(x: Tensor, *, axis: Shape, keepdims: bool) -> Tensor:
    """The mean over some axes."""
    return sum_op(x, axis=axis, keepdims=keepdims) / float(math.prod(x.shape[i] for i in axis))


@mean_op.grad_maker
def mean_grad(grad: Tensor, x_shape: Shape, *, axis: Shape) -> Tensor:
    return sum_grad(grad / float(math.prod(x_shape[i] for i in axis)), x_shape, axis=axis)


def peak(x: Tensor, axis: Shape) -> Tensor:
    """What to subtract from `x` so that `exp` cannot overflow: its maximum, where that is finite."""
    if x.size == 0:
        return filled((), 0, x)
    greatest = max_op(detach(x), axis=axis, keepdims=True)
    return where(isinf(greatest), 0, greatest)


@composite(real_layer, compile_from=1 << 14, name="logsumexp")
def logsumexp_op(x: Tensor, *, axis: Shape) -> Tensor:
    """`log(sum(exp(x)))` over some axes, which are kept with length 1."""
    shift = peak(x, axis)
    total = sum_op(exp(x - shift), axis=axis, keepdims=True)
    return where(total == 0, -math.inf, log(where(total == 0, 1, total)) + shift)


def axes_of(x: Tensor, axis: Axes | None) -> Shape:
    """An `axis` argument as a sorted tuple."""
    if type(axis) is bool:  # PyTorch's `x.std(False)`
        raise TypeError(f"an axis must be an integer, not {axis}; for a variance's divisor, pass ddof=")
    return tuple(range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim)))


def _accumulating(x: Tensor, dtype: Any) -> Tensor:
    if type(dtype) is bool:
        raise TypeError(advice("x.sum(1,True)"))
    return x if dtype is None else astype(x, dtype)


def accumulating(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """`x` in the dtype of its sum or product: booleans and integers are widened to 64 bits."""
    if dtype is None and x.dtype not in dtypes.INEXACT:
        dtype = dtypes.uint64 if x.dtype.kind == "u" else dtypes.int64
    return _accumulating(x, dtype)


def refuse_extras(function: str, out: Any, unknown: Mapping[str, object]) -> None:
    """Raise for keywords that a function does not take, and for any `out` but the None that NumPy passes."""
    if out is not None:
        cure = "pass keepdims by keyword" if type(out) is bool else "assign the result, as in out[...] = y"
        raise TypeError(f"{function} cannot write to out; {cure}")
    if unknown:
        refuse_keywords(function, unknown)


def selected(x: Tensor, mask: Any, neutral: Any) -> Tensor:
    """`x` with `neutral` in place of the elements that a reduction's `where=` leaves out."""
    return x if mask is True else where(mask, x, filled((), neutral, x))


def as_rows(x: Tensor, axis: Axes | None) -> Tensor:
    """`x` with the axes of a reduction joined into one, at the end."""
    axes = axes_of(x, axis)
    others = [i for i in range(x.ndim) if i not in axes]
    if axes == (x.ndim - 1,):
        return x
    shape = [*(x.shape[i] for i in others), math.prod(x.shape[i] for i in axes)]
    return permute(x, axes=(*others, *axes)).reshape(shape)


def on_last_axis(function: Callable[[Tensor], Tensor], x: Tensor, axis: int | None) -> Tensor:
    """Call a function of rows along another axis, or on the flattened tensor."""
    if axis is None or x.ndim == 0:
        x, axis = x.reshape(x.size), axis or 0
    if normalize_axis_index(axis, x.ndim) == x.ndim - 1:
        return function(x)
    return swapaxes(function(swapaxes(x, axis, -1)), axis, -1)


def sum(
    x: Any, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The sum over some axes, by default all. Booleans and integers add up in 64 bits.

    >>> gm.sum(gm.tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    refuse_keywords("sum", unknown)
    x = operand(x)
    if dtype is None and x.dtype not in dtypes.INEXACT:
        dtype = dtypes.uint64 if x.dtype.kind == "u" else dtypes.int64
    return sum_op(_accumulating(x, dtype), axis=axes_of(x, axis), keepdims=keepdims)


def mean(
    x: Any, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The mean over some axes, by default all. Booleans and integers give the default float.

    >>> gm.mean(gm.tensor([[1, 2], [3, 4]]), axis=1).tolist()
    [1.5, 3.5]
    """
    refuse_keywords("mean", unknown)
    x = operand(x)
    return mean_op(_accumulating(x, dtype), axis=axes_of(x, axis), keepdims=keepdims)


def var(
    x: Any,
    axis: Axes | None = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """The variance. As in NumPy, it divides by the count less `ddof` (or `correction`), by default 0.

    >>> gm.var(gm.tensor([1, 3])).item(), gm.var(gm.tensor([1, 3]), ddof=1).item()
    (1.0, 2.0)
    """
    refuse_keywords("var", unknown)
    x = operand(x)
    axes = axes_of(x, axis)
    wide = astype(x, dtypes.compute_dtype(x.dtype))
    deviations = wide - mean(wide, axes, keepdims=True)
    squares = square(abs(deviations) if x.dtype in dtypes.COMPLEXES else deviations)
    count = math.prod(x.shape[i] for i in axes) - (ddof or correction)
    variance = sum(squares, axes, keepdims=keepdims) / float(builtins.max(count, 0))
    return astype(variance, x.dtype) if x.dtype in dtypes.HALVES else variance


def std(
    x: Any,
    axis: Axes | None = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
    **unknown: Never,
) -> Tensor:
    """The standard deviation, the square root of `var`. Where it is 0, so is its gradient.

    >>> gm.std(gm.tensor([1, 5])).item()
    2.0
    """
    refuse_keywords("std", unknown)
    x = operand(x)
    wide = astype(x, dtypes.compute_dtype(x.dtype))
    variance = var(wide, axis, ddof=ddof, correction=correction, keepdims=keepdims)
    root = where(variance == 0, 0, sqrt(variance))
    return astype(root, x.dtype) if x.dtype in dtypes.HALVES else root


def max(x: Any, axis: Axes | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """The greatest element over some axes, by default all. Ties share the gradient evenly.

    >>> gm.grad(gm.max)(gm.tensor([3.0, 1.0, 3.0])).tolist()
    [0.5, 0.0, 0.5]
    """
    refuse_keywords("max", unknown)
    x = operand(x)
    return max_op(x, axis=axes_of(x, axis), keepdims=keepdims)


def min(x: Any, axis: Axes | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """The least element over some axes, by default all. Ties share the gradient evenly.

    >>> gm.min(gm.tensor([[1, 4], [3, 2]]), axis=0).tolist()
    [1, 2]
    """
    refuse_keywords("min", unknown)
    x = operand(x)
    return min_op(x, axis=axes_of(x, axis), keepdims=keepdims)


def any(x: Any, axis: Axes | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """Whether any element is other than zero.

    >>> gm.any(gm.tensor([[0, 0], [0, 2]]), axis=1).tolist()
    [False, True]
    """
    refuse_keywords("any", unknown)
    return sum(operand(x) != 0, axis, keepdims=keepdims) > 0


def all(x: Any, axis: Axes | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """Whether every element is other than zero.

    >>> gm.all(gm.tensor([[1, 2], [0, 2]]), axis=1).tolist()
    [True, False]
    """
    refuse_keywords("all", unknown)
    return sum(operand(x) == 0, axis, keepdims=keepdims) == 0


def dropped(result: Tensor, x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    """A result that has its reduced axes, in the shape that the caller asked for."""
    shape, _ = reduced(x, axis=axes_of(x, axis), keepdims=keepdims)
    return result.reshape(shape)


def _arg(x: Any, axis: int | None, keepdims: bool, greatest: bool) -> Tensor:
    x = operand(x)
    rows, along = (reshape(x, -1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return dropped(arg_extreme(rows, axis=along, greatest=greatest), x, axis, keepdims)


def argmax(x: Any, axis: int | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """The position of the first greatest element along an axis, or in the flattened tensor.

    >>> gm.argmax(gm.tensor([1, 7, 7])).item()
    1
    """
    refuse_keywords("argmax", unknown)
    return _arg(x, axis, keepdims, True)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """The position of the first least element along an axis, or in the flattened tensor.

    >>> gm.argmin(gm.tensor([[1, 4], [3, 2]]), axis=0).tolist()
    [0, 1]
    """
    refuse_keywords("argmin", unknown)
    return _arg(x, axis, keepdims, False)


def logsumexp(x: Any, axis: Axes | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """`log(sum(exp(x)))` without overflow. A row of `-inf` gives `-inf`, and a zero gradient.

    >>> print(f"{gm.special.logsumexp(gm.tensor([1000, 1000])):.2f}")
    1000.69
    """
    refuse_keywords("logsumexp", unknown)
    x = operand(x)
    return dropped(logsumexp_op(x, axis=axes_of(x, axis)), x, axis, keepdims)
