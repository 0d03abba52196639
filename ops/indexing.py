"""Indexing and assignment, in all of NumPy's forms."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Never

import numpy as np

from gradmaker.autograd import Patch, Tensor, composite
from gradmaker.autograd.gradients import pull_back
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tensor import assign, wrap
from gradmaker.autograd.tracer import Varying
from gradmaker.devices import Array, device_of, dtypes
from gradmaker.ops.axes import with_axis
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import arange, asarray, full, positions
from gradmaker.ops.families import (
    Shape,
    broadcast_shape,
    broadcasts_to,
    filled,
    holds_tensors,
    joining,
    movement,
    operand,
    plain_number,
)
from gradmaker.ops.gathering import check_index, gather, last_writer
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Key, along, broadcast, broadcast_to, get_slice, moveaxis, set_slice, sliced
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.views import assign_slice, read_only, released

_BASIC = frozenset({int, slice, type(None), type(...)})


def _bound(bound: Any) -> int | None:
    return None if bound is None else operator.index(bound)


def _normalised(item: Any) -> Any:
    """One item of a key as an int, a slice of ints, None, `...` or a tensor."""
    if type(item) is slice:
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if type(item) is int or item is None or item is Ellipsis:
        return item
    if isinstance(item, Varying):
        item = operand(item)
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
    if type(key) is int:
        return (key,), True
    items = tuple([_normalised(item) for item in (key if type(key) is tuple else (key,))])
    return items, _BASIC.issuperset(map(type, items))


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


def _on_host(x: Tensor, key: Key) -> Key | None:
    """The key with NumPy arrays that nobody will change, if `x` is an eager tensor on the CPU."""
    if not (current_mode().plain and type(x._data) is np.ndarray):
        return None
    arrays = [item._data for item in key if isinstance(item, Tensor)]
    if not all(type(array) is np.ndarray for array in arrays):
        return None
    return tuple(
        np.asarray(item._data, order="C")
        if isinstance(item, Tensor)
        else item.copy()
        if hasattr(item, "dtype")
        else item
        for item in key
    )


@composite(movement)
def get_items(x: Tensor, *, key: Key) -> Tensor:
    """`x[key]`, for a key with NumPy arrays. Its gradient costs what its result does."""
    return _advanced(x, key)


get_items.kernel = lambda xp, x, *, key: x[key]


@get_items.grad_maker
def get_items_grad(grad: Tensor, x_shape: Shape, *, key: Key) -> Any:
    if current_mode().raw:
        return Patch(key, grad)
    return pull_back(lambda x: _advanced(x, key), [_nothing(x_shape, grad)], [True], grad)


def _nothing(shape: Shape, like: Tensor) -> Tensor:
    """An input for a linear function, whose gradient is the same at any."""
    return broadcast(filled((), 0, like), shape=shape)


def _at_varying(x: Tensor, key: Key) -> Tensor | None:
    """`x[key]`, if the key is basic but has numbers that change between calls, as `x[i : i + n]` does."""
    ends = [[item.start, item.stop] if type(item) is slice else [item] for item in key]
    varies = [any(isinstance(end, Varying) for end in pair) for pair in ends]
    if not any(varies) or not all(
        item is None or item is ... or isinstance(item, int | np.integer | slice) for item in key
    ):
        return None
    picked, axis = getitem(x, tuple(slice(None) if v else item for item, v in zip(key, varies))), 0
    for i, (item, v) in enumerate(zip(key, varies)):
        if item is ...:
            axis = picked.ndim - sum(
                w or not isinstance(y, int | np.integer) for y, w in zip(key[i + 1 :], varies[i + 1 :])
            )
        elif type(item) is slice and v:
            if item.step not in (None, 1):
                return None
            length = picked.shape[axis]
            start, stop = (
                _clamped(end, default, length) for end, default in ((item.start, 0), (item.stop, length))
            )
            picked = take(picked, arange(max(int(stop - start), 0), device=picked.device) + start, axis)
            axis += 1
        elif v:
            picked = take(picked, operand(item), axis)
        else:
            axis += item is None or type(item) is slice
    return read_only(picked, "a part that a changing number picks")


def _clamped(end: Any, default: int, length: int) -> Any:
    return default if end is None else max(end + length, 0) if end < 0 else min(end, length)


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, in any of NumPy's forms.

    >>> gm.arange(6).reshape(2, 3)[::-1, [0, 2]].tolist()
    [[3, 5], [0, 2]]
    """
    if (
        not current_mode().plain
        and (picked := _at_varying(x, key if type(key) is tuple else (key,))) is not None
    ):
        return picked
    items, is_basic = _parse(key)
    if not is_basic:
        on_host = _on_host(x, items)
        return _advanced(x, items) if on_host is None else get_items(x, key=on_host)
    # A tensor that has been written to is likely to be written to again.
    return released(sliced(x, items), x) if x._version else sliced(x, items)


