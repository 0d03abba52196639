"""`Jitted`: traces a function, and calls the compiled trace for as long as it would do the same."""

from __future__ import annotations

import functools
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from numbers import Number
from operator import attrgetter, is_
from types import MethodType
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import Mode, current_mode, is_transformed, restore_mode
from gradmaker.autograd.node import leaf_hooks
from gradmaker.autograd.tree import Structure, flatten, map_tree
from gradmaker.autograd.var import Var, refuse_leaked
from gradmaker.compiler.carried import Carrier, Hosted, Slot, is_number
from gradmaker.compiler.guards import Guards
from gradmaker.compiler.handlers import Unhandled
from gradmaker.compiler.listing import Kernels
from gradmaker.compiler.pipeline import Recent, Request, compilations
from gradmaker.compiler.reach import Reach
from gradmaker.compiler.records import Records, kinds_in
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


DEPTH = 4
"""How many carriers may lie inside one another. Each state that is found later takes one more."""


def _kind(argument: Any) -> object:
    """What a trace may assume about an argument."""
    if isinstance(argument, Tensor):
        data, node = argument._data, argument._node
        tape = ("computed" if node.inputs else node.hooks) if node else (None, leaf_hooks(argument))
        if type(data) is np.ndarray:
            return type(argument), data.shape, data.dtype, tape
        if type(data) is Var:
            refuse_leaked()
        return type(argument), data.shape, data.dtype, tape, device_of(data)
    if isinstance(argument, BY_TEXT):
        return type(argument), repr(argument)
    if type(argument) is Hosted:
        return Hosted, argument.array.shape, argument.array.dtype
    return (type(argument), argument) if isinstance(argument, BY_VALUE) else id(argument)


def _is_numeric_array(x: Any) -> bool:
    is_numeric = is_array(x) and (x.dtype in ALL or x.dtype.name == "bfloat16")
    return is_numeric and not hasattr(x, "mask")


def _borrowed(given: Sequence[Any]) -> dict[int, Tensor]:
    """A tensor for each array among the arguments, by its identity."""
    return {id(x): borrow(x) for x in given if not isinstance(x, Tensor) and _is_numeric_array(x)}


def _with_tensors(arguments: Any) -> Any:
    """The arguments as a trace would get them, but with copies of arrays, because the tape may save them."""
    tensors = _borrowed(flatten(arguments)[0])
    for tensor in tensors.values():
        tensor._data = tensor._data.copy()
    return map_tree(lambda x: tensors.get(id(x), x), arguments) if tensors else arguments


def _repeats(arguments: Sequence[Any]) -> tuple[int, ...]:
    """For each tensor among the arguments, the position at which it first comes, if any comes twice."""
    first: dict[int, int] = {}
    places = [first.setdefault(id(x), i) for i, x in enumerate(arguments) if isinstance(x, Tensor)]
    return tuple(places) if len(first) < len(places) else ()


@dataclass
class _Log:
    """What a function has cost. It shares this with those that carry its state."""

    traces: int = 0
    compiles: int = 0
    reason: str | None = None
    reasons: Counter[str] = field(default_factory=Counter)
    single_use: str | None = None  # why the last trace could not be kept
    is_too_deep: bool = False
    request: Request | None = None  # of the last trace
    records: Records = field(default_factory=Records)

    def count(self, reason: str) -> None:
        self.reason = reason
        self.traces += 1
        if reason in self.reasons or len(self.reasons) < SIGNATURES:
            self.reasons[reason] += 1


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

    def note_numbers(self, arguments: Sequence[Any], known: int) -> None:
        """See which have changed since the last trace. The first `known` arguments are sure to."""
        numbers = {i: _kind(x) for i, x in enumerate(arguments) if is_number(x)}
        self.varying.update(i for i, x in numbers.items() if i < known or self.numbers.get(i, x) != x)
        self.numbers = numbers

    def restless(self) -> list[Slot]:
        """The slots to pass in from now on, if nothing has changed but values that have changed before."""
        slots = (self.guards and self.guards.moved()) or []
        are_known = all(slot.identity in self.moved for slot in slots)
        self.moved.update((slot.identity, slot) for slot in slots)
        return list(self.moved.values()) if slots and are_known else []


