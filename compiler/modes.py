"""Index arithmetic.

A way of walking through memory is a tuple of modes `(length, stride)`, slowest first, like the digits of
a counter. It says nothing of axes, so a reshape leaves it as it is, and two walks visit the same
addresses in the same order exactly when their coalesced modes are equal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

Modes = tuple[tuple[int, int], ...]
Dims = tuple[int, ...]


def coalesce(modes: Iterable[tuple[int, int]]) -> Modes:
    """The same walk in as few modes as possible."""
    merged: list[tuple[int, int]] = []
    for length, stride in modes:
        if length == 1:
            continue
        if merged and merged[-1][1] == length * stride:
            length *= merged.pop()[0]
        merged.append((length, stride))
    return tuple(merged)


def count(modes: Modes) -> int:
    """How many steps a walk takes."""
    return math.prod([length for length, _ in modes])


def cuts(modes: Modes) -> set[int]:
    """The numbers of steps after which a mode of the walk starts again."""
    found, steps = {1}, 1
    for length, _ in reversed(modes):
        steps *= length
        found.add(steps)
    return found


def loops_at(points: Iterable[int]) -> Dims | None:
    """The loop nest that starts a loop again at each of these numbers of steps, if there is one."""
    pairs = list(itertools.pairwise(sorted(points, reverse=True)))
    return None if any(outer % inner for outer, inner in pairs) else tuple([a // b for a, b in pairs])


def common_loops(walks: Iterable[Modes]) -> Dims | None:
    """The simplest loop nest in which each of these equally long walks has one stride a loop."""
    return loops_at(set().union(*map(cuts, walks)))


def by_axis(modes: Modes, shape: Sequence[int]) -> list[Modes] | None:
    """The modes of each axis of `shape`, or None if an axis starts in the middle of a mode's period."""
    stack, axes = list(modes), []
    for wanted in reversed(shape):
        axis: Modes = ()
        while wanted > 1:
            length, stride = stack.pop()
            if length > wanted and length % wanted == 0:
                stack.append((length // wanted, stride * wanted))
                length = wanted
            elif wanted % length:
                return None
            axis = ((length, stride), *axis)
            wanted //= length
        axes.append(axis)
    return axes[::-1]


def strides_in(modes: Modes, dims: Dims) -> Dims:
    """The stride of a walk along each loop of a nest that fits it."""
    axes = by_axis(modes, dims)
    assert axes is not None
    return tuple([axis[0][1] if axis else 0 for axis in axes])


def packed(dims: Sequence[int], order: Iterable[int]) -> Dims:
    """The strides of an array that stores the loops in `order`, slowest first. The others get stride 0."""
    strides, step = [0] * len(dims), 1
    for loop in reversed(list(order)):
        strides[loop], step = step, step * dims[loop]
    return tuple(strides)