def _fitted(value: Any, x: Tensor, shape: Shape) -> Tensor:
    """`value` in the dtype of `x`, broadcast to `shape`."""
    if type(plain_number(value)) in dtypes.SCALAR_TYPES:
        return full(shape, value, x.dtype, x.device.runner)
    if isinstance(value, Tensor) and value.dtype in dtypes.COMPLEXES and x.dtype not in dtypes.COMPLEXES:
        raise TypeError(f"the value is complex and the tensor is {x.dtype}; assign its .real")
    fitted = astype(value, x.dtype) if isinstance(value, Tensor) else asarray(value, x.dtype, x.device.runner)
    while fitted.ndim > len(shape) and fitted.shape[0] == 1:
        fitted = get_slice(fitted, key=(0,))
    if fitted.shape == shape:
        return fitted
    if not broadcasts_to(fitted.shape, shape):
        raise ValueError(
            f"cannot assign shape {fitted.shape} to a part of shape {shape}: it does not broadcast"
        )
    return broadcast_to(fitted, shape)


def _written(x: Tensor, key: Key, value: Any) -> Tensor:
    """`x` with `value` at a key with arrays."""
    targets = _advanced(positions(x.size, x).reshape(x.shape), key)
    values = _fitted(value, x, targets.shape).reshape(-1)
    if values.size == 0:
        return x + values.sum().astype(x.dtype) if x.dtype in dtypes.INEXACT else x
    writers = last_writer(targets.reshape(-1), length=x.size).reshape(x.shape)
    return where(writers >= 0, gather(values, writers), x)


@composite(joining)
def set_items(x: Tensor, values: Tensor, *, key: Key) -> Tensor:
    """`x` with `values` in place of `x[key]`, for a key with NumPy arrays."""
    return _written(x, key, values)


set_items.kernel = set_slice.kernel


@set_items.grad_maker
def set_items_grad(grad: Tensor, values_shape: Shape, *, key: Key, wanted: Sequence[bool]) -> Any:
    inputs = [_nothing(grad.shape, grad), _nothing(values_shape, grad)]
    return pull_back(lambda x, values: _written(x, key, values), inputs, wanted, grad)


_MOST_IN_PLACE = 1 << 24  # backward numbers the writes in float32


def _under_mask(x: Tensor, key: Key, value: Any) -> bool:
    """Write a value that is the same for each True of the key's only mask, with no need to count them."""
    masks = [i for i, item in enumerate(key) if hasattr(item, "dtype")]
    if len(masks) > 1 or not _is_mask(mask := key[masks[0]]):
        return False
    before, after = key[: masks[0]], key[masks[0] + 1 :]
    unnamed = x.ndim - sum(map(_span, key))
    start = sum(map(_span, before)) + unnamed * (... in before)
    if unnamed < 0 or x.shape[start : start + mask.ndim] != mask.shape:
        return False
    trailing = _shape_at(x.shape[start + mask.ndim :], after)
    rank = operand(value).ndim if holds_tensors(value) else len(np.shape(value))
    if rank > (0 if int in map(type, key) else len(trailing)):  # an integer may move the mask's axis
        return False
    basic = (*before, *[slice(None)] * mask.ndim, *after)
    chosen = asarray(mask, device=x.device.runner).reshape(mask.shape + (1,) * len(trailing))
    assign_slice(x, where(chosen, _fitted(value, x, trailing), get_slice(x, key=basic)), basic)
    return True


