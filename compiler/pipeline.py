"""From a traced program to machine code: the passes in order, and a cache by structure."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from gradmaker.autograd import Program, Tensor
from gradmaker.autograd.mode import using
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tensor import wrap
from gradmaker.compiler.cpu.executable import Executable
from gradmaker.compiler.cpu.lapack import refuse_borderline
from gradmaker.compiler.passes.numbers import lift, numbers, structure
from gradmaker.compiler.passes.simplify import simplify
from gradmaker.compiler.passes.widen import widen
from gradmaker.compiler.placement import gpu_of
from gradmaker.devices import CPU, Array
from gradmaker.devices.locks import new_lock
from gradmaker.ops.movement import broadcast
from gradmaker.transforms.tracing import ops_in, programs_in, without_dead_ops

T = TypeVar("T")


class Recent(Generic[T]):
    """A cache that forgets what was used longest ago."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, new_lock()
        self._items: OrderedDict[Hashable, T] = OrderedDict()
        self._last: tuple[Hashable, T | None] = None, None  # comparing a key is quicker than hashing it

    def get(self, key: Hashable) -> T | None:
        """What is stored under `key`, or None."""
        last_key, value = self._last
        if key != last_key:
            try:
                self._items.move_to_end(key)
                self._last = _, value = key, self._items[key]
            except KeyError:
                return None
        return value

    def put(self, key: Hashable, value: T) -> T:
        """Store `value`, and return it."""
        with self._lock:
            self._items[key], self._last = value, (key, value)
            if len(self._items) > self._size:
                self._items.popitem(last=False)
        return value


class Code(NamedTuple):
    """An executable, and the tensors that it takes after the program's inputs."""

    executable: Executable
    constants: list[Tensor]


class Request(NamedTuple):
    """What `compile_program` gave, with the role of each input and the outputs that are state."""

    executable: Executable
    roles: list[str]
    state: Mapping[int, int | None]


class _Compiled(NamedTuple):
    executable: Executable
    written: list[str | None]  # the numbers that are in the code; None for those that are inputs
    ops: list[Any]  # with their attributes; kept alive, because the key has their addresses


class _Compilations(threading.local):
    count = 0
    last: Request | None = None  # for `jit` to take


compilations = _Compilations()
"""How many programs this thread has compiled."""

_compiled: Recent[_Compiled] = Recent(128)


def _executable(program: Program, state: Mapping[int, int | None], any_layout: bool) -> Any:
    if (device := gpu_of(program)) is CPU:
        return Executable(program, state, any_layout)
    from gradmaker.compiler.cuda import executable

    return executable.Executable(program, state, any_layout, device)


def _roles(program: Program) -> list[str]:
    names = {"data": "captured", "grad": "grad", "live": "numbers"}
    reads = program.boundary.reads if program.boundary else ()
    return ["x" if type(x.holder) is int and x.field == "data" else names[x.field] for x in reads]


def compile_program(program: Program, state: Mapping[int, int | None], any_layout: bool = False) -> Code:
    """Machine code for `program`; see `Executable` for the options.

    Programs that differ only in numbers share their code, which takes those numbers as inputs.
    """
    # Widened first, so that a number beside a 16-bit float is not rounded when it becomes an input.
    primitives = widen(without_dead_ops(without_dead_ops(program).decompose()))
    found = numbers(primitives)
    key = structure(primitives, found), tuple(state.items()), any_layout
    texts, known = [repr(value) for value, _ in found.values()], _compiled.get(key)
    written = [text if text == old else None for text, old in zip(texts, known.written if known else texts)]
    varying = {site: number for (site, number), text in zip(found.items(), written) if text is None}
    if known is None or written != known.written:
        lifted = lift(primitives, varying) if varying else primitives
        ready = simplify(lifted)
        if any(map(programs_in, ready.ops)):
            from gradmaker.compiler.control import with_compiled_bodies

            ready = with_compiled_bodies(ready)
        compilations.count += 1
        # Without its boundary, or the cache would keep the tensors there alive.
        executable = _executable(Program(ready.inputs, ready.ops, ready.outputs), state, any_layout)
        users = [step for step in primitives.ops if not step.op.is_builtin]
        known = _compiled.put(key, _Compiled(executable, written, users))
    compilations.last = Request(known.executable, _roles(primitives), state)
    reads = primitives.boundary.reads[len(program.inputs) :] if primitives.boundary else ()
    with np.errstate(over="ignore"):
        values = [wrap(np.array(value, dtype)) for value, dtype in varying.values()]
    return Code(known.executable, [place.holder for place in reads] + values)


def alone(program: Program) -> Program:
    """`program` as one process can repeat it to find an error: its own values stand for the others'."""

    def repeatable(step: Instruction) -> Instruction:
        if step.op.communicates:
            return Instruction(broadcast, step.inputs[:1], {"shape": step.outputs[0].shape}, step.outputs)
        if not programs_in(step):
            return step
        of = step.attrs["of"]
        of = tuple(map(alone, of)) if type(of) is tuple else of._replace(body=alone(of.body))
        return step._replace(attrs={**step.attrs, "of": of})

    return replace(program, ops=tuple(map(repeatable, program.ops)))


def raise_failure(program: Program, inputs: Sequence[Array]) -> NoReturn:
    """Generated code only says that an index was bad. NumPy's kernels say which, so let them meet it."""
    with using(False, raw=True), np.errstate(all="ignore"):
        alone(without_dead_ops(program)).evaluate(inputs)
    raise_unmet(program)


def raise_unmet(program: Program) -> NoReturn:
    """Report a failure of generated code that NumPy's kernels did not meet."""
    refuse_borderline(op.name for step in program.ops for op in ops_in(step))
    raise IndexError("an index or another checked value is out of range")
