"""Margins and sliding windows, of which convolutions and pooling are made."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.devices import Array, DType
from gradmaker.ops import batching
from gradmaker.ops.families import Plain, Shape, filled, movement, operand
from gradmaker.ops.movement import Axes, Key, assemble, get_slice, moveaxis, permute, reshape_op, set_slice

P = ParamSpec("P")
T = TypeVar("T")

LANES = 16
"""How many channels fill a vector."""

Margins = tuple[tuple[int, int], ...]
"""How much is added before and after each of the last axes. A negative number cuts that much off."""


def padded_shape(shape: Shape, margins: Margins) -> Shape:
    """The shape that `with_margins` gives."""
    lead = len(shape) - len(margins)
    return shape[:lead] + tuple(a + n + b for n, (a, b) in zip(shape[lead:], margins))


def _inside(shape: Shape, margins: Margins) -> Key:
    return (..., *(slice(a, n - b) for n, (a, b) in zip(shape[-len(margins) :], margins)))


@composite(Plain(batch=batching.moving))
def among_zeros(x: Tensor, *, shape: Shape, key: Key) -> Tensor:
    """Zeros of `shape`, with `x` at `key`."""
    return assemble(x, shape=shape, keys=(key,))


@among_zeros.small_kernel  # which adds nothing, and so need not widen 16-bit floats
def _among_zeros_kernel(xp: Any, x: Array, *, shape: Shape, key: Key) -> Array:
    out = xp.zeros(shape, x.dtype)
    out[key] = x
    return out


@among_zeros.grad_maker
def among_zeros_grad(grad: Tensor, *, key: Key) -> Tensor:
    return get_slice(grad, key=key)


def with_margins(x: Tensor, margins: Margins, value: Any = 0) -> Tensor:
    """`x` padded with one number. If the margins are all 0, this is `x` itself."""
    added = tuple((max(a, 0), max(b, 0)) for a, b in margins)
    shape = padded_shape(x.shape, added)
    if shape != x.shape and value == 0:
        x = among_zeros(x, shape=shape, key=_inside(shape, added))
    elif shape != x.shape:
        x = set_slice(filled(shape, value, x), x, key=_inside(shape, added))
    if added == margins:
        return x
    return get_slice(x, key=_inside(shape, tuple((max(-a, 0), max(-b, 0)) for a, b in margins)))


def without_margins(x: Tensor, margins: Margins) -> Tensor:
    """The transpose of `with_margins`."""
    return with_margins(x, tuple((-a, -b) for a, b in margins))


@functools.lru_cache(1024)
def window_counts(lengths: Shape, size: Shape, stride: Shape, dilation: Shape) -> Shape:
    """How many windows fit along each axis: at least one, or this raises."""
    counts = tuple((n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(lengths, size, stride, dilation))
    if min(counts) < 1:
        raise ValueError(
            f"a window of {size} with dilation {dilation} does not fit in {lengths}; "
            "pad more, or make it smaller"
        )
    return counts


def _windows_rule(x: Array, *, size: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, DType]:
    return _layout(x.shape, x.shape, size, stride, dilation)[0], x.dtype


@functools.lru_cache(1024)
def _layout(shape: Shape, strides: Shape, size: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """The shape and the strides of the windows of an array that has these."""
    lead = len(shape) - len(size)
    steps = (*map(operator.mul, strides[lead:], stride), *map(operator.mul, strides[lead:], dilation))
    counts = window_counts(shape[lead:], size, stride, dilation)
    return (*shape[:lead], *counts, *size), strides[:lead] + steps


@primitive(movement, _windows_rule)
def windows(xp: Any, x: Array, *, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view whose axes are the leading ones of `x`, then which window, then where in the window."""
    shape, strides = _layout(x.shape, x.strides, size, stride, dilation)
    # as_strided cannot describe bfloat16, so it is given the same bytes as integers.
    plain = x.view(np.uint16) if x.dtype.kind == "V" else x
    if xp is np and x.size and x.flags.c_contiguous:  # in a fifth of the time
        return np.ndarray(shape, x.dtype, plain, 0, strides)
    return xp.lib.stride_tricks.as_strided(plain, shape, strides).view(x.dtype)


@windows.grad_maker
def windows_grad(grad: Tensor, x_shape: Shape, *, stride: Shape, dilation: Shape) -> Tensor:
    return overlap_add(grad, shape=x_shape, stride=stride, dilation=dilation)


def window_keys(shape: Shape, stride: Shape, dilation: Shape) -> Iterator[tuple[Key, Key]]:
    """For each place in a window: the key of its elements in windows of this shape, and in the original."""
    counts, size = shape[-2 * len(stride) : -len(stride)], shape[-len(stride) :]
    for place in itertools.product(*map(range, size)):
        spans = zip(place, dilation, counts, stride)
        yield (..., *place), (..., *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, n, s in spans))