def _at_points(x: Tensor, key: Key, value: Any) -> bool:
    """Write at indices that are single integers, such as a loop's counter, by comparing positions."""
    arrays = [item for item in key if hasattr(item, "dtype")]
    if any(item.ndim or _is_mask(item) for item in arrays) or sum(map(_span, key)) > x.ndim:
        return False
    spelled = [
        y
        for item in key
        for y in ([slice(None)] * (x.ndim - sum(map(_span, key))) if item is ... else [item])
    ]
    basic = tuple(slice(None) if hasattr(item, "dtype") else item for item in spelled)
    part, hits, widened = get_slice(x, key=basic), [], []
    for axis, item in enumerate(item for item in spelled if type(item) is not int):
        widened.append(None if hasattr(item, "dtype") else slice(None))
        if hasattr(item, "dtype"):
            length, index = part.shape[axis], asarray(item, dtypes.int64, x.device.runner)
            index = check_index(
                where((index < 0) & (index >= -length), index + length, index), length=length, what="index"
            )
            hits.append(positions(length, x, part.ndim - 1 - axis) == index)
    shape = _shape_at(part.shape, tuple(0 if item is None else item for item in widened))
    values = get_slice(_fitted(value, x, shape), key=tuple(widened))
    assign_slice(x, where(functools.reduce(operator.and_, hits), values, part), basic)
    return True


def _shape_at(shape: Shape, key: Key) -> Shape:
    return np.shape(np.broadcast_to(False, shape)[key])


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
    elif (on_host := _on_host(x, items)) and math.prod(shape := _shape_at(x.shape, on_host)) < _MOST_IN_PLACE:
        values = _fitted(value, x, shape)
        # NumPy may write in the order of memory, and the last write must be the last in the key's order.
        assign_slice(x, wrap(np.asarray(values._data, order="C"), values._node), on_host, set_items)
    elif not (_under_mask(x, items, value) or _at_points(x, items, value)):
        assign(x, _written(x, items, value))


def take(x: Any, indices: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """The slices of `x` at `indices` along an axis, or the elements of the flattened tensor.

    >>> gm.take(gm.tensor([[1, 2, 3], [4, 5, 6]]), [2, 0], axis=1).tolist()
    [[3, 1], [6, 4]]
    """
    refuse_keywords("take", unknown)
    x, axis = with_axis(x, axis)
    index = asarray(_normalised(indices), device=device_of(x).runner)
    return _advanced(x, along(axis, astype(index, dtypes.int64) if _is_mask(index) else index))


def line_by_line(x: Tensor, indices: Tensor, axis: int) -> Key:
    """The key that applies each line of `indices` along an axis to the same line of `x`."""
    return tuple(indices if i == axis else positions(n, x, x.ndim - 1 - i) for i, n in enumerate(x.shape))


def take_along_axis(x: Any, indices: Any, axis: int | None = -1, **unknown: Never) -> Tensor:
    """From each line of `x` along an axis, the elements at that line's `indices`.

    >>> gm.take_along_axis(gm.tensor([[1, 2, 3], [4, 5, 6]]), [[2], [0]]).tolist()
    [[3], [4]]
    """
    refuse_keywords("take_along_axis", unknown)
    (x, axis), indices = with_axis(x, axis), operand(indices)
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis needs as many axes in the indices {indices.shape} as in {x.shape}")
    return gather(x, *line_by_line(x, indices, axis))
