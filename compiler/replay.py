"""Calls a compiled trace: gathers its inputs, runs it, and carries out its writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import starmap
from operator import attrgetter
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Program, Tensor, TraceError
from gradmaker.autograd.node import leaf_hooks
from gradmaker.autograd.program import TRACED, Boundary, Place
from gradmaker.autograd.tensor import next_version, wrap
from gradmaker.autograd.var import Var, refuse_leaked, user_line
from gradmaker.compiler.arrays import aligned_empty, is_aligned_array, result_array
from gradmaker.compiler.cpu.checklist import Checklist, Wanted
from gradmaker.compiler.functions import Function, compiled_call, laid_out
from gradmaker.compiler.pipeline import compile_program, raise_failure
from gradmaker.compiler.placement import can_compile, gpu_of
from gradmaker.devices import CPU, Array, Device, as_device, as_dtype, device_of, transfer
from gradmaker.devices.backends import gpus, uses_gpus
from gradmaker.devices.locks import new_lock
from gradmaker.ops import random
from gradmaker.ops.logic import where
from gradmaker.ops.views import sources_of
from gradmaker.transforms.tracing import Capture, on_paths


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


def borrow(array: Array, device: Device | None = None) -> Tensor:
    """A tensor on the memory of an array, for the length of one call."""
    tensor = wrap(
        transfer(np.asarray(array, as_dtype(array.dtype)), as_device(device))
        if isinstance(array, np.ndarray)
        else array
    )
    origin: Any = _Lender(array)
    tensor._origin = origin
    return tensor


def is_borrowed(tensor: Tensor) -> bool:
    """Whether `borrow` made it."""
    return type(tensor._origin) is _Lender


class Replay:
    """A trace that can be called again. This one calls the ops one by one, which a mix of devices needs."""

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
        return self._gradients_fit(arguments) and all(starmap(is_like, self._captured))

    def _gradients_fit(self, arguments: Sequence[Any]) -> bool:
        are_like = all(is_like(place.tensor(arguments)._grad, var) for place, var in self._gradients)
        return are_like and all(place.tensor(arguments)._grad is None for place in self.boundary.absent)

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
        inputs = [x.clone() if is_borrowed(x) else x for x in inputs]  # because the tape may save them
        return self.boundary.finish(arguments, unless_failed(self.boundary, arguments, self._outputs(inputs)))

    def _outputs(self, inputs: list[Tensor]) -> Sequence[Tensor]:
        return self.program.evaluate(inputs)


MISS: Any = object()


def unless_failed(
    boundary: Boundary, arguments: Sequence[Any], outputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The outputs, with the old values in place of those to be written to a GPU that has found an error."""
    if not uses_gpus():
        return outputs
    kept = list(outputs)
    for i, place in enumerate(boundary.writes, len(kept) - len(boundary.writes)):
        old, new = place.tensor(arguments), kept[i]
        if place.field == "data" and new.device.type == "cuda" and is_like(old, Var.like(new._data)):
            failed = gpus().failed(new.device)
            kept[i] = new if failed is None else where(wrap(failed), wrap(old._data), wrap(new._data))
    return kept


def is_like(tensor: Tensor | None, var: Var) -> bool:
    """Whether there is a tensor, with the shape, dtype and device that were traced."""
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


