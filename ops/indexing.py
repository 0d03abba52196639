"""Indexing and assignment, and the gathers and scatters behind them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Op, Tensor, composite, primitive, zero_maker
from gradmaker.autograd.tensor import assign
from gradmaker.devices import Array, DType, DTypeLike, backend_of, device_of, dtypes
from gradmaker.ops.batching import aligned, all_mapped, batch_size
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import asarray, full, positions
from gradmaker.ops.families import (
    Elementwise,
    Plain,
    Promoting,
    Shape,
    broadcast_shape,
    holds_tensors,
    movement,
    operand,
)
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Key, along, broadcast_to, get_slice, moveaxis, sliced
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.views import assign_slice, released


@primitive(Elementwise(dtypes.INTEGERS))
def check_index(xp: Any, index: Array, *, length: int, what: str) -> Array:
    """`index` itself, or an IndexError if any element is negative or not below `length`."""
    outside = (index < 0) | (index >= length)
    if outside.any():
        raise IndexError(
            f"{what} {xp.asarray(index)[outside].flat[0]} is out of range: it must be from 0 to {length - 1}"
        )
    return index


check_index.grad_maker(zero_maker)
check_index.checks = True


def _gather_rule(x: Array, *indices: Array) -> tuple[Shape, DType]:
    if any(index.dtype not in dtypes.INTEGERS for index in indices):
        raise IndexError("indices must be integers or booleans; convert them with astype(gm.int64)")
    try:
        return broadcast_shape(*indices) + x.shape[len(indices) :], x.dtype
    except ValueError as error:
        raise IndexError(*error.args) from None


@primitive(movement, _gather_rule)
def gather(xp: Any, x: Array, *indices: Array) -> Array:
    """`x[indices]`, for arrays of integers that index the leading axes."""
    if xp is not np:  # CuPy would wrap a bad index round
        for index, length in zip(indices, x.shape):
            check_index.kernel(xp, xp.where(index < 0, index + length, index), length=length, what="index")
    return x[indices]


@gather.grad_maker
def gather_grad(grad: Tensor, x_shape: Shape, *indices: Tensor) -> Any:
    return scatter_add(grad, *indices, shape=x_shape), *[None] * len(indices)


def _batched_indices(mapped: Sequence[bool], indices: Sequence[Tensor], size: int) -> list[Tensor]:
    """Indices that broadcast to a first axis of examples, after one that picks each example."""
    rank = max(index.ndim - is_mapped for index, is_mapped in zip(indices, mapped))
    lined_up = [aligned(index, rank) if is_mapped else index for index, is_mapped in zip(indices, mapped)]
    return [positions(size, indices[0], rank), *lined_up]


@gather.batch_rule
def gather_batch(op: Op, mapped: Sequence[bool], x: Tensor, *indices: Tensor) -> Tensor:
    example, *rest = _batched_indices(mapped[1:], indices, batch_size(mapped, (x, *indices)))
    return gather(x, example, *rest) if mapped[0] else gather(x, *rest)


@primitive(Plain(computes=True), lambda values, *indices, shape: (shape, values.dtype))
def scatter_add(xp: Any, values: Array, *indices: Array, shape: Shape) -> Array:
    """Zeros of `shape`, with `values` added at `indices`: the transpose of `gather`."""
    out = xp.zeros(shape, values.dtype)
    backend_of(out).add_at(out, indices, values)
    return out


@scatter_add.grad_maker
def scatter_add_grad(grad: Tensor, *indices: Tensor) -> Any:
    return gather(grad, *indices), *[None] * len(indices)


@scatter_add.batch_rule
def scatter_add_batch(
    op: Op, mapped: Sequence[bool], values: Tensor, *indices: Tensor, shape: Shape
) -> Tensor:
    size, values = batch_size(mapped, (values, *indices)), all_mapped(mapped, (values, *indices))[0]
    return scatter_add(values, *_batched_indices(mapped[1:], indices, size), shape=(size, *shape))


@primitive(Promoting(accepts=dtypes.INTEGERS), lambda targets, *, length: ((length,), dtypes.int64))
def last_writer(xp: Any, targets: Array, *, length: int) -> Array:
    """For each place below `length`, the last position in the vector `targets` that names it, or -1."""
    writers = xp.full(length, -1, dtypes.int64)
    xp.maximum.at(writers, targets, xp.arange(targets.size))
    return writers


last_writer.grad_maker(zero_maker)


@last_writer.batch_rule
def last_writer_batch(op: Op, mapped: Sequence[bool], targets: Tensor, *, length: int) -> Tensor:
    size, count = targets.shape
    example = astype(positions(size, targets, 1), dtypes.int64)
    writers = last_writer((targets + example * length).reshape(-1), length=size * length).reshape(
        size, length
    )
    return where(writers < 0, -1, writers - example * count)


def _bound(bound: Any) -> int | None:
    return None if bound is None else operator.index(bound)


def _normalised(item: Any) -> Any:
    """One item of a key as an int, a slice of ints, None, `...` or a tensor."""
    if type(item) is slice:
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if type(item) is int or item is None or item is Ellipsis:
        return item
    if isinstance(item, int | np.integer) and type(item) is not bool:
        return int(item)
    if not isinstance(item, Tensor):
        item = operand(item) if holds_tensors(item) else np.asarray(item)
        item = item.astype(np.int64) if item.size == 0 and item.dtype.kind == "f" else item
    if item.dtype.kind not in "biu":
        raise IndexError(
            f"indices must be integers, booleans or slices, not {item.dtype}; use astype(gm.int64)"
        )
    return item


def _parse(key: Any) -> tuple[Key, bool]:
    """A key in normal form, and whether it is basic."""
    items = tuple([_normalised(item) for item in (key if type(key) is tuple else (key,))])
    return items, not any(hasattr(item, "dtype") for item in items)


def _true_positions(mask: Any) -> tuple[Array, ...]:
    if isinstance(mask, Tensor):
        mask = mask._values("indexing with a boolean tensor, where the result's shape depends on the data,")
    return np.nonzero(np.atleast_1d(mask))


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype == dtypes.bool_


def _span(item: Any) -> int:
    """How many axes an item of a key uses up."""
    if item is None or item is Ellipsis:
        return 0
    return len(item.shape) if _is_mask(item) else 1


def _advanced(x: Tensor, key: Key) -> Tensor:
    """`x[key]` for a key with arrays: the basic part first, then one gather."""
    spans = list(map(_span, key))
    if sum(spans) > x.ndim:
        raise IndexError(f"too many indices ({sum(spans)}) for shape {x.shape}")
    basic: list[Any] = []
    axes: list[int] = []
    indices: list[Any] = []
    source = target = 0  # the next axis of x, and of x[basic]
    for item, span in zip(key, spans):
        if item is Ellipsis:
            basic.append(item)
            source, target = source + x.ndim - sum(spans), target + x.ndim - sum(spans)
            continue
        if item is None or type(item) is slice:
            basic.append(item)
            source, target = source + span, target + 1
            continue
        if not _is_mask(item):
            indices.append(item)
        elif item.shape == x.shape[source : source + span]:
            indices += _true_positions(item)
        else:
            raise IndexError(f"a mask of shape {item.shape} does not fit axis {source} of shape {x.shape}")
        basic += [slice(None)] * span or [None]
        axes += range(target, target + max(span, 1))
        source, target = source + span, target + max(span, 1)
    device = device_of(x).runner
    arrays = [asarray(index, device=device) for index in indices]
    if any(item is None or item != slice(None) for item in basic):
        x = get_slice(x, key=tuple(basic))
    leading = range(len(axes))
    picked = gather(x if axes == list(leading) else moveaxis(x, axes, leading), *arrays)
    # As in NumPy, the indexed axes stay where they were only if the arrays stood side by side.
    places = [i for i, item in enumerate(key) if type(item) is int or hasattr(item, "dtype")]
    if axes[0] == 0 or places[-1] - places[0] >= len(places):
        return picked
    count = len(broadcast_shape(*arrays))
    return moveaxis(picked, range(count), range(axes[0], axes[0] + count))


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, in any of NumPy's forms.

    >>> gm.arange(6).reshape(2, 3)[::-1, [0, 2]].tolist()
    [[3, 5], [0, 2]]
    """
    items, is_basic = _parse(key)
    if not is_basic:
        return _advanced(x, items)
    # A tensor that has been written to is likely to be written to again.
    return released(sliced(x, items), x) if x._version else sliced(x, items)


