"""`Jitted`: traces a function, and calls the compiled trace for as long as it would do the same."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from itertools import repeat
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Program, Tensor
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.program import TRACED
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.autograd.var import Var, refuse_leaked
from gradmaker.compiler.carried import Carrier, Slot
from gradmaker.compiler.guards import Guards
from gradmaker.compiler.pipeline import Recent
from gradmaker.compiler.reach import Reach
from gradmaker.compiler.replay import MISS, borrow, replay_of
from gradmaker.devices import Device, device_of, is_array
from gradmaker.devices.dtypes import ALL, INEXACT, settings
from gradmaker.ops import random
from gradmaker.transforms.tracing import capture

SIGNATURES, VARIANTS = 64, 8
"""How many kinds of arguments a function remembers, and how many traces for each."""

PATIENCE = 20
"""After this many traces, if most calls need one, a function says why, once."""

_BY_VALUE = (int, str, bytes, range, np.dtype, Device, type(None))
_BY_TEXT = (float, complex, np.generic, slice)  # because NaN != NaN, and 0.0 == -0.0


class _Trace(NamedTuple):
    guards: Guards
    replay: Callable[[Sequence[Any]], Any]
    pinned: dict[int, Tensor]  # arguments that the function also reaches another way, by position
    captured: frozenset[int]  # the identities of tensors that no other argument may be


def _kind(argument: Any) -> object:
    """What a trace may assume about an argument."""
    if isinstance(argument, Tensor):
        data, node = argument._data, argument._node
        tape = node and ("computed" if node.inputs else node.hooks)
        if type(data) is np.ndarray:
            return data.shape, data.dtype, tape
        if type(data) is Var:
            refuse_leaked()
        return data.shape, data.dtype, tape, device_of(data)
    if isinstance(argument, _BY_TEXT):
        return type(argument), repr(argument)
    return (type(argument), argument) if isinstance(argument, _BY_VALUE) else id(argument)


def _is_numeric_array(x: Any) -> bool:
    is_numeric = is_array(x) and (x.dtype in ALL or x.dtype.name == "bfloat16")
    return is_numeric and not hasattr(x, "mask")


def _audit(function: Any) -> Callable[[], str | None]:
    return Guards(Reach([function])).side_effect


def _why_single_use(program: Program, kept: Sequence[Tensor]) -> str | None:
    assert program.boundary is not None
    known = {id(random.counter), *map(id, kept)}
    written = [x.holder for x in program.boundary.writes if x.field == "data" and type(x.holder) is not int]
    if not known.issuperset(map(id, written)):
        return "it writes to a tensor that it may not find again, such as optimizer state that it clears"
    if any(place.field == "birth" for place in program.boundary.writes):
        return "it stores a tensor in an object; return it, in a tuple, list or dict if there are several"
    if not all(x is TRACED or isinstance(x, (*_BY_VALUE, *_BY_TEXT)) for x in program.boundary.results):
        return "it returns something other than tensors, numbers and strings in tuples, lists and dicts"
    return None


class Jitted:
    """What `jit` returns. `traces` counts the runs of the Python function, and `reason` explains the last."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._cache: Recent[list[_Trace]] = Recent(SIGNATURES)
        self._carriers: Recent[Carrier | None] = Recent(SIGNATURES)
        self._calls = self.traces = 0
        self.reason: str | None = None
        self._single_use: str | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Jitted, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current_mode()
        if not mode.plain:
            return self.__wrapped__(*args, **kwargs)
        arguments: Sequence[Any] = args
        structure = None
        if kwargs or not all(map(isinstance, args, repeat(Tensor))):
            arguments, structure = flatten((args, kwargs))
            if arrays := {id(x): borrow(x) for x in arguments if _is_numeric_array(x)}:
                arguments = [arrays.get(id(x), x) for x in arguments]
                args, kwargs = unflatten(structure, arguments)
        identities = set(map(id, arguments))
        repeats = len(identities) < len(arguments) and _repeats(arguments)
        key = structure, mode.recording, mode.autocast, repeats, *map(_kind, arguments)
        self._calls += 1
        traces = self._cache.get(key) or []
        for guards, replay, pinned, captured in traces:
            if pinned and not all(arguments[i] is tensor for i, tensor in pinned.items()):
                continue
            if (
                captured.isdisjoint(identities)
                and guards.hold()
                and (result := replay(arguments)) is not MISS
            ):
                return result
        carrier = self._carriers.get(key)
        if carrier and all(map(Slot.holds_state, carrier.slots)):
            return self._carry(key, carrier, args, kwargs)
        changed = traces and (traces[0].guards.change() or "a gradient, or the type of a tensor, changed")
        self._count(self._single_use or changed or "its arguments had a new shape, dtype or value")
        trace, self._single_use, carried = self._trace(args, kwargs, arguments)
        if self._single_use is None:
            self._cache.put(key, [trace, *traces[: VARIANTS - 1]])
        elif carried:
            self._carriers.put(key, Carrier(self.__wrapped__, carried, Jitted))
        result = trace.replay(arguments)
        assert result is not MISS
        return result

    def _carry(self, key: Hashable, carrier: Carrier, args: Any, kwargs: Any) -> Any:
        compiled = carrier.compiled
        traces = compiled.traces
        result = carrier(args, kwargs)
        if compiled.traces > traces:
            self._count(compiled.reason if traces else self._single_use)
            self._single_use = compiled._single_use
            if self._single_use:  # its state is somewhere else now
                self._carriers.put(key, None)
        return result

    def _trace(
        self, args: Any, kwargs: Any, arguments: Sequence[Any]
    ) -> tuple[_Trace, str | None, list[Slot]]:
        """A new trace; why it must not be used again, if it must not; and the state that it carries."""
        roots = [settings, self.__wrapped__, *(x for x in arguments if not isinstance(x, Tensor))]
        roots += [x._node.hooks for x in arguments if isinstance(x, Tensor) and x._node]
        reach = Reach(roots)
        before = Guards(reach)
        # An argument that is also, say, a parameter in a closure has to stay one tensor in the trace.
        reachable = set(map(id, reach.tensors))
        pinned = {i: x for i, x in enumerate(arguments) if id(x) in reachable}

        def stored(result: Any) -> list[Tensor]:
            nonlocal reach
            reach = Reach(roots)
            objects = [x for x in flatten(result)[0] if not isinstance(x, Tensor)]
            return reach.tensors + Reach(objects, whole=True).tensors

        traced = capture(self.__wrapped__, args, kwargs, Tracer(audit=_audit), pinned, stored)
        single_use = before.side_effect() or _why_single_use(traced.program, reach.tensors)
        guards = Guards(reach)
        captured = [one.tensor for one in traced.tracer.outsiders.values() if one.holder is one.tensor]
        for tensor in captured:
            if tensor.dtype in INEXACT:
                guards.watch(tensor, "_node")
            if tensor._node is not None:
                guards.watch(tensor._node, "hooks")
        others = frozenset(map(id, captured)).difference(map(id, pinned.values()))
        return (
            _Trace(guards, replay_of(traced), pinned, others),
            single_use,
            before.carried() if single_use else [],
        )

    def _count(self, reason: str | None) -> None:
        self.reason = reason
        self.traces += 1
        if self.traces == PATIENCE and self._calls < 2 * PATIENCE:
            name = getattr(self, "__name__", "a function")
            message = f"gm.jit has traced {name} {PATIENCE} times, which is slow; last, because {self.reason}"
            warnings.warn(message, stacklevel=3)


def _repeats(arguments: Sequence[Any]) -> tuple[int, ...]:
    """For each tensor among the arguments, the position at which it first comes."""
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(x), i) for i, x in enumerate(arguments) if isinstance(x, Tensor))
