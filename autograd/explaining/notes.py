"""What `gm.trace` keeps for a reader: why each line is there, and which variables are gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var

if TYPE_CHECKING:
    from gradmaker.autograd.program import Instruction, Program


class Origin(NamedTuple):
    """Why a line is in a program, if the function did not call it itself.

    It was written for the "maker" of the forward call of `op` that gave `results`, or for the transpose
    of that maker, which gives a "tangent". Or it is the "seed" of a pass, or adds to the "total" in `.grad`.
    """

    role: Literal["maker", "tangent", "seed", "total"]
    op: str | None
    results: tuple[Var, ...]
    backward_pass: int  # counted from 1; 0 in forward mode

    def renamed(self, new: Mapping[Var, Var]) -> Origin:
        """The same with other variables in place of some."""
        results = tuple([new.get(x, x) for x in self.results])
        return self if results == self.results else Origin(self.role, self.op, results, self.backward_pass)


class Gradient(NamedTuple):
    """A value that a backward pass reached, and the variable that holds its gradient, if that is known."""

    of: Var
    var: Var | None
    backward_pass: int


class Notes(NamedTuple):
    """What `gm.trace` keeps for a reader. None of it bears on what a program computes."""

    written: tuple[Instruction, ...] = ()  # every line, whether or not a result needs it
    gradients: tuple[Gradient, ...] = ()
    names: Mapping[Var, str] = {}  # of inputs


def renamed(step: Instruction, new: Mapping[Var, Var]) -> Instruction:
    """`step` with other variables in place of some."""

    def each(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(new.get(x, x) if type(x) is Var else x for x in values)

    origin = step.origin and step.origin.renamed(new)
    return step._replace(inputs=each(step.inputs), outputs=each(step.outputs), origin=origin)


def renamed_gradients(gradients: Sequence[Gradient], new: Mapping[Var, Var]) -> tuple[Gradient, ...]:
    """`gradients` with other variables in place of some."""
    return tuple(Gradient(new.get(of, of), var and new.get(var, var), n) for of, var, n in gradients)


def with_notes_of(new: Program, old: Program, parts: Mapping[tuple[Var, ...], Any]) -> Program:
    """`new` with the origins and notes of `old`, given the lines and the result that each line became."""
    variables = dict(zip(old.inputs, new.inputs))
    became = {}
    for step in old.ops:
        lines, out = parts[step.outputs]
        origin = step.origin and step.origin.renamed(variables)
        became[step.outputs] = [line._replace(origin=origin) for line in lines] if origin else lines
        variables.update(zip(step.outputs, (y._data for y in flatten(out)[0])))
    written = [
        line for step in old.notes.written for line in became.get(step.outputs, [renamed(step, variables)])
    ]
    names = {variables[var]: name for var, name in old.notes.names.items() if var in variables}
    notes = Notes(tuple(written), renamed_gradients(old.notes.gradients, variables), names)
    return replace(new, ops=tuple(line for lines in became.values() for line in lines), notes=notes)
