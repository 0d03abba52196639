"""Generates the kernels that reduce.

The loops that a kernel keeps number its rows. Some lanes of a block share each row, and take a pass over it
for every reduction that has to wait for another. Threads that are neighbours read neighbouring elements:
they are lanes of one row if the last loop is reduced, and the same lane of neighbouring rows if not.

A few long rows would leave most of the GPU idle. So one kernel reduces parts of them, and a second combines
the parts. Nothing is atomic, and every sum is taken in the same order on every run.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gradmaker.compiler.body import Body, Step
from gradmaker.compiler.cuda.points import OPERATIONS, THREADS, Code, Evaluator
from gradmaker.compiler.cuda.source import Value
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.scalar import held_as, identity_of
from gradmaker.devices import DType
from gradmaker.devices.dtypes import float32, float64

WARP = 32

BUSY = 1 << 17
"""About as many threads as keep a large GPU busy."""

LONG_SUM = 1024
"""A float32 sum with more terms than this in each lane is accumulated in float64."""


class _Layout(NamedTuple):
    """How the threads of a grid are spread over the rows."""

    rows: int
    length: int  # of a row
    is_contiguous: bool  # whether the last loop is reduced
    lanes: int  # the threads of a block that share a row, a power of two
    parts: int = 1  # the blocks that share a row

    @property
    def across(self) -> int:
        """The rows of a block."""
        return THREADS // self.lanes

    @property
    def blocks(self) -> int:
        """For one part of every row."""
        return math.ceil(self.rows / self.across)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _layout(rows: int, length: int, is_contiguous: bool, may_split: bool) -> _Layout:
    idle = _power_of_two(math.ceil(BUSY / rows))
    if is_contiguous:
        lanes = 1 if length <= 4 else max(WARP, idle // 4, _power_of_two(length) // 16)
    else:  # a block reads whole cache lines, or at least whole sectors if that saves a second kernel
        side_by_side = min(_power_of_two(rows), 8 if length <= 512 else WARP)
        lanes = 1 if length <= 4 else min(idle, THREADS // side_by_side)
    layout = _Layout(rows, length, is_contiguous, min(lanes, THREADS, _power_of_two(length)))
    turns, wanted = length // layout.lanes, 2 * BUSY // (layout.blocks * THREADS)
    return (
        layout._replace(parts=min(wanted, turns // 2)) if may_split and turns > 16 and wanted >= 4 else layout
    )


def _waits(steps: Sequence[Step]) -> list[int]:
    """For each step, how many passes must be over before it is known."""
    waits: list[int] = []
    for step in steps:
        waits.append(max([waits[i] for i in step.operands], default=0) + (step.role == "reduce"))
    return waits


class _Rows(Evaluator):
    """A kernel with the row and the lane of each thread."""

    def __init__(self, body: Body, dims: Dims, guarded: Collection[int], layout: _Layout) -> None:
        super().__init__(body, dims, guarded)
        self.layout, self.reduced, self.waits = layout, body.reduced, _waits(body.steps)
        self.spacing = 1 if layout.is_contiguous else layout.across  # between the threads of one row
        thread = self.thread = self.index("threadIdx.x")
        self.lane = self.index(f"threadIdx.x / {self.spacing} % {layout.lanes}")
        within = thread / layout.lanes if layout.is_contiguous else thread % layout.across
        self.part = self.index(f"block / {layout.blocks}")
        row = self.index(f"block % {layout.blocks}") * layout.across + within
        # A thread beyond the last row does nothing, but it must still meet the others at every barrier.
        self.is_active = row < layout.rows
        self.row, self.is_leader = self.is_active.select(row, 0), str(self.is_active & self.lane.eq(0))
        self.at = self.unravel(self.row, [loop for loop in range(len(dims)) if loop not in body.reduced])
        self.values: dict[int, Value] = {}

    def sums(self, done: int) -> list[int]:
        """The reductions of the pass that follows `done` others."""
        return [i for i, x in enumerate(self.steps) if x.role == "reduce" and self.waits[i] == done + 1]

    def finish_row(self, done: int, stores: bool = True) -> None:
        """Compute what is the same throughout the row, and is known after `done` passes."""
        known = [i for i, step in enumerate(self.steps) if step.per_row and self.waits[i] == done]
        self.evaluate(known, self.at, self.values)
        self.store(known if stores else [], self.at, self.values, self.is_leader)

    def run_pass(self, done: int, parts: Sequence[str] = ()) -> None:
        """Walk the row, storing and reducing. With `parts`, the terms are read from those arrays instead."""
        sums, layout, builder = self.sums(done), self.layout, self.builder
        inside = [i for i, step in enumerate(self.steps) if not step.per_row and self.waits[i] == done]
        stored = [] if parts else [i for i in inside if self.steps[i].target >= 0]
        if not sums and not stored:
            return
        step = layout.lanes * layout.parts
        totals = [self._empty(self.steps[i], layout.length // step) for i in sums]
        first = self.part * layout.lanes + self.lane if layout.parts > 1 else self.lane
        with (
            builder.block(f"if ({self.is_active})"),
            builder.loop(first.type, first, layout.length, step) as k,
        ):
            if parts:
                index = self.part_index(k, layout.length)
                terms = [self.read(f"{part}[{index}]", self.steps[i].dtype) for i, part in zip(sums, parts)]
            else:
                at, values = self.at | self.unravel(k, self.reduced), dict(self.values)
                self.evaluate([self.steps[i].operands[0] for i in sums], at, values)
                self.store(stored, at, values)
                terms = [values[self.steps[i].operands[0]] for i in sums]
            for i, total, term in zip(sums, totals, terms):
                builder.line(f"{total} = {OPERATIONS[self.steps[i].op][0](total, term.to(*total.type))};")
        for i, total in zip(sums, totals):
            self.values[i] = self._across_lanes(self.steps[i].op, total).to(*held_as(self.steps[i].dtype))

    def part_index(self, part: Value, parts: int) -> Value:
        """Where the first kernel leaves a part of this row, so that the second reads contiguously."""
        return self.row * parts + part if self.layout.is_contiguous else part * self.layout.rows + self.row

    def part_pointers(self) -> list[str]:
        """The arrays of parts, one for each reduction, which follow the other arguments."""
        return [self.pointer(k, self.steps[i].dtype) for k, i in enumerate(self.sums(0), len(self.strides))]

    def _empty(self, step: Step, turns: int) -> Value:
        is_long = step.op == "add" and step.dtype == float32 and turns > LONG_SUM
        nothing = self.literal(identity_of(step.op, step.dtype), float64 if is_long else step.dtype)
        return self.builder.emit(nothing.type, nothing)

    def _across_lanes(self, op: str, total: Value) -> Value:
        """The lanes' totals combined, in every lane: by shuffles inside a warp, then in shared memory."""
        combine, builder, type = OPERATIONS[op][0], self.builder, total.type
        distance, end = self.spacing, self.spacing * self.layout.lanes
        while distance < min(end, WARP):
            word = total.to("i", 32) if type.bits < 32 else total
            other = builder.emit(word.type, f"__shfl_xor_sync(0xffffffffu, {word}, {distance})")
            total, distance = combine(total, other.to(*type)), 2 * distance
        if distance < end:
            shared = f"(({type}*)shared)"
            builder.line(f"{shared}[{self.thread}] = {total};")
            builder.line("__syncthreads();")
            first = self.thread & ~(end - distance)
            total = builder.emit(type, f"{shared}[{first}]")
            for apart in range(distance, end, distance):
                total = combine(total, builder.emit(type, f"{shared}[{first} + {apart}]"))
            builder.line("__syncthreads();")
        return total

    def finished(self) -> Code:
        """The kernel, with a block for each part of each group of rows."""
        spans_warps = self.layout.lanes > 1 and self.spacing * self.layout.lanes > WARP
        return self.code(self.layout.blocks * self.layout.parts, THREADS * spans_warps)


