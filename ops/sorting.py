"""Sorting, and selection of the least or greatest elements. NaN counts as greater than any number."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Never

import numpy as np

from gradmaker.autograd import Tensor, primitive, zero_maker
from gradmaker.devices import Array, dtypes
from gradmaker.ops.axes import on_last_axis
from gradmaker.ops.families import Shape, operand, rowwise, same
from gradmaker.ops.indexing import take_along_axis
from gradmaker.ops.mistakes import refuse_values_and_indices
from gradmaker.ops.movement import Axes
from gradmaker.ops.porting import refuse_keywords

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "topk"]


@primitive(rowwise, lambda keys: (keys.shape, dtypes.int64))
def sort_order(xp: Any, keys: Array) -> Array:
    """The positions that sort the last axis, keeping ties in order."""
    length = keys.shape[-1]
    if xp is not np or length < 12 or not 2048 <= keys.size < 1 << 31 or keys.dtype.char not in "fdilqILQ":
        return xp.argsort(keys, axis=-1, kind="stable")
    # NumPy's unstable sort is several times quicker. A second one, of integers, puts ties in order.
    order, ordered = np.argsort(keys), np.sort(keys)
    rises = (ordered[..., 1:] != ordered[..., :-1]) & (ordered[..., :-1] == ordered[..., :-1])
    tied = ~rises.all(-1)
    marked = order[tied]
    marked[:, 1:] += np.cumsum(rises[tied], -1) << 32
    order[tied] = np.sort(marked) & 0xFFFFFFFF
    return order


@primitive(rowwise, same)
def inverse_permutation(xp: Any, order: Array) -> Array:
    """Where each position is in `order`, along the last axis."""
    if xp is np and order.size < 256:  # then NumPy sorts sooner than it starts to scatter
        return order.argsort(-1).astype(order.dtype, copy=False)
    places = xp.empty_like(order)
    xp.put_along_axis(places, order, xp.arange(order.shape[-1]), -1)
    return places


@primitive(rowwise, same, name="sort")
def sort_op(xp: Any, x: Array) -> Array:
    """`x` sorted along the last axis, which is many times quicker than finding the order."""
    return xp.sort(x, axis=-1)


@sort_op.grad_maker
def sort_grad(grad: Tensor, x: Tensor) -> Tensor:
    return take_along_axis(grad, inverse_permutation(sort_order(x)))


@primitive(rowwise, lambda keys, *, kth: (keys.shape, dtypes.int64))
def partition_order(xp: Any, keys: Array, *, kth: Shape) -> Array:
    """Positions that sort the last axis only so far that the places `kth` are right, in linear time."""
    return xp.argpartition(keys, kth, axis=-1) if kth and keys.size else sort_order.kernel(xp, keys)


def _one_by_one(keys: Array, k: int, largest: bool) -> Array | None:
    """`top_order` in a pass for each. None if it meets NaN, or the infinity that marks what is taken."""
    rest = keys.reshape(-1, keys.shape[-1]).copy()
    rows, order = np.arange(len(rest)), np.empty((len(rest), k), np.int64)
    for i in range(k):
        order[:, i] = places = rest.argmax(1) if largest else rest.argmin(1)
        if not np.isfinite(rest[rows, places]).all():
            return None
        rest[rows, places] = -np.inf if largest else np.inf
    return order.reshape(*keys.shape[:-1], k)


@primitive(rowwise, lambda keys, *, k, largest: ((*keys.shape[:-1], k), dtypes.int64))
def top_order(xp: Any, keys: Array, *, k: int, largest: bool) -> Array:
    """The positions of the `k` greatest or least on the last axis, from the most extreme."""

    def ranking(values: Array) -> Array:
        if not largest:
            return sort_order.kernel(xp, values)[..., :k]
        return values.shape[-1] - 1 - sort_order.kernel(xp, values[..., ::-1])[..., : -k - 1 : -1]

    length = keys.shape[-1]
    if length <= 16 or not 0 < 2 * k <= length or not keys.size:  # then one sort is quicker
        return ranking(keys)
    if (
        xp is np
        and k <= min(8, length // 64)
        and keys.dtype.kind == "f"
        and (order := _one_by_one(keys, k, largest)) is not None
    ):
        return order
    start = length - k if largest else 0
    chosen = xp.argpartition(keys, start if largest else k - 1, axis=-1)[..., start : start + k]
    chosen = xp.sort(chosen, axis=-1)  # so that ties come in order
    return xp.take_along_axis(chosen, ranking(xp.take_along_axis(keys, chosen, -1)), -1)


for _op in (sort_order, inverse_permutation, partition_order, top_order):
    _op.grad_maker(zero_maker)


def _refuse_options(name: str, kind: Any, order: Any, unknown: dict[str, Never]) -> None:
    refuse_keywords(name, unknown)
    if order is not None or not (kind is None or isinstance(kind, str)):
        raise TypeError(f"{name} takes an algorithm's name as kind, and no order; use descending=True")


def sort(
    x: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
    **unknown: Never,
) -> Tensor:
    """`x` sorted along an axis. It gives only the values; their gradients go back as `argsort` says.

    >>> gm.sort(gm.tensor([2, 3, 1]), descending=True).tolist()
    [3, 2, 1]
    """
    _refuse_options("sort", kind, order, unknown)
    if getattr(x, "ndim", 0) > 1:  # `low, high = gm.sort(pair)` means what it says
        refuse_values_and_indices("sort")
    if descending:  # reversed twice, so that ties keep their order
        return on_last_axis(lambda rows: sort_op(rows[..., ::-1])[..., ::-1], operand(x), axis)
    return on_last_axis(sort_op, operand(x), axis)


def _descending_order(rows: Tensor) -> Tensor:
    return rows.shape[-1] - 1 - sort_order(rows[..., ::-1])[..., ::-1]


def argsort(
    x: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
    **unknown: Never,
) -> Tensor:
    """The positions that sort `x` along an axis. Ties always keep their order, whatever `kind` is.

    >>> gm.argsort(gm.tensor([5, 7, 5]), descending=True).tolist()
    [1, 0, 2]
    """
    _refuse_options("argsort", kind, order, unknown)
    return on_last_axis(_descending_order if descending else sort_order, operand(x), axis)


def lexsort(keys: Any, axis: int = -1, **unknown: Never) -> Tensor:
    """The positions that sort by the last of several keys, then by the one before it, and so on.

    >>> gm.lexsort(([3, 1, 2], [1, 1, 0])).tolist()
    [2, 1, 0]
    """
    refuse_keywords("lexsort", unknown)
    columns = [operand(key) for key in (keys if isinstance(keys, Sequence) else operand(keys))]
    if len({key.shape for key in columns}) != 1:
        raise ValueError(f"lexsort needs one or more keys of one shape, got {[key.shape for key in columns]}")
    order = argsort(columns[0], axis)
    for key in columns[1:]:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def _partitioned(rows: Tensor, kth: Axes) -> Tensor:
    length = rows.shape[-1]
    places = [operator.index(k) for k in (kth if np.iterable(kth) else [kth])]
    if length and not all(-length <= k < length for k in places):
        raise ValueError(f"kth={kth} is out of range for an axis of length {length}")
    return partition_order(rows, kth=tuple(sorted({k % length for k in places if length})))


def argpartition(
    x: Any, kth: Axes, axis: int | None = -1, kind: str | None = None, order: None = None, **unknown: Never
) -> Tensor:
    """The positions of the elements of `partition(x, kth, axis)`.

    >>> gm.argpartition(gm.tensor([7, 5, 6]), 1).tolist()
    [1, 2, 0]
    """
    _refuse_options("argpartition", kind, order, unknown)
    return on_last_axis(lambda rows: _partitioned(rows, kth), operand(x), axis)


def partition(
    x: Any, kth: Axes, axis: int | None = -1, kind: str | None = None, order: None = None, **unknown: Never
) -> Tensor:
    """`x` with the places `kth` as if sorted, nothing greater before them and nothing less after them.

    >>> gm.partition(gm.tensor([9, 5, 7, 1]), 1)[1].item()
    5
    """
    _refuse_options("partition", kind, order, unknown)
    return on_last_axis(lambda rows: take_along_axis(rows, _partitioned(rows, kth)), operand(x), axis)


class TopK(NamedTuple):
    """What `topk` gives."""

    values: Tensor
    indices: Tensor


def topk(x: Any, k: int, axis: int = -1, largest: bool = True, sorted: bool = True, **unknown: Never) -> TopK:
    """The `k` greatest or least elements along an axis, and their positions, as in PyTorch.

    Which of several equal elements are taken is not specified. They always come sorted.

    >>> values, indices = gm.topk(gm.tensor([1, 9, 4, 7]), 2)
    >>> values.tolist(), indices.tolist()
    ([9, 7], [1, 3])
    """
    refuse_keywords("topk", unknown)
    x, k = operand(x), operator.index(k)

    def best(rows: Tensor) -> Tensor:
        if not 0 <= k <= rows.shape[-1]:
            raise ValueError(f"topk cannot take {k} elements from axis {axis} of shape {x.shape}")
        return top_order(rows, k=k, largest=bool(largest))

    indices = on_last_axis(best, x, axis)
    return TopK(take_along_axis(x, indices, axis), indices)
