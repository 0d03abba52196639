"""Computes and stores the steps of a kernel at one point of its loop nest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gradmaker.compiler.body import Body, Step
from gradmaker.compiler.cpu import scalar, vectors
from gradmaker.compiler.cpu.ir import I64, Builder, Value, Values
from gradmaker.compiler.cpu.vectors import Lanes
from gradmaker.devices import DType
from gradmaker.devices.dtypes import int32


class Point(NamedTuple):
    """A place in the loop nest: an index for each loop that has been entered, and the vector there."""

    indices: dict[int, Value]
    lanes: Lanes


def read(dtype: DType, pointer: Value, stride: int, lanes: Lanes, mask: Value | None = None) -> Value:
    """A vector from memory, in the type that registers hold."""
    type = scalar.memory_type(dtype, lanes.width)
    loaded = vectors.load(type, pointer, stride, mask or lanes.mask(pointer.builder))
    return loaded.ne(0) if dtype.kind == "b" else loaded


def write(value: Value, pointer: Value, stride: int, lanes: Lanes) -> None:
    """The reverse of `read`."""
    stored = value.to("u", 8) if value.type.kind == "b" else value
    if lanes.used == 1:  # under a mask of one lane, LLVM would store a narrowed value at its old width
        stored, lanes = stored.lane(0), Lanes(1, 1)
    vectors.store(stored, pointer, stride, lanes.mask(pointer.builder))


class Evaluator:
    """The steps of one kernel, and its arguments."""

    def __init__(self, builder: Builder, body: Body, table: Value, failed: Value) -> None:
        self.builder, self._failed = builder, failed
        self.steps, self.strides = body.steps, body.strides
        self._pointers = vectors.arguments(table, len(body.strides))

    def address(self, argument: int, at: Point, itemsize: int) -> Value:
        """Where an argument's first lane is."""
        strides = [self.strides[argument][loop] for loop in at.indices]
        return vectors.moved(self._pointers[argument], list(at.indices.values()), strides, itemsize)

    def is_uniform(self, i: int) -> bool:
        """Whether a step is known to be the same in every lane."""
        return self.steps[i].role == "load" and self.strides[self.steps[i].source][-1] == 0

    def evaluate(
        self, roots: Iterable[int], at: Point, values: dict[int, Value], kept: Mapping[int, Value] = {}
    ) -> None:
        """Add the steps `roots` to `values`, with all that they need. `kept` points to saved ones."""
        needed, stack = set(), list(roots)
        while stack:
            if (i := stack.pop()) not in needed and i not in values:
                needed.add(i)
                stack += () if i in kept else self.steps[i].operands
        width = at.lanes.width
        for i in sorted(needed):
            step = self.steps[i]
            if i in kept:
                values[i] = read(step.dtype, kept[i], 1, Lanes(width, width))
            else:
                values[i] = self._compute(step, [values[j].splat(width) for j in step.operands], at)

    def store(
        self, chosen: Sequence[int], at: Point, values: dict[int, Value], kept: Mapping[int, Value] = {}
    ) -> None:
        """Compute steps, and write those that have a target: last, because one may overwrite an input."""
        roots = [j for i in chosen for j in (self.steps[i].operands if self.steps[i].is_update else [i])]
        self.evaluate(roots, at, values, kept)
        for i in chosen:
            step = self.steps[i]
            if step.target < 0:
                continue
            pointer = self.address(step.target, at, step.dtype.itemsize)
            stride = self.strides[step.target][-1]
            if step.role == "scatter":
                pointer = pointer.offset(values[step.operands[1]].lane(0), step.dtype.itemsize)
            value = values[step.operands[0] if step.is_update else i].splat(at.lanes.width)
            if step.is_update:
                value = scalar.expression(step.op)(read(step.dtype, pointer, stride, at.lanes), value)
            write(value, pointer, stride, at.lanes)

    def _compute(self, step: Step, operands: list[Value], at: Point) -> Value:
        if step.role == "constant":
            return scalar.literal(self.builder, step.attrs, step.dtype, at.lanes.width)
        if step.op == "iota":
            return self._count(step, at)
        if step.source >= 0:
            return self._load(step, operands, at)
        if step.op == "cast":
            return scalar.cast(operands[0], self.steps[step.operands[0]].dtype, step.dtype)
        if step.op == "check_index":
            return self._checked(operands[0], step.attrs, at.lanes)
        return scalar.expression(step.op)(*operands)

    def _lane_offsets(self, step: Step, like: Value, at: Point) -> Value:
        stride = self.strides[step.source][-1]
        return self.builder.vector(like.type.times(1), [lane * stride for lane in range(at.lanes.width)])

    def _count(self, step: Step, at: Point) -> Value:
        """An iota's "pointer" is its first value, so that chunks move it on like any other."""
        first = self.address(step.source, at, 1).view("i").to("i", 32 if step.dtype == int32 else 64)
        counted = first.splat(at.lanes.width) + self._lane_offsets(step, first, at)
        return counted.to(step.dtype.kind, 8 * step.dtype.itemsize)

    def _checked(self, index: Value, length: int, lanes: Lanes) -> Value:
        """The index, or 0 where it is out of range, which also sets the failure flag."""
        bad, used = index.to("i", 64).to("u") >= length, lanes.mask(self.builder)
        failed = (bad if used is None else bad & used).any()
        self.builder.when(
            failed, lambda: self.builder.store(self.builder.constant(I64, 1), self._failed), rare=True
        )
        return bad.select(0, index)

    def _load(self, step: Step, operands: list[Value], at: Point) -> Value:
        size, stride = step.dtype.itemsize, self.strides[step.source][-1]
        pointer = self.address(step.source, at, size)
        if step.op == "rotate":
            return self._rotate(step, pointer, operands[0], at)
        if step.op == "gather" and self.is_uniform(step.operands[0]):
            pointer = pointer.offset(operands[0].lane(0), size)
        elif step.op == "gather":
            pointer, stride = pointer.offset(operands[0] + self._lane_offsets(step, operands[0], at), size), 1
        return read(step.dtype, pointer, stride, at.lanes)

    def _rotate(self, step: Step, pointer: Value, place: Value, at: Point) -> Value:
        """Read `shift` places back along an axis, given each lane's place on it."""
        shift, length, axis_stride = step.attrs
        size, stride, lanes = step.dtype.itemsize, self.strides[step.source][-1], at.lanes
        wrapped, direct = (pointer.offset(back * axis_stride, size) for back in (length - shift, -shift))
        counter = self.steps[step.operands[0]].source
        first, span = self.address(counter, at, 1).view("i"), (lanes.used - 1) * self.strides[counter][-1]

        def on_one_side() -> Values:
            return [read(step.dtype, (first < shift).select(wrapped, direct), stride, lanes)]

        def on_both_sides() -> Values:
            wraps, used = place < shift, lanes.mask(self.builder)
            before = read(step.dtype, wrapped, stride, lanes, wraps if used is None else wraps & used)
            after = read(step.dtype, direct, stride, lanes, ~wraps if used is None else ~wraps & used)
            return [wraps.select(before, after)]

        if span == 0:
            return on_one_side()[0]
        straddles = (first < shift) & (first + span >= shift)
        nothing = scalar.literal(self.builder, 0, step.dtype, lanes.width)
        plain = self.builder.when(~straddles, on_one_side, nothing)
        return self.builder.when(straddles, on_both_sides, *plain)[0]
