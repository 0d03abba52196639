"""Products, and running sums, products and extremes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, Never

import numpy as np

from gradmaker.autograd import Op, Tensor, primitive, running
from gradmaker.autograd.running import LARGE
from gradmaker.devices import Array, DType, DTypeLike, dtypes
from gradmaker.devices.finite import is_surely_finite
from gradmaker.ops.axes import accumulating, as_rows, dropped, mask_for, on_last_axis, refuse_extras
from gradmaker.ops.casting import astype
from gradmaker.ops.families import filled, operand, rowwise, same
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Axes, concat_op
from gradmaker.ops.recurrences import (
    absorbing_product,
    accumulate,
    backwards,
    doubled,
    following,
    in_range,
    inexact_rows,
    previous,
    recurrence,
)
from gradmaker.ops.reducers import by_columns, has_short_rows, is_extreme, masked

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "prod"]

MANY_ROWS = 16
"""From this many rows, generated code takes a running sum of a vector of them at a time."""


def _has_many_rows(x: Array) -> bool:
    """Whether to take all rows a step at a time. Along one row, each step waits for the one before."""
    waits = x.dtype.kind in "fc" or x.shape[-1] <= 12  # a step in integers is over at once
    return type(x) is np.ndarray and x.size >= 256 * x.shape[-1] > 0 and waits


def _running_by_columns(combine: Any, x: Array, dtype: DType) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    out = np.empty(rows.shape, x.dtype)
    for top in range(0, len(rows), 1024):
        last = None
        for left in range(0, x.shape[-1], 60):  # a tile stays in cache, even if rows are a power of 2 apart
            place = slice(top, top + 1024), slice(left, left + 60)
            tile = rows[place].astype(dtype)
            for column in tile.T:
                last = column if last is None else combine(last, column, column)
            out[place] = tile
    return out.reshape(x.shape)


def _compiled_cumsum(x: Array) -> Array:
    """Lengths are rounded up to four binary digits, so that ever new shapes seldom compile anything."""
    shape = tuple(n + -n % (1 << max(n.bit_length() - 4, 0)) for n in x.shape)
    if shape == x.shape:
        return running.compiled(cumsum_op, cumsum_op, [x])
    padded, inside = np.zeros_like(x, shape=shape), tuple(map(slice, x.shape))
    padded[inside] = x
    return _compiled_cumsum(padded)[inside]


@primitive(rowwise, same, name="cumsum")
def cumsum_op(xp: Any, x: Array) -> Array:
    """The running sum along the last axis, in the dtype of `x`."""
    if type(x) is np.ndarray and x.size >= max(LARGE, MANY_ROWS * x.shape[-1]) and x.dtype.kind == "f":
        return _compiled_cumsum(x)
    # Each term is rounded into the total so far, so a long sum in single precision would drift and stall.
    dtype = doubled(x.dtype) if x.shape[-1] > 256 else x.dtype
    if _has_many_rows(x):
        return _running_by_columns(xp.add, x, dtype)
    return xp.cumsum(x, -1, dtype).astype(x.dtype, copy=False)


@cumsum_op.grad_maker
def cumsum_grad(grad: Tensor) -> Tensor:
    return cumsum_op(grad[..., ::-1])[..., ::-1]


@primitive(rowwise, same, name="cumprod")
def cumprod_op(xp: Any, x: Array) -> Array:
    """The running product along the last axis, in the dtype of `x`."""
    if _has_many_rows(x):
        return _running_by_columns(xp.multiply, x, x.dtype)
    return xp.cumprod(x, -1, x.dtype)


@cumprod_op.grad_maker
def cumprod_grad(grad: Tensor, x: Tensor) -> Tensor:
    return cumprod_pullback(grad, x)


@primitive(inexact_rows, same)
def cumprod_pullback(xp: Any, weights: Array, x: Array) -> Array:
    """The gradient of `sum(weights * cumprod(x))`: what precedes each element, times what follows it.

    It is one op because either factor may be out of range where their product is not.
    """

    def formula(x: Any, weights: Any, start: Any) -> Any:
        return accumulate(x, start) * accumulate(x[::-1], weights[::-1])[::-1]

    if xp is np and not weights[..., :-1].any():  # as for `prod`: the whole product, less one factor
        with suppress(FloatingPointError), np.errstate(all="raise"):
            if is_surely_finite(made := _folded(x).prod(-1, keepdims=True) * weights[..., -1:] / x):
                return made
    start = xp.zeros_like(x)
    start[..., :1] = 1
    return in_range(xp, formula, x, weights, start)


@cumprod_pullback.grad_maker_with(weights="x", x="weights x")
def cumprod_pullback_grad(grad: Tensor, weights: Tensor, x: Tensor) -> Any:
    tangent = recurrence(x, absorbing_product(grad, previous(cumprod_op(x), 1)))

    def of_x() -> Tensor:
        after = backwards(x, weights)
        direct = absorbing_product(previous(tangent, 0), after)
        return direct + cumprod_pullback(following(absorbing_product(grad, after)), x)

    return tangent, of_x


def _folded(x: Array) -> Array:
    """Shorter rows with the same products. NumPy multiplies two rows far sooner than it runs along one."""
    while (half := x.shape[-1] // 2) >= 16:
        odd, x = x[..., 2 * half :], x[..., :half] * x[..., half : 2 * half]
        x[..., : odd.shape[-1]] *= odd
    return x


@primitive(rowwise, lambda x: ((*x.shape[:-1], 1), x.dtype), name="prod")
def prod_op(xp: Any, x: Array) -> Array:
    """The product along the last axis, which is kept with length 1, in the dtype of `x`."""
    if has_short_rows(x, (x.ndim - 1,)):
        return by_columns(xp.multiply, x, keepdims=True)
    if type(x) is np.ndarray and x.size >= 1 << 13 and x.dtype.kind == "f":
        with suppress(FloatingPointError), np.errstate(all="raise"):  # another order may leave the range
            return _folded(x).prod(-1, keepdims=True)
    return xp.prod(x, -1, x.dtype, keepdims=True)


@prod_op.grad_maker
def prod_grad(grad: Tensor, x: Tensor) -> Tensor:
    at_the_end = concat_op(filled(x.shape, 0, grad), grad, axis=x.ndim - 1)[..., 1:]
    return cumprod_pullback(at_the_end, x)


@primitive(replace(rowwise, accepts=dtypes.REALS), same)
def running_extreme(xp: Any, x: Array, *, greatest: bool) -> Array:
    """The greatest or least element so far, along the last axis."""
    pick = xp.maximum if greatest else xp.minimum
    if xp.__name__ == "numpy":
        return pick.accumulate(x, -1)
    out = x.copy()  # CuPy accumulates only sums and products
    for step in (1 << i for i in range((x.shape[-1] - 1).bit_length())):
        out[..., step:] = pick(out[..., step:], out[..., :-step])
    return out


@running_extreme.grad_maker
def running_extreme_grad(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    hits = is_extreme(x, out)
    unchanged = astype(is_extreme(previous(out, 0), out), grad.dtype)
    ties = recurrence(unchanged, astype(hits, grad.dtype))
    return where(hits, backwards(unchanged, grad / ties), 0)


def prod(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The product over some axes, by default all. Its gradients are right at zeros, to any order.

    >>> gm.grad(gm.prod)(gm.tensor([2.0, 0.0, 3.0])).tolist()
    [0.0, 6.0, 0.0]
    """
    refuse_extras("prod", out, unknown)
    x = accumulating(x, dtype)
    product = dropped(prod_op(as_rows(masked(x, mask_for(x, where), 1), axis)), x, axis, keepdims)
    return product if initial is None else astype(product * initial, product.dtype)