def reduction(body: Body, dims: Dims, guarded: Collection[int]) -> tuple[list[Code], list[tuple[DType, int]]]:
    """One kernel, or two with the dtype and size of each array that the first leaves for the second."""
    length, waits = math.prod([dims[loop] for loop in body.reduced]), _waits(body.steps)
    is_one_pass = max(waits) == 1 and all(step.per_row for step, n in zip(body.steps, waits) if n)
    layout = _layout(math.prod(dims) // length, length, len(dims) - 1 in body.reduced, is_one_pass)
    first = _Rows(body, dims, guarded, layout)
    if layout.parts == 1:
        for done in range(max(waits) + 1):
            first.finish_row(done)
            first.run_pass(done)
        return [first.finished()], []
    first.finish_row(0, stores=False)
    first.run_pass(0)
    index = first.part_index(first.part, layout.parts)
    for i, part in zip(first.sums(0), first.part_pointers()):
        first.builder.line(f"if ({first.is_leader}) {part}[{index}] = {first.values[i]};")
    second = _Rows(body, dims, guarded, _layout(layout.rows, layout.parts, layout.is_contiguous, False))
    second.finish_row(0)
    second.run_pass(0, second.part_pointers())
    second.finish_row(1)
    return [first.finished(), second.finished()], [
        (body.steps[i].dtype, layout.rows * layout.parts) for i in first.sums(0)
    ]
