"""`Program`: a function written down as a list of op calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd.explaining.notes import Notes, Origin, with_notes_of
from gradmaker.autograd.explaining.source import Source
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.op import Attrs, Op, registry
from gradmaker.autograd.tensor import Tensor, assign, local, wrap
from gradmaker.autograd.tree import Structure, flatten, unflatten
from gradmaker.autograd.var import Var
from gradmaker.devices import to_array
from gradmaker.devices.dtypes import INEXACT


class Instruction(NamedTuple):
    """One op call. An input is a `Var`, a Python number or None."""

    op: Op
    inputs: tuple[Any, ...]
    attrs: Attrs
    outputs: tuple[Var, ...]
    recorded: bool = True  # False if it was called under `no_grad`
    origin: Origin | None = None  # from `gm.trace`, for a line of a backward pass

    @property
    def name(self) -> str:
        """The name of the op."""
        return self.op.name


class Place(NamedTuple):
    """Where outside a program an input comes from, or a result goes.

    The holder is a tensor, or the position of an argument. The field is its "data", its "grad", its
    "value" (data and place on the tape), "birth" for a tensor that the trace made and left outside,
    or "live" for a holder that is called to get a tensor.
    """

    holder: Any
    field: str

    def tensor(self, arguments: Sequence[Any]) -> Any:
        """The holder, in a call with these arguments."""
        return arguments[self.holder] if type(self.holder) is int else self.holder

    def get(self, arguments: Sequence[Any]) -> Any:
        """The tensor that is there, or None."""
        if self.field == "live":
            level, numbers = current_mode().level, self.holder()
            return numbers if level is None else level.read(self, numbers._data)
        return self.tensor(arguments).grad if self.field == "grad" else self.tensor(arguments)

    def set(self, arguments: Sequence[Any], value: Tensor | None) -> None:
        """Put `value` there."""
        target = self.tensor(arguments)
        if value is None:
            target.grad = None
        elif self.field == "grad":
            target.grad = wrap(local(value)._data, local(value)._node)
        elif self.field == "birth":
            is_leaf = target._node is not None and target.is_leaf
            target._data, target._grad, target._origin = value._data, None, None
            target._node = None if is_leaf else value._node
            target.requires_grad_(is_leaf or target.requires_grad)
        else:
            with using(self.field == "value", current_mode().level):
                assign(target, value)


class Boundary(NamedTuple):
    """How a traced function meets its caller."""

    arguments: Structure
    fixed: tuple[tuple[int, Any], ...]  # the arguments that were not traced, by position
    reads: tuple[Place, ...]  # one for each input of the program
    absent: tuple[Place, ...]  # gradients that were None when read
    writes: tuple[Place, ...]  # one for each of the last outputs
    cleared: tuple[Place, ...]  # gradients that were left as None
    structure: Structure
    results: tuple[Any, ...]  # the leaves of the result, with TRACED for each of the first outputs
    effects: tuple[Callable[[], object], ...] = ()  # to call at the end
    recorded: tuple[bool, ...] = ()  # for each write, whether it was made outside `no_grad`
    toggled: tuple[tuple[Place, bool], ...] = ()  # leaves that were left with another `requires_grad`

    def live_writes(self) -> tuple[Place, ...]:
        """The writes, for values that may be on the tape although those of the trace were not."""
        moves = [is_recorded and current_mode().recording for is_recorded in self.recorded]
        return tuple(x._replace(field="value") if move else x for x, move in zip(self.writes, moves))

    def check_unshared(self, arguments: Sequence[Any]) -> None:
        """Refuse a tensor that is written in one role and read in another: the trace saw two tensors."""
        roles = Counter(id(place.tensor(arguments)) for place in self.reads if place.field == "data")
        changed = (*self.writes, *self.cleared, *(place for place, _ in self.toggled))
        if any(roles[id(place.tensor(arguments))] > 1 for place in changed):
            raise ValueError(
                "the program changes a tensor or its .grad, and gets that tensor twice, as two arguments "
                "or as one that it also closes over; give it only once"
            )

    def finish(self, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> Any:
        """Carry out the writes, and return the function's result."""
        for place, value in zip(self.writes, outputs[len(outputs) - len(self.writes) :]):
            place.set(arguments, value)
        for place in self.cleared:
            place.set(arguments, None)
        for place, requires_grad in self.toggled:
            place.tensor(arguments).requires_grad_(requires_grad)
        for effect in self.effects:
            (current_mode().level or Level(None)).after_call(effect)
        return self.result(outputs)

    def result(self, outputs: Sequence[Tensor]) -> Any:
        """What the function returns."""
        values = iter(outputs)
        return unflatten(self.structure, [next(values) if leaf is TRACED else leaf for leaf in self.results])


class TRACED:
    """Marks a leaf of a function's result that the program computes."""