class Jitted:
    """What `jit` returns: a function like the one that it was given, which also says what it has cost."""

    # A call goes to the first of these that fits: the `Shortcut` of the last call, a `Trace` for the same
    # kinds of arguments, a `GeneralTrace` for any numbers, a `Carrier` of outside values that keep changing,
    # and a new trace. A carrier has a `Jitted` of its own, whose first argument is what the last list
    # of `hidden` slots holds.

    traces = property(attrgetter("_log.traces"), doc="How often the Python function has run.")
    compiles = property(attrgetter("_log.compiles"), doc="How many programs were compiled for it.")
    reasons = property(attrgetter("_log.reasons"), doc="A `Counter` of why it was traced.")
    reason = property(attrgetter("_log.reason"), doc="Why it was last traced.")

    def __init__(
        self, function: Callable[..., Any], hidden: Sequence[list[Slot]] = (), log: _Log | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._hidden, self._log = function, hidden, log or _Log()
        self._cache: Recent[list[Trace | GeneralTrace]] = Recent(SIGNATURES)
        self._families: Recent[_Family] = Recent(SIGNATURES)
        self._transforms: Recent[Jitted] = Recent(VARIANTS)
        self._shortcut: Shortcut | None = None
        self._lock = new_lock()  # held while tracing, which leaves tensors with no values in the user's state
        self._calls = self._finished = 0
        self._last_key: tuple[Any, ...] = ()  # of the last trace
        self._cannot_host, self._may_warn = False, not hidden

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (type(self), (self.__wrapped__,))

    def kernels(self, *args: Any, **kwargs: Any) -> Kernels:
        """The fused kernels of the last trace. They print as Python, and `code()` gives what was generated.

        >>> f = gm.jit(lambda x: gm.exp(x).sum())
        >>> total = f(gm.ones(100))
        >>> list(f.kernels())
        ['exp, sum [100]']
        """
        if args or kwargs or self._log.request is None:
            raise TypeError(
                "kernels() shows what a call has compiled, and takes nothing; call the function first"
            )
        return Kernels(self._log.request)

    def _transformed(self, transform: Callable[..., Any], args: Any, kwargs: Any) -> Jitted:
        """The transform of the plain function, compiled; see `keeps_compiled`."""
        key = transform, repr((args, kwargs))
        return self._transforms.get(key) or self._transforms.put(
            key, Jitted(transform(self.__wrapped__, *args, **kwargs))
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode, shortcut = current_mode(), self._shortcut
        self._calls += 1
        if shortcut is not None and (result := shortcut(args, kwargs, mode)) is not MISS:
            return result
        if mode.plain:
            try:
                return self._call(args, kwargs, mode)
            except Unhandled as error:
                if self._hidden or not error.may_repeat:
                    raise
            args, kwargs = _with_tensors((args, kwargs))
        if mode.level is not None and not is_transformed():  # a watcher sees the ops that would be compiled
            args, kwargs = _with_tensors((args, kwargs))
        return self.__wrapped__(*args, **kwargs)

    def _call(self, args: Any, kwargs: Any, mode: Mode) -> Any:
        records = self._log.records
        given, structure, opened = records.flatten((args, kwargs))
        arrays = _borrowed(given)
        arguments = [arrays.get(id(x), x) for x in given] if arrays else given
        repeats, kinds = _repeats(arguments), list(map(_kind, arguments))
        common = structure, mode.recording, mode.autocast, repeats
        key = *common, *kinds
        if self._hidden or opened:
            arguments = [x.array if type(x) is Hosted else x for x in arguments]
        traces, finished = self._cache.get(key) or [], self._finished

        def called(trace: Trace | GeneralTrace) -> Any:
            result = trace(arguments) if trace.reached.isdisjoint(opened) else MISS
            if result is not MISS:
                records.came_again(arguments)
                if not repeats and _are_flat(args, kwargs, given):
                    self._shortcut = trace.shortcut(tuple(given), tuple(kwargs), bool(arrays))
            return result

        for trace in traces:
            if (result := called(trace)) is not MISS:
                return result
        loose = *common, *[type(x) if is_number(x) else kind for x, kind in zip(arguments, kinds)]
        family = self._families.get(loose) or self._families.put(loose, _Family())
        for trace in family.general:
            if (result := called(trace)) is not MISS:
                family.wasted = 0
                return result
        with self._lock:
            if finished != self._finished:  # another thread has just traced it
                return self._call(args, kwargs, mode)
            reached = Reach([self.__wrapped__, *arguments, *kinds_in(structure)]).seen if opened else ()
            if shared := [record for key, record in opened.items() if key in reached]:
                records.close(shared)
                return self._call(args, kwargs, mode)
            if self._may_warn and self._log.traces >= max(PATIENCE, self._calls // 2):
                self._warn()
            if (result := self._carry(family, args, kwargs)) is not MISS:
                return result
            self._log.count(self._why(traces, family, arguments, key))
            self._last_key = key
            hosted = [i for i, x in enumerate(given) if type(x) is Hosted]
            compiled = compilations.count
            try:
                with ExitStack() as on_failure, records.learning(arguments):
                    trace = Trace(self.__wrapped__, structure, arguments, self._hidden, hosted, on_failure)
                    known = len(flatten(args[0])[0]) if self._hidden else 0
                    family.note_numbers(arguments, known)
                    compilations.last = None
                    result = self._first_run(trace, key, family, structure, arguments, hosted)
                    self._log.request, compilations.last = compilations.last, None
                    on_failure.pop_all()
                    return result
            finally:
                restore_mode(mode)  # Ctrl-C may have come just as the trace began or ended
                self._log.compiles += compilations.count - compiled
                self._finished += 1

    def _why(
        self,
        missed: Sequence[Trace | GeneralTrace],
        family: _Family,
        arguments: list[Any],
        key: tuple[Any, ...],
    ) -> str:
        if self._hidden and not self._finished:
            return "values that keep changing became inputs"
        if self._log.single_use:
            return self._log.single_use + (family.guards.hint if family.guards else "")
        if missed:
            change, hint = missed[0].guards.change(), missed[0].guards.hint
            return change + hint if change else "a gradient, or the type of a tensor, changed"
        if stops := [stop for trace in family.general if (stop := trace.formula.missed)]:
            line = max(stops)[1]  # of the trace that fitted for longest
            return f"Python needs a changing number itself at {line}; use NumPy's functions or a tensor"
        if family.guards is None and key[:1] == self._last_key[:1]:  # a new family, nested as the last was
            for x, kind, old in zip(*map(reversed, (arguments, key, self._last_key))):
                if kind != old and not (x is None or isinstance(x, Tensor | np.ndarray | Number | np.bool_)):
                    return f"an argument was a new {type(x).__name__}; pass the same one, or leave it out"
        return "its arguments had a new shape, dtype or value"

    def _first_run(
        self,
        trace: Trace,
        key: Hashable,
        family: _Family,
        structure: Structure,
        arguments: list[Any],
        hosted: list[int],
    ) -> Any:
        """Run a new trace, or a more general one, and keep whatever will spare the next call a trace."""
        self._log.single_use, family.guards = trace.single_use, trace.guards
        positions = sorted({*family.varying, *hosted})
        if positions and not (trace.single_use or trace.asks_type) and family.wasted < ATTEMPTS:
            family.wasted += 1
            self._log.count("it was traced for any value of the numbers and arrays that change")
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
        self._start_carrying(family, trace.carried + large)
        result = trace.first_call(arguments)
        assert result is not MISS
        if not (trace.single_use or hosted or large):
            self._remember(key, trace)
        return result

    def _remember(self, key: Hashable, trace: Trace | GeneralTrace) -> None:
        self._cache.put(key, [trace, *(self._cache.get(key) or [])[: VARIANTS - 1]])

    def _start_carrying(self, family: _Family, slots: list[Slot]) -> None:
        slots = [slot for slot in slots if family.may_host or slot.holds_no_array()]
        if slots and len(self._hidden) == DEPTH:
            self._log.is_too_deep = True
        elif slots:
            jit = functools.partial(Jitted, hidden=[*self._hidden, slots], log=self._log)
            family.carrier = Carrier(self.__wrapped__, slots, jit)

    def _carry(self, family: _Family, args: Any, kwargs: Any) -> Any:
        """The result by way of the family's carrier, or MISS if it has none that fits."""
        if family.carrier is None:
            self._start_carrying(family, family.restless())
        carrier = family.carrier
        if carrier is None or not all(map(Slot.holds_state, carrier.slots)):
            return MISS
        result = carrier(args, kwargs)
        if carrier.compiled._cannot_host:
            family.carrier, family.may_host = None, False
        if self._log.is_too_deep and not self._hidden:  # start again, with the slots that are still in use
            family.carrier, family.moved, self._log.is_too_deep = None, {}, False
        return result

    def _warn(self) -> None:
        self._may_warn, name = False, getattr(self, "__name__", "a function")
        why = self.reasons.most_common(1)[0][0]
        warnings.warn(
            f"gm.jit has traced {name} {self.traces} times, which is slow; mostly because {why}", stacklevel=4
        )


class JittedModule(Jitted):
    """A compiled module, whose attributes, such as `parameters` and `training`, are the module's."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_":
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)


def _are_flat(args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Sequence[Any]) -> bool:
    return len(args) + len(kwargs) == len(leaves) and all(map(is_, (*args, *kwargs.values()), leaves))