def _fitted(value: Any, x: Tensor, shape: Shape) -> Tensor:
    """`value` in the dtype of `x`, broadcast to `shape`."""
    if type(value) in dtypes.SCALAR_TYPES:
        return full(shape, value, x.dtype, x.device.runner)
    if isinstance(value, Tensor) and value.dtype in dtypes.COMPLEXES and x.dtype not in dtypes.COMPLEXES:
        raise TypeError(f"the value is complex and the tensor is {x.dtype}; assign its .real")
    fitted = astype(value, x.dtype) if isinstance(value, Tensor) else asarray(value, x.dtype, x.device.runner)
    while fitted.ndim > len(shape) and fitted.shape[0] == 1:
        fitted = get_slice(fitted, key=(0,))
    if fitted.shape == shape:
        return fitted
    if fitted.ndim > len(shape) or any(n not in (1, m) for n, m in zip(fitted.shape[::-1], shape[::-1])):
        raise ValueError(
            f"cannot assign shape {fitted.shape} to a part of shape {shape}: it does not broadcast"
        )
    return broadcast_to(fitted, shape)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`, differentiably. Of several writes to one element, the last wins.

    >>> x = gm.zeros(3)
    >>> x[[1, 1]] = [4, 9]
    >>> x.tolist()
    [0.0, 9.0, 0.0]
    """
    items, is_basic = _parse(key)
    if is_basic:
        shape, _ = get_slice.infer([x], {"key": items})
        assign_slice(x, _fitted(value, x, shape), items)
    elif len(items) == 1 and _is_mask(items[0]) and items[0].shape == x.shape and np.ndim(value) == 0:
        assign(x, where(asarray(items[0], device=x.device.runner), _fitted(value, x, ()), x))
    else:
        targets = _advanced(positions(x.size, x).reshape(x.shape), items)
        values = _fitted(value, x, targets.shape).reshape(-1)
        if values.size:
            writers = last_writer(targets.reshape(-1), length=x.size).reshape(x.shape)
            assign(x, where(writers >= 0, gather(values, writers), x))


def take(x: Any, indices: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """The slices of `x` at `indices` along an axis, or the elements of the flattened tensor.

    >>> gm.take(gm.tensor([[1, 2, 3], [4, 5, 6]]), [2, 0], axis=1).tolist()
    [[3, 1], [6, 4]]
    """
    refuse_keywords("take", unknown)
    x = operand(x)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    index = asarray(_normalised(indices), device=device_of(x).runner)
    return _advanced(x, along(axis, astype(index, dtypes.int64) if _is_mask(index) else index))


def take_along_axis(x: Any, indices: Any, axis: int = -1, **unknown: Never) -> Tensor:
    """From each line of `x` along an axis, the elements at that line's `indices`.

    >>> gm.take_along_axis(gm.tensor([[1, 2, 3], [4, 5, 6]]), [[2], [0]]).tolist()
    [[3], [4]]
    """
    refuse_keywords("take_along_axis", unknown)
    x, indices = operand(x), operand(indices)
    axis = normalize_axis_index(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis needs as many axes in the indices {indices.shape} as in {x.shape}")
    key = [indices if i == axis else positions(n, x, x.ndim - 1 - i) for i, n in enumerate(x.shape)]
    return gather(x, *key)


def one_hot(x: Any, num_classes: int, dtype: DTypeLike = dtypes.int64) -> Tensor:
    """A new last axis with 1 at each element's value, and 0 elsewhere. A value out of range is an error.

    >>> F.one_hot(gm.tensor([2, 0]), 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    labels = check_index(x, length=num_classes, what="class")
    return astype(labels[..., None] == positions(num_classes, labels), dtype)


@composite(movement, name="embedding")
def embedding_op(ids: Tensor, weight: Tensor, *, padding_idx: int | None) -> Tensor:
    """`weight[ids]`, where a negative id is an error, and the padding row gets no gradient."""
    ids = check_index(ids, length=weight.shape[0], what="embedding id")
    rows = gather(weight, ids)
    return rows if padding_idx is None else where(ids[..., None] == padding_idx, detach(rows), rows)


def embedding(ids: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at `ids`. The row at `padding_idx` is read as stored, and gets no gradient.

    >>> F.embedding(gm.tensor([1, 1, 0]), gm.tensor([[0.5], [2.0]])).tolist()
    [[2.0], [2.0], [0.5]]
    """
    weight = operand(weight)
    if weight.ndim != 2:
        raise ValueError(f"embedding needs a weight with two axes, got shape {weight.shape}")
    return embedding_op(ids, weight, padding_idx=padding_row(padding_idx, weight.shape[0]))


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, counted from the start."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx {padding_idx} is not one of the {rows} rows")
    return None if padding_idx is None else padding_idx % rows
