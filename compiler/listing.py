"""`Kernels`: a compiled program as Python, with its lines grouped by the kernel that computes them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import chain, pairwise, repeat

from gradmaker.autograd import Program
from gradmaker.autograd.explaining.listing import Names
from gradmaker.autograd.explaining.notes import Notes
from gradmaker.autograd.explaining.source import Source
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.kernels import Explanation
from gradmaker.compiler.pipeline import Request


def _places(explanation: Explanation) -> list[int]:
    """For each op, the kernel that finishes it. A view or a constant goes with its first use."""
    lowering, ops = explanation.lowering, explanation.lowering.program.ops
    kernel_of = {task: i for i, kernel in enumerate(explanation.remarks) for task in kernel.tasks}
    own = [[kernel_of[task] for task in lowering.tasks[a:b]] for a, b in pairwise(lowering.starts)]
    ready: dict[Var, int] = {}
    for step, kernels in zip(ops, own):
        operands = [ready.get(x, 0) for x in step.inputs if type(x) is Var]
        ready |= dict.fromkeys(step.outputs, max(kernels + operands, default=0))
    places, needed = [], dict[Var, int]()
    for step, kernels in zip(ops[::-1], own[::-1]):
        first = step.outputs[0]
        places.append(place := ready[first] if kernels else needed.get(first, ready[first]))
        needed |= {x: min(needed.get(x, place), place) for x in step.inputs if type(x) is Var}
    return places[::-1]


class Kernels(Source):
    """What `kernels()` of a compiled function gives. Iterating gives the kernels' names, as in a profile.

    Its text is a function of the arrays that the step reads. Only what crosses a heading is stored in memory.
    """

    def __init__(self, request: Request) -> None:
        explanation = request.executable.explained()
        program, places = explanation.lowering.program, _places(explanation)
        self._titles, self._code = [kernel.title for kernel in explanation.remarks], explanation.code
        lines = sorted(zip(places, program.ops), key=lambda line: line[0])
        self._headings: dict[Var, list[str]] = {}
        waiting = [
            f"# Kernel {i}: {kernel.title} ({remark})"
            for i, (kernel, remark) in enumerate(explanation.remarks.items(), 1)
        ]
        shown = 0
        for place, step in lines:  # a kernel that only copies or combines has a heading and no line
            if place >= shown:
                self._headings[step.outputs[0]], shown = ["", *waiting[shown : place + 1]], place + 1
        free, roles = Names(), chain(request.roles, repeat("number"))
        names = {var: free.numbered(role) for var, role in zip(program.inputs, roles)}
        ops = tuple(  # kernels mix the passes, so those get no headings
            step._replace(recorded=True, origin=step.origin and step.origin._replace(backward_pass=0))
            for _, step in lines
        )
        super().__init__(Program(program.inputs, ops, program.outputs, notes=Notes(names=names)))
        if request.state:
            updated = [names[program.inputs[i]] for i in request.state.values() if i is not None]
            grads = len(request.state) - len(updated)
            parts = [f"{grads} gradient{'s' * (grads > 1)}"] if grads else []
            parts += [f"new {', '.join(updated)}"] if updated else []
            waiting += textwrap.wrap(
                f"# Those are {', '.join(parts)}, and then the results", 100, subsequent_indent="# "
            )
        self.text += "".join(f"    {heading}\n" for heading in waiting[shown:])

    def headings(self, step: Instruction) -> list[str]:
        return self._headings.get(step.outputs[0], [])

    def code(self) -> str:
        """The generated code: LLVM IR for a CPU, where the headings name its functions, or CUDA C."""
        return self._code

    def __iter__(self) -> Iterator[str]:
        return iter(self._titles)

    def __len__(self) -> int:
        return len(self._titles)

    def __repr__(self) -> str:
        return self.text
