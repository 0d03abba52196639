"""A program as a reader wants it: which lines to show, and what to call each variable."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections import Counter
from typing import TYPE_CHECKING

from gradmaker.autograd.explaining.notes import renamed, renamed_gradients
from gradmaker.autograd.var import Var

if TYPE_CHECKING:
    from gradmaker.autograd.program import Instruction, Program


class Names:
    """Hands out Python names, each once."""

    def __init__(self) -> None:
        self._taken = {"gm", "np", "gradmaker", "program", "Loop", "float", "complex", "slice", "__debug__"}
        self._counts: Counter[str] = Counter()

    def numbered(self, stem: str) -> str:
        """`stem` with the next free number."""
        while (name := f"{stem}{self._counts[stem]}") in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def identifier(self, text: str) -> str:
        """What is as near to any `text` as Python allows."""
        letters = (c if f"_{c}".isidentifier() else " " for c in unicodedata.normalize("NFKC", text))
        name = re.sub(" +", "_", "".join(letters).strip())
        return name if name.isidentifier() else f"_{name}"

    def like(self, text: str) -> str:
        """A free name that is like `text`."""
        name = self.identifier(text)
        if name in self._taken or keyword.iskeyword(name):
            return self.numbered(f"{name}_")
        self._taken.add(name)
        return name


def _with_unused(program: Program) -> list[Instruction]:
    """The program's lines and, in their places, the dropped ones that its backward passes speak of."""
    passes = {step.origin.backward_pass for step in program.ops if step.origin}
    wanted = {one.of for one in program.notes.gradients if one.backward_pass in passes}
    wanted.update(var for step in program.ops if step.origin for var in step.origin.results)
    kept = {var for step in program.ops for var in step.outputs}
    before: dict[Var | None, list[Instruction]] = {}  # by the first result of the next line that was kept
    following = None
    for step in reversed(program.notes.written):
        if not kept.isdisjoint(step.outputs):
            following = step.outputs[0]
        elif not wanted.isdisjoint(step.outputs):
            before.setdefault(following, []).append(step)
            wanted.update(x for x in step.inputs if type(x) is Var)
    lines = [line for step in program.ops for line in (*reversed(before.get(step.outputs[0], [])), step)]
    return lines + before.get(None, [])[::-1]


class Listing:
    """The lines of a program, less the `identity` calls that only tell places on the tape apart."""

    def __init__(self, program: Program, free: Names | None = None) -> None:
        self.lines: list[Instruction] = []
        same: dict[Var, Var] = {}
        returned = set(program.outputs)
        visible = returned.union(program.inputs)  # to the caller, who must not get one tensor in two places
        for step in _with_unused(program):
            step = renamed(step, same)
            is_returned = step.outputs[0] in returned
            if step.name == "identity" and step.recorded and not (is_returned and step.inputs[0] in visible):
                same[step.outputs[0]] = step.inputs[0]
                visible.update(step.inputs if is_returned else ())
            else:
                self.lines.append(step)
        computed = {var for step in program.ops for var in step.outputs}
        self.unused = {var for step in self.lines for var in step.outputs} - computed
        self.outputs = tuple(same.get(var, var) for var in program.outputs)
        gradients = renamed_gradients(program.notes.gradients, same)
        # A value may be at several places on the tape. The last that a pass reaches has the whole gradient.
        self.gradients = list({(one.of, one.backward_pass): one for one in gradients}.values())
        shown = dict.fromkeys(step.origin.backward_pass for step in self.lines if step.origin)
        self.passes = {n: i for i, n in enumerate(filter(None, shown), 1)}  # numbered as they are shown
        self.names = self._names(program, free or Names())

    def _names(self, program: Program, free: Names) -> dict[Var, str]:
        given = program.notes.names
        names = {var: free.like(given[var]) for var in program.inputs if var in given}
        for i, var in enumerate(program.inputs):
            is_argument = program.boundary is None or type(program.boundary.reads[i].holder) is int
            names[var] = names.get(var) or free.numbered("x" if is_argument else "c")
        # One variable may be the gradient of several. It is named after an input, or else after the first.
        gradients = [one for one in self.gradients if one.backward_pass in self.passes]
        meanings = {one.var: one for one in reversed(gradients)}
        meanings |= {one.var: one for one in reversed(gradients) if one.of in names}
        for step in self.lines:
            for var in step.outputs:
                if step.origin and var in meanings and meanings[var].of in names:
                    of, _, n = meanings[var]
                    names[var] = free.like(f"grad{self.passes[n] if self.passes[n] > 1 else ''}_{names[of]}")
                else:
                    names[var] = free.numbered("v")
        return names
