"""Runs a function on tensors without elements, to get a `Program`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from operator import is_
from typing import Any, NamedTuple, overload

import numpy as np

from gradmaker.autograd import Op, Program, Tensor, TraceError, composite, registry
from gradmaker.autograd.explaining.notes import Notes
from gradmaker.autograd.explaining.origins import Origins
from gradmaker.autograd.mode import current_mode, under, using
from gradmaker.autograd.node import Node
from gradmaker.autograd.program import TRACED, Boundary, Instruction, Place
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tracer import UNREAD, Outsider, Tracer
from gradmaker.autograd.tree import Structure, flatten, unflatten
from gradmaker.autograd.var import Var, user_line
from gradmaker.devices import as_device, device_of, dtypes, is_array, to_array
from gradmaker.ops.families import Elementwise
from gradmaker.transforms.naming import tensor_names, with_names

Split = Callable[[Any], tuple[list[Any], Structure]]


@composite(Elementwise(computes=False))
def overwritten(old: Tensor, new: Tensor) -> Tensor:
    """`new`, whose gradient goes to `old`: what a write under `no_grad` makes of a tensor on the tape."""
    value: Tensor = registry["identity"](new)
    return value


overwritten.grad_maker(lambda grad: (grad, None))


class Capture(NamedTuple):
    """A program, with what only the trace knows about it."""

    program: Program
    tracer: Tracer
    outputs: list[Tensor]  # the traced tensor behind each output


def capture(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tracer: Tracer,
    pinned: Collection[int] = (),
    stored: Callable[[Any], Iterable[Tensor]] = lambda leaves: (),
    explains: bool = False,
    split_arguments: Split = flatten,
    split_result: Split = flatten,
) -> Capture:
    """Trace a call. Tensor arguments become inputs, but those at `pinned` are passed as they are.

    `stored(leaves of the result)` finds tensors left outside; traced ones get their values in a call.
    If it `explains`, or the trace round it does, the lines of backward passes get their origins.
    """
    arguments, structure = split_arguments((args, kwargs))
    outer = current_mode().level
    origins = Origins(tracer) if explains or (outer and isinstance(outer.watcher(), Origins)) else None
    stand_ins: dict[int, Tensor] = {}
    fixed, traced = [], list(arguments)
    for i, argument in enumerate(arguments):
        if not isinstance(argument, Tensor) or i in pinned:
            fixed.append((i, argument))
        else:
            if id(argument) not in stand_ins:
                stand_ins[id(argument)] = tracer.admit(argument, i)
            traced[i] = stand_ins[id(argument)]
    with under(origins or tracer):
        args, kwargs = unflatten(structure, traced)
        result = function(*args, **kwargs)
        _refuse_changed_containers(*split_arguments((args, kwargs)), structure, traced)
        leaves, result_structure = split_result(result)
        outputs = [tracer.stand_in(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
    with using(False):  # so that an enclosing trace does not take these tensors for inputs
        writes, cleared = _writes(tracer)
        for tensor in filter(tracer.owns, stored(leaves)):
            _refuse_used_leaf(tensor, tracer)
            writes.append((Place(tensor, "birth"), tensor))
        outputs += [tensor for _, tensor in writes]
        _refuse_gradients_of_thawed(outputs, tracer)
        # Only the next turn of a loop can differentiate what is left in a parameter.
        is_final = [False] * (len(outputs) - len(writes)) + [
            not tracer.repeats and x.field == "data" for x, _ in writes
        ]
        values = tuple((x if final else tracer.as_on_tape(x))._data for x, final in zip(outputs, is_final))
        toggled = [x for x in tracer.outsiders.values() if _stays_leaf(x) and x.stand_in._node is not x.node]
    reads = [(_as_it_was_read(place), var) for place, var in tracer.reads if var is not None]
    boundary = Boundary(
        structure,
        tuple(fixed),
        tuple(place for place, _ in reads),
        tuple(place for place, var in tracer.reads if var is None),
        tuple(place for place, _ in writes),
        tuple(cleared),
        result_structure,
        tuple(TRACED if isinstance(leaf, Tensor) else leaf for leaf in leaves),
        tuple(tracer.effects),
        tuple(place.field == "data" and tracer.outsiders[id(x)].has_recorded_write for place, x in writes),
        tuple((Place(x.holder, "data"), x.node is None) for x in toggled),
    )
    inputs = tuple(var for _, var in reads)
    program = Program(inputs, tuple(tracer.instructions), values, boundary)
    if origins is not None:
        program = replace(program, notes=Notes(program.ops, tuple(origins.gradients)))
    return Capture(program, tracer, outputs)


def _refuse_changed_containers(
    leaves_now: list[Any], structure_now: Structure, structure: Structure, leaves: list[Any]
) -> None:
    """The function got copies of the containers among its arguments, so a change would be lost."""
    if structure_now != structure or not all(map(is_, leaves_now, leaves)):
        raise TraceError(
            f"{user_line()}: the function changes a list, dict or record that it was given. "
            "Change a copy and return it, or write into the tensor: state['h'][...] = h"
        )


def _refuse_used_leaf(tensor: Tensor, tracer: Tracer) -> None:
    """A tensor that the function stores gets its value afterwards, too late to collect a gradient."""
    if not (tensor.requires_grad and tensor.is_leaf):
        return
    if any(x is tensor._data for step in tracer.instructions if step.recorded for x in step.inputs):
        raise TraceError(
            f"{user_line()}: the function makes a parameter, uses it and stores it, and its gradient "
            "would be lost. Make it outside, or call the plain function once first"
        )


def on_paths(outputs: Iterable[Tensor], leaves: Collection[Node]) -> set[Node]:
    """The nodes, not yet freed, by way of which backward could go from `outputs` to `leaves`."""
    nodes = {x._node for x in outputs if x._node is not None}
    stack, live = list(nodes), set(leaves)
    while stack:
        node = stack.pop()
        fresh = [p for p in node.inputs if p is not None and p not in nodes] if node.saved is not None else []
        nodes.update(fresh)
        stack += fresh
    for node in sorted(nodes, key=lambda node: -node.order):
        if node.saved is not None and not live.isdisjoint(node.inputs):
            live.add(node)
    return live.difference(leaves)


def _refuse_gradients_of_thawed(outputs: list[Tensor], tracer: Tracer) -> None:
    """A tensor that is frozen when the program is called cannot be on the tape of its results."""
    frozen = (x.stand_in for x in tracer.outsiders.values() if x.node is None)
    if (leaves := {x._leaf for x in frozen if hasattr(x, "_leaf")}) and on_paths(outputs, leaves):
        raise TraceError(
            f"{user_line()}: the function sets requires_grad of a tensor from outside, and gives a result "
            "whose gradient would not reach it. Set it before the call, or detach the result"
        )


def _stays_leaf(outsider: Outsider) -> bool:
    return outsider.stand_in.is_leaf and outsider.tensor.is_leaf


def _as_it_was_read(place: Place) -> Place:
    """`place`, or a constant if it holds numbers, such as a learning rate, that the function then changed."""
    if place.field != "live":
        return place
    read = place.holder._tensor
    return place if place.holder() is read else Place(read, "data")


def _writes(tracer: Tracer) -> tuple[list[tuple[Place, Tensor]], list[Place]]:
    """What became of outside tensors: their new values and gradients, and the gradients set to None."""
    writes, cleared = [], []
    for outsider in list(tracer.outsiders.values()):
        now, holder = outsider.stand_in, outsider.holder
        if now._data is not outsider.var:
            keeps_node = now._node is outsider.node or _stays_leaf(outsider)
            writes.append((Place(holder, "data" if keeps_node else "value"), now))
        grad = now._grad
        if grad is None and outsider.grad is not None:
            cleared.append(Place(holder, "grad"))
        elif grad is not None and grad is not UNREAD and (grad is not outsider.grad or grad._version):
            if not outsider.tensor.is_leaf:
                raise TraceError(
                    f"{user_line()}: backward() inside the function reaches a tensor that was computed "
                    "outside it. Compute that tensor inside, or pass x.detach()"
                )
            writes.append((Place(holder, "grad"), tracer.stand_in(grad)))
    return writes, cleared


def programs_in(step: Instruction) -> list[Program]:
    """The bodies of a loop or a branch."""
    return [x for x in step.attrs["of"] if type(x) is Program] if step.op.forward else []


def ops_in(step: Instruction) -> Iterator[Op]:
    """The op of a line, and those of its bodies."""
    yield step.op
    for body in programs_in(step):
        for inner in body.ops:
            yield from ops_in(inner)


def without_dead_ops(program: Program) -> Program:
    """`program` without the ops on which no output depends. Checks stay, because they may raise."""
    needed, kept = set(program.outputs), []
    for step in reversed(program.ops):
        if not needed.isdisjoint(step.outputs) or any(op.checks for op in ops_in(step)):
            kept.append(step)
            needed.update(x for x in step.inputs if type(x) is Var)
    return replace(program, ops=tuple(reversed(kept)))


def _as_inputs(arguments: list[Any]) -> list[Any]:
    """`arguments`, with a tensor of its own for each array, float and tensor among them."""
    arrays = [x for x in arguments if isinstance(x, Tensor) or is_array(x)]
    wide = not arrays or any(dtypes.real_dtype(x.dtype) == dtypes.float64 for x in arrays)
    real = dtypes.float64 if wide else dtypes.get_default_dtype()
    device = device_of(arrays[0]).runner if arrays else as_device(None)
    inputs, seen = [], set()
    for x in arguments:
        if is_array(x):
            x = wrap(to_array(x, None, device_of(x)))
        elif isinstance(x, float | complex | np.inexact):
            x = wrap(to_array(x, dtypes.common_dtype([real], [1j] if np.iscomplexobj(x) else []), device))
        elif isinstance(x, Tensor) and id(x) in seen:
            x = wrap(x._data, x._node, type(x))
        inputs.append(x)
        seen.add(id(x))
    return inputs


@overload
def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program: ...
@overload
def trace(function: Tensor | np.ndarray[Any, Any] | list[Any], /, *args: Any, **kwargs: Any) -> Tensor: ...
def trace(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Write `function` down as a `Program`, for arguments of these shapes and dtypes.

    Tensors, arrays and Python floats become inputs; other arguments and Python's own branches are fixed.
    A float takes the default dtype, or float64 if it stands alone or beside a float64 argument.
    Tensors that the function closes over are read, and written, whenever the program is called.
    What is traced under `no_grad` stays under it, and has no gradient.
    Given a matrix instead of a function, this is NumPy's `trace`, the sum of the diagonal.

    >>> program = gm.trace(lambda x: gm.exp(x) + 1, gm.ones(2))
    >>> [op.name for op in program.ops], program(gm.zeros(2)).tolist()
    (['exp', 'add'], [2.0, 2.0])
    """
    if not callable(function):
        from gradmaker.ops.matrices import matrix_trace

        return matrix_trace(function, *args, **kwargs)
    leaves, structure = flatten((args, kwargs))
    leaves = _as_inputs(leaves)
    args, kwargs = unflatten(structure, leaves)
    program = capture(function, args, kwargs, Tracer(keeps_composites=True), explains=True).program
    return without_dead_ops(with_names(program, leaves, tensor_names(function, args, kwargs)))
