"""Calls a compiled trace: gathers its inputs, runs it, and carries out its writes."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from operator import attrgetter, call, is_
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Program, Tensor, TraceError
from gradmaker.autograd.node import Node
from gradmaker.autograd.program import TRACED, Boundary
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.var import Var, refuse_traced, user_line
from gradmaker.compiler.arrays import aligned_empty, dense, result_array
from gradmaker.compiler.functions import Function, compiled_call
from gradmaker.compiler.pipeline import compile_program, raise_failure
from gradmaker.devices import CPU, Array, as_device, device_of, transfer
from gradmaker.transforms.tracing import Capture

_data, _grad = attrgetter("_data"), attrgetter("_grad")


def _unshared_count() -> int:
    """What `getrefcount` gives for each item of a list that is the item's only holder."""
    return sum(map(getrefcount, [object()]))


_ALONE = _unshared_count()


class _Lender(NamedTuple):
    """The origin of a tensor that stands for an array argument: a write goes to the array, as it would in NumPy."""

    array: Array

    def __call__(self, value: Tensor) -> _Lender:
        self.array[...] = transfer(value._data, device_of(self.array))
        return self


def borrow(array: Array) -> Tensor:
    """A tensor on the memory of an array, for the length of one call."""
    tensor = wrap(transfer(np.asarray(array), as_device(None)) if isinstance(array, np.ndarray) else array)
    tensor._origin = _Lender(array)
    return tensor


class Replay:
    """A trace that can be called again. This one calls the ops one by one, which a GPU needs."""

    def __init__(self, program: Program) -> None:
        assert program.boundary is not None
        self.program, self.boundary = program, program.boundary
        places = list(zip(self.boundary.reads, program.inputs))
        self._gradients = [(place, var) for place, var in places if place.field == "grad"]
        self._captured = [
            (place.holder, var)
            for place, var in places
            if place.field == "data" and type(place.holder) is not int
        ]

    def fits(self, arguments: Sequence[Any]) -> bool:
        """Whether the tensors that it reads, apart from the arguments, are of the types that were traced."""
        return self._gradients_fit(arguments) and all(_is_like(tensor, var) for tensor, var in self._captured)

    def _gradients_fit(self, arguments: Sequence[Any]) -> bool:
        present = all(_is_like(place.tensor(arguments)._grad, var) for place, var in self._gradients)
        return present and all(place.tensor(arguments)._grad is None for place in self.boundary.absent)

    def __call__(self, arguments: Sequence[Any]) -> Any:
        """The function's result, or MISS if `fits` would say no."""
        if not self.fits(arguments):
            return MISS
        inputs = [place.get(arguments) for place in self.boundary.reads]
        inputs = [
            x.clone() if type(x._origin) is _Lender else x for x in inputs
        ]  # because the tape may save them
        return self.boundary.finish(arguments, self._outputs(inputs))

    def _outputs(self, inputs: list[Tensor]) -> Sequence[Tensor]:
        return self.program.evaluate(inputs)


MISS: Any = object()


def _is_like(tensor: Tensor | None, var: Var) -> bool:
    if tensor is not None and type(tensor._data) is Var:
        refuse_traced("calling a compiled function")
    return tensor is not None and (tensor.shape, tensor.dtype, tensor.device) == (
        var.shape,
        var.dtype,
        var.device,
    )


class OnTape(Replay):
    """For a function whose results can be differentiated from outside: the whole program is one op."""

    def __init__(self, program: Program, tracked: list[bool]) -> None:
        super().__init__(program)
        self._function, self._tracked = Function(program), tracked

    def _outputs(self, inputs: list[Tensor]) -> Sequence[Tensor]:
        outputs: Any = compiled_call(*inputs, function=self._function)
        return [x if tracked else wrap(x._data) for x, tracked in zip(outputs, self._tracked)]