def _apply(step: Instruction, operands: Sequence[Any]) -> Any:
    return step.op.apply(operands, step.attrs, current_mode())


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A list of op calls, from `gm.trace`. Call it like the function; `str()` gives it as Python.

    >>> print(gm.trace(gm.value_and_grad(lambda x: -x), 1.0))
    import gradmaker as gm
    <BLANKLINE>
    <BLANKLINE>
    def program(x):
        # x: float64[]
        v0 = -x                                   # float64[]
    <BLANKLINE>
        # Backward pass
        grad_v0 = gm.ones((), gm.float64, 'cpu')  # float64[]  starts at v0 (negative)
        grad_x = -grad_v0                         # float64[]  backward of v0 (negative)
        return (v0, grad_x)
    <BLANKLINE>
    """

    inputs: tuple[Var, ...]
    ops: tuple[Instruction, ...]
    outputs: tuple[Var, ...]
    boundary: Boundary | None = None
    notes: Notes = Notes()  # noqa: RUF009

    def evaluate(self, inputs: Sequence[Any], call: Callable[..., Any] | None = None) -> list[Tensor]:
        """The outputs for these inputs. `call(instruction, operands)` may stand in for calling the op."""
        mode = current_mode()
        values = dict(zip(self.inputs, inputs, strict=True))
        last_use = {x: i for i, step in enumerate(self.ops) for x in step.inputs if type(x) is Var}
        last_use.update(dict.fromkeys(self.outputs, -1))
        for i, step in enumerate(self.ops):
            operands = [values[x] if type(x) is Var else x for x in step.inputs]
            with using(mode.recording and step.recorded, mode.level, mode.raw):
                out = (call or _apply)(step, operands)
            values.update(zip(step.outputs, out if type(out) is tuple else (out,)))
            for x in step.inputs:
                if type(x) is Var and last_use[x] == i:
                    values.pop(x, None)
        return [values[x] for x in self.outputs]

    def bind(self, args: Any, kwargs: Any) -> tuple[list[Any], list[Tensor]]:
        """A call's flattened arguments and the program's inputs, checked against those of the trace."""
        boundary = self.boundary
        assert boundary is not None
        arguments, structure = flatten((args, kwargs))
        if structure != boundary.arguments or any(arguments[i] != value for i, value in boundary.fixed):
            raise TypeError(
                "these arguments differ from those that were traced, other than in tensors' values"
            )
        for place, var in zip(boundary.reads, self.inputs):
            if type(place.holder) is int and not isinstance(given := arguments[place.holder], Tensor):
                is_weak = np.isscalar(given) and var.dtype in INEXACT
                arguments[place.holder] = wrap(to_array(given, var.dtype if is_weak else None, var.device))
        inputs = [place.get(arguments) for place in boundary.reads]
        for var, given in zip(self.inputs, inputs):
            if given is None or repr(Var.like(given)) != repr(var):
                found = given if given is None else Var.like(given)
                raise ValueError(f"the program was traced for {var} and got {found}; trace it again")
        if any(place.get(arguments) is not None for place in boundary.absent):
            raise ValueError("the program was traced while a .grad was None; set it to None, or trace again")
        boundary.check_unshared(arguments)
        return arguments, inputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        boundary = self.boundary
        assert boundary is not None
        arguments, inputs = self.bind(args, kwargs)
        # An output that is an input must not let the caller change the program, nor change with a write.
        borrowed = {
            id(x)
            for x, place in zip(inputs, boundary.reads)
            if boundary.writes or type(place.holder) is not int
        }
        outputs = [registry["identity"](y) if id(y) in borrowed else y for y in self.evaluate(inputs)]
        return boundary._replace(writes=boundary.live_writes()).finish(arguments, outputs)

    def decompose(self) -> Program:
        """The same program in primitives alone.

        >>> [op.name for op in gm.trace(F.relu, 1.0).decompose().ops]
        ['maximum']
        """
        from gradmaker.autograd.composite import Composite
        from gradmaker.autograd.tracer import Tracer

        def expand(step: Instruction, operands: Sequence[Any]) -> Any:
            start = len(tracer.instructions)
            out = (
                step.op.expand(operands, step.attrs)
                if isinstance(step.op, Composite)
                else _apply(step, operands)
            )
            if has_notes:
                parts[step.outputs] = tracer.instructions[start:], out
            return out

        has_notes = bool(self.notes.written) or any(step.origin for step in self.ops)
        parts: dict[tuple[Var, ...], tuple[list[Instruction], Any]] = {}

        program = self
        while any(isinstance(step.op, Composite) for step in program.ops):
            tracer = Tracer()
            inputs = tuple(Var.like(var, tracer.token) for var in program.inputs)
            with using(True, tracer):
                outputs = tuple(x._data for x in program.evaluate(list(map(wrap, inputs)), expand))
            boundary = program.boundary
            for place, constant in tracer.reads:  # tensors that a decomposition made or closed over
                assert boundary is not None and constant is not None, "make a composite's constants with ops"
                inputs, boundary = (*inputs, constant), boundary._replace(reads=(*boundary.reads, place))
            made = Program(inputs, tuple(tracer.instructions), outputs, boundary)
            program = with_notes_of(made, program, parts) if has_notes else made
        return program

    @property
    def captured(self) -> dict[str, Any]:
        """What is too large to print, or has no spelling: the function in `str()` takes it by these names.

        >>> w = gm.ones(100)
        >>> program = gm.trace(lambda x: (x * w).sum(), 2.0)
        >>> exec(str(program), source := {})
        >>> source["program"](gm.tensor(2.0), **program.captured).item()
        200.0
        """
        return Source(self).captured

    def __str__(self) -> str:
        return Source(self).text

    def __repr__(self) -> str:
        return f"<Program of {len(self.ops)} ops>"
