"""Computes and stores the steps of a kernel at one point of its loop nest."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gradmaker.compiler import scalar
from gradmaker.compiler.body import Body, Step
from gradmaker.compiler.cuda import header, maths
from gradmaker.compiler.cuda.source import I32, I64, Builder, Type, Value
from gradmaker.compiler.modes import Dims
from gradmaker.devices import DType
from gradmaker.devices.dtypes import bool_, int64

THREADS = 256
"""In every block."""

OPERATIONS = scalar.operations(maths)

Point = Mapping[int, Value]
"""An index for each loop that has been entered."""


class Code(NamedTuple):
    """A kernel's statements. They know `workspace`, `failed`, `block`, `shared` and places from `a0` on."""

    lines: tuple[str, ...]
    blocks: int
    shared: int  # the words of shared memory that it needs


class Evaluator:
    """The steps of one kernel. It writes to the `guarded` arguments only while the GPU's flag is clear."""

    def __init__(self, body: Body, dims: Dims, guarded: Collection[int]) -> None:
        self.builder, self.dims = Builder(), dims
        self.steps, self.strides, self._guarded = body.steps, body.strides, guarded
        spans = [sum(abs(stride) * n for stride, n in zip(strides, dims)) for strides in body.strides]
        self.index_type = I32 if max(math.prod(dims), *spans) < 2**30 else I64
        self._pointers: dict[int, str] = {}
        if guarded:
            self.builder.line("const bool is_sound = !has_failed(workspace, failed);")

    def pointer(self, argument: int, dtype: DType) -> str:
        """The name of the pointer to an argument's first element."""
        type = Type(*scalar.stored_as(dtype))
        self._pointers[argument] = f"  {type}* const p{argument} = ({type}*)locate(workspace, a{argument});"
        return f"p{argument}"

    def code(self, blocks: int, shared: int = 0) -> Code:
        """The finished kernel."""
        return Code((*self._pointers.values(), *self.builder.lines), blocks, shared)

    def index(self, text: str) -> Value:
        """A number that counts elements."""
        return self.builder.pure(self.index_type, text)

    def unravel(self, position: Value, loops: Sequence[int], dims: Dims = ()) -> dict[int, Value]:
        """The index along each of these loops, after so many of their steps."""
        dims = dims or self.dims
        point, rest = {}, position.to("u")  # which divides in fewer instructions
        for loop in reversed(loops[1:]):
            point[loop], rest = (rest % dims[loop]).to("i"), rest / dims[loop]
        return point | {loop: rest.to("i") for loop in loops[:1]}

    def offset(self, argument: int, at: Point) -> Value:
        """How many elements from its first an argument is."""
        strides = self.strides[argument]
        return self.index(" + ".join(f"{at[k]} * {strides[k]}" for k in sorted(at) if strides[k]) or "0")

    def read(self, element: str, dtype: DType) -> Value:
        """An element of memory, in the type that registers hold."""
        loaded = self.builder.emit(Type(*scalar.stored_as(dtype)), element)
        return loaded.ne(0) if dtype == bool_ else loaded

    def literal(self, number: float, dtype: DType) -> Value:
        """A constant of `dtype`."""
        return self.builder.constant(Type(*scalar.held_as(dtype)), scalar.held_number(number, dtype))

    def evaluate(self, roots: Iterable[int], at: Point, values: dict[int, Value]) -> None:
        """Add the steps `roots` to `values`, with all that they need."""
        needed, stack = set(), list(roots)
        while stack:
            if (i := stack.pop()) not in needed and i not in values:
                needed.add(i)
                stack += self.steps[i].operands
        for i in sorted(needed):
            values[i] = self._compute(self.steps[i], [values[j] for j in self.steps[i].operands], at)

    def prepare(self, chosen: Sequence[int], at: Point, values: dict[int, Value]) -> None:
        """Add to `values` all that storing these steps needs."""
        roots = [j for i in chosen for j in (self.steps[i].operands if self.steps[i].is_update else [i])]
        self.evaluate(roots, at, values)

    def store(self, chosen: Sequence[int], at: Point, values: dict[int, Value], when: str = "") -> None:
        """Compute steps, and write those that have a target: last, because one may overwrite an input."""
        self.prepare(chosen, at, values)
        for i in chosen:
            step = self.steps[i]
            if step.target < 0:
                continue
            pointer, offset = self.pointer(step.target, step.dtype), self.offset(step.target, at)
            if step.role == "scatter":
                value, distance = (values[j] for j in step.operands)
                statement = _atomic(step.op, f"{pointer} + {offset} + {distance}", value)
            else:
                statement = f"{pointer}[{offset}] = {values[i]};"
            self.write(step.target, statement, when)

    def write(self, argument: int, statement: str, when: str = "") -> None:
        """Add a statement that changes an argument."""
        condition = " && ".join(filter(None, [when, "is_sound" * (argument in self._guarded)]))
        self.builder.line(f"if ({condition}) {statement}" if condition else statement)

    def _compute(self, step: Step, operands: list[Value], at: Point) -> Value:
        value: Value
        if step.role == "constant":
            value = self.literal(step.attrs, step.dtype)
        elif step.op == "iota":  # its "place" is its first value
            counted = self.builder.pure(I64, f"a{step.source} + {self.offset(step.source, at)}")
            value = scalar.cast(maths, counted, int64, step.dtype)
        elif step.source >= 0:
            value = self._load(step, operands, at)
        elif step.op == "cast":
            value = scalar.cast(maths, operands[0], self.steps[step.operands[0]].dtype, step.dtype)
        elif step.op == "check_index":
            value = self._checked(operands[0], step.attrs)
        else:
            value = OPERATIONS[step.op][0](*operands)
        return value

    def _load(self, step: Step, operands: list[Value], at: Point) -> Value:
        offset = str(self.offset(step.source, at))
        if step.op == "gather":
            offset += f" + {operands[0]}"
        elif step.op == "rotate":
            shift, length, stride = step.attrs
            offset += f" + ({operands[0] < shift} ? {(length - shift) * stride} : {-shift * stride})"
        return self.read(f"{self.pointer(step.source, step.dtype)}[{offset}]", step.dtype)

    def _checked(self, index: Value, length: int) -> Value:
        """The index, or 0 if it is out of range, which also sets the flag unless that is set already."""
        bad = index.to("i", 64).to("u") >= length
        word = header.BAD_VALUE if index.type.kind == "b" else header.BAD_INDEX
        self.builder.line(f"if ({bad}) atomicCAS(failed, 0, (i32)((u64*)workspace)[{word}]);")
        return bad.select(0, index)


def _atomic(op: str, address: str, value: Value) -> str:
    if op == "maximum":
        return f"atomicMax({address}, {value});"
    type = value.type if value.type.kind == "f" else value.type.of("u")  # there is none for signed 64 bits
    return f"atomicAdd(({type}*)({address}), ({type}){value});"
