"""`Jitted`: traces a function, and calls the compiled trace for as long as it would do the same."""

from __future__ import annotations

import functools
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import is_
from types import MethodType
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import Mode, current_mode
from gradmaker.autograd.tree import Structure, flatten, unflatten
from gradmaker.autograd.var import Var, refuse_leaked
from gradmaker.compiler.carried import Carrier, Hosted, Slot, is_number
from gradmaker.compiler.guards import Guards
from gradmaker.compiler.pipeline import Recent, compilations
from gradmaker.compiler.replay import MISS, borrow
from gradmaker.compiler.traces import BY_TEXT, BY_VALUE, GeneralTrace, Shortcut, Trace
from gradmaker.devices import device_of, is_array
from gradmaker.devices.dtypes import ALL
from gradmaker.devices.locks import new_lock

SIGNATURES, VARIANTS = 64, 8
"""How many kinds of arguments a function remembers, and how many traces for each."""

PATIENCE = 20
"""After this many traces, if most calls need one, a function says why, once."""

ATTEMPTS = 3
"""After this many general traces in a row that failed or were never used again, no more are tried."""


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
    if isinstance(argument, BY_TEXT):
        return type(argument), repr(argument)
    if type(argument) is Hosted:
        return Hosted, argument.array.shape, argument.array.dtype
    return (type(argument), argument) if isinstance(argument, BY_VALUE) else id(argument)


def _is_numeric_array(x: Any) -> bool:
    is_numeric = is_array(x) and (x.dtype in ALL or x.dtype.name == "bfloat16")
    return is_numeric and not hasattr(x, "mask")


def _repeats(arguments: Sequence[Any]) -> tuple[int, ...]:
    """For each tensor among the arguments, the position at which it first comes, if any comes twice."""
    first: dict[int, int] = {}
    places = [first.setdefault(id(x), i) for i, x in enumerate(arguments) if isinstance(x, Tensor)]
    return tuple(places) if len(first) < len(places) else ()


@dataclass
class _Family:
    """What has been learnt from calls whose arguments differ only in the values of numbers."""

    guards: Guards | None = None  # of the last trace
    numbers: dict[int, object] = field(default_factory=dict)  # of the last trace, by position
    varying: set[int] = field(default_factory=set)  # the positions of those that have changed
    moved: dict[Hashable, Slot] = field(default_factory=dict)  # the slots that have changed between calls
    general: list[GeneralTrace] = field(default_factory=list)
    wasted: int = 0
    carrier: Carrier | None = None
    may_host: bool = True


