"""What the passes share: a walk over a program that builds another."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmaker.autograd import Program, registry
from gradmaker.autograd.explaining.notes import Origin
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.devices import Device

_PLAIN = (int, float, complex, str, slice, type(None), type(...), np.dtype, Device)


def fingerprint(value: Any) -> Hashable:
    """What tells attributes apart: a plain value's text, because 0.0 == -0.0, and any other's identity."""
    if type(value) is dict:
        value = tuple(value.items())
    if type(value) is tuple:
        return tuple(map(fingerprint, value))
    return repr(value) if isinstance(value, _PLAIN) else id(value)


class Rewriter:
    """Collects the instructions of the new program, each distinct one once."""

    def __init__(self) -> None:
        self.ops: list[Instruction] = []
        self.maker_of: dict[Var, Instruction] = {}
        self.origin: Origin | None = None  # of the instruction that is being rewritten
        self._known: dict[Any, tuple[Var, ...]] = {}

    def keep(self, step: Instruction) -> tuple[Var, ...]:
        """Add an instruction, unless an equal one is there already, and return its results."""
        key = step.op, *[x if type(x) is Var else repr(x) for x in step.inputs], fingerprint(step.attrs)
        if key not in self._known or not step.op.is_builtin:
            self._known[key] = step.outputs
            self.ops.append(step)
            self.maker_of.update(dict.fromkeys(step.outputs, step))
        return self._known[key]

    def call(self, name: str, *inputs: Any, **attrs: Any) -> Var:
        """Add a call of the op `name`, which has one result."""
        op = registry[name]
        shape, dtype = op.infer(inputs, attrs)
        result = Var(shape, dtype, op.device(inputs, attrs))
        return self.keep(Instruction(op, inputs, attrs, (result,), origin=self.origin))[0]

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
        op, inputs, attrs, outputs, recorded, origin = step
        origin = rewriter.origin = origin and origin.renamed(renamed)
        inputs = tuple([renamed.get(x, x) if type(x) is Var else x for x in inputs])
        step = Instruction(op, inputs, attrs, outputs, recorded, origin)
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
