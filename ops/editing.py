"""Functions that repeat, insert, drop or overwrite slices of a tensor."""

from __future__ import annotations

import math
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.axes import with_axis
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import ShapeLike, as_shape, asarray, positions
from gradmaker.ops.families import Shape, broadcasts_to, filled, operand, with_length
from gradmaker.ops.gathering import check_index
from gradmaker.ops.indexing import line_by_line, take
from gradmaker.ops.joining import with_rank
from gradmaker.ops.logic import where
from gradmaker.ops.movement import along, broadcast, concat_op, get_slice, moveaxis, reshape_op
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.sorting import sort_order

__all__ = ["compress", "delete", "insert", "put_along_axis", "repeat", "resize", "tile"]


def _on_host(values: Any, name: str) -> Any:
    """An argument that decides the shape of the result, as a NumPy array."""
    if isinstance(values, Tensor):
        return values._values(f"{name}, whose shape depends on the data,")
    return np.asarray(values)


def _copies(x: Tensor, outer: Shape, inner: Shape) -> Tensor:
    """Along each axis, `outer` copies of the whole, in which each element is there `inner` times."""
    spread = [length for lengths in zip(outer, x.shape, inner) for length in lengths]
    kept = [i for i, length in enumerate(spread) if length != 1]  # an array can have only so many axes
    x_apart = reshape_op(x, shape=tuple(spread[i] if i % 3 == 1 else 1 for i in kept))
    shape = tuple(map(math.prod, zip(outer, x.shape, inner)))
    return reshape_op(broadcast(x_apart, shape=tuple(spread[i] for i in kept)), shape=shape)


