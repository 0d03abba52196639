"""Generates the loops of elementwise ops and reductions.

Vectors run along the last loop. If a kernel reduces, the loops that it keeps go outside, and each of their
rows takes a pass over the reduced loops for every reduction that has to wait for another.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from gradmaker.compiler.body import Body, Step
from gradmaker.compiler.cpu import vectors
from gradmaker.compiler.cpu.ir import I64, Builder, Value, Values
from gradmaker.compiler.cpu.points import Evaluator, Point, write
from gradmaker.compiler.cpu.scalar import expression, literal, register_type
from gradmaker.compiler.cpu.vectors import Lanes
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.scalar import identity_of
from gradmaker.devices.dtypes import float32, float64

LONG_SUM = 1024
"""A float32 sum with more terms than this in each lane is accumulated in float64."""

LONG_ROW = 4096
"""A value that a later pass needs is saved on the stack, unless its row is longer: then it is recomputed."""


def turned(dims: Dims, body: Body) -> tuple[Dims, Body]:
    """The kernel with its last two loops exchanged, if the last is too short for vectors, like x, y and z."""
    if len(dims) < 2 or dims[-1] > vectors.NEAR or dims[-2] < 3 * dims[-1]:
        return dims, body
    for step in body.steps:
        collides = step.role == "columns" and not body.strides[step.target][-2]
        if collides or step.role == "scatter" or step.op in ("gather", "rotate"):
            return dims, body
    if not all(0 <= strides[-2] <= vectors.NEAR for strides in body.strides):
        return dims, body
    order = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2]
    dims, *strides = [tuple(lengths[loop] for loop in order) for lengths in (dims, *body.strides)]
    return dims, Body(body.steps, tuple(strides), tuple(sorted(order[loop] for loop in body.reduced)))


def opened(dims: Dims, body: Body, vector_bytes: int) -> tuple[Dims, int]:
    """Lengths whose code serves for any longer outermost loop, and that loop's length; or `dims` and 0."""
    unit = vector_bytes // 4 if len(dims) == 1 else 1  # the last vector's mask is part of the code
    fewest = max(LONG_SUM, LONG_ROW) + 1 if 0 in body.reduced else 2  # long rows are all treated alike
    return (dims, 0) if dims[0] < fewest * unit else ((fewest * unit + dims[0] % unit, *dims[1:]), dims[0])