@primitive(Plain(computes=True), lambda x, *, shape, stride, dilation: (shape, x.dtype))
def overlap_add(xp: Any, x: Array, *, shape: Shape, stride: Shape, dilation: Shape) -> Array:
    """Zeros of `shape` with each window of `x` added where it came from: the transpose of `windows`."""
    out = xp.zeros(shape, x.dtype)
    size = x.shape[-len(stride) :]
    if all(d * (k - 1) < s for k, s, d in zip(size, stride, dilation)) and x.size < 1 << 12:
        windows.kernel(xp, out, size=size, stride=stride, dilation=dilation)[...] = x  # none overlap
        return out
    for source, target in window_keys(x.shape, stride, dilation):
        out[target] += x[source]
    return out


@overlap_add.grad_maker
def overlap_add_grad(grad: Tensor, x_shape: Shape, *, stride: Shape, dilation: Shape) -> Tensor:
    return windows(grad, size=x_shape[-len(stride) :], stride=stride, dilation=dilation)


windows.batch_rule(batching.moving)
overlap_add.batch_rule(batching.moving)


@composite(Plain(batch=batching.leading))
def row_major(x: Tensor) -> Tensor:
    """`x`, stored with its axes in order, and likewise its gradient. Vectors then run along the last axis."""
    if x.size == 0:
        return reshape_op(x, shape=x.shape)
    # A window slides by one stride, so even the compiler has to make the flat tensor.
    return windows(x.reshape(x.size), size=(1,), stride=(1,), dilation=(1,)).reshape(x.shape)


@row_major.grad_maker
def row_major_grad(grad: Tensor) -> Tensor:
    return row_major(grad)


def channels_last(x: Tensor, rank: int) -> Tensor:
    """`x`, stored with its channels last if they fill a vector, in which a stride then leaves no gaps."""
    axis = -rank - 1
    if x.shape[axis] < LANES or x.size < 1 << 12:
        return x
    return moveaxis(row_major(moveaxis(x, axis, -1)), -1, axis)


def by_position(x: Tensor, rank: int, resize: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Call `resize(x, axis)` for each of the last axes, moved to the front so that `take` picks long rows."""
    first, last = range(rank), range(-rank, 0)
    x = row_major(moveaxis(x, last, first))
    for axis in reversed(first):
        x = resize(x, axis)
    return permute(row_major(x), axes=(*range(rank, x.ndim), *first))


def per_axis(value: Axes, rank: int, name: str, least: int = 1) -> Shape:
    """A number or a number for each axis, as a tuple."""
    if type(value) is int and value >= least:
        return (value,) * rank
    given: list[Any] = list(value) if np.iterable(value) else [value]
    try:
        numbers = tuple(map(operator.index, given * rank if len(given) == 1 else given))
    except TypeError:
        raise TypeError(f"{name} must be a whole number, or {rank} of them; got {value!r}") from None
    if len(numbers) != rank or min(numbers) < least:
        raise ValueError(
            f"{name} must be a whole number of at least {least}, or {rank} of them; got {value!r}"
        )
    return numbers


def even_margins(padding: Axes, rank: int) -> Margins:
    """A `padding` argument, which holds for both ends of each axis."""
    widths = per_axis(padding, rank, "padding", least=0)
    return tuple(zip(widths, widths))


def axis_names(rank: int) -> str:
    """What errors call the axes of positions."""
    return ("length", "height, width", "depth, height, width")[rank - 1]


def images(x: Any, rank: int, name: str) -> Tensor:
    """`x` as a tensor that has channels and `rank` axes of positions, after a batch axis or not."""
    found = operand(x)
    if found.ndim - rank not in (1, 2) or 0 in found.shape[-rank:]:
        raise ValueError(
            f"{name} needs (batch, channels, {axis_names(rank)}), in which the batch may be left out, "
            f"and at least one position; got shape {found.shape}"
            + ". Add the axes that are missing, as in x[None]"
            * (found.ndim <= rank)
        )
    return found


def for_each_rank(
    function: Callable[Concatenate[int, P], T],
) -> tuple[Callable[P, T], Callable[P, T], Callable[P, T]]:
    """From `_pool(rank, x)`, the functions `pool1d(x)`, `pool2d(x)` and `pool3d(x)`."""
    signature = inspect.signature(function)

    def fixed(rank: int) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            return function(rank, *args, **kwargs)

        call.__name__ = call.__qualname__ = f"{function.__name__[1:]}{rank}d"
        vars(call)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
        return call

    return fixed(1), fixed(2), fixed(3)
