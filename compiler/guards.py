"""Guards: what outside Python state a function could have read, and whether it is still the same.

The search starts at the function. It follows closure cells, the globals that the code loads, containers,
and those attributes of objects, classes and modules whose names appear in any code that it has reached.
It may find more than was read, which at worst causes a needless trace, and it never runs users' code.
"""

from __future__ import annotations

import dis
import functools
import operator
import pickle
import random
import sys
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Op, Tensor
from gradmaker.devices.dtypes import settings

LARGE_ARRAY = 64 << 20
"""A NumPy array of more bytes than this is not compared on each call: tracing again is quicker."""

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
_REFLECTION = {
    "getattr",
    "hasattr",
    "vars",
    "__dict__",
    "__getattribute__",
    "attrgetter",
    "asdict",
    "astuple",
}
_OPERATORS = {"__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__contains__", "__float__"}
_NOT_CALLED = {"__init__", "__new__", "__post_init__", "__repr__", "__setstate__", "__init_subclass__"}


@functools.lru_cache(maxsize=4096)
def _mentions(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that code loads or stores, and every name in it, nested functions included."""
    inner = [_mentions(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    used = {step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))}
    return frozenset(used.union(*(one[0] for one in inner))), frozenset(code.co_names).union(
        *(one[1] for one in inner)
    )


@functools.lru_cache(maxsize=4096)
def _is_users(module_name: Any) -> bool:
    """Whether a module's code and state can matter: not ours, the standard library's, or an unrelated package's."""
    package = str(module_name).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    if package == "gradmaker":
        return False
    if "site-packages" not in path and "dist-packages" not in path:
        return package not in sys.stdlib_module_names or not (path == "" or path.startswith(sys.base_prefix))
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = [value for module in modules for value in list(getattr(module, "__dict__", {}).values())]
    origins = [
        v.__name__ if type(v) is ModuleType else v.__module__
        for v in values
        if type(v) in (ModuleType, FunctionType, type)
    ]
    return any(str(origin).startswith("gradmaker") for origin in origins)


def _exposing_names(kind: type) -> frozenset[str]:
    """Reflection, and the methods that a class has from libraries, whose code is not searched."""
    if kind.__module__.startswith("gradmaker"):
        return frozenset()
    libraries = [vars(base) for base in kind.__mro__ if not _is_users(base.__module__) and not base.__module__.startswith("gradmaker")]
    methods = [name for space in libraries for name in space if type(space[name]) in (FunctionType, property)]
    return frozenset({*_REFLECTION, *methods})


def _is_equal(old: Any, new: Any) -> bool:
    if type(old) is tuple and type(new) is tuple and len(old) == len(new):
        return all(map(_is_equal, old, new))
    is_value = type(old) in _ATOMS or isinstance(old, np.generic)
    return old is new or (
        is_value and type(old) is type(new) and (old == new if type(old) is int else repr(old) == repr(new))
    )


class _Reads:
    """Many reads of one kind, in columns, so that checking them all runs at the speed of C."""

    def __init__(self, read: Callable[[Any, Any], Any]) -> None:
        self.read = read
        self.holders: list[Any] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []

    def add(self, holder: Any, key: Any) -> Any:
        value = self.read(holder, key)
        self.holders.append(holder)
        self.keys.append(key)
        self.values.append(value)
        return value

    def changed(self) -> str | None:
        """The first key whose value is neither the same object nor an equal number or string."""
        for holder, key, value in zip(self.holders, self.keys, self.values):
            try:
                if not _is_equal(value, self.read(holder, key)):
                    return repr(key)
            except (LookupError, AttributeError, ValueError):
                return repr(key)
        return None


def _generator_state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return object() if isinstance(generator, random.SystemRandom) else generator.getstate()
    is_legacy = hasattr(generator, "get_state")
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)


