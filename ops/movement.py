"""Ops that rearrange elements and compute nothing."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence, Sized
from functools import lru_cache
from typing import Any, Never, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Patch, Tensor, composite, primitive
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tracer import constant
from gradmaker.devices import Array, DType, DTypeLike, device_of, dtypes, to_array
from gradmaker.ops import batching
from gradmaker.ops.casting import astype, clone
from gradmaker.ops.families import (
    Promoting,
    Shape,
    filled,
    holds_tensors,
    joining,
    movement,
    operand,
    plain_number,
    same,
    with_length,
    with_precise_lists,
)
from gradmaker.ops.porting import advice, refuse_keywords
from gradmaker.ops.views import read_only, spare, view_of

Key: TypeAlias = tuple[Any, ...]
"""A basic index: integers, slices, None and `...`."""

Axes: TypeAlias = int | Sequence[int]


def _hollow(shape: Shape) -> Array:
    """An array that takes no memory, on which NumPy can work out a shape."""
    return np.ndarray(shape, bool, b"\0", 0, (0,) * len(shape))


def _reshape_rule(x: Array, *, shape: Shape) -> tuple[Shape, DType]:
    return _hollow(x.shape).reshape(shape).shape, x.dtype


@primitive(movement, _reshape_rule, name="reshape")
def reshape_op(xp: Any, x: Array, *, shape: Shape) -> Array:
    """The same elements in another shape."""
    return x.reshape(shape)


@reshape_op.grad_maker
def reshape_grad(grad: Tensor, x_shape: Shape) -> Tensor:
    return grad.reshape(x_shape)


@primitive(movement, lambda x, *, axes: (_hollow(x.shape).transpose(axes).shape, x.dtype))
def permute(xp: Any, x: Array, *, axes: Shape) -> Array:
    """`x` with its axes in another order."""
    return x.transpose(axes)


@permute.grad_maker
def permute_grad(grad: Tensor, *, axes: Shape) -> Tensor:
    return permute(grad, axes=inverse_order(axes))


def inverse_order(axes: Shape) -> Shape:
    """The order of axes that undoes this one."""
    return tuple(map(axes.index, range(len(axes))))


@lru_cache(maxsize=1024)
def _spread(old: Shape, itemsize: int, shape: Shape) -> Shape:
    """The strides of a contiguous array of shape `old`, once it is broadcast."""
    steps = [itemsize * math.prod(old[axis + 1 :]) * (n != 1) for axis, n in enumerate(old)]
    return (0,) * (np.broadcast_to(_hollow(old), shape).ndim - len(old)) + tuple(steps)


@primitive(movement, lambda x, *, shape: (np.broadcast_to(_hollow(x.shape), shape).shape, x.dtype))
def broadcast(xp: Any, x: Array, *, shape: Shape) -> Array:
    """`x` repeated along new axes and axes of length 1."""
    if not (type(x) is np.ndarray and x.flags.c_contiguous and x.size and type(shape) is tuple):
        return xp.broadcast_to(x, shape)
    view = np.ndarray(shape, x.dtype, x, 0, _spread(x.shape, x.itemsize, shape))  # in a third of NumPy's time
    view.flags.writeable = False
    return view


@broadcast.grad_maker
def broadcast_grad(grad: Tensor) -> Tensor:
    return grad  # the engine sums it back to the input's shape


@primitive(movement, lambda x, *, key: (np.shape(_hollow(x.shape)[key]), x.dtype))
def get_slice(xp: Any, x: Array, *, key: Key) -> Array:
    """`x[key]`, for a basic index."""
    return x[key]


@get_slice.grad_maker
def get_slice_grad(grad: Tensor, *, key: Key) -> Patch:
    return Patch(key, grad)


@primitive(joining, same)
def set_slice(xp: Any, x: Array, values: Array, *, key: Key) -> Array:
    """`x` with `values`, which has the shape of `x[key]`, in place of `x[key]`."""
    out = x if id(x) in spare else xp.array(x)
    out[key] = values
    return out


@set_slice.grad_maker
def set_slice_grad(grad: Tensor, values_shape: Shape, *, key: Key) -> Any:
    def outside() -> Tensor:
        return set_slice(grad, filled(values_shape, 0, grad), key=key)

    return outside, lambda: get_slice(grad, key=key)


@primitive(Promoting(computes=True), lambda *pieces, shape, keys: (shape, pieces[0].dtype))
def assemble(xp: Any, *pieces: Array, shape: Shape, keys: tuple[Key, ...]) -> Array:
    """Zeros of `shape`, with each piece added at its key."""
    out = xp.zeros(shape, pieces[0].dtype)
    for piece, key in zip(pieces, keys):
        out[key] += piece
    return out


@assemble.grad_maker
def assemble_grad(grad: Tensor, *, keys: tuple[Key, ...]) -> list[Tensor]:
    return [get_slice(grad, key=key) for key in keys]


def along(axis: int, index: int | slice | Tensor | None) -> Key:
    """The key that applies `index` to one axis."""
    return (slice(None),) * axis + (index,)


def _concat_rule(*xs: Array, axis: int) -> tuple[Shape, DType]:
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        raise ValueError(f"the shapes must match on every axis but {axis}")
    return with_length(xs[0].shape, axis, sum(x.shape[axis] for x in xs)), xs[0].dtype


@primitive(joining, _concat_rule, name="concat")
def concat_op(xp: Any, *xs: Array, axis: int) -> Array:
    """The inputs, end to end along an axis."""
    return xp.concatenate(xs, axis)


@concat_op.grad_maker
def concat_grad(grad: Tensor, *xs_shape: Shape, axis: int) -> list[Tensor]:
    return [get_slice(grad, key=key) for key in end_to_end(xs_shape, axis)]


def end_to_end(shapes: Sequence[Shape], axis: int) -> list[Key]:
    """Where each input of `concat` is in its result."""
    ends = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    return [along(axis, slice(start, stop)) for start, stop in itertools.pairwise(ends)]


@composite(joining, name="stack")
def stack_op(*xs: Tensor, axis: int) -> Tensor:
    """The inputs, side by side along a new axis."""
    if len({x.shape for x in xs}) > 1:
        raise ValueError(f"stack needs equal shapes, got {list(dict.fromkeys(x.shape for x in xs))}")
    return concat_op(*[expand_dims(x, axis) for x in xs], axis=axis)


@stack_op.small_kernel  # with no view made of each input
def _stack_kernel(xp: Any, *xs: Array, axis: int) -> Array:
    if len({x.shape for x in xs}) > 1:
        return stack_op.function(*xs, axis=axis)  # which says what is wrong
    key = along(axis % (xs[0].ndim + 1), None)
    return xp.concatenate([x[key] for x in xs], axis)


@stack_op.grad_maker
def stack_grad(grad: Tensor, *, axis: int) -> list[Tensor]:
    return [get_slice(grad, key=along(axis, i)) for i in range(grad.shape[axis])]


@primitive(movement, same)
def rotate(xp: Any, x: Array, *, shift: int, axis: int) -> Array:
    """`x` moved `shift` places along an axis, wrapping round. The shift is within the axis's length."""
    cut, before = x.shape[axis] - shift, (slice(None),) * axis
    return xp.concatenate((x[(*before, slice(cut, None))], x[(*before, slice(cut))]), axis)


