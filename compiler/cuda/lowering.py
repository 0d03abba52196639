"""Where lowering for a GPU differs from lowering for the CPU."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.cuda import products
from gradmaker.compiler.cuda.points import OPERATIONS
from gradmaker.compiler.lowering import Lowering
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.tasks import Buffer, Task, View
from gradmaker.devices import DType
from gradmaker.devices.dtypes import COMPLEXES


def _has_expression(op: str, dtype: DType) -> bool:
    return op == "check_index" or (op in OPERATIONS and dtype.kind in OPERATIONS[op][1])


class GpuLowering(Lowering):
    """The tasks of a program, of which only generated kernels write to the caller's arrays."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, _has_expression, 0)
        self._results = set(program.outputs)
        self._staged: dict[View, View] = {}

    def add(self, *args: Any, **kwargs: Any) -> Task:
        task = super().add(*args, **kwargs)
        task.is_whole = task.kind == "reduce"  # threads cannot all add to one column in memory
        return task

    def staged(self, view: View) -> View:
        """The same elements, one after another in the workspace."""
        if view not in self._staged:
            self._staged[view] = self.copy(view)
        return self._staged[view]

    def buffer_for(self, x: Var, slot: int | None = None) -> Buffer:
        return Buffer(x.dtype, x.size, slot=slot)

    def is_generated(self, step: Instruction) -> bool:
        if any(type(x) is Var and x.dtype in COMPLEXES for x in step.inputs):
            return False
        if step.name == "cumsum":  # whose rule needs steps to be taken in order
            return False
        lacks_atomics = step.name == "scatter_add" and step.outputs[0].dtype.itemsize < 4
        return not lacks_atomics and super().is_generated(step)

    def contract(self, step: Instruction, views: list[View], shape: Dims, rank: int) -> View:
        view = products.contract(self, views, shape, rank, step.outputs[0].dtype)
        if step.outputs[0] in self._results and _is_pinned(view.buffer):
            # Made now, the copy that a gradient needs fuses with its optimizer update.
            return view._replace(buffer=self.copy(view.buffer.whole).buffer)
        return view

    def run(self, any_layout: bool = False) -> list[tuple[Buffer, Dims]]:
        results = super().run(any_layout)
        return [(self.copy(x.whole).buffer if _is_pinned(x) else x, order) for x, order in results]


def _is_pinned(buffer: Buffer) -> bool:
    """Whether it must be in the workspace: cuBLAS needs a fixed address, and libraries ignore the flag."""
    is_made_by_library = buffer.size and any(task.kind == "library" for task in buffer.writers)
    return is_made_by_library or any(task.kind == "contract" for task in (*buffer.writers, *buffer.readers))