class _Nest(Evaluator):
    """A kernel with its loops."""

    def __init__(
        self, builder: Builder, body: Body, dims: Dims, table: Value, failed: Value, is_open: bool
    ) -> None:
        super().__init__(builder, body, table, failed)
        self.dims, self.last, self.inner = dims, len(dims) - 1, body.reduced
        itemsize = 8 if any(step.dtype == float64 for step in self.steps) else 4
        self.width = vectors.width_for(dims[-1], builder.module.target.vector_bytes // itemsize)
        for step in self.steps:
            if step.role == "scatter" and not (self.is_uniform(step.operands[1]) and self.strides[-1][-1]):
                self.width = 1  # lanes might add to the same element
        self.turns: dict[int, Value] = {}  # of the loops whose length is an argument
        if is_open:
            length = builder.load(I64, table.offset(len(body.strides), 8))
            self.turns[0] = length if self.last else length >> (self.width.bit_length() - 1)

    def walk(
        self, loops: Sequence[int], at: Point, body: Callable[..., Values | None], *carried: Value
    ) -> Values:
        """Run `carried = body(point, *carried)` over some loops, a vector at a time along the last."""
        plain = [loop for loop in loops if loop != self.last]

        def inside(indices: Sequence[Value], *values: Value) -> Values | None:
            entered = at.indices | dict(zip(plain, indices))
            if self.last not in loops:
                return body(Point(entered, at.lanes), *values)

            def vector(start: Value, used: int, *values: Value) -> Values | None:
                return body(Point(entered | {self.last: start}, Lanes(self.width, used)), *values)

            return vectors.blocks(
                self.builder, self.dims[-1], self.width, vector, *values, whole=self.turns.get(self.last)
            )

        return vectors.nest(
            self.builder, [self.turns.get(loop, self.dims[loop]) for loop in plain], inside, *carried
        )

    def run(self) -> None:
        start = Point({}, Lanes(1, 1))
        scalars: dict[int, Value] = {}
        for i, step in enumerate(self.steps):
            if step.role == "columns":
                self._clear(step, start)
            elif step.role == "load" and not any(self.strides[step.source]):
                self.evaluate([i], start, scalars)
        outer = [loop for loop in range(len(self.dims)) if loop not in self.inner]
        if self.inner:
            self.walk(outer, start, lambda at: _Row(self, at, dict(scalars)).run())
        else:
            stored = [i for i, step in enumerate(self.steps) if step.target >= 0]
            self.walk(outer, start, lambda at: self.store(stored, at, dict(scalars)))

    def _clear(self, step: Step, start: Point) -> None:
        strides = self.strides[step.target]
        nothing = literal(self.builder, identity_of(step.op, step.dtype), step.dtype, self.width)

        def clear(at: Point) -> None:
            write(nothing, self.address(step.target, at, step.dtype.itemsize), strides[-1], at.lanes)

        self.walk([loop for loop, stride in enumerate(strides) if stride or loop == self.last], start, clear)


class _Row:
    """The passes over one row, or over a vector of rows if the last loop is not reduced."""

    def __init__(self, nest: _Nest, at: Point, values: dict[int, Value]) -> None:
        self.nest, self.at, self.values, self.steps = nest, at, values, nest.steps
        self.fills_lanes = nest.last in nest.inner
        self.trips = [
            math.ceil(nest.dims[loop] / (nest.width if loop == nest.last else 1)) for loop in nest.inner
        ]
        self.waits: list[int] = []  # for each step, how many passes must be over before it is known
        for step in self.steps:
            self.waits.append(
                max([self.waits[i] for i in step.operands], default=0) + (step.role == "reduce")
            )
        # A short row is written out, so that its values stay in registers from one pass to the next.
        is_short = math.prod(self.trips) <= (4 if len(self.steps) <= 40 else 1)
        self.unrolled: list[tuple[Point, dict[int, Value]]] = []
        if is_short:
            self.unrolled = [(point, {}) for point in self._points()]
        self.rooms: dict[int, Value] = {}  # where on the stack the values of earlier passes are

    def _points(self) -> Iterator[Point]:
        nest = self.nest
        ranges = [range(0, nest.dims[loop], nest.width if loop == nest.last else 1) for loop in nest.inner]
        for indices in itertools.product(*ranges):
            entered = {loop: nest.builder.constant(I64, i) for loop, i in zip(nest.inner, indices)}
            lanes = Lanes(nest.width, min(nest.width, nest.dims[-1] - indices[-1]))
            yield Point(self.at.indices | entered, lanes if self.fills_lanes else self.at.lanes)

    def run(self) -> None:
        for done in range(max(self.waits) + 1):
            known = [i for i, waits in enumerate(self.waits) if waits == done]
            of_row = [i for i in known if self.steps[i].per_row and self.steps[i].role != "constant"]
            self.nest.store(of_row, self.at, self.values)
            inside = [i for i in known if not self.steps[i].per_row]
            sums = [
                i for i, step in enumerate(self.steps) if step.role == "reduce" and self.waits[i] == done + 1
            ]
            stored, saved = [i for i in inside if self.steps[i].target >= 0], self._worth_saving(inside, done)
            if sums or stored or saved:
                self._pass(sums, stored, saved)

    def _worth_saving(self, inside: list[int], done: int) -> list[int]:
        if self.unrolled or math.prod(self.trips) * self.nest.width > LONG_ROW:
            return []
        later = [
            step for step, waits in zip(self.steps, self.waits) if waits - (step.role == "reduce") > done
        ]
        needed = {i for step in later for i in step.operands}
        return [i for i in inside if i in needed and self.steps[i].role == "map"]

    def _room(self, i: int, start: Value, at: Point) -> Value:
        strides = [math.prod(self.trips[k + 1 :]) * self.nest.width for k in range(len(self.trips))]
        if self.fills_lanes:
            strides[-1] = 1  # that loop's index counts elements, not vectors
        indices = [at.indices[loop] for loop in self.nest.inner]
        return vectors.moved(start, indices, strides, self.steps[i].dtype.itemsize)

    def _pass(self, sums: list[int], stored: list[int], saved: list[int]) -> None:
        nest, width, count = self.nest, self.nest.width, math.prod(self.trips)
        reductions = [self.steps[i] for i in sums]
        rooms = {i: nest.builder.stack(count * width * self.steps[i].dtype.itemsize) for i in saved}
        empty = []
        for step in reductions:
            is_long = step.op == "add" and step.dtype == float32 and count > LONG_SUM
            empty.append(
                literal(
                    nest.builder, identity_of(step.op, step.dtype), float64 if is_long else step.dtype, width
                )
            )

        def visit(at: Point, *totals: Value, values: dict[int, Value] | None = None) -> Values:
            values = {} if values is None else values
            values.update(self.values)
            kept = {i: self._room(i, start, at) for i, start in self.rooms.items()}
            nest.evaluate([*saved, *(step.operands[0] for step in reductions)], at, values, kept)
            nest.store(stored, at, values, kept)
            for i, start in rooms.items():
                write(values[i], self._room(i, start, at), 1, Lanes(width, width))
            results, used = [], at.lanes.mask(nest.builder) if self.fills_lanes else None
            for step, total, nothing in zip(reductions, totals, empty):
                term = values[step.operands[0]].splat(width).to(total.type.kind, total.type.bits)
                term = term if used is None else used.select(term, nothing)
                results.append(term if total is nothing else expression(step.op)(total, term))
            return results

        totals: Values = empty if self.unrolled else nest.walk(nest.inner, self.at, visit, *empty)
        for at, values in self.unrolled:
            totals = visit(at, *totals, values=values)
        self.rooms |= rooms
        for i, step, total in zip(sums, reductions, totals):
            while self.fills_lanes and (half := total.type.lanes // 2):
                total = expression(step.op)(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
            self.values[i] = total.to(*register_type(step.dtype)[:2])


def emit(builder: Builder, table: Value, failed: Value, dims: Dims, body: Body, is_open: bool) -> None:
    """Write the kernel's code. If it `is_open`, a last argument gives the length of the outermost loop."""
    _Nest(builder, body, dims, table, failed, is_open).run()