class Jitted:
    """What `jit` returns.

    `traces` and `compiles` count the runs of the Python function and the programs compiled for it.
    `reasons` counts why it was traced, and `reason` is the last.
    """

    def __init__(self, function: Callable[..., Any], hidden: Sequence[Slot] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._hidden = function, hidden
        self._cache: Recent[list[Trace | GeneralTrace]] = Recent(SIGNATURES)
        self._families: Recent[_Family] = Recent(SIGNATURES)
        self._shortcut: Shortcut | None = None
        self._lock = new_lock()  # held while tracing, which leaves tensors with no values in the user's state
        self._calls = self._finished = self.traces = self.compiles = 0
        self.reason: str | None = None
        self.reasons: Counter[str] = Counter()
        self._single_use: str | None = None
        self._cannot_host = self._has_warned = False

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (type(self), (self.__wrapped__,))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode, shortcut = current_mode(), self._shortcut
        self._calls += 1
        if shortcut is not None and (result := shortcut(args, kwargs, mode)) is not MISS:
            return result
        return self._call(args, kwargs, mode) if mode.plain else self.__wrapped__(*args, **kwargs)

    def _call(self, args: Any, kwargs: Any, mode: Mode) -> Any:
        given, structure = flatten((args, kwargs))
        arrays = {id(x): borrow(x) for x in given if not isinstance(x, Tensor) and _is_numeric_array(x)}
        arguments = [arrays.get(id(x), x) for x in given] if arrays else given
        common, kinds = (
            (structure, mode.recording, mode.autocast, _repeats(arguments)),
            list(map(_kind, arguments)),
        )
        key = *common, *kinds
        if self._hidden:
            arguments = [x.array if type(x) is Hosted else x for x in arguments]
        traces, count = self._cache.get(key) or [], self._finished
        for trace in traces:
            if (result := trace(arguments)) is not MISS:
                if type(trace) is Trace and not common[-1] and _are_flat(args, kwargs, given):
                    self._shortcut = trace.shortcut(tuple(given), tuple(kwargs), bool(arrays))
                return result
        loose = *common, *[type(x) if is_number(x) else kind for x, kind in zip(arguments, kinds)]
        family = self._families.get(loose) or self._families.put(loose, _Family())
        for trace in family.general:
            if (result := trace(arguments)) is not MISS:
                family.wasted = 0
                return result
        with self._lock:
            if count != self._finished:  # another thread has just traced it
                return self._call(args, kwargs, mode)
            is_carried = family.carrier or self._starts_carrying(family)
            if is_carried and (result := self._carry(family, args, kwargs)) is not MISS:
                return result
            changed = traces and (traces[0].guards.change() or "a gradient, or the type of a tensor, changed")
            self._count(self._single_use or changed or "its arguments had a new shape, dtype or value")
            compiled = compilations.count
            undo: list[Callable[[], None]] = []
            try:
                hosted = [i for i, x in enumerate(given) if type(x) is Hosted]
                return self._trace(key, family, structure, arguments, hosted, undo)
            except BaseException:
                for one in undo:
                    one()
                raise
            finally:
                self.compiles += compilations.count - compiled
                self._finished += 1

    def _trace(
        self,
        key: Hashable,
        family: _Family,
        structure: Structure,
        arguments: list[Any],
        hosted: list[int],
        undo: list[Any],
    ) -> Any:
        trace = Trace(self.__wrapped__, structure, arguments, self._hidden, hosted, undo=undo)
        self._single_use, family.guards = trace.single_use, trace.guards
        numbers = {i: _kind(x) for i, x in enumerate(arguments) if is_number(x)}
        # The first arguments of a function with hidden slots are their values, which are known to change.
        state = len(flatten(unflatten(structure, arguments)[0][0])[0]) if self._hidden else 0
        family.varying.update(
            i for i, kind in numbers.items() if i < state or family.numbers.get(i, kind) != kind
        )
        family.numbers, positions = numbers, sorted({*family.varying, *hosted})
        if positions and not trace.single_use and family.wasted < ATTEMPTS:
            family.wasted += 1
            self._count("it was traced for any value of the numbers and arrays that change")
            try:
                general = GeneralTrace(self.__wrapped__, structure, arguments, self._hidden, positions, trace)
            except Exception:  # the plain trace shows that the function itself is sound
                pass
            else:
                family.general[:] = general, *family.general[: VARIANTS - 1]
                self._remember(key, general)
                if (result := general(arguments)) is not MISS:
                    return result
        self._cannot_host |= bool(hosted)
        large = trace.guards.large_arrays() if family.may_host else []
        if trace.carried or large:
            self._set_carrier(family, trace.carried + large)
        result = trace.replay(arguments)
        assert result is not MISS
        if not (trace.single_use or hosted or large):
            self._remember(key, trace)
        return result

    def _remember(self, key: Hashable, trace: Trace | GeneralTrace) -> None:
        self._cache.put(key, [trace, *(self._cache.get(key) or [])[: VARIANTS - 1]])

    def _starts_carrying(self, family: _Family) -> bool:
        """If nothing has changed but values that have changed before, pass them in from now on."""
        slots = family.guards.moved() if family.guards else None
        if not slots:
            return False
        is_new = any(slot.identity not in family.moved for slot in slots)
        family.moved.update((slot.identity, slot) for slot in slots)
        if not is_new:
            self._set_carrier(family, list(family.moved.values()))
        return family.carrier is not None

    def _set_carrier(self, family: _Family, slots: list[Slot]) -> None:
        slots = [slot for slot in slots if family.may_host or slot.holds_no_array()]
        inner = lambda function, slots: Jitted(function, [*self._hidden, *slots])  # noqa: E731
        family.carrier = Carrier(self.__wrapped__, slots, inner) if slots else None

    def _carry(self, family: _Family, args: Any, kwargs: Any) -> Any:
        carrier = family.carrier
        if carrier is None or not all(map(Slot.holds_state, carrier.slots)):
            return MISS
        inner: Jitted = carrier.compiled
        traces, compiles = inner.traces, inner.compiles
        result = carrier(args, kwargs)
        if inner.traces > traces:
            self.compiles += inner.compiles - compiles
            for _ in range(inner.traces - traces):
                self._count(inner.reason if traces else "values that keep changing became inputs")
            self._single_use = inner._single_use
            family.may_host &= not inner._cannot_host
            if (
                inner._single_use or inner._cannot_host
            ):  # its state is somewhere else now, or cannot be followed
                family.carrier = None
        return result

    def _count(self, reason: str | None) -> None:
        self.reason = reason
        self.traces += 1
        if reason in self.reasons or len(self.reasons) < SIGNATURES:
            self.reasons[str(reason)] += 1
        if (
            self.traces >= PATIENCE
            and self._calls < 2 * self.traces
            and not (self._hidden or self._has_warned)
        ):
            self._has_warned, name = True, getattr(self, "__name__", "a function")
            why = self.reasons.most_common(1)[0][0]
            warnings.warn(
                f"gm.jit has traced {name} {self.traces} times, which is slow; mostly because {why}",
                stacklevel=4,
            )


class JittedModule(Jitted):
    """A compiled module, which has the module's attributes, such as `parameters` and `eval`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def _are_flat(args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Sequence[Any]) -> bool:
    return len(args) + len(kwargs) == len(leaves) and all(map(is_, (*args, *kwargs.values()), leaves))
