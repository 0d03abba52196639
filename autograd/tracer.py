"""`Tracer`: writes op calls down instead of running them, and notes what outside state they touch."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Protocol, runtime_checkable

from gradmaker.autograd.level import Level, levels
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.node import Node, leaf_hooks, leaf_node
from gradmaker.autograd.op import Attrs, Op, registry
from gradmaker.autograd.program import Instruction, Place
from gradmaker.autograd.tensor import Tensor, wrap
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.autograd.var import TraceError, Var, user_line
from gradmaker.devices import Array, Device, backend

MOST_OPS = 200_000
"""The most op calls in one trace, those of the backward pass included."""

UNREAD: Any = object()
"""The `_grad` of a stand-in until the traced function reads or sets it."""


Audit = Callable[[Any], Callable[[], str | None]]
"""Given a function that is about to run: a way to ask afterwards what it did besides calling ops."""


@dataclass
class Outsider:
    """A tensor from outside the trace, and how its stand-in began."""

    holder: Tensor | int  # the tensor, or its position among the arguments
    tensor: Tensor
    stand_in: Tensor
    var: Var
    node: Node | None
    grad: Tensor | None = UNREAD
    has_recorded_write: bool = False


class Tracer(Level):
    """The record of one run of a function on tensors that have no elements. No call gets past it."""

    repeats = False  # whether what the function writes is read by its next run in the same program

    def __init__(self, keeps_composites: bool = False, audit: Audit | None = None) -> None:
        super().__init__(None)
        self.differentiates = True  # a program can be differentiated later
        self.overwrites = False
        self._keeps_composites, self.audit = keeps_composites, audit
        self.instructions: list[Instruction] = []
        self.reads: list[tuple[Place, Var | None]] = []
        self.effects: list[Callable[[], object]] = []
        self.outsiders: dict[int, Outsider] = {}  # by the identity of the stand-in
        self._stand_ins: dict[int, Tensor] = {}
        self._leaves: dict[Var, Node] = {}  # the outsiders that collected a gradient when the call began
        self._first_values: dict[Node | None, Var] = {}  # of the nodes that may outlast a write

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        self.before_call()
        if recording:
            operands = [self.as_on_tape(x) if isinstance(x, Tensor) else x for x in operands]
        return op.call(partial(self._write_down, op, recording=recording), operands, attrs, recording)

    def before_call(self) -> None:
        """Hear that an op is called, in this trace or in the body of one of its loops."""

    def _write_down(self, op: Op, arrays: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        if len(self.instructions) == MOST_OPS:
            raise TraceError(
                f"{user_line()}: the function calls more than {MOST_OPS:,} ops, and tracing unrolls "
                "every Python loop. Write the long loop with gm.scan, or compile only its body"
            )
        out = op.variables(arrays, attrs, self.token)
        outputs = out if type(out) is tuple else (out,)
        self.instructions.append(Instruction(op, tuple(arrays), attrs, outputs, recording))
        return out

    def as_on_tape(self, x: Tensor) -> Tensor:
        """`x`, as a value through which the program's gradient goes where the tape's would.

        A program has only values, but freezing and a write under `no_grad` part a value from its node.
        """
        first = self._first_values.get(x._node)
        if first is not None and first is not x._data:
            return wrap(self._write_down(registry["overwritten"], [first, x._data], {}, True), x._node)
        if self._leaves.get(x._data, x._node) is not x._node:
            return wrap(self._write_down(registry["detach"], [x._data], {}, True), x._node)
        return x

    def keeps_whole(self, op: Op, operands: Sequence[Any]) -> bool:
        return self._keeps_composites

    def values(self, tensor: Tensor, action: str) -> NoReturn:
        raise TraceError(
            f"{user_line()}: {action} needs a tensor's elements, and gm.jit and gm.trace do not know them "
            "yet. Return the tensor and look at it outside, or choose between values with gm.where"
        )

    def before_write(self, target: Tensor, value: Tensor) -> None:
        if not current_mode().recording:
            if self.owns(target) and not target.is_leaf:
                self._first_values.setdefault(target._node, target._data)
        elif outsider := self.outsiders.get(id(target)):
            outsider.has_recorded_write = outsider.var not in self._leaves

    def after_call(self, effect: Callable[[], object]) -> None:
        self.effects.append(effect)

    def read(self, place: Place, like: Array) -> Tensor:
        """A new input of the program, which comes from `place`."""
        var = Var.like(like, self.token)
        self.reads.append((place, var))
        return wrap(var)

    def admit(self, tensor: Tensor, holder: Tensor | int) -> Tensor:
        """A stand-in for `tensor`, on a tape of its own."""
        stand_in = wrap(self.read(Place(holder, "data"), tensor._data)._data, None, type(tensor))
        if (node := tensor._node) is None:
            if leaf_hooks(tensor):  # for a thaw
                leaf_node(stand_in).hooks = leaf_hooks(tensor)
        elif node.inputs:  # the tape ends here too, but this is no leaf, and may be written to
            stand_in._node = Node(registry["identity"], {}, (None,), (), node.shape, node.dtype)
            stand_in._node.owner = weakref.ref(stand_in)
        else:
            stand_in._node = self._leaves[stand_in._data] = leaf_node(stand_in)
            stand_in._node.hooks = node.hooks
            self._first_values[stand_in._node] = stand_in._data
        stand_in._grad = UNREAD
        self.outsiders[id(stand_in)] = Outsider(holder, tensor, stand_in, stand_in._data, stand_in._node)
        return stand_in

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The tensor to use for `tensor` in this trace."""
        if self.owns(tensor):
            return tensor
        if id(tensor) not in self._stand_ins:
            self._stand_ins[id(tensor)] = self.admit(tensor, tensor)
        return self._stand_ins[id(tensor)]

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        """`tensor.grad`. One from before the call becomes an input."""
        if tensor._grad is UNREAD:
            outsider = self.outsiders[id(tensor)]
            place, grad = Place(outsider.holder, "grad"), outsider.tensor._grad
            if grad is None or grad is UNREAD:
                self.reads.append((place, None))
                tensor._grad = outsider.grad = None
            else:
                tensor._grad = outsider.grad = self.read(place, grad._data)
        return tensor._grad