class InPlace(Replay):
    """For a training step. It overwrites parameters, optimizer state and gradients that nothing else holds.

    Such a tensor is at home when its array is one that was made and checked here. Arrays are remembered
    weakly, so that several compiled functions can share state without seeming to hold it.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        boundary: Boundary = self.boundary
        first = len(program.outputs) - len(boundary.writes)
        sources = {
            id(p.holder): i
            for i, p in enumerate(boundary.reads)
            if p.field == "data" and type(p.holder) is not int
        }
        state: dict[int, int | None] = {}
        for i, (holder, field) in enumerate(boundary.writes, first):
            if type(holder) is not int and (field == "grad" or (field == "data" and holder._origin is None)):
                state[i] = sources[id(holder)] if field == "data" else None
        self._code = compile_program(program, state)
        updated = {source: i for i, source in state.items() if source is not None}
        read = [source for source in sources.values() if source not in updated]
        grads = [i for i, source in state.items() if source is None]
        self._owners = [boundary.writes[i - first].holder for i in grads]
        # The tensors whose arrays are found without a word of Python: those overwritten, and then those only read.
        self._tensors: list[Any] = [wrap(()) for _ in grads] + [
            boundary.reads[i].holder for i in (*updated, *read)
        ]
        self._types = [program.outputs[i] for i in grads] + [program.inputs[i] for i in (*updated, *read)]
        self._written, self._homes = len(grads) + len(updated), [lambda: None] * len(self._tensors)
        self._passed = [(i, place) for i, place in enumerate(boundary.reads) if i not in sources.values()]
        self._fresh = [(i, x.shape, x.dtype) for i, x in enumerate(program.outputs) if i not in state]
        self._rest = [(place, i) for i, place in enumerate(boundary.writes, first) if i not in state]
        self._first, self._is_one = first, boundary.structure is None and boundary.results == (TRACED,)
        # Where each of the executable's arrays is among: those tensors', the passed, the numbers, the fresh.
        at = {("out", i): k for k, i in enumerate((*grads, *updated.values()))}
        at |= {
            ("in", i): k for k, i in enumerate((*updated, *read, *(i for i, _ in self._passed)), len(grads))
        }
        numbers = range(len(at) - len(updated), len(at) - len(updated) + len(self._code.numbers))
        at |= {("out", i): k for k, (i, _, _) in enumerate(self._fresh, numbers.stop)}
        self._order = [
            0,
            *(at["in", i] for i in range(len(program.inputs))),
            *numbers,
            *(at["out", i] for i in range(len(program.outputs))),
        ]
        self._checks_gradients = bool(self._gradients or boundary.absent)

    def _is_ready(self, arrays: list[Any]) -> bool:
        """Whether every tensor is at home, and nothing else holds what will be overwritten."""
        count = len(self._owners)
        grads = self._tensors[:count]
        return (
            all(map(is_, arrays, map(call, self._homes)))
            and sum(map(getrefcount, arrays[: self._written])) == self._written * (_ALONE + 2)
            and sum(map(getrefcount, grads)) - sum(map(is_, map(_grad, self._owners), grads))
            == count * (_ALONE + 1)
        )

    def _settle(self) -> list[Any]:
        """Bring every tensor home, and return the arrays."""
        arrays = []
        for i, var in enumerate(self._types):
            if i < len(self._owners):
                self._tensors[i] = wrap(aligned_empty(var.shape, var.dtype))
            tensor = self._tensors[i]
            if i >= self._written:
                tensor._data = dense(tensor._data)
            elif i >= len(self._owners):
                held = sum(map(getrefcount, [tensor._data])) > _ALONE + 1
                if held or tensor._data is not self._homes[i]():
                    home = aligned_empty(var.shape, var.dtype)
                    home[...] = tensor._data
                    tensor._data = home
                    tensor._version += 1  # any view of the old array is about to be out of date
            arrays.append(tensor._data)
            self._homes[i] = weakref.ref(tensor._data)  # type: ignore[call-overload]
        return arrays

    def __call__(self, arguments: Sequence[Any]) -> Any:
        if self._checks_gradients and not self._gradients_fit(arguments):
            return MISS
        passed = [dense(place.get(arguments)._data) for _, place in self._passed]
        arrays = list(map(_data, self._tensors))
        if not self._is_ready(arrays):
            arrays.clear()
            if not self.fits(arguments):
                return MISS
            arrays = self._settle()
        fresh = [result_array(shape, dtype) for _, shape, dtype in self._fresh]
        arrays += passed + self._code.numbers + fresh or [None]
        ordered = list(map(arrays.__getitem__, self._order))
        if not self._code.executable(ordered):
            raise_failure(self.program, ordered[1 : len(self.program.inputs) + 1])
        for owner, grad in zip(self._owners, self._tensors):
            owner._grad = grad
        if self._is_one and not self._rest and not self.boundary.cleared:
            return wrap(fresh[0])
        outputs = {i: wrap(array) for (i, _, _), array in zip(self._fresh, fresh)}
        for place, i in self._rest:
            place.set(arguments, outputs[i])
        for place in self.boundary.cleared:
            place.set(arguments, None)
        return self.boundary.result([outputs[i] for i in range(self._first)])


def _still_recorded(captured: Capture) -> list[bool]:
    """For each output, whether backward could go from it to a tensor outside the function."""
    nodes: set[Node] = {x._node for x in captured.outputs if x._node is not None}
    stack = list(nodes)
    while stack:
        node = stack.pop()
        fresh = [p for p in node.inputs if p is not None and p not in nodes] if node.saved is not None else []
        nodes.update(fresh)
        stack += fresh
    live = {outsider.node for outsider in captured.tracer.outsiders.values()} - {None}
    for node in sorted(nodes, key=lambda node: -node.order):
        if node.saved is not None and not live.isdisjoint(node.inputs):
            live.add(node)
            if node.hooks:
                raise TraceError(
                    f"{user_line()}: a hook on a tensor inside a compiled function would miss a backward pass "
                    "that starts outside it. Call backward() inside, or register the hook on an input or result"
                )
    boundary = captured.program.boundary
    assert boundary is not None
    keeps_node = [False] * (len(captured.outputs) - len(boundary.writes)) + [
        p.field == "data" for p in boundary.writes
    ]
    return [x._node in live and not kept for x, kept in zip(captured.outputs, keeps_node)]


def replay_of(captured: Capture) -> Replay:
    """The fastest way to call this trace that is right."""
    program = captured.program
    variables = (*program.inputs, *(x for step in program.ops for x in step.outputs))
    if any(device_of(x).runner != CPU for x in variables):
        return Replay(program)
    tracked = _still_recorded(captured)
    return OnTape(program, tracked) if any(tracked) else InPlace(program)