def _running(op: Op, x: Any, axis: int | None, dtype: DTypeLike | None, initial: int | None = None) -> Tensor:
    def run(rows: Tensor) -> Tensor:
        if initial is None:
            return op(rows)
        return concat_op(filled((*rows.shape[:-1], 1), initial, rows), op(rows), axis=rows.ndim - 1)

    return on_last_axis(run, accumulating(x, dtype), axis)


def _with_an_axis(name: str, x: Any, axis: int | None) -> Tensor:
    found = operand(x)
    if axis is None and found.ndim > 1:
        raise ValueError(f"{name} needs axis= for shape {found.shape}, which has more than one")
    return found


def cumsum(
    x: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None, **unknown: Never
) -> Tensor:
    """The running sum along an axis, or of the flattened tensor. Booleans and integers add up in 64 bits.

    >>> gm.cumsum(gm.tensor([[1, 2], [3, 4]])).tolist()
    [1, 3, 6, 10]
    """
    refuse_extras("cumsum", out, unknown)
    return _running(cumsum_op, x, axis, dtype)


def cumprod(
    x: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None, **unknown: Never
) -> Tensor:
    """The running product along an axis, or of the flattened tensor. Its gradients are right at zeros.

    >>> gm.cumprod(gm.tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [[1, 2], [3, 8]]
    """
    refuse_extras("cumprod", out, unknown)
    return _running(cumprod_op, x, axis, dtype)


def cumulative_sum(
    x: Any,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    include_initial: bool = False,
    **unknown: Never,
) -> Tensor:
    """`cumsum` as the Array API has it: only a vector needs no axis, and the result may start with 0.

    >>> gm.cumulative_sum(gm.tensor([1, 2, 3]), include_initial=True).tolist()
    [0, 1, 3, 6]
    """
    refuse_extras("cumulative_sum", out, unknown)
    x = _with_an_axis("cumulative_sum", x, axis)
    return _running(cumsum_op, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Any,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    include_initial: bool = False,
    **unknown: Never,
) -> Tensor:
    """`cumprod` as the Array API has it: only a vector needs no axis, and the result may start with 1.

    >>> gm.cumulative_prod(gm.tensor([2, 3, 4]), include_initial=True).tolist()
    [1, 2, 6, 24]
    """
    refuse_extras("cumulative_prod", out, unknown)
    x = _with_an_axis("cumulative_prod", x, axis)
    return _running(cumprod_op, x, axis, dtype, 1 if include_initial else None)


def cumulative_max(x: Any, axis: int = 0) -> Tensor:
    """`np.maximum.accumulate`: the greatest element so far. Ties share the gradient evenly.

    >>> gm.ops.cumulative.cumulative_max(gm.tensor([1, 3, 2])).tolist()
    [1, 3, 3]
    """
    return on_last_axis(lambda rows: running_extreme(rows, greatest=True), operand(x), axis)


def cumulative_min(x: Any, axis: int = 0) -> Tensor:
    """`np.minimum.accumulate`: the least element so far. Ties share the gradient evenly.

    >>> gm.ops.cumulative.cumulative_min(gm.tensor([2, 3, 1])).tolist()
    [2, 2, 1]
    """
    return on_last_axis(lambda rows: running_extreme(rows, greatest=False), operand(x), axis)