def outermost_level() -> Level | None:
    """The level at which op calls end."""
    return levels()[-1] if current_mode().level else None


def is_tracing() -> bool:
    """Whether op calls end up written down, whatever other levels they pass through."""
    return isinstance(outermost_level(), Tracer)


def constant(array: Array) -> Any:
    """An array that nobody else will write to, as an operand in the current mode."""
    mode = current_mode()
    if mode.level is not None:
        return mode.level.read(Place(wrap(array), "data"), array)
    return array if mode.raw else wrap(array)


def after_call(effect: Callable[[], object]) -> None:
    """Call `effect` now or, while tracing, in plain Python after each call of the program."""
    (current_mode().level or Level(None)).after_call(effect)


@runtime_checkable
class Stateful(Protocol):
    """How modules, optimizers and generators show themselves to `jit`.

    Tensors that they use are found by tracing, and numbers that they take through `live` are inputs.
    """

    def __traced_state__(self) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        """The entries that decide which ops it calls, as `(dict or list, keys or None for all)`."""


class Varying:
    """Stands for a number or a NumPy array that differs between calls of the function being traced."""

    __slots__ = ()

    def as_input(self) -> Tensor:
        """The value as an input of the program. A number is a float64 or an int64."""
        raise NotImplementedError

    def as_constant(self) -> Any:
        """The number in this call. The trace then holds only for that."""
        raise NotImplementedError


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
            self._tensor = wrap(backend(self._device).numbers(values, self._device))
            self._numbers = unflatten(self.structure, values)
        return self._tensor


def live(source: Callable[[], Any], device: Device) -> Any:
    """The numbers that `source()` gives, nested alike, as 0-d tensors. A program asks again on each call."""
    level = current_mode().level
    given = [] if level is None else flatten(source())[0]
    if any(isinstance(x, Varying) for x in given):
        structure, constant = flatten(source())[1], [not isinstance(x, Varying) for x in given]
        others = iter(live(lambda: list(itertools.compress(flatten(source())[0], constant)), device))
        return unflatten(
            structure,
            [next(others) if c else x.as_input().to(device, float) for x, c in zip(given, constant)],
        )
    numbers = Live(source, device)
    vector = numbers() if level is None else level.read(Place(numbers, "live"), numbers()._data)
    return unflatten(numbers.structure, vector)
