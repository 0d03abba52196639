"""Calls a compiled trace: gathers its inputs, runs it, and carries out its writes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter, call, is_
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Program, Tensor, TraceError
from gradmaker.autograd.node import Node
from gradmaker.autograd.program import TRACED, Place
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var, refuse_leaked, user_line
from gradmaker.compiler.arrays import aligned_empty, dense, is_aligned_array, result_array
from gradmaker.compiler.functions import Function, compiled_call
from gradmaker.compiler.pipeline import compile_program, raise_failure
from gradmaker.devices import CPU, Array, as_device, as_dtype, device_of, transfer
from gradmaker.ops.views import sources_of
from gradmaker.transforms.tracing import Capture

_data, _grad = attrgetter("_data"), attrgetter("_grad")


def _unshared_count() -> int:
    """What `getrefcount` gives for each item of a list that is the item's only holder."""
    return sum(map(getrefcount, [object()]))


_ALONE = _unshared_count()


class _Lender(NamedTuple):
    """The origin of a tensor that stands for an array argument: a write goes to the array."""

    array: Array

    def __call__(self, value: Tensor) -> _Lender:
        self.array[...] = transfer(value._data, device_of(self.array))
        return self


def borrow(array: Array) -> Tensor:
    """A tensor on the memory of an array, for the length of one call."""
    tensor = wrap(
        transfer(np.asarray(array, as_dtype(array.dtype)), as_device(None))
        if isinstance(array, np.ndarray)
        else array
    )
    origin: Any = _Lender(array)
    tensor._origin = origin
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

    def _refuse_hidden_writes(self, arguments: Sequence[Any]) -> None:
        """The trace took a view and its source, or a gradient given two ways, for separate tensors."""
        written = [x.tensor(arguments) for x in self.boundary.writes if x.field in ("data", "value")]
        reached = {id(source) for tensor in written for source in sources_of(tensor)}
        grads = {id(place.get(arguments)) for place, _ in self._gradients}
        read = (id(place.get(arguments)) for place in self.boundary.reads)
        if not grads.isdisjoint(map(id, written)) or (reached and not reached.isdisjoint(read)):
            raise TraceError(
                f"{user_line()}: the function writes to a view or the .grad of another tensor that it uses. "
                "Give it that tensor alone, and take the view or the .grad inside"
            )

    def __call__(self, arguments: Sequence[Any]) -> Any:
        """The function's result, or MISS if `fits` would say no."""
        if not self.fits(arguments):
            return MISS
        self._refuse_hidden_writes(arguments)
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
        refuse_leaked()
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

    A tensor is at home if its array is one that was made or checked here. Arrays are remembered weakly,
    so that several compiled functions can share state without seeming to hold it.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        reads, writes = self.boundary.reads, self.boundary.writes
        returned = len(program.outputs) - len(writes)
        captured = {id(x.holder): i for i, x in enumerate(reads) if _is_captured(x, "data")}
        grads = {i: x.holder for i, x in enumerate(writes, returned) if _is_captured(x, "grad")}
        updates = {
            i: captured.pop(id(x.holder))
            for i, x in enumerate(writes, returned)
            if _is_captured(x, "data") and x.holder._origin is None
        }
        held = [*updates.values(), *captured.values()]
        passed = sorted(set(range(len(reads))).difference(held))
        fresh = [i for i in range(len(program.outputs)) if i not in grads and i not in updates]
        self._arranged = replace(
            program,
            inputs=tuple(program.inputs[i] for i in (*held, *passed)),
            outputs=tuple(program.outputs[i] for i in (*grads, *updates, *fresh)),
        )
        state = dict(enumerate([None] * len(grads) + list(range(len(updates)))))
        self._executable, constants = compile_program(self._arranged, state)
        self._passed = [reads[i] for i in passed] + [Place(tensor, "data") for tensor in constants]
        self._fresh = [(program.outputs[i].shape, program.outputs[i].dtype) for i in fresh]
        self._rest = self.boundary._replace(writes=tuple(writes[i - returned] for i in fresh[returned:]))
        self._returns_one = self._rest.results == (TRACED,) and not (
            self._rest.structure or self._rest.writes or self._rest.cleared or self._rest.effects
        )
        # The gradients, then the tensors that are overwritten, then those that are only read.
        self._owners = list(grads.values())
        self._grad_dtypes = [program.outputs[i].dtype for i in grads]
        self._tensors = [wrap(()) for _ in grads] + [reads[i].holder for i in held]
        self._written = len(state)
        self._homes: list[Callable[[], Any]] = [lambda: None] * len(self._tensors)

    def _is_ready(self, arrays: list[Array]) -> bool:
        """Whether every tensor is at home, and nothing else holds what will be overwritten."""
        grads = self._tensors[: len(self._owners)]
        attached = sum(map(is_, map(_grad, self._owners), grads))
        return (
            all(map(is_, arrays, map(call, self._homes)))
            and sum(map(getrefcount, arrays[: self._written])) == self._written * (_ALONE + 2)
            and sum(map(getrefcount, grads)) == len(grads) * (_ALONE + 1) + attached
        )

    def _settle(self) -> list[Array]:
        """Bring every tensor home, and return the arrays."""
        for i, tensor in enumerate(self._tensors):
            if i < len(self._owners):
                self._tensors[i] = tensor = wrap(aligned_empty(self._owners[i].shape, self._grad_dtypes[i]))
            elif i >= self._written:
                tensor._data = dense(tensor._data)
            elif sum(map(getrefcount, [tensor._data])) > _ALONE + 1 or not is_aligned_array(tensor._data):
                old, tensor._data = tensor._data, aligned_empty(tensor.shape, tensor.dtype)
                tensor._data[...] = old
            self._homes[i] = weakref.ref(tensor._data)
        return list(map(_data, self._tensors))

    def __call__(self, arguments: Sequence[Any]) -> Any:
        if (self._gradients or self.boundary.absent) and not self._gradients_fit(arguments):
            return MISS
        if self._rest.writes or self._gradients:
            self._refuse_hidden_writes(arguments)
        passed = [dense(place.get(arguments)._data) for place in self._passed]
        arrays = list(map(_data, self._tensors))
        if not self._is_ready(arrays):
            arrays.clear()
            if not self.fits(arguments):
                return MISS
            arrays = self._settle()
        inputs = arrays[len(self._owners) :] + passed
        fresh = [result_array(shape, dtype) for shape, dtype in self._fresh]
        if not self._executable([None, *inputs, *arrays[: self._written], *fresh]):
            raise_failure(self._arranged, inputs[: len(self._arranged.inputs)])
        for tensor in self._tensors[: self._written]:
            tensor._version += 1
        for owner, grad in zip(self._owners, self._tensors):
            owner._grad = grad
        return wrap(fresh[0]) if self._returns_one else self._rest.finish(arguments, list(map(wrap, fresh)))