class Guards:
    """The state that `roots` can reach, as it is now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._items, self._attributes = _Reads(operator.getitem), _Reads(getattr)
        self._sized: list[Any] = []
        self._copies: list[tuple[Callable[[], Any], Any]] = []
        self.tensors: list[Tensor] = []
        self.volatile: str | None = None  # why no trace can be reused, if that is so
        search = _Search(self)
        search.run([settings, *roots])
        self._sizes = list(map(len, self._sized))
        generators = [*search.generators, random.random.__self__]  # type: ignore[attr-defined]
        if "numpy.random" in sys.modules:
            generators.append(np.random.random.__self__)  # type: ignore[attr-defined]
        self._draws = [(generator, _generator_state(generator)) for generator in generators]

    def watch_attribute(self, holder: Any, name: str) -> Any:
        """Guard one more attribute, and return its value."""
        return self._attributes.add(holder, name)

    def hold(self) -> bool:
        """Whether everything is as it was."""
        items, attributes = self._items, self._attributes
        try:
            if (
                list(map(len, self._sized)) == self._sizes
                and all(map(operator.is_, map(operator.getitem, items.holders, items.keys), items.values))
                and all(
                    map(operator.is_, map(getattr, attributes.holders, attributes.keys), attributes.values)
                )
                and not self._copies
            ):
                return True
        except (LookupError, AttributeError, ValueError):
            return False
        return self.change() is None

    def change(self) -> str | None:
        """What is not as it was, in words, or None."""
        if key := self._items.changed() or self._attributes.changed():
            return f"the value of {key} changed"
        if list(map(len, self._sized)) != self._sizes:
            return "a list, dict or object grew or shrank"
        return (
            "the contents of an array or set changed"
            if any(now() != old for now, old in self._copies)
            else None
        )

    def side_effect(self) -> str | None:
        """What a function that has run since did, that a replay would not do."""
        if any(_generator_state(generator) != state for generator, state in self._draws):
            return "it draws from a Python or NumPy random generator (gm.random can be compiled)"
        change = self.change()
        return self.volatile or (change and f"it has a side effect: {change}")


class _Namespace(NamedTuple):
    """The attributes of an object, class or module."""

    space: Any
    exposed_by: frozenset[str] = frozenset()  # names whose use may read any of them


class _Search:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.generators: list[Any] = []
        self.names = set(_OPERATORS)
        self.seen: dict[int, Any] = {}
        self.queue: list[Any] = []
        self.namespaces: list[_Namespace] = []
        self.watched: set[tuple[int, Any]] = set()

    def run(self, roots: list[Any]) -> None:
        self.queue += roots
        while self.queue:
            while self.queue:
                thing = self.queue.pop()
                if type(thing) not in _ATOMS and id(thing) not in self.seen:
                    self.seen[id(thing)] = thing
                    self._visit(thing)
            for space, exposed_by in self.namespaces:
                named = self.names.isdisjoint(exposed_by)
                self._entries(space, [name for name in list(space) if name in self.names or not named])
        if "default_rng" in self.names:
            self.guards.volatile = "it makes a NumPy random generator (gm.random can be compiled)"

    def _entries(self, container: Any, keys: Iterable[Any] | None, skip: Collection[int] = ()) -> None:
        """Guard some entries of a dict or list, or all of them and its length, and go on to their values."""
        if keys is None:
            self.guards._sized.append(container)
            keys = range(len(container)) if isinstance(container, list) else list(container)
        for key in keys:
            if (id(container), key) not in self.watched:
                self.watched.add((id(container), key))
                self.guards._items.add(container, key)
            found = (key, container[key])
            self.queue += [
                x for x in found if type(x) not in _ATOMS and id(x) not in self.seen and id(x) not in skip
            ]

    def _compare(self, copy: Callable[[], Any]) -> None:
        self.guards._copies.append((copy, copy()))

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, Tensor):
            self.guards.tensors.append(thing)
        elif kind is FunctionType:
            self._function(thing)
        elif kind is ModuleType:
            if _is_users(thing.__name__):
                self.namespaces.append(_Namespace(vars(thing)))
        elif issubclass(kind, type):
            self._class(thing)
        elif issubclass(kind, np.ndarray):
            self._array(thing)
        elif issubclass(kind, Op):
            self.queue += thing.function, thing.rule, thing.maker and thing.maker.function
        elif (
            issubclass(kind, random.Random)
            or kind.__name__ in ("Generator", "RandomState")
            and kind.__module__.startswith("numpy")
        ):
            self.generators.append(thing)
        else:
            self._contents(thing)
            self._instance(thing)

    def _contents(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, dict | list):
            self._entries(thing, None)
        elif issubclass(kind, tuple | frozenset):
            self.queue += thing
        elif issubclass(kind, set | deque):
            self.queue += thing
            self._compare(lambda: [item if type(item) in _ATOMS else id(item) for item in thing])
        elif issubclass(kind, bytearray) or kind.__module__ == "array":
            self._compare(lambda: bytes(thing))
        elif issubclass(kind, weakref.ref):
            self.queue.append(thing())
        elif issubclass(kind, functools.partial):
            self.queue += thing.func, thing.args, thing.keywords
        elif issubclass(kind, property):
            self.queue += thing.fget, thing.fset
        elif issubclass(kind, MethodType | staticmethod | classmethod | type(len) | type((0).__add__)):
            self.queue += getattr(thing, "__func__", None), getattr(thing, "__self__", None)
        elif issubclass(kind, Iterator) and not hasattr(kind, "write") and not _is_users(kind.__module__):
            self.guards.volatile = (
                f"it uses an iterator ({kind.__name__}); take the next item outside, and pass it in"
            )

    def _array(self, array: Any) -> None:
        if array.dtype.hasobject:
            self.queue += array.flat
        if array.nbytes > LARGE_ARRAY:
            self.guards.volatile = (
                "it reads a very large NumPy array; pass what it needs as an argument, or make it a tensor"
            )
        else:
            self._compare(lambda: (array.shape, array.tobytes()))

    def _function(self, function: FunctionType) -> None:
        is_users = _is_users(function.__globals__.get("__name__"))
        for cell in function.__closure__ or ():  # a library's closure may wrap a user's function
            try:
                self.queue.append(
                    self.guards.watch_attribute(cell, "cell_contents") if is_users else cell.cell_contents
                )
            except ValueError:
                continue  # not assigned yet
        if is_users:
            used, names = _mentions(function.__code__)
            self.names |= names
            self._entries(function.__globals__, sorted(used & function.__globals__.keys()))
            self.queue += function.__defaults__, function.__kwdefaults__
            self.queue += [
                sys.modules[name] for name in used if name in sys.modules and name not in function.__globals__
            ]
            self.namespaces.append(_Namespace(vars(function)))

    def _class(self, kind: type) -> None:
        if not _is_users(kind.__module__):
            return
        space = vars(kind)
        self.queue += kind.__bases__
        self.namespaces.append(_Namespace(space))
        self.guards._sized.append(space)
        # Python and libraries call these without the user's code naming them.
        libraries = [base for base in kind.__mro__ if base is not object and not _is_users(base.__module__)]
        implicit = [
            name for name in space if name.startswith("__") or any(name in vars(base) for base in libraries)
        ]
        self._entries(space, [name for name in implicit if callable(space[name]) and name not in _NOT_CALLED])

    def _instance(self, thing: Any) -> None:
        kind = type(thing)
        self.queue.append(kind)
        if hasattr(kind, "__traced_state__"):
            state = list(thing.__traced_state__())
            described = {id(container) for container, _ in state}
            for container, keys in state:
                self._entries(container, keys, skip=described)
        if kind.__dictoffset__:
            space = object.__getattribute__(thing, "__dict__")
            self.guards._sized.append(space)
            self.namespaces.append(_Namespace(space, _exposing_names(kind)))
            self._entries(space, [name for name in ("__wrapped__", "func") if name in space])
        for base in kind.__mro__ if _is_users(kind.__module__) else ():
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType and hasattr(thing, name):
                    self.queue.append(self.guards.watch_attribute(thing, name))