@rotate.grad_maker
def rotate_grad(grad: Tensor, *, shift: int, axis: int) -> Tensor:
    return rotate(grad, shift=grad.shape[axis] - shift, axis=axis)


reshape_op.batch, broadcast.batch = batching.reshaping, batching.broadcasting
permute.batch = get_slice.batch = set_slice.batch = assemble.batch = batching.moving
concat_op.batch = stack_op.batch = rotate.batch = batching.along_axis


def _lengths(shape: Any) -> Shape:
    is_several = type(shape) is tuple or (type(shape) is not int and np.iterable(shape))
    return tuple(map(operator.index, shape)) if is_several else (operator.index(shape),)


def reshape(x: Any, shape: Axes, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one length may be -1.

    A write to the result reaches `x`, however its elements are stored, unless `copy` is set.

    >>> gm.reshape(gm.arange(4), (2, -1)).tolist()
    [[0, 1], [2, 3]]
    """
    x = clone(x) if copy else operand(x)
    if order == "F":
        return transpose(reshape(transpose(x), _lengths(shape)[::-1]))
    if order != "C":
        raise ValueError(f"order must be 'C' or 'F', since a tensor does not show its layout; got {order!r}")
    return view_of(x, reshape_op, {"shape": _lengths(shape)}, lambda old, new, shape: new.reshape(old.shape))


def permute_dims(x: Any, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in the order given.

    >>> gm.permute_dims(gm.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = operand(x)
    return _permuted(x, normalize_axis_tuple(axes, x.ndim))


def _permuted(x: Tensor, axes: Shape) -> Tensor:
    return view_of(x, permute, {"axes": axes}, lambda old, new, axes: permute(new, axes=inverse_order(axes)))


def transpose(x: Any, axes: Sequence[int] | None = None, *second_axis: Never) -> Tensor:
    """`x` with its axes in the order given, or reversed.

    >>> gm.transpose(gm.ones((2, 3, 4))).shape
    (4, 3, 2)
    """
    if second_axis:
        raise TypeError(advice("x.transpose(0,1)"))
    x = operand(x)
    return _permuted(x, tuple(range(x.ndim))[::-1]) if axes is None else permute_dims(x, axes)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged.

    >>> gm.swapaxes(gm.ones((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    x = operand(x)
    axes = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return _permuted(x, tuple(axes))


def matrix_transpose(x: Any) -> Tensor:
    """`x` with its last two axes exchanged.

    >>> gm.matrix_transpose(gm.ones((2, 3, 4))).shape
    (2, 4, 3)
    """
    x = operand(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, got shape {x.shape}")
    return swapaxes(x, -2, -1)


def moveaxis(x: Any, source: Axes, destination: Axes) -> Tensor:
    """`x` with some axes moved, and the others in their order.

    >>> gm.moveaxis(gm.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = operand(x)
    sources, places = normalize_axis_tuple(source, x.ndim), normalize_axis_tuple(destination, x.ndim)
    if len(sources) != len(places):
        raise ValueError(f"moveaxis needs a destination for each source, got {source} and {destination}")
    axes = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        axes.insert(place, axis)
    return _permuted(x, tuple(axes))


def expand_dims(x: Any, axis: Axes = 0, **unknown: Never) -> Tensor:
    """`x` with new axes of length 1.

    >>> gm.expand_dims(gm.ones((2, 3)), 1).shape
    (2, 1, 3)
    """
    refuse_keywords("expand_dims", unknown)
    x = operand(x)
    if type(axis) is int:
        at = normalize_axis_index(axis, x.ndim + 1)
        return reshape(x, (*x.shape[:at], 1, *x.shape[at:]))
    return reshape(x, np.expand_dims(_hollow(x.shape), axis).shape)


def squeeze(x: Any, axis: Axes | None = None, **unknown: Never) -> Tensor:
    """`x` without the given axes of length 1, or without all of them.

    >>> gm.squeeze(gm.ones((1, 3, 1))).shape
    (3,)
    """
    refuse_keywords("squeeze", unknown)
    x = operand(x)
    if axis is not None and x.ndim and any(x.shape[i] != 1 for i in normalize_axis_tuple(axis, x.ndim)):
        raise ValueError(f"squeeze removes only axes of length 1, and got axis {axis} of shape {x.shape}")
    return reshape(x, _hollow(x.shape).squeeze(axis).shape)


def flatten(x: Any, start_axis: int = 0, end_axis: int = -1, **unknown: Never) -> Tensor:
    """`x` with a run of axes, by default all, joined into one. As in NumPy, it is a copy, unlike `ravel`.

    >>> gm.ones((2, 3, 4)).flatten(1).shape
    (2, 12)
    """
    refuse_keywords("flatten", unknown)
    x = operand(x)
    start, end = (normalize_axis_index(axis, max(x.ndim, 1)) for axis in (start_axis, end_axis))
    if start > end:
        raise ValueError(f"flatten: axis {start_axis} comes after axis {end_axis} in shape {x.shape}")
    return reshape_op(x, shape=(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :]))


def broadcast_to(x: Any, shape: Axes) -> Tensor:
    """`x` repeated to fill `shape`. As in NumPy, the result cannot be written to.

    >>> gm.broadcast_to(gm.tensor([1, 2]), (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return read_only(broadcast(x, shape=_lengths(shape)), "a broadcast tensor")


def sliced(x: Tensor, key: Key) -> Tensor:
    """`x[key]` for a basic index, as a view."""
    return view_of(x, get_slice, {"key": key}, set_slice)


def flip(x: Any, axis: Axes | None = None, **unknown: Never) -> Tensor:
    """`x` reversed along some axes, by default all.

    >>> gm.flip(gm.arange(3)).tolist()
    [2, 1, 0]
    """
    refuse_keywords("flip", unknown)
    x = operand(x)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return sliced(x, tuple(slice(None, None, -1 if i in axes else None) for i in range(x.ndim)))


def roll(x: Any, shift: Axes, axis: Axes | None = None, **unknown: Never) -> Tensor:
    """`x` moved along axes, wrapping round. With no axis, it is moved as if flat.

    >>> gm.roll(gm.arange(4), 1).tolist()
    [3, 0, 1, 2]
    """
    refuse_keywords("roll", unknown)
    x = operand(x)
    if axis is None:
        return reshape_op(roll(reshape(x, -1), shift, 0), shape=x.shape)
    rolled: Tensor = x
    is_single = type(shift) is type(axis) is int
    for places, one in [(shift, axis)] if is_single else np.broadcast(_lengths(shift), _lengths(axis)):
        one = normalize_axis_index(one, x.ndim)
        rolled = rotate(rolled, shift=int(places) % max(x.shape[one], 1), axis=one)
    return clone(x) if rolled is x else rolled


def operands(*args: Any) -> list[Tensor]:
    """The arguments of one call as tensors on one device. Numbers among them are weak."""
    if all(type(x) is Tensor for x in args):
        return list(args)
    device = next((device_of(x).runner for x in args if isinstance(x, Tensor)), None)

    def converted(x: Any) -> Any:
        is_plain_list = isinstance(x, list | tuple) and not holds_tensors(x)
        return constant(to_array(x, None, device)) if is_plain_list and device else operand(x)

    given = with_precise_lists(args if current_mode().raw else list(map(plain_number, args)))
    given = [x if type(x) in dtypes.SCALAR_TYPES else converted(x) for x in given]
    arrays = [x for x in given if hasattr(x, "dtype")]
    if len(arrays) in (0, len(given)):
        return list(map(operand, given))
    dtype = dtypes.common_dtype({x.dtype for x in arrays}, [x for x in given if not hasattr(x, "dtype")])
    device = device_of(arrays[0]).runner
    return [x if hasattr(x, "dtype") else constant(to_array(x, dtype, device)) for x in given]


def several(arrays: Sequence[Any], name: str, dtype: DTypeLike | None = None) -> list[Tensor]:
    """The argument of a function that joins tensors, as a list of them."""
    if not isinstance(arrays, Sized):
        raise TypeError(f"{name} takes a list of tensors, not a {type(arrays).__name__}; use list(...)")
    if len(arrays) == 0:
        raise ValueError(f"{name} needs at least one tensor")
    return operands(*arrays) if dtype is None else [astype(x, dtype) for x in operands(*arrays)]


def _joining_axis(axis: Any, ndim: int, name: str) -> int:
    if getattr(axis, "shape", None):
        raise TypeError(f"{name} takes its tensors in one list, and then an axis: write gm.{name}([x, y])")
    return normalize_axis_index(axis, ndim)


def concat(
    arrays: Sequence[Any], axis: int | None = 0, *, dtype: DTypeLike | None = None, **unknown: Never
) -> Tensor:
    """Tensors joined end to end along an axis that they have.

    >>> gm.concat([gm.arange(2), gm.arange(3)]).tolist()
    [0, 1, 0, 1, 2]
    """
    refuse_keywords("concat", unknown)
    xs = several(arrays, "concat", dtype)
    if axis is None:
        xs, axis = [reshape(x, -1) for x in xs], 0
    return concat_op(*xs, axis=_joining_axis(axis, xs[0].ndim, "concat"))


def stack(
    arrays: Sequence[Any], axis: int = 0, *, dtype: DTypeLike | None = None, **unknown: Never
) -> Tensor:
    """Tensors of one shape joined along a new axis.

    >>> gm.stack([gm.tensor([1, 2]), gm.tensor([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    refuse_keywords("stack", unknown)
    xs = several(arrays, "stack", dtype)
    return stack_op(*xs, axis=_joining_axis(axis, xs[0].ndim + 1, "stack"))


def unstack(x: Any, axis: int = 0, **unknown: Never) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis.

    >>> [column.tolist() for column in gm.unstack(gm.tensor([[1, 2], [3, 4]]), axis=1)]
    [[1, 3], [2, 4]]
    """
    refuse_keywords("unstack", unknown)
    x = operand(x)
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(sliced(x, along(axis, i)) for i in range(x.shape[axis]))


def split(x: Any, indices_or_sections: Axes, axis: int = 0, **unknown: Never) -> list[Tensor]:
    """`x` cut into a number of equal parts, or at the given positions, as in NumPy.

    >>> [part.tolist() for part in gm.split(gm.arange(6), 2)]
    [[0, 1, 2], [3, 4, 5]]
    """
    refuse_keywords("split", unknown)
    x = operand(x)
    is_count = type(indices_or_sections) is int or not np.iterable(indices_or_sections)
    keys = _split_keys(x.shape, normalize_axis_index(axis, x.ndim), _lengths(indices_or_sections), is_count)
    return [sliced(x, key) for key in keys]


@lru_cache(256)
def _split_keys(shape: Shape, axis: int, numbers: Shape, is_count: bool) -> list[Key]:
    length = shape[axis]
    cuts = [0, *numbers, length]
    if is_count:
        (count,) = numbers
        if count < 1 or length % count:
            raise ValueError(f"split cannot cut axis {axis} of shape {shape} into {count} equal parts")
        cuts = [i * (length // count) for i in range(count + 1)]
    return [along(axis, slice(start, stop)) for start, stop in itertools.pairwise(cuts)]
