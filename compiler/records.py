"""Dataclasses and other objects that only hold data, which `jit` can take apart as it does dicts."""

from __future__ import annotations

import argparse
import dataclasses
import functools
from collections import Counter, UserDict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import is_
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, cast

from gradmaker.autograd.tracer import Stateful
from gradmaker.autograd.tree import Structure, flatten, map_tree
from gradmaker.compiler.carried import Hosted, is_plain_array
from gradmaker.compiler.reach import is_ours, is_users

NEWCOMERS = 3
"""After traces for this many objects of a class that did not come again, its objects are taken apart."""


@functools.lru_cache(maxsize=256)
def _is_record(kind: Any) -> bool:
    """Whether an object of this class is nothing but its attributes."""
    if kind in (SimpleNamespace, argparse.Namespace):
        return True
    is_known = dataclasses.is_dataclass(kind) or issubclass(kind, UserDict) or is_users(kind.__module__)
    is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    return is_known and is_plain and not any(is_ours(base.__module__) for base in kind.__mro__)


def _fields(record: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(record)
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}


def _is_data(thing: Any) -> bool:
    """Whether this is a record that can be put together again, and no model or trainer."""
    kind: Any = type(thing)
    if not _is_record(kind):
        return False
    fields = _fields(thing)
    setters = [type(getattr(kind, name, None)) for name in fields]
    if any(hasattr(x, "__set__") and x is not MemberDescriptorType for x in setters):
        return False
    return not any(issubclass(type(x), Stateful) for x in flatten(fields)[0])


def with_records(tree: Any, but: Collection[int] = ()) -> tuple[list[Any], Structure]:
    """`flatten`, which also takes records apart: each once, and not those with these identities."""
    return _opened(tree, lambda x: id(x) not in but and _is_record(cast(Any, type(x))) and _fields(x), {})


def _opened(tree: Any, fields: Callable[[Any], Any], found: dict[int, Any]) -> tuple[list[Any], Structure]:
    def once(thing: Any) -> Any:
        if (inside := fields(thing)) and id(thing) not in found:
            found[id(thing)] = thing
            return inside

    return flatten(tree, once)


def kinds_in(structure: Structure) -> list[type]:
    """The classes of the containers and records in a structure."""
    return [structure[0], *[x for child in structure[2] for x in kinds_in(child)]] if structure else []


class Records:
    """Learns which classes of arguments are better taken apart: those that come as ever new objects.

    Until then, and for good if the function changes one or can also find it by another way, an object is
    known by its identity, and guarded like any other state.
    """

    def __init__(self) -> None:
        self.opened: set[type] = set()
        self._closed: set[type] = set()
        self._met: dict[int, Any] = {}

    def flatten(self, arguments: Any) -> tuple[list[Any], Structure, dict[int, Any]]:
        """The leaves and the structure, and the records that were taken apart, by their identities."""
        found: dict[int, Any] = {}
        leaves, structure = _opened(arguments, self._inside, found) if self.opened else flatten(arguments)
        return leaves, structure, found

    def _inside(self, thing: Any) -> Any:
        if type(thing) in self.opened:  # its arrays stay arrays, as they did while it was not taken apart
            return map_tree(lambda x: Hosted(x) if is_plain_array(x) else x, _fields(thing))

    def came_again(self, arguments: Sequence[Any]) -> None:
        """Hear that a trace was reused for these leaves."""
        for x in arguments if self._met else ():
            self._met.pop(id(x), None)

    def close(self, records: Collection[Any]) -> None:
        """Know objects of their classes by identity from now on."""
        self._closed.update(map(type, records))
        self.opened -= self._closed

    @contextmanager
    def learning(self, arguments: Sequence[Any]) -> Iterator[None]:
        """A trace for these leaves."""
        records = [x for x in arguments if type(x) not in self._closed and _is_data(x)]
        before = [flatten(_fields(x)) for x in records]
        yield
        for record, (leaves, structure) in zip(records, before):
            leaves_now, structure_now = flatten(_fields(record))
            if structure_now != structure or not all(map(is_, leaves_now, leaves)):
                self.close([record])
        self._met |= {id(x): x for x in records}
        counts = Counter(map(type, list(self._met.values())))
        self.opened |= {kind for kind in counts if counts[kind] >= NEWCOMERS} - self._closed
        settled = self.opened | self._closed
        self._met = {key: x for key, x in list(self._met.items())[-64:] if type(x) not in settled}