def _is_captured(place: Place, field: str) -> bool:
    return place.field == field and type(place.holder) is not int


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
                    f"{user_line()}: a hook on a tensor inside a compiled function would miss a backward "
                    "pass that starts outside. Call backward() inside, or hook an input or a result"
                )
    boundary = captured.program.boundary
    assert boundary is not None
    keeps_node = [False] * (len(captured.outputs) - len(boundary.writes)) + [
        p.field == "data" for p in boundary.writes
    ]
    return [x._node in live and not kept for x, kept in zip(captured.outputs, keeps_node)]


def replay_of(captured: Capture) -> Callable[[Sequence[Any]], Any]:
    """The fastest way to call this trace that is right."""
    replay, boundary = _fastest(captured), captured.program.boundary
    assert boundary is not None
    # Results such as `w.detach().requires_grad_()`, at which a new tape starts.
    new_leaves = [
        i
        for i, x in enumerate(captured.outputs[: len(captured.outputs) - len(boundary.writes)])
        if x.requires_grad and x.is_leaf and id(x) not in captured.tracer.outsiders
    ]

    def with_new_leaves(arguments: Sequence[Any]) -> Any:
        result = replay(arguments)
        if result is not MISS:
            tensors = [x for x in flatten(result)[0] if isinstance(x, Tensor)]
            for i in new_leaves:
                tensors[i].requires_grad_()
        return result

    return with_new_leaves if new_leaves else replay


def _fastest(captured: Capture) -> Replay:
    program = captured.program
    variables = (*program.inputs, *(x for step in program.ops for x in step.outputs))
    if any(device_of(x).runner != CPU for x in variables):
        return Replay(program)
    tracked = _still_recorded(captured)
    return OnTape(program, tracked) if any(tracked) else InPlace(program)
