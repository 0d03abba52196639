"""NumPy's other ways to view a tensor, and `apply_along_axis`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Tensor
from gradmaker.ops.creation import ShapeLike, as_shape
from gradmaker.ops.families import Shape, operand
from gradmaker.ops.movement import (
    Axes,
    broadcast_to,
    flip,
    moveaxis,
    operands,
    reshape,
    reshape_op,
    stack,
    swapaxes,
    unstack,
)
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.sliding import windows
from gradmaker.ops.views import read_only

__all__ = [
    "apply_along_axis",
    "broadcast_arrays",
    "broadcast_shapes",
    "fliplr",
    "flipud",
    "ravel",
    "rollaxis",
    "rot90",
    "sliding_window_view",
]


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that tensors of these shapes broadcast to.

    >>> gm.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    given = list(map(as_shape, shapes))
    try:
        return np.broadcast_shapes(*given)
    except ValueError:
        raise ValueError(
            f"shapes {', '.join(map(str, given))} do not broadcast: from the last axis back, "
            "lengths must match or be 1"
        ) from None


def side_by_side(args: Sequence[Any]) -> list[Tensor]:
    """`operands` for a function that gives a result for each, so that an integer stays one."""
    return operands(*[operand(x) if isinstance(x, int | np.generic) else x for x in args])


def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    """The arguments, broadcast against each other. Those whose shape changes cannot be written to.

    >>> [x.tolist() for x in gm.broadcast_arrays([1, 2], 3)]
    [[1, 2], [3, 3]]
    """
    xs = side_by_side(args)
    shape = broadcast_shapes(*[x.shape for x in xs])
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in xs)


def ravel(a: Any, order: str = "C") -> Tensor:
    """The elements as a vector, row by row, or with `order="F"` column by column.

    >>> gm.ravel([[1, 2], [3, 4]], "F").tolist()
    [1, 3, 2, 4]
    """
    return reshape(a, -1, order)


def fliplr(m: Any) -> Tensor:
    """`m` reversed along its second axis.

    >>> gm.fliplr([[1, 2], [3, 4]]).tolist()
    [[2, 1], [4, 3]]
    """
    return flip(m, 1)


def flipud(m: Any) -> Tensor:
    """`m` reversed along its first axis.

    >>> gm.flipud([[1, 2], [3, 4]]).tolist()
    [[3, 4], [1, 2]]
    """
    return flip(m, 0)


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1), **unknown: Never) -> Tensor:
    """`m` given `k` quarter turns, from the first of two axes towards the second.

    >>> gm.rot90([[1, 2], [3, 4]]).tolist()
    [[2, 4], [1, 3]]
    """
    refuse_keywords("rot90", unknown)
    x = operand(m)
    if len(axes) != 2:
        raise ValueError(f"rot90 needs two axes, got {axes}")
    first, second = normalize_axis_tuple(axes, x.ndim, "axes")
    turns = operator.index(k) % 4
    flipped = flip(x, ((), (second,), (first, second), (first,))[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def rollaxis(a: Any, axis: int, start: int = 0, **unknown: Never) -> Tensor:
    """`a` with an axis moved to just before the one that is now at `start`. `moveaxis` is plainer.

    >>> gm.rollaxis(gm.ones((2, 3, 4)), 2).shape
    (4, 2, 3)
    """
    refuse_keywords("rollaxis", unknown)
    x = operand(a)
    axis = normalize_axis_index(axis, x.ndim)
    start = start if start == x.ndim else normalize_axis_index(start, x.ndim, "start")
    return moveaxis(x, axis, start - (axis < start))


def sliding_window_view(
    x: Any, window_shape: ShapeLike, axis: Axes | None = None, **unknown: Never
) -> Tensor:
    """Every window of a shape along some axes, by default all. It cannot be written to.

    Those axes then count the windows, and new last axes run within each.

    >>> gm.sliding_window_view(gm.arange(4), 3).tolist()
    [[0, 1, 2], [1, 2, 3]]
    """
    refuse_keywords("sliding_window_view", unknown)
    x, sizes = operand(x), as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    if len(axes) != len(sizes):
        raise ValueError(
            f"sliding_window_view needs an axis of {x.shape} for each length of {sizes}; pass axis="
        )
    seen = reshape_op(x, shape=x.shape)
    for one, size in zip(axes, sizes):
        count = seen.shape[one] - size + 1
        if count < 1:
            raise ValueError(f"sliding_window_view cannot fit a window of {sizes} in shape {x.shape}")
        # The gradient takes a step for each place in a window, and the two new axes can trade roles.
        seen = windows(moveaxis(seen, one, -1), size=(min(size, count),), stride=(1,), dilation=(1,))
        seen = moveaxis(seen, -2 if size <= count else -1, one)
    return read_only(seen, "sliding windows")


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Call a function on each line along an axis; the axes of its results take that one's place.

    As in NumPy, this is a Python loop. `gm.vmap` makes one call for all the lines.

    >>> gm.apply_along_axis(lambda line: line[0] * line[-1], 1, [[1, 2], [3, 4]]).tolist()
    [2, 12]
    """
    x = operand(arr)
    axis = normalize_axis_index(axis, x.ndim)
    others = x.shape[:axis] + x.shape[axis + 1 :]
    if 0 in others:
        raise ValueError(f"apply_along_axis has no line to call the function on in shape {x.shape}")
    lines = reshape(moveaxis(x, axis, -1), (int(np.prod(others)), x.shape[axis]))
    results = stack([func1d(line, *args, **kwargs) for line in unstack(lines)])
    out = reshape(results, others + results.shape[1:])
    return moveaxis(out, range(len(others), out.ndim), range(axis, axis + results.ndim - 1))
