"""Reads a program for a picture. Beside each op go the lines that its maker wrote."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Program, Tensor, enable_grad, registry
from gradmaker.autograd.explaining.listing import Listing, Names
from gradmaker.autograd.explaining.origins import Origins
from gradmaker.autograd.explaining.source import Speller, mark
from gradmaker.autograd.gradients import grad, watch
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tree import map_tree
from gradmaker.autograd.var import Var
from gradmaker.debug.drawing import boxes
from gradmaker.debug.drawing.boxes import Box, Item, Scene, shortened, taken, written
from gradmaker.devices.dtypes import FLOATS, INEXACT
from gradmaker.transforms.naming import with_names
from gradmaker.transforms.tracing import ops_in, trace

_MOST_LINES = 6  # in the box of one maker


def traced_with_gradients(function: Callable[..., Any], args: Sequence[Any]) -> Program:
    """The program of a call, and of its gradients if it gives one real number and takes none itself."""

    @functools.wraps(function, updated=())
    def both(*args: Any) -> Any:
        origins, watched = current_mode().level, []
        assert isinstance(origins, Origins)

        def argument(x: Any) -> Any:
            if not isinstance(x, Tensor) or x.dtype not in INEXACT or x.requires_grad:
                return x
            watched.append(watch(x))
            return watch(watched[-1])  # so that the function may write to it

        result = function(*map_tree(argument, args))
        is_number = isinstance(result, Tensor) and result.size == 1 and result.dtype in FLOATS
        if origins.gradients or not (is_number and result.requires_grad):
            return result
        for outsider in origins.tracer.outsiders.values():
            if outsider.node is not None and outsider.stand_in.requires_grad:
                outsider.node.hooks = ()  # on the trace's own tape
                watched.append(outsider.stand_in)
        return result, grad(result, watched, allow_unused=True) if watched else ()

    with enable_grad():
        return trace(both, *args)


class _Text(Names):
    """A picture can show any name."""

    def identifier(self, text: str) -> str:
        return text


class _Brief(Speller):
    prefix = ops_prefix = ""


def _values(program: Program, lines: Sequence[Instruction], args: Sequence[Any]) -> dict[Var, Any]:
    """The small values of a call. It writes to nothing, and is not made if it needs other processes."""
    boundary = program.boundary
    if boundary is None or any(op.communicates for step in lines for op in ops_in(step)):
        return {}
    if not args and any(type(place.holder) is int for place in boundary.reads):
        return {}
    variables = (*program.inputs, *(var for step in lines for var in step.outputs))
    small = tuple(var for var in variables if boxes.is_small(var.shape))
    with using(False), np.errstate(all="ignore"):
        results = Program(program.inputs, tuple(lines), small).evaluate(program.bind(tuple(args), {})[1])
    return {var: y._data for var, y in zip(small, results)}


def _variables(step: Instruction) -> list[Var]:
    return [x for x in step.inputs if type(x) is Var]


def _may_flow(step: Instruction) -> bool:
    return step.recorded and not step.op.constant and any(var.dtype in INEXACT for var in step.outputs)


class _Reader:
    """Puts a backward pass on the right, unless a later one goes back over it."""

    def __init__(self, program: Program, args: Sequence[Any]) -> None:
        self.listing = listing = Listing(program, _Text())
        reached = {one.of for one in listing.gradients if one.backward_pass in listing.passes}
        self.passes = set(listing.passes) - {
            step.origin.backward_pass for step in listing.lines if step.origin and reached & set(step.outputs)
        }
        self.left: list[Instruction] = []
        self._written_for: dict[Var, list[Instruction]] = {}
        for step in listing.lines:
            if step.origin is None or step.origin.backward_pass not in self.passes:
                self.left.append(step)
            elif step.origin.role != "seed" and step.outputs[0] not in listing.unused:
                for var in step.origin.results[-1:]:
                    self._written_for.setdefault(var, []).append(step)
        boxes.check_size(len(self.left))
        self._gradients: dict[Var, list[Var]] = {}
        for of, held_by, number in listing.gradients:
            if number in self.passes:
                known = self._gradients.setdefault(of, [])
                known += [held_by] if held_by is not None and held_by in listing.names else []
        self._between = self._between_gradients()
        self._names = {var: shortened(name) for var, name in listing.names.items()}
        self.values = _values(program, listing.lines, args)
        self.items: dict[Var, Item] = {}

    def _between_gradients(self) -> set[Var]:
        """What lies between two values that have gradients: the parts of a composite that was decomposed."""
        after, before = set(self._gradients), set(self._gradients)
        for step in filter(_may_flow, self.left):
            after.update(step.outputs if after.intersection(_variables(step)) else ())
        for step in filter(_may_flow, reversed(self.left)):
            before.update(_variables(step) if before.intersection(step.outputs) else ())
        return after & before

    def _statement(self, step: Instruction) -> str:
        """A line of the source, without its attributes if they are long."""
        targets = ", ".join(self._names[var] for var in step.outputs)
        text = _Brief().call(step, self._names)
        if len(targets + text) > 40 or not step.op.is_builtin:
            operands = [self._names[x] if type(x) is Var else repr(x) for x in step.inputs]
            text = f"{step.name}({', '.join(operands + ['…'] * bool(step.attrs))})"
        return f"{targets} = {text}"

    def _code(self, steps: Sequence[Instruction]) -> list[str]:
        if len(steps) <= _MOST_LINES:
            return list(map(self._statement, steps))
        first, hidden = steps[: _MOST_LINES - 2], len(steps) - _MOST_LINES + 1
        return [*map(self._statement, first), f"… {hidden} more lines", self._statement(steps[-1])]

    def source(self, var: Var) -> Item:
        """The item that gives `var`. It is an input if no line on the left does."""
        if var not in self.items:
            name, backward = self.listing.names[var], None
            if known := self._gradients.get(var):
                title = self.listing.names[known[-1]]
                backward = Box("gradient", title, [repr(known[-1])], written(self.values.get(known[-1])))
            forward = Box(
                "input" if backward else "constant", name, [repr(var)], written(self.values.get(var))
            )
            self.items[var] = Item(forward, backward)
        return self.items[var]

    def _maker(self, step: Instruction) -> Box | None:
        if not self.passes:
            return Box("maker", boxes.maker_name(step.op)) if _may_flow(step) and _variables(step) else None
        if not any(var in self._gradients for var in step.outputs):
            return Box("maker", "(part of a maker below)") if self._between & set(step.outputs) else None
        steps = [line for var in step.outputs for line in self._written_for.get(var, ())]
        origins = [line.origin for line in steps if line.origin]
        ops = [registry.get(origin.op or "") for origin in origins if origin.op != "identity"]
        given = [one for var in step.outputs for one in self._gradients.get(var, ())]
        lines = [line for one in given[:4] for line in taken(self._names[one], self.values.get(one))]
        op = next(filter(None, ops), step.op)
        return Box("maker", boxes.maker_name(op), lines=lines, code=self._code(steps))

    def add(self, step: Instruction) -> None:
        notes = [
            ", ".join(map(repr, step.outputs)),
            *([mark(step.origin, self._names)] if step.origin else []),
        ]
        label = len(step.outputs) > 1
        lines = [
            x for var in step.outputs for x in written(self.values.get(var), f"{self._names[var]} = " * label)
        ]
        is_backward = step.origin is not None and step.origin.role != "tangent"
        forward = Box("maker" if is_backward else "op", self._statement(step), notes, lines)
        item = Item(forward, self._maker(step), list(map(self.source, _variables(step))))
        item.flows = [x for x in item.inputs if x.backward and item.backward]
        self.items |= dict.fromkeys(step.outputs, item)


def scene_of_program(program: Program, args: Sequence[Any], names: Mapping[str, Tensor]) -> Scene:
    """The lines of `program`, with their values for `args`, if there are any."""
    boxes.check_size(sum(step.origin is None and step.name != "identity" for step in program.ops))
    if program.boundary is not None:
        arguments = program.bind(tuple(args), {})[0] if args else []
        program = with_names(program, arguments, {id(x): name for name, x in names.items()})
    reader = _Reader(program, args)
    for var in program.inputs:
        reader.source(var)
    for step in reader.left:
        reader.add(step)
    numbers = sorted(reader.listing.passes[number] for number in reader.passes)
    heading = "backward" + (f", pass {numbers[0]}" if len(numbers) == 1 and numbers[0] > 1 else "")
    hint = "There is no backward pass here. To see one, draw one real number, such as a sum."
    return Scene(
        boxes.in_order(list(dict.fromkeys(reader.items.values()))), heading, [] if numbers else [hint]
    )
