"""Generates kernels of elementwise ops and reductions.

Vectors run along the last loop. If a kernel reduces, the loops that it keeps go outside, and each of their
rows takes a pass over the reduced loops for every reduction that has to wait for another.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gradmaker.compiler.cpu import scalar, vectors
from gradmaker.compiler.cpu.ir import I64, Builder, Value, Values
from gradmaker.compiler.cpu.scalar import expression, identity_of, literal, memory_type
from gradmaker.compiler.cpu.vectors import Lanes
from gradmaker.compiler.fusion import sums_columns
from gradmaker.compiler.kernels import Kernel
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.tasks import View
from gradmaker.devices import DType
from gradmaker.devices.dtypes import float32, float64

LONG_SUM = 1024
"""A float32 sum with more terms than this in each lane is accumulated in float64."""

ROW_BYTES = 32 << 10
"""A value that a later pass needs is kept on the stack if its row is this small, and otherwise computed again."""


class Step(NamedTuple):
    """One value of a kernel. `role` is "load", "constant", "map", "reduce", "columns" or "scatter"."""

    role: str
    op: str
    dtype: DType
    operands: tuple[int, ...] = ()  # earlier steps
    source: int | None = None  # the argument that it reads
    target: int | None = None  # the argument that it is written to
    attrs: Any = None
    per_row: bool = False


class Body(NamedTuple):
    """Everything that decides a kernel's code, apart from the lengths of its loops."""

    steps: tuple[Step, ...]
    strides: tuple[Dims, ...]
    reduced: tuple[int, ...]  # which loops


def describe(kernel: Kernel) -> Body:
    """A kernel without its buffers, so that equal ones are compiled once."""
    steps: list[Step] = []
    known: dict[View, int] = {}
    sources = {view: i for i, view in enumerate(kernel.reads)}
    targets = {view: i for i, view in enumerate(kernel.writes, len(kernel.reads))}
    rows = next((t.output for t in kernel.tasks if t.kind == "reduce" and not sums_columns(t)), None)
    reduced = tuple(loop for loop, stride in enumerate(kernel.strides(rows)) if not stride) if rows else ()

    def operand(view: View) -> int:
        if view not in known:
            known[view], buffer = len(steps), view.buffer
            if buffer.kind == "constant":  # with its text, because 0.0 == -0.0
                steps.append(
                    Step("constant", repr(buffer.value), buffer.dtype, attrs=buffer.value, per_row=True)
                )
            else:
                per_row = not any(kernel.strides(view)[loop] for loop in reduced)
                steps.append(Step("load", buffer.kind, buffer.dtype, source=sources[view], per_row=per_row))
        return known[view]

    for task in kernel.tasks:
        operands = tuple(map(operand, task.inputs[1:] if task.table else task.inputs))
        role = "columns" if sums_columns(task) else task.kind
        source = sources[task.table] if task.table else None
        known[task.output] = len(steps)
        per_row = task.per_row or role == "reduce"
        steps.append(
            Step(
                role,
                task.op,
                task.output.buffer.dtype,
                operands,
                source,
                targets.get(task.output),
                task.attrs,
                per_row,
            )
        )
    return Body(tuple(steps), tuple(map(kernel.strides, kernel.views)), reduced)


class _Point(NamedTuple):
    """A place in the loop nest: an index for each loop that has been entered, and the vector there."""

    indices: dict[int, Value]
    lanes: Lanes