def tile(A: Any, reps: ShapeLike) -> Tensor:
    """Copies of `A` side by side, as many along each of the last axes as `reps` says.

    >>> gm.tile([1, 2], (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = as_shape(reps)
    x = with_rank(operand(A), len(counts))
    return _copies(x, (1,) * (x.ndim - len(counts)) + counts, (1,) * x.ndim)


def repeat(a: Any, repeats: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """Each slice along an axis, or each element of the flattened tensor, several times in a row.

    `repeats` is one count, or a count for each. Under `gm.jit`, it cannot be a tensor.

    >>> gm.repeat([1, 2], 2).tolist(), gm.repeat([1, 2], [3, 0]).tolist()
    ([1, 1, 2, 2], [1, 1, 1])
    """
    refuse_keywords("repeat", unknown)
    x, axis = with_axis(a, axis)
    counts = _on_host(repeats, "repeat")
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeat needs whole numbers as counts, got {counts.dtype}")
    if counts.shape not in ((), (1,), (x.shape[axis],)) or (counts < 0).any():
        raise ValueError(
            f"repeat needs one count, or one for each place along axis {axis} of shape {x.shape}, and none "
            f"may be negative; got {counts}. To repeat a whole tensor, use gm.tile"
        )
    if counts.size == 1:
        return _copies(x, (1,) * x.ndim, tuple(int(counts.item()) if i == axis else 1 for i in range(x.ndim)))
    return take(x, np.arange(counts.size).repeat(counts.astype(np.int64)), axis)


def resize(a: Any, new_shape: ShapeLike) -> Tensor:
    """The elements of `a` in order, cut short or started again so as to fill a shape.

    >>> gm.resize([1, 2, 3], (2, 2)).tolist()
    [[1, 2], [3, 1]]
    """
    x, shape = reshape_op(a, shape=(-1,)), as_shape(new_shape)
    if x.size == 0:
        return filled(shape, 0, x)
    size = math.prod(shape)
    return reshape_op(get_slice(tile(x, -(-size // x.size)), key=(slice(size),)), shape=shape)


def compress(condition: Any, a: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """The slices along an axis for which a vector is true. Those beyond its end are dropped.

    >>> gm.compress([True, False, True], gm.arange(4)).tolist()
    [0, 2]
    """
    refuse_keywords("compress", unknown)
    mask = _on_host(condition, "compress")
    if mask.ndim != 1:
        raise ValueError(f"compress needs a vector as its condition, got shape {mask.shape}")
    return take(a, np.flatnonzero(mask), axis)


def _places(name: str, obj: Any, x: Tensor, axis: int, length: int) -> Tensor:
    """Indices along an axis of `x`, counted from the start, each of which must be below `length`."""
    index = asarray(obj, device=x.device.runner)
    if index.size and index.dtype not in dtypes.INTEGERS:
        raise IndexError(f"{name} needs integers, booleans or a slice, not {index.dtype}")
    index = astype(index, dtypes.int64)
    counted = where((index < 0) & (index >= -x.shape[axis]), index + x.shape[axis], index)
    return check_index(counted, length=length, what=f"{name}'s index")


def _around(x: Tensor, axis: int, stop: int, start: int, *between: Tensor) -> Tensor:
    """What comes before `stop` along an axis, then `between`, then what comes from `start` on."""
    before, after = (get_slice(x, key=along(axis, part)) for part in (slice(stop), slice(start, None)))
    return concat_op(before, *between, after, axis=axis)


def delete(arr: Any, obj: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """A new tensor without some slices along an axis: `obj` is an index, several, a slice or a mask.

    >>> gm.delete([5, 6, 7, 8], [0, -1]).tolist()
    [6, 7]
    """
    refuse_keywords("delete", unknown)
    x, axis = with_axis(arr, axis)
    length = x.shape[axis]
    if type(obj) is int and -length <= obj < length:
        return _around(x, axis, obj % length, obj % length + 1)
    if isinstance(obj, Tensor) and obj.ndim == 0:  # the shape is known, so this can be traced and mapped
        kept = positions(max(length - 1, 0), x)
        return take(x, kept + (kept >= _places("delete", obj, x, axis, length)), axis)
    dropped: Any = obj if isinstance(obj, slice) else _on_host(obj, "delete")
    try:
        return take(x, np.delete(np.arange(length), dropped if np.size(dropped) else []), axis)
    except (IndexError, ValueError) as error:
        raise type(error)(f"delete along axis {axis} of shape {x.shape}: {error}") from None


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """A new tensor with `values`, in the dtype of `arr`, before the slices that `obj` names along an axis.

    Before a single index, any number of slices can be put.

    >>> gm.insert([1, 2], 1, [8, 9]).tolist(), gm.insert([1, 2], [0, 2], [8, 9]).tolist()
    ([1, 8, 9, 2], [8, 1, 2, 9])
    """
    refuse_keywords("insert", unknown)
    x, axis = with_axis(arr, axis)
    length = x.shape[axis]
    index = (
        np.arange(length)[obj] if isinstance(obj, slice) else obj if hasattr(obj, "dtype") else operand(obj)
    )
    if index.ndim == 1 and index.dtype == dtypes.bool_:
        index = np.flatnonzero(_on_host(obj, "insert"))
    if index.ndim > 1:
        raise ValueError(f"insert needs an index or a vector of them, got shape {index.shape}")
    new = with_rank(asarray(values, x.dtype, x.device.runner), x.ndim)
    new = new if index.ndim else moveaxis(new, 0, axis)
    count = new.shape[axis] if index.size == 1 else int(index.size)
    shape = with_length(x.shape, axis, count)
    if not broadcasts_to(new.shape, shape):
        raise ValueError(f"insert cannot broadcast values of shape {new.shape} to the new part, {shape}")
    new = broadcast(new, shape=shape)
    if type(obj) is int and -length <= obj <= length:
        return _around(x, axis, obj, obj, new)
    # A stable sort puts each new slice before the old one that has its index.
    places = broadcast(_places("insert", index, x, axis, length + 1), shape=(count,))
    return take(
        concat_op(new, x, axis=axis), sort_order(concat_op(places, positions(length, x), axis=0)), axis
    )


def put_along_axis(arr: Tensor, indices: Any, values: Any, axis: int | None, **unknown: Never) -> None:
    """Write `values` to the elements that `take_along_axis` would read.

    >>> x = gm.zeros((2, 2))
    >>> gm.put_along_axis(x, [[1], [0]], 7, axis=1)
    >>> x.tolist()
    [[0.0, 7.0], [7.0, 0.0]]
    """
    refuse_keywords("put_along_axis", unknown)
    if not isinstance(arr, Tensor):
        raise TypeError(f"put_along_axis writes to a tensor, not a {type(arr).__name__}; use gm.tensor")
    x, axis = (arr.reshape(-1), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    index = operand(indices)
    if index.ndim != x.ndim or index.dtype not in dtypes.INTEGERS:
        raise IndexError(
            f"put_along_axis needs integers with as many axes as {x.shape}, got {index.dtype} {index.shape}"
        )
    x[line_by_line(x, index, axis)] = values
