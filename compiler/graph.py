"""`Graph`: builds tasks from views, and chooses the order in which each result is laid out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from gradmaker.compiler.modes import Dims, Modes, by_axis, coalesce, common_loops, count, packed, strides_in
from gradmaker.compiler.tasks import Buffer, Task, View
from gradmaker.devices import DType
from gradmaker.devices.dtypes import float32


def constant(value: Any, dtype: DType, size: int) -> View:
    """`size` steps of one number."""
    return View(Buffer(dtype, 1, "constant", value), coalesce([(size, 0)]))


def memory_order(strides: Sequence[int]) -> list[int]:
    """The loops, from the longest stride to the shortest. Those that stand still keep their places."""
    moving = iter(
        sorted((loop for loop, stride in enumerate(strides) if stride), key=lambda i: -abs(strides[i]))
    )
    return [next(moving) if stride else loop for loop, stride in enumerate(strides)]


def _is_transposed(dims: Dims, strides: Sequence[int], last: int) -> bool:
    """Whether a walk jumps along the loop `last`, and is contiguous along another that is worth a tile."""
    return abs(strides[last]) > 1 and 1 in strides and min(dims[last], dims[strides.index(1)]) >= 4


class Graph:
    """Tasks in an order in which they can be done."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self._copies: dict[View, View] = {}
        self._pairs: dict[tuple[View, View], View] = {}

    def add(
        self,
        kind: str,
        op: str,
        inputs: list[View],
        outputs: list[View],
        attrs: Any = None,
        after: Sequence[Task] = (),
    ) -> Task:
        """Append a task."""
        task = Task(kind, op, inputs, outputs, len(self.tasks), attrs, after)
        self.tasks.append(task)
        for view in inputs:
            view.buffer.readers.append(task)
        for view in outputs:
            view.buffer.writers.append(task)
        return task

    def contiguous(self, view: View) -> View:
        """The same elements, one after another in memory."""
        if (
            view.buffer.kind == "memory"
            and all(stride == 1 for _, stride in view.modes)
            and len(view.modes) < 2
        ):
            return view
        if view not in self._copies:
            self._copies[view] = self.copy(view)
        return self._copies[view]

    def copy(self, view: View) -> View:
        """The same elements in a new buffer."""
        copied = Buffer(view.buffer.dtype, count(view.modes)).whole
        self.store(view, copied)
        return copied

    def pairs(self, low: View, high: View) -> View:
        """One after another in memory, words of 32 bits that each hold an element of both 16-bit views."""
        if (low, high) not in self._pairs:
            words = self._pairs[low, high] = Buffer(float32, count(low.modes)).whole
            self.add("map", "pair", [low, high], [words])
        return self._pairs[low, high]

    def axes(self, view: View, shape: Dims, simple: Iterable[int] = ()) -> tuple[View, list[Modes]]:
        """The view, copied if need be, and the modes of each axis. The axes in `simple` have at most one."""
        axes = by_axis(view.modes, shape)
        if axes is None or any(len(axes[axis]) > 1 for axis in simple):
            return self.axes(self.contiguous(view), shape)
        return view, axes

    def broadcast(self, view: View, shape: Dims, target: Dims) -> View:
        """A view of this shape, repeated to fill `target`."""
        if math.prod(shape) == math.prod(target):
            return view
        shape = (1,) * (len(target) - len(shape)) + shape
        view, axes = self.axes(view, shape)
        return view.along(mode for axis, n in zip(axes, target) for mode in axis or [(n, 0)])

    def in_common_loops(self, views: Sequence[View], fixed: Sequence[Modes] = ()) -> tuple[list[View], Dims]:
        """The views, copied if need be, and a loop nest that fits them and the `fixed` walks."""
        walks, fitted = list(fixed), []
        dims = common_loops([*walks, *(view.modes for view in views)])
        if dims is not None:
            return list(views), dims
        for view in views:
            fitted.append(view if common_loops([*walks, view.modes]) is not None else self.contiguous(view))
            walks.append(fitted[-1].modes)
        return self.in_common_loops(fitted, fixed)

    def _order(self, views: Sequence[View], strides: Sequence[Dims], dims: Dims) -> list[int]:
        """The order in which the fullest operand lies in memory, so that its maker and this task can fuse."""

        def weight(i: int) -> tuple[int, bool]:
            distinct = math.prod([n for n, stride in zip(dims, strides[i]) if stride])
            return distinct * (views[i].buffer.kind == "memory"), bool(views[i].buffer.writers)

        return memory_order(strides[max(range(len(views)), key=weight)])

    def _walked(self, view: View, dims: Dims, strides: Dims, order: list[int]) -> View:
        """The view with its loops in `order`, from a copy if that spares vectors their jumps for less."""
        jumps = (
            view.buffer.kind == "memory"
            and math.prod(dims) >= 256
            and abs(strides[order[-1]] if order else 0) > 1
        )
        if jumps and (_is_transposed(dims, strides, order[-1]) or 4 * view.buffer.size <= math.prod(dims)):
            moving = [loop for loop in order if strides[loop]]
            view, strides = self.contiguous(view.over(dims, strides, moving)), packed(dims, moving)
        return view.over(dims, strides, order)

    def map(self, op: str, views: Sequence[View], dtype: DType, attrs: Any = None) -> View:
        """Apply `op` at each step. Along loops where every operand stands still, it is applied once."""
        views, dims = self.in_common_loops(views)
        strides = [strides_in(view.modes, dims) for view in views]
        order = self._order(views, strides, dims) if len(dims) > 1 and op != "gather" else range(len(dims))
        order = [loop for loop in order if any(walk[loop] for walk in strides)]
        inputs = [
            view.over(dims, walk, order)
            if op in ("gather", "rotate")
            else self._walked(view, dims, walk, order)
            for view, walk in zip(views, strides)
        ]
        result = Buffer(dtype, math.prod([dims[loop] for loop in order])).whole
        self.add("map", op, inputs, [result], attrs)
        return result.over(dims, packed(dims, order))

    def store(self, view: View, target: View, adding: bool = False, after: Sequence[Task] = ()) -> Task:
        """Copy or add the elements of `view` to those of `target`."""
        (view,), dims = self.in_common_loops([view], [target.modes])
        source, destination = strides_in(view.modes, dims), strides_in(target.modes, dims)
        order = self._order([view], [source], dims)
        if order and (view.buffer.kind != "memory" or (abs(destination[order[-1]]) > 1 and 1 in destination)):
            order = memory_order(destination)
        target = target.over(dims, destination, order)
        if adding:
            return self.add(
                "map", "add", [target, self._walked(view, dims, source, order)], [target], after=after
            )
        tiled = (
            view.buffer.kind == "memory"
            and order
            and destination[order[-1]] == 1
            and _is_transposed(dims, source, order[-1])
        )
        kind = "transpose" if tiled and view.buffer.dtype.itemsize in (2, 4, 8) else "map"
        return self.add(kind, "copy", [view.over(dims, source, order)], [target], after=after)

    def reduce(self, op: str, view: View, shape: Dims, axes: Iterable[int]) -> View:
        """Combine the elements along some axes of `shape`."""
        kept = coalesce(zip(shape, packed(shape, [axis for axis in range(len(shape)) if axis not in axes])))
        (view,), dims = self.in_common_loops([view], [kept])
        strides, stays = strides_in(view.modes, dims), strides_in(kept, dims)
        if all(stays):
            return view
        order = self._order([view], [strides], dims)
        layout = packed(dims, [loop for loop in order if stays[loop]])
        result = Buffer(view.buffer.dtype, math.prod([n for n, stride in zip(dims, stays) if stride])).whole
        self.add("reduce", op, [view.over(dims, strides, order)], [result.over(dims, layout, order)])
        return result.over(dims, layout, [loop for loop in range(len(dims)) if stays[loop]])
