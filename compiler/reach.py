"""Finds the outside Python state that a function could read.

The search starts at the function. It follows closure cells, the globals that the code loads, containers,
and those attributes of objects, classes and modules whose names appear in any code that it has reached.
It may find more than was read, which at worst causes a needless trace.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import importlib.util
import random
import re
import sys
import threading
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, ItemsView, Iterable, Iterator, KeysView, ValuesView
from contextvars import ContextVar
from itertools import accumulate
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.node import leaf_hooks
from gradmaker.autograd.tracer import Stateful
from gradmaker.compiler.carried import Slot
from gradmaker.compiler.mentions import CATCHES, LOOKS_UP, SHOWS, in_template, mentions

ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}

_REFLECTION = "getattr hasattr vars __dict__ __getattribute__ attrgetter asdict astuple".split()  # noqa: SIM905
_OPERATORS = {"__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__contains__", "__float__"}
_COMPARISONS = ("__eq__", "__lt__", "__le__", "__gt__", "__ge__")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_NOT_CALLED = {*_CONSTRUCTORS, "__repr__", "__setstate__", "__init_subclass__", "__annotate_func__"}
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, staticmethod, classmethod)
_WRAPPERS = (types.MappingProxyType, KeysView, ValuesView, ItemsView, type(functools.cache(len)))
_GENERATOR_MAKERS = {"default_rng", "RandomState", "Random", "SystemRandom"}
_SEEDERS = {"seed", "setstate", "set_state", "bit_generator"}
_TEXTLESS = ATOMS - {str}


def is_ours(module_name: Any) -> bool:
    """Whether a module is part of gradmaker."""
    return str(module_name).partition(".")[0] == "gradmaker"


@functools.lru_cache(maxsize=4096)
def is_users(module_name: Any) -> bool:
    """Whether a module's code is searched: not ours, the standard library's, or an unrelated package's."""
    package = str(module_name).partition(".")[0]
    if package == "__main__":  # under a profiler or a debugger, that module's file is the tool's
        return True
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    if is_ours(package):
        return False
    if "site-packages" not in path and "dist-packages" not in path:
        return package not in sys.stdlib_module_names or not (path == "" or path.startswith(sys.base_prefix))
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = [value for module in modules for value in list(getattr(module, "__dict__", {}).values())]
    imports = [value.__name__ for value in values if type(value) is ModuleType]
    imports += [value.__module__ for value in values if type(value) in (FunctionType, type)]
    return any(map(is_ours, imports))


def _exposing_names(kind: type) -> list[str]:
    """Names whose use may read any attribute: reflection, and methods whose code is not searched."""
    if is_ours(kind.__module__):
        return []
    foreign = [
        vars(base) for base in kind.__mro__ if not (is_users(base.__module__) or is_ours(base.__module__))
    ]
    methods = [name for space in foreign for name in space if type(space[name]) in (FunctionType, property)]
    methods += [SHOWS] * issubclass(kind, types.SimpleNamespace)
    # Comparing a dataclass reads every field, but takes a second instance, which the class's name stands for.
    return _REFLECTION + methods + ([kind.__name__] if dataclasses.is_dataclass(kind) else [])


def _is_dataclass_comparison(kind: type, name: str) -> bool:
    """Whether this is a comparison that `dataclass` wrote; see `_exposing_names`."""
    if name not in _COMPARISONS or not dataclasses.is_dataclass(kind):
        return False
    method = vars(kind)[name]
    return type(method) is FunctionType and method.__code__.co_filename == "<string>"


def _slots_of(thing: Any) -> dict[str, Any]:
    """The attributes that have to be read with `getattr`, because no one dict holds them. Some are empty."""
    if issubclass(type(thing), threading.local):
        return dict(vars(thing))
    spaces = [vars(base) for base in type(thing).__mro__ if is_users(base.__module__)]
    names = [name for space in spaces for name in space if type(space[name]) is types.MemberDescriptorType]
    return {name: Slot(getattr, thing, name).get() for name in names}


