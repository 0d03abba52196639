"""`jit`: traces a function, and calls the compiled trace for as long as it would do the same."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Program, Tensor
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.program import TRACED
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.autograd.var import Var, refuse_traced
from gradmaker.compiler.guards import Guards
from gradmaker.compiler.pipeline import Recent
from gradmaker.compiler.replay import MISS, Replay, borrow, replay_of
from gradmaker.devices import Device, device_of, is_array
from gradmaker.devices.dtypes import ALL, INEXACT
from gradmaker.transforms.tracing import capture

SIGNATURES, VARIANTS = 64, 8
"""How many kinds of arguments a function remembers, and how many traces for each."""

PATIENCE = 20
"""After this many traces, most of them of no further use, a function says why, once."""

_BY_VALUE = (int, str, bytes, range, np.dtype, Device, type(None))
_BY_TEXT = (float, complex, np.generic, slice)  # because NaN != NaN, and 0.0 == -0.0


class _Trace(NamedTuple):
    guards: Guards
    replay: Replay
    pinned: tuple[tuple[int, Tensor], ...]  # arguments that the function also reaches another way
    outsiders: frozenset[int]  # the tensors that no other argument may be, by identity


def _kind(argument: Any) -> Hashable:
    """What a trace may assume about an argument."""
    if isinstance(argument, Tensor):
        data, node = argument._data, argument._node
        if type(data) is Var:
            refuse_traced("calling a compiled function")
        tape = node and (node.hooks if node.op is None and not node.inputs else None, True)
        return data.shape, data.dtype, tape, type(data) is np.ndarray or device_of(data)
    if isinstance(argument, _BY_TEXT):
        return type(argument), repr(argument)
    return (type(argument), argument) if isinstance(argument, _BY_VALUE) else id(argument)


class Jitted:
    """What `jit` returns. `traces` counts how often it has run the Python function, and `reason` says why last."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._cache: Recent[list[_Trace]] = Recent(SIGNATURES)
        self._calls = self.traces = 0
        self.reason: str | None = None
        self._unusable: str | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Jitted, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current_mode()
        if not mode.plain:
            return self.__wrapped__(*args, **kwargs)
        arguments: Sequence[Any] = args
        structure: Any = None
        for argument in args:
            if not isinstance(argument, Tensor):
                structure = True
        if structure or kwargs:
            leaves, structure = flatten((args, kwargs))
            if arrays := {id(x): borrow(x) for x in leaves if _is_numeric_array(x)}:
                leaves = [arrays.get(id(x), x) for x in leaves]
                args, kwargs = unflatten(structure, leaves)
            arguments = leaves
        identities = list(map(id, arguments))
        repeats = len(set(identities)) < len(identities) and tuple(
            identities.index(id(x)) for x in arguments if isinstance(x, Tensor)
        )
        key = structure, mode.recording, repeats, *map(_kind, arguments)
        self._calls += 1
        traces = self._cache.get(key) or []
        for guards, replay, pinned, outsiders in traces:
            if pinned and not all(arguments[i] is tensor for i, tensor in pinned):
                continue
            if (
                outsiders.isdisjoint(identities)
                and guards.hold()
                and (result := replay(arguments)) is not MISS
            ):
                return result
        return self._trace(key, traces, args, kwargs, arguments)

    def _trace(
        self, key: Hashable, earlier: list[_Trace], args: Any, kwargs: Any, arguments: Sequence[Any]
    ) -> Any:
        self._count(earlier)
        roots = [self.__wrapped__, *(x for x in arguments if not isinstance(x, Tensor))]
        before = Guards(roots)
        # An argument that is also, say, a parameter in a closure has to stay one tensor in the trace.
        reachable = set(map(id, before.tensors))
        pinned = {i: x for i, x in enumerate(arguments) if id(x) in reachable}
        after: list[Guards] = []

        def stored(result: Any) -> list[Tensor]:
            after.append(Guards(roots))
            return (
                after[0].tensors
                + Guards([x for x in flatten(result)[0] if not isinstance(x, Tensor)]).tensors
            )

        captured = capture(self.__wrapped__, args, kwargs, Tracer(), pinned, stored)
        self._unusable = before.side_effect() or _why_single_use(captured.program)
        replay, guards = replay_of(captured), after[0]
        if self._unusable is None:
            outsiders = [one.tensor for one in captured.tracer.outsiders.values() if one.holder is one.tensor]
            for tensor in outsiders:
                if tensor.dtype in INEXACT and (node := guards.watch_attribute(tensor, "_node")):
                    guards.watch_attribute(node, "hooks")
            others = frozenset(map(id, outsiders)) - set(map(id, pinned.values()))
            guards.tensors = outsiders  # kept alive, so that their identities stay theirs
            self._cache.put(
                key, [_Trace(guards, replay, tuple(pinned.items()), others), *earlier[: VARIANTS - 1]]
            )
        result = replay(arguments)
        assert result is not MISS
        return result

    def _count(self, earlier: list[_Trace]) -> None:
        changed = earlier and (earlier[0].guards.change() or "a gradient, or the type of a tensor, changed")
        self.reason = self._unusable or changed or "its arguments had a new shape, dtype or value"
        self.traces += 1
        if self.traces == PATIENCE and self._calls < 2 * PATIENCE:
            name = getattr(self, "__name__", "a function")
            message = (
                f"gm.jit has traced {name} {PATIENCE} times, which is slow; the last time, {self.reason}"
            )
            warnings.warn(message, stacklevel=4)


def _is_numeric_array(x: Any) -> bool:
    return is_array(x) and (x.dtype in ALL or x.dtype.name == "bfloat16") and not isinstance(x, np.ma.MaskedArray)


def _why_single_use(program: Program) -> str | None:
    assert program.boundary is not None
    if any(place.field == "birth" for place in program.boundary.writes):
        return "it stores a tensor in an object; return it, in a tuple, list or dict if there are several"
    if not all(x is TRACED or isinstance(x, (*_BY_VALUE, *_BY_TEXT)) for x in program.boundary.results):
        return (
            "it returns an object that is not a tensor, number or string, nor a tuple, list or dict of them"
        )
    return None
