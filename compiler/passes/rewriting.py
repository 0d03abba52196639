"""What the passes share: a walk over a program that builds another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradmaker.autograd import Program, registry
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var


class Rewriter:
    """Collects the instructions of the new program, each distinct one once."""

    def __init__(self) -> None:
        self.ops: list[Instruction] = []
        self.maker_of: dict[Var, Instruction] = {}
        self._known: dict[Any, tuple[Var, ...]] = {}

    def keep(self, step: Instruction) -> tuple[Var, ...]:
        """Add an instruction, unless an equal one is there already, and return its results."""
        # Numbers go by their text, because 0.0 == -0.0 and 1 == True.
        key = (
            step.op,
            *[x if type(x) is Var else repr(x) for x in step.inputs],
            step.attrs and repr(step.attrs) or "",
        )
        if key not in self._known or not step.op.__module__.startswith("gradmaker."):
            self._known[key] = step.outputs
            self.ops.append(step)
            self.maker_of.update(dict.fromkeys(step.outputs, step))
        return self._known[key]

    def call(self, name: str, *inputs: Any, **attrs: Any) -> Var:
        """Add a call of the op `name`, which has one result."""
        op = registry[name]
        result = Var(*op.infer(inputs, attrs), op.device(inputs, attrs))
        return self.keep(Instruction(op, inputs, attrs, (result,)))[0]

    def made_by(self, value: Any, name: str) -> Instruction | None:
        """The instruction that made `value`, if it is a call of `name`."""
        step = self.maker_of.get(value) if type(value) is Var else None
        return step if step is not None and step.name == name else None


Rule = Callable[[Rewriter, Instruction], Var | Instruction | None]
"""Gives the value to use in place of an instruction's result, or a changed instruction, or None."""


def rewrite(program: Program, rules: Sequence[Rule]) -> Program:
    """`program` after trying the rules, in order, on each instruction."""
    rewriter = Rewriter()
    renamed: dict[Var, Var] = {}
    for step in program.ops:
        step = step._replace(inputs=tuple([renamed.get(x, x) if type(x) is Var else x for x in step.inputs]))
        outputs = step.outputs
        for rule in rules:
            found = rule(rewriter, step)
            if isinstance(found, Var):
                renamed[outputs[0]] = found
                break
            step = found or step
        else:
            renamed.update(zip(outputs, rewriter.keep(step)))
    return replace(
        program, ops=tuple(rewriter.ops), outputs=tuple(renamed.get(x, x) for x in program.outputs)
    )