class Step(Replay):
    """A program compiled for `device`, with its outputs in the order: gradients, updated state, the rest."""

    def __init__(self, program: Program, device: Device) -> None:
        super().__init__(program)
        reads, writes = self.boundary.reads, self.boundary.writes
        returned = len(program.outputs) - len(writes)
        captured = {id(x.holder): i for i, x in enumerate(reads) if _is_captured(x, "data")}
        here = {i: x for i, x in enumerate(writes, returned) if program.outputs[i].device.runner == device}
        grads = {i: x.holder for i, x in here.items() if _is_captured(x, "grad")}
        updates = {
            i: captured[id(x.holder)]
            for i, x in here.items()
            if _is_captured(x, "data") and x.holder._origin is None
        }
        fresh = [i for i in range(len(program.outputs)) if i not in grads and i not in updates]
        self._grad_owners, self._updated = list(grads.values()), list(updates.values())
        self._arranged = replace(
            program, outputs=tuple(program.outputs[i] for i in (*grads, *updates, *fresh))
        )
        self._executable, self._constants = compile_program(
            self._arranged, dict(enumerate([*[None] * len(grads), *self._updated]))
        )
        self._fresh = [program.outputs[i] for i in fresh]
        self._rest = rest = self.boundary._replace(
            writes=tuple(writes[i - returned] for i in fresh[returned:])
        )
        self._returns_one = [x is TRACED for x in rest.results] == [True] and not (
            rest.structure or rest.writes or rest.cleared or rest.toggled or rest.effects
        )
        self._lock = None  # threads take turns; with the generator's own lock, no two draw the same
        if any(x.holder is random.counter for x in writes):
            self._lock = random.lock
        elif grads or updates:
            self._lock = new_lock()

    def _result(self, arguments: Sequence[Any], fresh: list[Array]) -> Any:
        return wrap(fresh[0]) if self._returns_one else self._rest.finish(arguments, list(map(wrap, fresh)))


class InPlace(Step):
    """For a training step on the CPU. It overwrites state and gradients that nothing else holds."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, CPU)
        reads, constants, grads = self.boundary.reads, self._constants, self._grad_owners
        self._fresh_types = [(x.shape, x.dtype) for x in self._fresh]
        # The holder of each input, the constants, and a tensor for each gradient, which is ours to keep.
        self._tensors: list[Any] = [x.holder for x in reads] + constants + [wrap(()) for _ in grads]
        self._owners = dict(enumerate(grads, len(reads) + len(constants)))
        self._live = [(i, x.holder) for i, x in enumerate(reads) if x.field == "live"]
        types = [*program.inputs, *map(Var.like, constants), *self._arranged.outputs[: len(grads)]]
        self._wanted = [
            Wanted(i + 1, i, False, var, False, i in self._owners, self._owners.get(i))
            for i, var in enumerate(types)
        ]
        for i, (holder, field) in enumerate(reads):
            where = (holder, True) if type(holder) is int else (i, False)
            self._wanted[i] = Wanted(i + 1, *where, types[i], field == "grad")
        self._wanted += [Wanted(at, i, False, types[i]) for at, i in enumerate(self._updated, len(types) + 1)]
        for i in self._updated:
            self._wanted[i] = self._wanted[i]._replace(is_written=True)
        self.checklist = Checklist()
        # What is only read comes first, so that it counts as holding an array that is also to be written.
        self.checklist.gather(
            self._tensors,
            sorted(self._wanted[: len(types)], key=attrgetter("is_written")) + self._wanted[len(types) :],
        )
        for holder, _ in self.boundary.absent:
            if type(holder) is int:
                self.checklist.argument(holder, None, "_grad")
            else:
                self.checklist.read(getattr, holder, "_grad", None)
        self._gathered = self.checklist.compiled()

    def _settled(self, arguments: Sequence[Any]) -> list[Any]:
        """The arrays, as the checklist would give them, after copying any that must not be overwritten."""
        arrays: list[Any] = [False]
        for one in (one for one in self._wanted if one.is_written):
            tensor = self._tensors[one.item]
            holders = _ALONE + 2 + (one.owner is not None and one.owner._grad is tensor)
            is_shared = one.owner is not None and sum(map(getrefcount, [tensor])) > holders
            is_own = type(tensor._data) is np.ndarray and is_aligned_array(tensor._data)
            if is_shared or not is_own or sum(map(getrefcount, [tensor._data])) > _ALONE + 1:
                array = aligned_empty(one.like.shape, one.like.dtype)
                if one.owner is None:
                    array[...] = tensor._data
                    tensor._data = array
                else:
                    self._tensors[one.item] = wrap(array)
            self._tensors[one.item]._version = next_version()
        for one in self._wanted:
            tensor = (arguments if one.is_argument else self._tensors)[one.item]
            arrays.append(laid_out((tensor._grad if one.of_grad else tensor)._data))
        return arrays

    def __call__(self, arguments: Sequence[Any]) -> Any:
        result = self.run(self._gathered, tuple(arguments))
        if result is MISS and any(map(_is_strided, arguments)):  # as `tokens[:, :-1]` is
            copies = tuple([_contiguous(x) if _is_strided(x) else x for x in arguments])
            result = self.run(lambda _, version: self._gathered(copies, version), arguments)
        if result is not MISS or not self.fits(arguments):
            return result
        self._refuse_hidden_writes(arguments)
        return self.run(lambda *_: self._settled(arguments), arguments)

    def run(self, gathered: Callable[..., list[Any] | None], arguments: Sequence[Any]) -> Any:
        """The result, or MISS if `gathered`, a compiled checklist that ends with this one's, gives None."""
        if self._lock is None:
            return self._run(gathered, arguments)
        with self._lock:
            return self._run(gathered, arguments)

    def _run(self, gathered: Callable[..., list[Any] | None], arguments: Sequence[Any]) -> Any:
        for i, numbers in self._live:
            self._tensors[i] = numbers()
        arrays = gathered(arguments, next_version())
        if arrays is None:
            return MISS
        if self._rest.writes:
            self._refuse_hidden_writes(arguments)
        attaches, fresh = arrays[0] is not None, list(starmap(result_array, self._fresh_types))
        arrays += fresh
        try:
            is_sound = self._executable(arrays)
        except BaseException as error:  # Ctrl-C: what was written in place must not be ahead of the rest
            if vars(error).pop("came_after_the_step", False):
                vars(error)["step_result"] = self._finish(arguments, attaches, fresh)
            raise
        if not is_sound:
            raise_failure(self._arranged, arrays[1 : 1 + len(self._arranged.inputs)])
        return self._finish(arguments, attaches, fresh)

    def _finish(self, arguments: Sequence[Any], attaches: bool, fresh: list[Array]) -> Any:
        if attaches:
            for i, owner in self._owners.items():
                owner._grad = self._tensors[i]
        return self._result(arguments, fresh)


