"""`Guards`: whether the Python state that a function could read is still what it was."""

from __future__ import annotations

import functools
import itertools
import pickle
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import getitem, is_
from types import MappingProxyType
from typing import Any

import numpy as np

from gradmaker.autograd.node import Node
from gradmaker.compiler.caching import cached_property
from gradmaker.compiler.carried import GONE, Slot
from gradmaker.compiler.cpu.checklist import Checklist
from gradmaker.compiler.reach import ATOMS, Reach

LARGE, HUGE = 256 << 10, 64 << 20
"""The bytes from which a NumPy array is better passed in than compared, and from which it is never copied."""


def _is_equal(old: Any, new: Any) -> bool:
    """Whether two values are one object, or so alike that a trace cannot tell them apart."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple:
        return len(old) == len(new) and (all(map(is_, old, new)) or all(map(_is_equal, old, new)))
    if type(old) is Node:  # each recorded write gives a tensor a new one
        return bool(old.inputs) == bool(new.inputs) and old.hooks == new.hooks
    if isinstance(old, float | complex | np.generic):
        return repr(old) == repr(new)  # because NaN != NaN, and 0.0 == -0.0
    return type(old) in ATOMS and old == new


_Copy = tuple[Callable[[], Any], Any]
"""A way to read something, and what it gave."""


def _differs(copy: _Copy) -> bool:
    return not _is_equal(copy[1], copy[0]())


class _Reads:
    """Many reads of one kind, and what they gave."""

    def __init__(self, read: Callable[[Any, Any], Any], places: Iterable[tuple[Any, Any]]) -> None:
        self.read = read
        self.holders: list[Any] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []
        for holder, key in places:
            self.add(holder, key)

    def add(self, holder: Any, key: Any) -> None:
        self.holders.append(holder)
        self.keys.append(key)
        self.values.append(Slot(self.read, holder, key).get())

    def __iter__(self) -> Iterator[tuple[Slot, Any]]:
        return zip(map(Slot, itertools.repeat(self.read), self.holders, self.keys), self.values)

    def changed(self) -> Iterator[Slot]:
        """The places whose values are not equal to what they were."""
        return (slot for slot, value in self if not _is_equal(value, slot.get()))


def _contents(array: Any) -> object:
    return array.shape, array.dtype, array.tobytes()


def _layout(container: Any) -> Any:
    return len(container) if isinstance(container, list) else tuple(container)


def _generator_state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return object() if isinstance(generator, random.SystemRandom) else pickle.dumps(generator.getstate())
    is_legacy = hasattr(generator, "get_state")
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)


class Guards:
    """The state within reach, as it is now."""

    def __init__(self, reach: Reach) -> None:
        self._items = _Reads(getitem, [(container, key) for (_, key), container in reach.items.items()])
        self._attributes = _Reads(getattr, reach.attributes)
        self._sized = list({id(container): container for container in reach.sized}.values())
        self._layouts = tuple(map(_layout, self._sized))
        self._copies = [(copier, copier()) for copier in reach.copiers]
        self._arrays = [(x, _contents(x) if x.nbytes <= HUGE else None) for x in reach.arrays]
        self._volatile, self._cell_names = reach.volatile, reach.cell_names
        self.hint = reach.hint
        shared: list[Any] = [random, np.random]
        generators = [*reach.generators, *(module.random.__self__ for module in shared)]
        self._draws = [(generator, _generator_state(generator)) for generator in generators]
        # Code that seeds one may leave it as it found it, which it would not do from another state.
        self._copies += [
            (functools.partial(_generator_state, x), _generator_state(x)) for x in reach.may_seed()
        ]
        self.has_contents = bool(self._copies or self._arrays)
        self._culprit: _Copy | None = None  # what differed when they last did not hold

    def watch(self, holder: Any, name: str) -> None:
        """Guard one more attribute."""
        self._attributes.add(holder, name)

    @cached_property
    def checklist(self) -> Checklist:
        """What holds if nothing has changed but for `contents_changed`."""
        return self._checklist_without(())

    def _checklist_without(self, skipped: Collection[Any]) -> Checklist:
        checklist = Checklist()
        items, attributes = (
            {slot.identity: (slot, x) for slot, x in reads if (slot.read, slot.identity) not in skipped}
            for reads in (self._items, self._attributes)
        )

        def taken(container: Any, keys: Iterable[Any]) -> list[Any]:
            return [items.pop((id(container), key), (None, GONE))[1] for key in keys]

        for container, layout in zip(self._sized, self._layouts):  # a walk is quicker than a lookup for each
            if type(container) is list:
                checklist.length(container, layout, taken(container, range(layout)))
            elif type(layout) is int:
                checklist.length(container, layout)
            elif type(container) in (dict, MappingProxyType):
                checklist.entries(container, layout, taken(container, layout))
            else:
                keys = list(dict.keys(container)) if _is_equal(layout, _layout(container)) else layout
                is_plain = type(container).__getitem__ is dict.__getitem__
                checklist.entries(container, keys, taken(container, keys) if is_plain else [GONE] * len(keys))
        for slot, value in (*items.values(), *attributes.values()):
            checklist.read(*slot, value)
        return checklist

    @cached_property
    def _quick(self) -> tuple[Callable[..., Any], dict[Any, _Copy]]:
        """A native check, and the slots that it leaves out: those that get new objects of the same value."""
        return self.checklist.compiled(), {}

    def hold(self) -> bool:
        """Whether everything is as it was."""
        are_identical, renewed = self._quick
        if self._culprit and _differs(self._culprit):
            return False
        if are_identical((), 0) is None and not self._are_equal(renewed):
            return False
        return not (any(map(_differs, renewed.values())) or self.contents_changed())

    def _are_equal(self, renewed: dict[Any, _Copy]) -> bool:
        """Look at each place in Python. That is slow, so what it finds spares the next call from it."""
        layouts: list[_Copy] = [
            (functools.partial(_layout, x), old) for x, old in zip(self._sized, self._layouts)
        ]
        reads = itertools.chain(self._items, self._attributes)
        others: dict[Any, _Copy] = {
            (x.read, x.identity): (x.get, old) for x, old in reads if x.get() is not old
        }
        self._culprit = culprit = next(filter(_differs, [*layouts, *others.values()]), None)
        if culprit is None and not others.keys() <= renewed.keys():
            renewed = renewed | others
            self._quick = self._checklist_without(renewed).compiled(), renewed
        return culprit is None

    def contents_changed(self) -> bool:
        """Whether a set, an array or another thing that is compared whole is not as it was."""
        return self.has_contents and bool(self._sets_changed() or self._changed_arrays())

    def _layouts_changed(self) -> bool:
        return not _is_equal(self._layouts, tuple(map(_layout, self._sized)))

    def _sets_changed(self) -> bool:
        return any(map(_differs, self._copies))

    def _changed_arrays(self, assumed: bool = True) -> list[Any]:
        return [x for x, old in self._arrays if (assumed if old is None else _contents(x) != old)]

    def _holding(self, identities: Collection[int]) -> Iterator[tuple[Slot, int]]:
        """The slots that held such objects, each with the identity."""
        for reads in (self._items, self._attributes):
            for holder, key, value in zip(reads.holders, reads.keys, reads.values):
                if id(value) in identities:
                    yield Slot(reads.read, holder, key), id(value)

    def _name(self, slot: Slot) -> str:
        return repr(self._cell_names.get(id(slot.holder), slot.key))

    def _slots_of(self, arrays: Sequence[Any]) -> list[Slot] | None:
        """The slots that hold these arrays, if each is in one."""
        wanted = set(map(id, arrays))
        found = list(self._holding(wanted))
        is_whole = wanted == {array for _, array in found} and all(slot.holds_state() for slot, _ in found)
        return [slot for slot, _ in found] if is_whole else None

    def large_arrays(self) -> list[Slot]:
        """The slots of the arrays that take long to compare."""
        return self._slots_of([x for x, _ in self._arrays if x.nbytes >= LARGE]) or []

    def moved(self) -> list[Slot] | None:
        """The slots whose tensors, numbers or arrays have changed, or None if anything else has."""
        if self._layouts_changed() or self._sets_changed():
            return None
        rebound, overwritten = self._changed(), self._slots_of(self._changed_arrays())
        if overwritten is None or not all(map(Slot.holds_state, rebound)):
            return None
        return list({slot.identity: slot for slot in rebound + overwritten}.values())

    def _changed(self) -> list[Slot]:
        return [*self._items.changed(), *self._attributes.changed()]

    def change(self, but_for_state: bool = False, assumed: bool = True) -> str | None:
        """What is not as it was, in words, or None. Whether a huge array has changed is `assumed`."""
        if self._layouts_changed():
            changed = {id(x) for x, old in zip(self._sized, self._layouts) if not _is_equal(old, _layout(x))}
            name = next((self._name(slot) for slot, _ in self._holding(changed)), "a list, dict or object")
            return f"{name} grew, shrank or changed its order"
        for slot in self._changed():
            if not (but_for_state and slot.holds_traced()):
                return f"the value of {self._name(slot)} changed"
        if self._sets_changed() or self._changed_arrays(assumed=False):
            return "the contents of an array or set, or the state of a generator, changed"
        if assumed and any(old is None for _, old in self._arrays):
            return "it reads a very large NumPy array; pass it as an argument, or make it a tensor"
        return None

    def side_effect(self, but_for_state: bool = False) -> str | None:
        """What a function that has run since did, that a replay would not do."""
        if any(_generator_state(generator) != state for generator, state in self._draws):
            return "it draws from a Python or NumPy random generator (gm.random can be compiled)"
        change = self.change(but_for_state, assumed=False)
        return self._volatile or (change and f"it has a side effect: {change}")

    def undo(self) -> None:
        """Put back what was in the slots where a call that failed has left tensors with no values."""
        for reads in (self._items, self._attributes):
            for holder, key, value in zip(reads.holders, reads.keys, reads.values):
                if (slot := Slot(reads.read, holder, key)).holds_unborn():
                    slot.swap(value)

    def carried(self) -> list[Slot]:
        """The places where a function that has run since left new tensors, if it did nothing else."""
        return [] if self.side_effect(but_for_state=True) else self._changed()
