"""NumPy's reductions. Those that `gradmaker` does not need at import, such as `prod`, are elsewhere."""

from __future__ import annotations

import math
from typing import Any, Never

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops import logic
from gradmaker.ops.arithmetic import maximum, minimum
from gradmaker.ops.axes import (
    accumulating,
    axes_of,
    converted,
    dropped,
    mask_for,
    refuse_extras,
    with_axis,
)
from gradmaker.ops.casting import astype
from gradmaker.ops.families import broadcast_shape, filled, operand, real_floating, reduced
from gradmaker.ops.mistakes import refuse_values_and_indices
from gradmaker.ops.movement import Axes, broadcast
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import (
    arg_extreme,
    logsumexp_op,
    masked,
    masked_mean,
    max_op,
    mean_op,
    min_op,
    spread,
    sum_op,
    weighted_logsumexp,
)


def sum(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The sum over some axes, by default all. Booleans and integers add up in 64 bits.

    >>> gm.sum(gm.tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    refuse_extras("sum", out, unknown)
    x = accumulating(x, dtype)
    total = sum_op(masked(x, mask_for(x, where)), axis=axes_of(x, axis), keepdims=keepdims)
    return total if initial is None else astype(total + initial, total.dtype)


def mean(
    x: Any,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The mean over some axes, by default all. Booleans and integers give the default float.

    >>> gm.mean(gm.tensor([[1, 2], [3, 4]]), axis=1).tolist()
    [1.5, 3.5]
    """
    refuse_extras("mean", out, unknown)
    x = converted(x, dtype)
    if where is True:
        return mean_op(x, axis=axes_of(x, axis), keepdims=keepdims)
    return dropped(masked_mean(x, mask_for(x, where), axis=axes_of(x, axis)), x, axis, keepdims)


def _spread(x: Tensor, axis: Axes | None, keepdims: bool, where: Any, ddof: float, root: bool) -> Tensor:
    mask, axes = mask_for(x, where), axes_of(x, axis)
    return spread(x, mask, axis=axes, keepdims=bool(keepdims), ddof=float(ddof), root=root)


def ddof_of(ddof: float, correction: float) -> float:
    """What a variance takes from its count, under either of its names."""
    if ddof and correction:
        raise ValueError(f"ddof={ddof} and correction={correction} mean the same; pass only one")
    return ddof or correction


def var(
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
    """The variance. As in NumPy, it divides by the count less `ddof` (or `correction`), by default 0.

    >>> gm.var(gm.tensor([1, 3])).item(), gm.var(gm.tensor([1, 3]), ddof=1).item()
    (1.0, 2.0)
    """
    refuse_extras("var", out, unknown)
    return _spread(converted(x, dtype), axis, keepdims, where, ddof_of(ddof, correction), root=False)


def std(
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
    """The standard deviation, the square root of `var`. Where it is 0, so is its gradient.

    >>> gm.std(gm.tensor([1, 5])).item()
    2.0
    """
    refuse_extras("std", out, unknown)
    return _spread(converted(x, dtype), axis, keepdims, where, ddof_of(ddof, correction), root=True)


def extreme(x: Tensor, axis: Axes | None, keepdims: bool, initial: Any, where: Any, greatest: bool) -> Tensor:
    """`max` or `min`."""
    if isinstance(axis, Tensor):
        raise TypeError("max and min take an axis second; for two tensors, use gm.maximum or gm.minimum")
    op, axes = max_op if greatest else min_op, axes_of(x, axis)
    if initial is None:
        if where is not True:
            raise ValueError(f"{op.name} with where= needs initial=, its result when nothing is selected")
        return op(x, axis=axes, keepdims=keepdims)
    lowest, highest = (-math.inf, math.inf) if x.dtype in dtypes.INEXACT else dtypes.limits(x.dtype)
    neutral = lowest if greatest else highest
    if x.size:
        found = op(masked(x, mask_for(x, where), neutral), axis=axes, keepdims=keepdims)
    else:
        found = filled(reduced(x, axis=axes, keepdims=keepdims)[0], neutral, x)
    return astype((maximum if greatest else minimum)(found, initial), x.dtype)


def max(
    x: Any,
    axis: Axes | None = None,
    keepdims: bool = False,
    *,
    out: None = None,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The greatest element over some axes, by default all. Ties share the gradient evenly.

    >>> gm.grad(gm.max)(gm.tensor([3.0, 1.0, 3.0])).tolist()
    [0.5, 0.0, 0.5]
    """
    refuse_extras("max", out, unknown)
    if axis is not None:
        refuse_values_and_indices("max")
    return extreme(operand(x), axis, keepdims, initial, where, greatest=True)


def min(
    x: Any,
    axis: Axes | None = None,
    keepdims: bool = False,
    *,
    out: None = None,
    initial: Any = None,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """The least element over some axes, by default all. Ties share the gradient evenly.

    >>> gm.min(gm.tensor([[1, 4], [3, 2]]), axis=0).tolist()
    [1, 2]
    """
    refuse_extras("min", out, unknown)
    if axis is not None:
        refuse_values_and_indices("min")
    return extreme(operand(x), axis, keepdims, initial, where, greatest=False)


def _any(flags: Tensor, axis: Axes | None, keepdims: bool, where: Any) -> Tensor:
    flags = masked(flags, mask_for(flags, where), False)
    return (max_op if flags.size else sum_op)(flags, axis=axes_of(flags, axis), keepdims=keepdims)


def any(
    x: Any,
    axis: Axes | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """Whether any element is other than zero.

    >>> gm.any(gm.tensor([[0, 0], [0, 2]]), axis=1).tolist()
    [False, True]
    """
    refuse_extras("any", out, unknown)
    return _any(astype(x, bool), axis, keepdims, where)


def all(
    x: Any,
    axis: Axes | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    **unknown: Never,
) -> Tensor:
    """Whether every element is other than zero.

    >>> gm.all(gm.tensor([[1, 2], [0, 2]]), axis=1).tolist()
    [True, False]
    """
    refuse_extras("all", out, unknown)
    return ~_any(~astype(x, bool), axis, keepdims, where)


def _arg(x: Any, axis: int | None, keepdims: bool, greatest: bool) -> Tensor:
    x = operand(x)
    rows, along = with_axis(x, axis)
    return dropped(arg_extreme(rows, axis=along, greatest=greatest), x, axis, keepdims)


def argmax(
    x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The position of the first greatest element along an axis, or in the flattened tensor.

    >>> gm.argmax(gm.tensor([1, 7, 7])).item()
    1
    """
    refuse_extras("argmax", out, unknown)
    return _arg(x, axis, keepdims, True)


def argmin(
    x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """The position of the first least element along an axis, or in the flattened tensor.

    >>> gm.argmin(gm.tensor([[1, 4], [3, 2]]), axis=0).tolist()
    [0, 1]
    """
    refuse_extras("argmin", out, unknown)
    return _arg(x, axis, keepdims, False)


def logsumexp(
    x: Any,
    axis: Axes | None = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
    **unknown: Never,
) -> Any:
    """`log(sum(b * exp(x)))` without overflow. A row of `-inf` gives `-inf`, and a zero gradient.

    A negative sum gives NaN, unless `return_sign` asks for the logarithm of its size, and its sign.

    >>> print(f"{gm.special.logsumexp(gm.tensor([1000, 1000])):.2f}")
    1000.69
    """
    refuse_keywords("logsumexp", unknown)
    if type(b) is bool:
        raise TypeError("logsumexp takes the weights b after the axis; pass keepdims by keyword")
    if b is None and not return_sign:
        x = operand(x)
        return dropped(logsumexp_op(x, axis=axes_of(x, axis)), x, axis, keepdims)
    pair = real_floating.prepare(logsumexp_op, (x, 1 if b is None else b))
    like, shape = next(part for part in pair if hasattr(part, "dtype")), broadcast_shape(*pair)
    x, b = (
        broadcast(part, shape=shape) if hasattr(part, "dtype") else filled(shape, part, like) for part in pair
    )
    size, sign = (
        dropped(part, x, axis, keepdims) for part in weighted_logsumexp(x, b, axis=axes_of(x, axis))
    )
    return (size, sign) if return_sign else logic.where(sign < 0, math.nan, size)
