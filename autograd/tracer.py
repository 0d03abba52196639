"""`Tracer`: writes op calls down instead of running them, and notes what outside state they touch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.node import Node, leaf_node
from gradmaker.autograd.op import Attrs, Op, registry
from gradmaker.autograd.program import Instruction, Place
from gradmaker.autograd.tensor import Tensor, wrap
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.autograd.var import Var
from gradmaker.devices import Array, Device, transfer

UNREAD: Any = object()
"""The `_grad` of a stand-in until the traced function reads or sets it."""


@dataclass
class Outsider:
    """A tensor from outside the trace, and how its stand-in began."""

    holder: Tensor | int  # the tensor, or its position among the arguments
    tensor: Tensor
    stand_in: Tensor
    var: Var
    node: Node | None
    grad: Tensor | None = UNREAD


class Tracer:
    """The record of one run of a function on tensors that have no elements."""

    def __init__(self, keeps_composites: bool = False) -> None:
        self.keeps_composites = keeps_composites
        self.token = object()  # marks this trace's variables without keeping the trace alive
        self.instructions: list[Instruction] = []
        self.reads: list[tuple[Place, Var | None]] = []
        self.outsiders: dict[int, Outsider] = {}  # by the identity of the stand-in
        self._stand_ins: dict[int, Tensor] = {}

    def add(self, op: Op, arrays: Sequence[Any], attrs: Attrs, recorded: bool) -> Any:
        """Write down a call, and return the variable or variables of its result."""
        device, inferred = op.device(arrays, attrs), op.infer(arrays, attrs)
        several = type(inferred) is list
        types = inferred if several else [inferred]
        outputs = tuple(Var(shape, dtype, device, self.token) for shape, dtype in types)
        self.instructions.append(Instruction(op, tuple(arrays), attrs, outputs, recorded))
        return outputs if several else outputs[0]

    def read(self, place: Place, like: Array) -> Tensor:
        """A new input of the program, which comes from `place`."""
        var = Var.like(like, self.token)
        self.reads.append((place, var))
        return wrap(var)

    def admit(self, tensor: Tensor, holder: Tensor | int) -> Tensor:
        """A stand-in for `tensor`, on a tape of its own."""
        stand_in = wrap(self.read(Place(holder, "data"), tensor._data)._data, None, type(tensor))
        if tensor._node is not None:
            node = stand_in._node = leaf_node(stand_in)
            if tensor._node.inputs:  # the tape ends here too, but this is no leaf, and may be written to
                node.op, node.attrs, node.inputs = registry["identity"], {}, (None,)
            else:
                node.hooks = tensor._node.hooks
        stand_in._grad = UNREAD
        self.outsiders[id(stand_in)] = Outsider(holder, tensor, stand_in, stand_in._data, stand_in._node)
        return stand_in

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The tensor to use for `tensor` in this trace."""
        if type(tensor._data) is Var and tensor._data.trace is self.token:
            return tensor
        if id(tensor) not in self._stand_ins:
            self._stand_ins[id(tensor)] = self.admit(tensor, tensor)
        return self._stand_ins[id(tensor)]

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        """`tensor.grad`. One from before the call becomes an input."""
        tensor = self.stand_in(tensor)
        if tensor._grad is UNREAD:
            outsider = self.outsiders[id(tensor)]
            place, grad = Place(outsider.holder, "grad"), outsider.tensor._grad
            if grad is None or grad is UNREAD:
                self.reads.append((place, None))
                tensor._grad = outsider.grad = None
            else:
                tensor._grad = outsider.grad = self.read(place, grad._data)
        return tensor._grad


def constant(array: Array) -> Any:
    """An array that nobody else will write to, as an operand in the current mode."""
    mode = current_mode()
    if mode.tracer is not None:
        return mode.tracer.read(Place(wrap(array), "data"), array)
    return array if mode.raw else wrap(array)


@runtime_checkable
class Stateful(Protocol):
    """How modules, optimizers and generators show themselves to `jit`.

    Tensors that they use are found by tracing, and numbers that they take through `live` are inputs.
    """

    def __traced_state__(self) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        """The entries that decide which ops it calls, as `(dict or list, keys or None for all)`."""


class Live:
    """Python numbers that a program reads afresh on each call, as one float64 vector."""

    def __init__(self, source: Callable[[], Any], device: Device) -> None:
        self._source, self._device = source, device
        self._numbers: Any = None

    def __call__(self) -> Tensor:
        numbers = self._source()
        if numbers != self._numbers:
            leaves, self.structure = flatten(numbers)
            values = list(map(float, leaves))
            self._tensor = wrap(transfer(np.array(values), self._device))
            self._numbers = unflatten(self.structure, values)
        return self._tensor


def live(source: Callable[[], Any], device: Device) -> Any:
    """The numbers that `source()` gives, nested alike, as 0-d tensors. A program asks again on each call."""
    numbers, tracer = Live(source, device), current_mode().tracer
    vector = numbers() if tracer is None else tracer.read(Place(numbers, "live"), numbers()._data)
    return unflatten(numbers.structure, vector)