class _Emitter:
    def __init__(self, builder: Builder, body: Body, dims: Dims, table: Value, failed: Value) -> None:
        self.builder, self.dims, self.failed = builder, dims, failed
        self.steps, self.strides, self.inner = body
        self.outer = [loop for loop in range(len(dims)) if loop not in self.inner]
        self.pointers = vectors.arguments(table, len(self.strides))
        self.last = len(dims) - 1
        itemsize = 8 if any(step.dtype == float64 for step in self.steps) else 4
        self.width = vectors.width_for(dims[-1], builder.module.target.vector_bytes // itemsize)
        for step in self.steps:
            if step.role == "scatter" and not (self._is_uniform(step.operands[1]) and self.strides[-1][-1]):
                self.width = 1  # lanes might add to the same element
        self.passes: list[int] = []  # for each step, how many reductions in a row it has to wait for
        for step in self.steps:
            self.passes.append(
                max([self.passes[i] for i in step.operands], default=0) + (step.role == "reduce")
            )

    def _is_uniform(self, i: int) -> bool:
        """Whether a step is known to be the same in every lane."""
        step = self.steps[i]
        return step.role == "load" and self.strides[step.source or 0][-1] == 0

    # Loops

    def _walk(
        self, loops: Sequence[int], at: _Point, body: Callable[..., Values | None], *carried: Value
    ) -> Values:
        """Run `carried = body(point, *carried)` over some loops, a vector at a time along the last."""
        plain = [loop for loop in loops if loop != self.last]

        def inside(indices: Sequence[Value], *values: Value) -> Values | None:
            entered = at.indices | dict(zip(plain, indices))
            if self.last not in loops:
                return body(_Point(entered, at.lanes), *values)

            def vector(start: Value, used: int, *values: Value) -> Values | None:
                return body(_Point(entered | {self.last: start}, Lanes(self.width, used)), *values)

            return vectors.blocks(self.builder, self.dims[-1], self.width, vector, *values)

        return vectors.nest(self.builder, [self.dims[loop] for loop in plain], inside, *carried)

    def _address(self, argument: int, at: _Point, itemsize: int) -> Value:
        strides = [self.strides[argument][loop] for loop in at.indices]
        return vectors.moved(self.pointers[argument], list(at.indices.values()), strides, itemsize)

    # Values

    def _read(
        self, step: Step, pointer: Value, stride: int, lanes: Lanes, mask: Value | None = None
    ) -> Value:
        loaded = vectors.load(
            memory_type(step.dtype, lanes.width), pointer, stride, mask or lanes.mask(self.builder)
        )
        return loaded.ne(0) if step.dtype.kind == "b" else loaded

    def _write(self, value: Value, pointer: Value, stride: int, lanes: Lanes) -> None:
        vectors.store(
            value.to("u", 8) if value.type.kind == "b" else value, pointer, stride, lanes.mask(self.builder)
        )

    def _load(self, step: Step, at: _Point) -> Value:
        assert step.source is not None
        stride, width = self.strides[step.source][-1], at.lanes.width
        if step.op == "memory":
            return self._read(step, self._address(step.source, at, step.dtype.itemsize), stride, at.lanes)
        # An iota's "pointer" is its first value.
        first = (
            self._address(step.source, at, 1)
            .view("i")
            .to("i", 32 if step.dtype.itemsize == 4 and step.dtype.kind == "i" else 64)
        )
        counted = first.splat(width) + self.builder.vector(
            first.type, [lane * stride for lane in range(width)]
        )
        return counted.to(step.dtype.kind, 8 * step.dtype.itemsize)

    def _gather(self, step: Step, distance: Value, at: _Point) -> Value:
        assert step.source is not None
        size, stride, lanes = step.dtype.itemsize, self.strides[step.source][-1], at.lanes
        pointer = self._address(step.source, at, size)
        if self._is_uniform(step.operands[0]) or lanes.width == 1:
            return self._read(step, pointer.offset(distance.lane(0), size), stride, lanes)
        distances = distance + self.builder.vector(I64, [lane * stride for lane in range(lanes.width)])
        return self._read(step, pointer.offset(distances, size), 1, lanes)

    def _rotate(self, step: Step, place: Value, at: _Point) -> Value:
        """Read `shift` places back along an axis, given each lane's place on it."""
        counter = self.steps[step.operands[0]].source
        assert step.source is not None and counter is not None
        size, stride, lanes = step.dtype.itemsize, self.strides[step.source][-1], at.lanes
        shift, length, axis_stride = step.attrs
        pointer = self._address(step.source, at, size)
        wrapped, direct = (pointer.offset(back * axis_stride, size) for back in (length - shift, -shift))
        first, span = self._address(counter, at, 1).view("i"), (lanes.used - 1) * self.strides[counter][-1]

        def on_one_side() -> Values:
            return [self._read(step, (first < shift).select(wrapped, direct), stride, lanes)]

        if span == 0:
            return on_one_side()[0]

        def on_both_sides() -> Values:
            wraps, used = place < shift, lanes.mask(self.builder)
            masks = [mask if used is None else mask & used for mask in (wraps, ~wraps)]
            sides = [self._read(step, start, stride, lanes, mask) for start, mask in zip((wrapped, direct), masks)]
            return [wraps.select(*sides)]

        straddles = (first < shift) & (first + span >= shift)
        nothing = literal(self.builder, 0, step.dtype, lanes.width)
        return self.builder.when(straddles, on_both_sides, *self.builder.when(~straddles, on_one_side, nothing))[0]

    def _compute(self, step: Step, operands: list[Value], at: _Point) -> Value:
        if step.role == "constant":
            return literal(self.builder, step.attrs, step.dtype, at.lanes.width)
        if step.role == "load":
            return self._load(step, at)
        if step.source is not None:
            return (self._gather if step.op == "gather" else self._rotate)(step, operands[0], at)
        if step.op == "cast":
            return scalar.cast(operands[0], self.steps[step.operands[0]].dtype, step.dtype)
        if step.op == "check_index":
            bad, used = operands[0].to("i", 64).to("u") >= step.attrs, at.lanes.mask(self.builder)
            fail = lambda: self.builder.store(self.builder.constant(I64, 1), self.failed)  # noqa: E731
            self.builder.when((bad if used is None else bad & used).any(), fail, rare=True)
            return bad.select(0, operands[0])
        return expression(step.op)(*operands)

    def _evaluate(
        self, roots: Iterable[int], at: _Point, values: dict[int, Value], kept: dict[int, Value]
    ) -> None:
        """Add to `values` the steps `roots` and all that they need. `kept` says where earlier passes left some."""
        needed, stack = set(), list(roots)
        while stack:
            if (i := stack.pop()) not in needed and i not in values:
                needed.add(i)
                stack += () if i in kept else self.steps[i].operands
        for i in sorted(needed):
            step = self.steps[i]
            if i in kept:
                values[i] = self._read(step, kept[i], 1, Lanes(self.width, self.width))
            else:
                values[i] = self._compute(step, [values[j].splat(at.lanes.width) for j in step.operands], at)

    def _emit(
        self, chosen: Sequence[int], at: _Point, values: dict[int, Value], kept: dict[int, Value]
    ) -> None:
        """Compute steps and store those that have a target. Stores come last, as one may overwrite an input."""
        is_update = [self.steps[i].role in ("columns", "scatter") for i in chosen]
        self._evaluate(
            (j for i, update in zip(chosen, is_update) for j in (self.steps[i].operands if update else [i])),
            at,
            values,
            kept,
        )
        for i, update in zip(chosen, is_update):
            step = self.steps[i]
            if step.target is None:
                continue
            pointer, stride = (
                self._address(step.target, at, step.dtype.itemsize),
                self.strides[step.target][-1],
            )
            if step.role == "scatter":
                pointer = pointer.offset(values[step.operands[1]].lane(0), step.dtype.itemsize)
            value = values[step.operands[0] if update else i].splat(at.lanes.width)
            if update:
                value = expression(step.op)(self._read(step, pointer, stride, at.lanes), value)
            self._write(value, pointer, stride, at.lanes)

    # Kernels

    def run(self) -> None:
        start = _Point({}, Lanes(1, 1))
        for step in self.steps:
            if step.role == "columns":
                self._clear(step, start)
        fixed = [
            i
            for i, step in enumerate(self.steps)
            if step.role == "load" and not any(self.strides[step.source or 0])
        ]
        values: dict[int, Value] = {}
        self._evaluate(fixed, start, values, {})
        if self.inner:
            self._walk(self.outer, start, lambda at: self._row(at, dict(values)))
        else:
            chosen = [i for i, step in enumerate(self.steps) if step.target is not None]
            self._walk(self.outer, start, lambda at: self._emit(chosen, at, dict(values), {}))

    def _clear(self, step: Step, start: _Point) -> None:
        target = step.target or 0

        def clear(at: _Point) -> None:
            value = literal(self.builder, identity_of(step.op, step.dtype), step.dtype, self.width)
            self._write(
                value, self._address(target, at, step.dtype.itemsize), self.strides[target][-1], at.lanes
            )

        self._walk(
            [loop for loop, stride in enumerate(self.strides[target]) if stride or loop == self.last],
            start,
            clear,
        )

    def _row(self, row: _Point, values: dict[int, Value]) -> None:
        """All the passes over one row, or over a vector of rows if the last loop is not reduced."""
        lengths = [
            self.dims[loop] if loop != self.last else math.ceil(self.dims[-1] / self.width)
            for loop in self.inner
        ]
        trips = math.prod(lengths)
        # A short row is written out, so that its values stay in registers from one pass to the next.
        unrolled = (
            [(at, {}) for at in self._points(row)]
            if trips == 1 or (trips <= 4 and len(self.steps) <= 40)
            else None
        )
        rooms: dict[int, Value] = {}
        for number in range(max(self.passes) + 1):
            of_row = [i for i, step in enumerate(self.steps) if step.per_row and self.passes[i] == number]
            self._emit([i for i in of_row if self.steps[i].role != "constant"], row, values, {})
            sums = [
                i
                for i, step in enumerate(self.steps)
                if step.role == "reduce" and self.passes[i] == number + 1
            ]
            inside = [i for i, step in enumerate(self.steps) if not step.per_row and self.passes[i] == number]
            saved = (
                [] if unrolled or trips * self.width * 8 > ROW_BYTES else self._needed_later(inside, number)
            )
            stored = [i for i in inside if self.steps[i].target is not None]
            if sums or stored or saved:
                earlier = dict(rooms)
                rooms.update(
                    (i, self.builder.stack(trips * self.width * self.steps[i].dtype.itemsize)) for i in saved
                )
                self._pass(
                    row, values, sums, stored, {i: rooms[i] for i in saved}, earlier, unrolled, lengths
                )

    def _points(self, row: _Point) -> Iterable[_Point]:
        ranges = [range(0, self.dims[loop], self.width if loop == self.last else 1) for loop in self.inner]
        for indices in itertools.product(*ranges):
            lanes = (
                Lanes(self.width, min(self.width, self.dims[-1] - indices[-1]))
                if self.last in self.inner
                else row.lanes
            )
            yield _Point(
                row.indices | {loop: self.builder.constant(I64, i) for loop, i in zip(self.inner, indices)},
                lanes,
            )

    def _needed_later(self, inside: list[int], number: int) -> list[int]:
        later = {
            i
            for j, step in enumerate(self.steps)
            if self.passes[j] - (step.role == "reduce") > number
            for i in step.operands
        }
        return [i for i in inside if i in later and self.steps[i].role == "map"]

    def _pass(
        self,
        row: _Point,
        of_row: dict[int, Value],
        sums: list[int],
        stored: list[int],
        saving: dict[int, Value],
        saved: dict[int, Value],
        unrolled: list[tuple[_Point, dict[int, Value]]] | None,
        lengths: list[int],
    ) -> None:
        across = self.last in self.inner  # whether lanes hold one row, and have to be combined in the end
        padded = [n * self.width for n in lengths[-1:]] if across else [lengths[-1], self.width]
        room_strides = [math.prod((*lengths[:-1], *padded)[k + 1 :]) for k in range(len(lengths))]
        steps = [self.steps[i] for i in sums]
        wide = [
            float64 if s.op == "add" and s.dtype == float32 and math.prod(lengths) > LONG_SUM else s.dtype
            for s in steps
        ]
        empty = [
            literal(self.builder, identity_of(s.op, s.dtype), dtype, self.width)
            for s, dtype in zip(steps, wide)
        ]

        def visit(at: _Point, *totals: Value, values: dict[int, Value] | None = None) -> Values:
            def room(i: int, start: Value) -> Value:
                indices = [at.indices[loop] for loop in self.inner]
                return vectors.moved(start, indices, room_strides, self.steps[i].dtype.itemsize)

            values = {} if values is None else values
            values.update(of_row)
            kept = {i: room(i, start) for i, start in saved.items()}
            self._evaluate([*saving, *(step.operands[0] for step in steps)], at, values, kept)
            self._emit(stored, at, values, kept)
            for i, start in saving.items():
                self._write(values[i], room(i, start), 1, Lanes(self.width, self.width))
            results, used = [], at.lanes.mask(self.builder) if across else None
            for step, total, nothing in zip(steps, totals, empty):
                term = values[step.operands[0]].splat(self.width).to(*total.type[:2])
                term = term if used is None else used.select(term, nothing)
                results.append(term if total is nothing else expression(step.op)(total, term))
            return results

        totals: Values = empty
        for at, values in unrolled or ():
            totals = visit(at, *totals, values=values)
        if not unrolled:
            totals = self._walk(self.inner, row, visit, *totals)
        for i, step, total in zip(sums, steps, totals):
            while across and (half := total.type.lanes // 2):
                total = expression(step.op)(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
            of_row[i] = total.to(*scalar.register_type(step.dtype)[:2])


def emit(builder: Builder, table: Value, failed: Value, body: Body, dims: Dims) -> None:
    """Write the kernel's code."""
    _Emitter(builder, body, dims, table, failed).run()
