"""`Body`: a loop kernel without its buffers, so that equal kernels are compiled once."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradmaker.compiler.fusion import sums_columns
from gradmaker.compiler.kernels import Kernel
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.tasks import View
from gradmaker.devices import DType


class Step(NamedTuple):
    """One value of a kernel. `role` is "load", "constant", "map", "reduce", "columns" or "scatter"."""

    role: str
    op: str
    dtype: DType
    per_row: bool  # the same throughout the reduced loops
    attrs: Any = None
    operands: tuple[int, ...] = ()  # earlier steps
    source: int = -1  # the argument that it reads, if any
    target: int = -1  # the argument that it is written to, if any

    @property
    def is_update(self) -> bool:
        """Whether it combines its first operand with what its target holds, and has no value of its own."""
        return self.role in ("columns", "scatter")


class Body(NamedTuple):
    """Everything that decides a kernel's code, apart from the lengths of its loops."""

    steps: tuple[Step, ...]
    strides: tuple[Dims, ...]  # of each argument
    reduced: tuple[int, ...]  # which loops


def describe(kernel: Kernel) -> Body:
    """The body of a kernel of maps and reductions."""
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
                steps.append(Step("constant", repr(buffer.value), buffer.dtype, True, buffer.value))
            else:
                per_row = not any(kernel.strides(view)[loop] for loop in reduced)
                steps.append(Step("load", buffer.kind, buffer.dtype, per_row, source=sources[view]))
        return known[view]

    for task in kernel.tasks:
        operands = tuple(map(operand, task.inputs[1:] if task.table else task.inputs))
        role = "columns" if sums_columns(task) else task.kind
        per_row = task.per_row or role == "reduce"
        source, target = sources[task.table] if task.table else -1, targets.get(task.output, -1)
        known[task.output] = len(steps)
        steps.append(
            Step(role, task.op, task.output.buffer.dtype, per_row, task.attrs, operands, source, target)
        )
    return Body(tuple(steps), tuple(map(kernel.strides, kernel.views)), reduced)
