"""Compiles the bodies of loops and branches, and replaces their ops with calls of that code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradmaker.autograd import Program, primitive
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.functions import Function
from gradmaker.compiler.pipeline import alone, compile_program, raise_unmet
from gradmaker.compiler.placement import copy_of, dense, empty_like
from gradmaker.devices import CPU, Array, transfer
from gradmaker.transforms.control.bodies import program_of
from gradmaker.transforms.control.branches import Branches, branch
from gradmaker.transforms.control.loops import Loop, loop


@primitive(name="compiled_control")
def _compiled(
    xp: Any, *operands: Array, run: Callable[[Sequence[Array]], Sequence[Array]]
) -> tuple[Array, ...]:
    """The results of a compiled loop or branch."""
    return tuple(run(operands))


_compiled.checks = True


def _only(program: Program, kept: Sequence[bool]) -> Program:
    return program_of(program.inputs, program.ops, [y for y, keep in zip(program.outputs, kept) if keep])


class _CompiledLoop:
    """The body overwrites what it carries, and writes each row where it belongs."""

    def __init__(self, of: Loop) -> None:
        self._of = of
        self._executable, constants = compile_program(of.body, {i: i for i in range(of.carries)})
        self._constants = [dense(x._data) for x in constants]
        carried, rows, others = of.split(of.body.inputs)
        moves = [False] * len(carried) + [True] * len(rows) + [False] * len(others)
        self._moves = [
            *moves,
            *[False] * (len(constants) + of.carries),
            *[True] * (len(of.body.outputs) - of.carries),
        ]

    def __call__(self, operands: Sequence[Array]) -> Sequence[Array]:
        of = self._of
        outputs = [copy_of(x) for x in operands[: of.carries]]
        outputs += [empty_like(y, (of.length or 0, *y.shape)) for y in of.body.outputs[of.carries :]]
        self._run(outputs, operands)
        return outputs

    def fill(self, outputs: Sequence[Array], operands: Sequence[Array]) -> None:
        """Write the results to these host arrays."""
        for carried, first in zip(outputs[: self._of.carries], operands):
            carried[...] = first
        self._run(outputs, operands)

    def _run(self, outputs: Sequence[Array], operands: Sequence[Array]) -> None:
        of, carry = self._of, outputs[: self._of.carries]
        arrays = [*carry, *operands[of.carries :], *self._constants, *outputs]
        if not self._executable.repeat(arrays, self._moves, of.length, of.reverse):
            # NumPy's kernels say which index was bad.
            loop.run(operands, {"of": of._replace(body=alone(of.body))})
            raise_unmet(of.body)


def _compiled_branch(of: Branches) -> Callable[[Sequence[Array]], Sequence[Array]]:
    if_true, if_false = map(Function, of)
    return lambda operands: (if_true if transfer(operands[0], CPU) else if_false)(operands[1:])


def with_compiled_bodies(program: Program) -> Program:
    """`program`, where a loop or a branch gives only the results that are used, by compiled code."""
    used = {x for step in program.ops for x in step.inputs if type(x) is Var}.union(program.outputs)

    def compiled(step: Instruction) -> Instruction:
        if step.op is not loop and step.op is not branch:
            return step
        of = step.attrs["of"]
        kept = [y in used or i < max(getattr(of, "carries", 0), 1) for i, y in enumerate(step.outputs)]
        if step.op is loop:
            run: Any = _CompiledLoop(of._replace(body=_only(of.body, kept)))
        else:
            run = _compiled_branch((_only(of[0], kept), _only(of[1], kept)))
        outputs = tuple(y for y, keep in zip(step.outputs, kept) if keep)
        return Instruction(_compiled, step.inputs, {"run": run}, outputs)

    return replace(program, ops=tuple(map(compiled, program.ops)))