def _is_strided(x: Any) -> bool:
    return isinstance(x, Tensor) and type(x._data) is np.ndarray and not x._data.flags.c_contiguous


def _contiguous(x: Tensor) -> Tensor:
    copy = wrap(laid_out(x._data))
    copy._grad = x._grad
    return copy


def _is_captured(place: Place, field: str) -> bool:
    return place.field == field and type(place.holder) is not int


def _still_recorded(captured: Capture) -> list[bool]:
    """For each output, whether backward could go from it to a tensor outside the function."""
    outside = {x.node: x for x in captured.tracer.outsiders.values() if x.node is not None}
    inside = on_paths(captured.outputs, outside)
    hooked = {node for node, x in outside.items() if not set(node.hooks) <= set(leaf_hooks(x.tensor))}
    if any(type(outside[node].holder) is not int for node in hooked):
        raise TraceError(
            f"{user_line()}: the function leaves a hook on a tensor from outside, which would be lost. "
            "Register it before the call, or remove it before the function returns"
        )
    if any(node.hooks or not hooked.isdisjoint(node.inputs) for node in inside):
        raise TraceError(
            f"{user_line()}: a hook on a tensor inside a compiled function would miss a backward "
            "pass that starts outside. Call backward() inside, or hook an input or a result outside"
        )
    live = inside.union(outside)
    boundary = captured.program.boundary
    assert boundary is not None
    keeps_node = [False] * (len(captured.outputs) - len(boundary.writes)) + [
        p.field == "data" for p in boundary.writes
    ]
    return [x._node in live and not kept for x, kept in zip(captured.outputs, keeps_node)]


def replay_of(captured: Capture) -> Replay:
    """The fastest way to call this trace that is right."""
    program = captured.program
    if not can_compile(program):
        return Replay(program)
    tracked = _still_recorded(captured)
    if any(tracked):
        return OnTape(program, tracked)
    if (device := gpu_of(program)) is CPU:
        return InPlace(program)
    from gradmaker.compiler.cuda.replay import OnGpu

    return OnGpu(program, device)
