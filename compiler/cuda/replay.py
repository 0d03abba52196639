"""`OnGpu`: calls a compiled training step whose state is on a GPU."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat, starmap
from operator import attrgetter, call, is_
from sys import getrefcount
from typing import Any

from gradmaker.autograd import Program, Tensor
from gradmaker.autograd.tensor import next_version, wrap
from gradmaker.autograd.var import Var
from gradmaker.compiler.placement import dense, empty_like, on_host
from gradmaker.compiler.replay import MISS, Step, is_like, unless_failed
from gradmaker.devices import Array, Device, is_array
from gradmaker.devices.backends import gpus
from gradmaker.devices.dtypes import uint8
from gradmaker.ops import random

_data, _grad = attrgetter("_data"), attrgetter("_grad")
_OWNERS = _data, attrgetter("_data.data"), attrgetter("_data.data.mem")


def _holders(tensors: Sequence[Tensor]) -> int:
    """The references to these tensors' arrays, pointers and allocations. Whatever shares memory has one."""
    return sum(sum(map(getrefcount, map(owner, tensors))) for owner in _OWNERS)


def _references(items: Iterable[Any]) -> int:
    return sum(map(getrefcount, items))


def _set_all(tensors: Iterable[Tensor], name: str, values: Iterable[Any]) -> None:
    deque(map(setattr, tensors, repeat(name), values), 0)


class _Watched:
    """Tensors, and the arrays that they had when they were last checked. It does not hold those."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self._arrays: list[weakref.ref[Any]] | None = None

    def are_unchanged(self) -> bool:
        return self._arrays is not None and all(map(is_, map(_data, self.tensors), map(call, self._arrays)))

    def accept(self) -> bool:
        """Note the present arrays, if generated code can take them as they are."""
        is_dense = all(x._data.flags.c_contiguous for x in self.tensors)
        self._arrays = [weakref.ref(x._data) for x in self.tensors] if is_dense else None
        return is_dense


class OnGpu(Step):
    """It overwrites state and gradients that nothing else holds, and never waits for the GPU.

    A step has hundreds of tensors, so each check is first made on all of them at once, by loops in C.
    """

    def __init__(self, program: Program, device: Device) -> None:
        super().__init__(program, device)
        self._device, self._on, reads = device, gpus().on(device), self.boundary.reads
        self._tensors = [x.holder for x in reads] + [wrap(dense(x._data)) for x in self._constants]
        self._given = [(i, x) for i, x in enumerate(reads) if x.field != "data" or type(x.holder) is int]
        self._hosted = [(tensor, var) for tensor, var in self._captured if on_host(var)]
        self._resident = _Watched([tensor for tensor, var in self._captured if not on_host(var)])
        self._state = [self._tensors[i] for i in self._updated]
        self._grads = _Watched([wrap(()) for _ in self._grad_owners])  # ours, and lent as each `.grad`
        self._has_other_writes = any(x.holder is not random.counter for x in self._rest.writes)
        self._alone = _holders([wrap(empty_like(Var((1,), uint8, device)))])

    def __call__(self, arguments: Sequence[Any]) -> Any:
        with self._lock or contextlib.nullcontext(), self._on:
            is_known = self._resident.are_unchanged() and all(starmap(is_like, self._hosted))
            if not (self._gradients_fit(arguments) if is_known else self.fits(arguments)):
                return MISS
            if self._has_other_writes or not is_known:
                self._refuse_hidden_writes(arguments)
            tensors = self._tensors.copy()
            # These come first, so that they count as holding an array that is also to be written.
            for i, place in self._given:
                tensors[i] = wrap(dense(place.get(arguments)._data))
            is_dense = (is_known and self._are_alone(self._state)) or self._own_state()
            self._own_gradients()
            written, fresh = [*self._grads.tensors, *self._state], list(map(empty_like, self._fresh))
            _set_all(written, "_version", repeat(next_version()))
            inputs = map(_data, tensors) if is_dense else map(dense, map(_data, tensors))
            elsewhere = gpus().failed(self._device) if written and len(gpus().flags) > 1 else None
            executable: Any = self._executable
            executable([None, *inputs, *map(_data, written), *fresh], elsewhere)
            _set_all(self._grad_owners, "_grad", self._grads.tensors)
            if not self._has_other_writes:
                return self._result(arguments, fresh)
            return self._rest.finish(arguments, unless_failed(self._rest, arguments, list(map(wrap, fresh))))

    def _are_alone(self, tensors: Sequence[Tensor]) -> bool:
        return _holders(tensors) == self._alone * len(tensors)

    def _can_overwrite(self, tensor: Tensor) -> bool:
        return tensor._data.base is None and tensor._data.flags.c_contiguous and self._are_alone([tensor])

    def _own_state(self) -> bool:
        """Give each tensor of state an array that nothing else holds. Say whether all inputs are dense."""
        for tensor in self._state:
            if not self._can_overwrite(tensor):
                tensor._data = tensor._data.copy(order="C")
        return self._resident.accept()

    def _own_gradients(self) -> None:
        """Replace the gradients that anything holds, apart from the `.grad` that they were lent to."""
        grads, owners, unheld = self._grads.tensors, self._grad_owners, _references([object()])
        expected = unheld * len(grads) + sum(map(is_, grads, map(_grad, owners)))
        if self._grads.are_unchanged() and _references(grads) == expected and self._are_alone(grads):
            return
        for i, (owner, like) in enumerate(zip(owners, self._arranged.outputs)):
            is_ours = _references([grads[i]]) == unheld + 1 + (owner._grad is grads[i])
            if not (
                is_ours
                and is_array(grads[i]._data)
                and is_like(grads[i], like)
                and self._can_overwrite(grads[i])
            ):
                grads[i] = wrap(_gradient_so_far(owner._grad, like))
        self._grads.accept()


def _gradient_so_far(grad: Any, like: Var) -> Array:
    """A new array for a gradient, with what `.grad` should still show if the step fails."""
    return grad._data.copy(order="C") if is_like(grad, like) else gpus().xp.zeros(like.shape, like.dtype)