class Reach:
    """What can be reached from some objects, through any attribute at all if `whole`."""

    def __init__(self, roots: Iterable[Any], whole: bool = False, hidden: Collection[Any] = ()) -> None:
        self._hidden = hidden  # the identities of slots to pass over
        self.arrays: list[Any] = []
        self.items: dict[tuple[int, Any], Any] = {}  # the container, by its identity and a key
        self.attributes: list[tuple[Any, str]] = []
        self.cell_names: dict[int, str] = {}  # by the identity of the cell
        self.sized: list[Any] = []
        self.copiers: list[Callable[[], Any]] = []  # for contents that have to be compared whole
        self.generators: list[Any] = []
        self.tensors: list[Tensor] = []
        self.volatile: str | None = None  # why no trace can be reused, if that is so
        self._names = _OPERATORS.union(_REFLECTION if whole else ())
        self._methods: set[str] = set()
        self._patterns: set[str] = set()
        self._raisers: list[FunctionType] = []  # whose errors count once some code could catch them
        self.seen: dict[int, Any] = {}
        self._queue = list(roots)
        self._namespaces: list[tuple[Any, list[str]]] = []  # each with its `_exposing_names`
        self._slotted: list[tuple[Any, dict[str, Any]]] = []  # each object with the slots not yet noted
        self._classes: set[type] = set()
        self._instantiated: set[type] = set()
        while self._queue:
            while self._queue:
                thing = self._queue.pop()
                if type(thing) not in _TEXTLESS and id(thing) not in self.seen:
                    self.seen[id(thing)] = thing
                    self._visit(thing)
            self._follow_names()
        if self.mentions_any(_GENERATOR_MAKERS):
            self.volatile = "it makes a Python or NumPy random generator (gm.random can be compiled)"
        if self.mentions_any([LOOKS_UP]):
            self.volatile = "it finds variables or modules by computed names, as eval does; use a dict"

    @property
    def hint(self) -> str:
        """To follow the reason for a trace, which may be about something that the code never reads."""
        used = next((name for name in _REFLECTION if self.mentions_any([name])), None)
        return f" (because it uses {used}, every attribute counts as read)" if used else ""

    def may_seed(self) -> list[Any]:
        """The generators that the code could seed, those behind `random` and `numpy.random` among them."""
        modules: list[Any] = [x for x in (random, np.random) if id(x) in self.seen]
        modules += [np.random] * (id(np) in self.seen and self.mentions_any(["random"]))
        generators = [*self.generators, *(module.random.__self__ for module in modules)]
        return generators if self.mentions_any(_SEEDERS) else []

    def _follow_names(self) -> None:
        """Queue what the names found so far lead to."""
        while self._raisers and self.mentions_any([CATCHES, "__exit__"]):
            self._code(self._raisers.pop(), in_errors=True)
        for space, exposing in self._namespaces:
            self._entries(space, self._readable(space, exposing))
        for thing, slots in self._slotted:
            for name in self._readable(slots, _exposing_names(type(thing))):
                self._attribute(thing, name)
                del slots[name]
        if self.mentions_any(["replace"]):  # which constructs a dataclass without naming it
            self._queue += [
                x for x in self._classes if dataclasses.is_dataclass(x) and id(x) not in self.seen
            ]

    def mentions_any(self, names: Collection[str]) -> bool:
        """Whether the code that was found has one of these names."""
        is_named = not (self._names.isdisjoint(names) and self._methods.isdisjoint(names))
        return is_named or (bool(self._patterns) and any(map(self._may_compute, names)))

    def _may_compute(self, name: Any) -> bool:
        return "(" not in str(name) and any(re.fullmatch(x, str(name), re.DOTALL) for x in self._patterns)

    def _readable(self, space: Any, exposing: Collection[str]) -> list[str]:
        """The names in a namespace that the code found so far could read."""
        is_exposed = self.mentions_any(exposing)
        return [
            name
            for name, value in list(space.items())
            if name in self._names
            or (self._patterns and self._may_compute(name))
            or (is_exposed and not str(name).startswith("__"))
            or (name in self._methods and (callable(value) or hasattr(type(value), "__get__")))
        ]

    def _entries(self, container: Any, keys: Iterable[Any] | None, skip: Collection[int] = ()) -> None:
        """Note some entries of a dict or list, or all of them and its length, and go on to their values."""
        if keys is None:
            self.sized.append(container)
            keys = range(len(container)) if isinstance(container, list) else list(container)
        for key in keys:
            if (id(container), key) in self._hidden:
                continue
            self.items[id(container), key] = container
            is_there = not isinstance(container, dict) or key in container
            for found in (key, container[key]) if is_there else ():
                if type(found) not in _TEXTLESS and id(found) not in self.seen and id(found) not in skip:
                    self._queue.append(found)

    def _attribute(self, holder: Any, name: str) -> None:
        if (id(holder), name) not in self._hidden:
            self._queue.append(Slot(getattr, holder, name).get())
            self.attributes.append((holder, name))

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if kind is str:
            self._names.update(in_template(thing) if "{" in thing or "%" in thing else ())
            return
        is_numpys = str(kind.__module__).startswith("numpy.random")
        if issubclass(kind, Tensor):
            self.tensors.append(thing)
            self._queue += thing._node.hooks if thing._node else leaf_hooks(thing)
        elif kind is FunctionType:
            self._function(thing)
        elif kind is ModuleType:
            self._module(thing)
        elif thing is eval or thing is exec:
            self._names.add(LOOKS_UP)
        elif thing is repr or thing is format or thing is ascii:
            self._names.add(SHOWS)
        elif thing is np.random.seed:  # unlike the module's other functions, it is no bound method
            self._names.add("seed")
            self._queue.append(np.random)
        elif issubclass(kind, type):  # code that has a class itself, not only an instance, may call it
            self._class(thing)
            bases = [base for base in thing.__mro__ if is_users(base.__module__)]
            self._queue += [vars(base).get(name) for base in bases for name in _CONSTRUCTORS]
        elif issubclass(kind, np.ndarray):
            self._array(thing)
        elif issubclass(kind, Op):
            self._queue += thing.function, thing.rule, thing.maker and thing.maker.function
            self.attributes += [] if thing.is_builtin else [(thing, "maker")]
        elif issubclass(kind, random.Random) or (is_numpys and kind.__name__ in ("Generator", "RandomState")):
            self.generators.append(thing)
        elif kind is not Slot:  # whose holder would count as read whole
            self._contents(thing)
            self._instance(thing)

    def _contents(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, dict | list):
            self._entries(thing, None)
            self.copiers += [lambda: tuple(thing)] * issubclass(kind, OrderedDict)  # whose order is its own
        elif issubclass(kind, threading.local):
            self.copiers.append(lambda: tuple(vars(thing)))
        elif issubclass(kind, tuple | frozenset):
            self._queue += thing
        elif issubclass(kind, set | deque):
            self._queue += thing
            self.copiers.append(lambda: tuple(thing))
        elif kind is ContextVar:
            self._queue.append(thing.get(None))
            self.copiers.append(lambda: thing.get(None))
        elif issubclass(kind, bytearray) or kind.__module__ == "array":
            self.copiers.append(lambda: bytes(thing))
        elif issubclass(kind, _WRAPPERS):  # these show what they hold only to the collector
            self._queue += gc.get_referents(thing)
        elif issubclass(kind, weakref.ref):
            self._queue.append(thing())
        elif kind in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                self._queue.append(thing.__repr__.__self__)
        elif issubclass(kind, functools.partial):
            self._queue += thing.func, thing.args, thing.keywords
        elif issubclass(kind, property):
            self._queue += thing.fget, thing.fset
        elif issubclass(kind, _BOUND):
            self._queue += getattr(thing, "__func__", None), getattr(thing, "__self__", None)
            self._methods.add(getattr(thing, "__name__", ""))  # under whatever name it was imported
        elif issubclass(kind, Iterator) and not hasattr(kind, "write") and not is_users(kind.__module__):
            self.volatile = f"it uses an iterator ({kind.__name__}); take the item outside, and pass it in"

    def _array(self, array: Any) -> None:
        if array.dtype.hasobject:
            self._queue += array.flat
        self.arrays.append(array)

    def _function(self, function: FunctionType) -> None:
        space = function.__globals__
        cells = function.__closure__ or ()
        if not is_users(space.get("__name__")):  # a library's closure may wrap a user's function
            self._queue += [Slot(getattr, cell, "cell_contents").get() for cell in cells]
            return
        for name, cell in zip(function.__code__.co_freevars, cells):
            if name != "__class__":  # which is there for `super()`
                self.cell_names[id(cell)] = name
                self._attribute(cell, "cell_contents")
        self._code(function)
        self._raisers.append(function)
        self.attributes.append((function, "__code__"))  # which a notebook's autoreload replaces
        if function.__defaults__:
            self._attribute(function, "__defaults__")
        self._queue.append(function.__kwdefaults__)
        self._namespaces.append((vars(function), []))
        self.sized.append(vars(function))

    def _code(self, function: FunctionType, in_errors: bool = False) -> None:
        space = function.__globals__
        used, names, methods, imports, patterns, exposed = mentions(function.__code__, in_errors)
        self._names |= names
        self._methods |= methods
        self._patterns |= patterns
        if not all(type(x) is ModuleType and is_ours(x.__name__) for x in map(space.get, exposed)):
            self._names.add("getattr")
        self._entries(space, sorted(used))  # even those that are not there: one may come to hide a builtin
        builtins = used - space.keys()
        self._names.update([LOOKS_UP] if builtins & {"eval", "exec"} else ())
        if "globals" in builtins:
            self._entries(space, [name for name in space if not name.startswith("__")])
            self.sized.append(space)
        for name in imports:
            with contextlib.suppress(ImportError):  # a relative one, outside any package
                parts = importlib.util.resolve_name(name, space.get("__package__")).split(".")
                self._entries(sys.modules, accumulate(parts, "{}.{}".format))

    def _module(self, module: ModuleType) -> None:
        if is_users(module.__name__):
            self._namespaces.append((vars(module), _REFLECTION))
            self.sized.append(vars(module))
        elif module.__name__.partition(".")[0] not in {"gradmaker", "numpy", *sys.stdlib_module_names}:
            self._namespaces.append((vars(module), []))

    def _class(self, kind: type) -> None:
        if kind in self._classes or not is_users(kind.__module__):
            return
        space = vars(kind)
        self._classes.add(kind)
        self._methods.update({"__exit__"} & space.keys())
        for base in kind.__bases__:
            self._class(base)
        self._namespaces.append((space, _REFLECTION))
        self.sized.append(space)
        # Python and libraries call special and overriding methods without the user's code naming them.
        libraries = [base for base in kind.__mro__[:-1] if not is_users(base.__module__)]
        inherited = {name for base in libraries for name in vars(base)}
        implicit = [name for name in space if name.startswith("__") or name in inherited]
        called = [name for name in implicit if callable(space[name]) and name not in _NOT_CALLED]
        self._entries(space, [name for name in called if not _is_dataclass_comparison(kind, name)])

    def _instance(self, thing: Any) -> None:
        kind = type(thing)
        self._class(kind)
        if kind in self._instantiated and dataclasses.is_dataclass(kind):
            self._names.add(kind.__name__)
        self._instantiated.add(kind)
        if is_users(kind.__module__) and thing.__class__ is kind:
            self.attributes.append((thing, "__class__"))
        if issubclass(kind, Stateful):
            state = list(thing.__traced_state__())
            described = {id(container) for container, _ in state}
            for container, keys in state:
                self._entries(container, keys, skip=described)
        if kind.__dictoffset__:
            space = object.__getattribute__(thing, "__dict__")
            self.sized.append(space)
            self._namespaces.append((space, _exposing_names(kind)))
            self._entries(space, [name for name in ("__wrapped__", "func") if name in space])
        if slots := _slots_of(thing):
            self._slotted.append((thing, slots))
