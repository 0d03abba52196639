"""Checks Python objects, and gathers the arrays of tensors, in one native call.

Python would take some 40 ns for each dict entry and more than a microsecond for each parameter. This code
holds the GIL and uses the C API, apart from reading a few fields: an object's type and reference count,
slots, whose places are found by looking, a list's items, a dict's version, and the fields
that NumPy's C API fixes.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from operator import getitem
from pickle import PickleBuffer
from types import CellType, MappingProxyType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.node import Node
from gradmaker.autograd.var import Var
from gradmaker.compiler.carried import GONE
from gradmaker.compiler.cpu.ir import BIT, I32, I64, VOID, Builder, Module, Type, Value, Values
from gradmaker.compiler.cpu.machine import MachineCode, host

_HEAD = object.__basicsize__
_TYPE, _LIST_ITEMS, _TUPLE_ITEMS = _HEAD - 8, _HEAD + 8, tuple.__basicsize__
_NDIM, _DIMS, _BASE, _DTYPE, _FLAGS = (_HEAD + offset for offset in (8, 16, 32, 40, 48))
_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_COUNT = 0 if _HEAD == 16 else None  # without the GIL, a reference count is not one field

_DICT_STAMP = _HEAD + 8 if sys.version_info < (3, 14) else 0
"""Where a dict has a number that every change replaces (PEP 509), if it has one."""

_MANY = 256
"""The entries from which that number is used. An object's small dict can change without it."""


def _identity(value: Any) -> int:
    return 0 if value is GONE else id(value)


@functools.cache
def _slot(kind: type, name: str) -> int:
    """Where in its instances a class keeps an attribute."""
    probe: Any = CellType() if kind is CellType else object.__new__(kind)
    setattr(probe, name, mark := object())
    words = (ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(probe))
    return 8 * list(words).index(id(mark))


class Wanted(NamedTuple):
    """An array to gather: that of an argument, or of an item of the checklist's `tensors`."""

    position: int  # in the list that is returned
    item: int
    is_argument: bool
    like: Var
    of_grad: bool = False  # the array of the tensor's `.grad`
    is_written: bool = False  # so nothing else may hold it
    owner: Tensor | None = None  # whose `.grad` it is to be, and the only other that may hold the tensor


class Checklist:
    """Expectations. Whoever adds one keeps its objects alive."""

    def __init__(self) -> None:
        self._rows: list[list[tuple[int, ...]]] = [[] for _ in range(6)]
        self._kept: list[Any] = []
        self._length = 1

    def __add__(self, other: Checklist) -> Checklist:
        both = Checklist()
        both._rows = [a + b for a, b in zip(self._rows, other._rows)]
        both._kept, both._length = [self._kept, other._kept], max(self._length, other._length)
        return both

    def read(self, read: Callable[[Any, Any], Any], holder: Any, key: Any, value: Any) -> None:
        """Expect `read(holder, key)`, where `read` is `getitem` or `getattr`, to be `value`, or GONE."""
        kind, expected = type(holder), _identity(value)
        if read is getitem and kind.__getitem__ is dict.__getitem__:
            self._rows[1].append((id(holder), id(key), expected))
        elif read is not getitem and key == "__class__":
            self._rows[0].append((0, id(holder) + _TYPE, expected))
        elif read is not getitem and (base := _slotted_base(kind, key)):
            self._rows[0].append((0, id(holder) + _slot(base, key), expected))
        else:
            function = "PyObject_GetItem" if read is getitem else "PyObject_GetAttr"
            self._rows[2].append((_address(function), id(holder), id(key), expected))

    def length(self, container: Any, length: int, items: Sequence[Any] = ()) -> None:
        """Expect a container to have this length, and a `list` these items. One that is GONE means any."""
        expected = np.array(list(map(_identity, items)), np.int64)
        self._rows[3].append((id(container), length, len(items), expected.ctypes.data))
        self._kept.append(expected)

    def entries(self, space: Any, keys: Sequence[Any], values: Sequence[Any]) -> None:
        """Expect a dict, or that of a class, to have just these keys in order. A value of GONE means any."""
        (space,) = gc.get_referents(space) if type(space) is MappingProxyType else [space]
        pairs = np.array([(id(key), _identity(x)) for key, x in zip(keys, values)], np.int64)
        stamp = np.array([_DICT_STAMP * (len(keys) >= _MANY), -1], np.int64)  # its place and last value
        self._rows[5].append((id(space), len(keys), pairs.ctypes.data, stamp.ctypes.data))
        self._kept += pairs, keys, stamp

    def argument(self, index: int, value: Any, name: str | None = None) -> None:
        """Expect an argument to be `value`; or with a name, to have it as "__class__" or a tensor's slot."""
        offset = 0 if name is None else _TYPE if name == "__class__" else _slot(Tensor, name)
        self._rows[0].append((_TUPLE_ITEMS + 8 * index, offset, id(value)))

    def gather(self, tensors: list[Tensor], wanted: Iterable[Wanted]) -> None:
        """Expect contiguous arrays of certain types. Items of `tensors` may be replaced, but not added."""
        items = ctypes.c_size_t.from_address(id(tensors) + _LIST_ITEMS).value
        for one in wanted:
            dims = np.array([*one.like.shape, 0], np.int64)
            source = 8 * one.item + (_TUPLE_ITEMS if one.is_argument else items)
            types = id(one.like.dtype), one.like.ndim, dims.ctypes.data
            owner = 0 if one.owner is None else id(one.owner)
            self._rows[4].append(
                (one.position, source, one.is_argument, one.of_grad, *types, one.is_written, owner)
            )
            self._kept.append(dims)
            self._length = max(self._length, one.position + 1)

    def compiled(self) -> Callable[[tuple[Any, ...], int], list[Any] | None]:
        """A function of the arguments and a new `_version` for the tensors that will be written.

        It gives None if an expectation fails, and else the arrays, after an item that is None unless some
        owner does not have its gradient yet.
        """
        tables = [np.array(rows, np.int64) for rows in self._rows]
        head = np.array(
            [self._length, *itertools.chain(*[(len(x), x.ctypes.data) for x in tables])], np.int64
        )
        check: Any = functools.partial(_entry_point(), head.ctypes.data)
        check.kept = head, tables, self._kept
        return check if _COUNT is not None else lambda *_: None


def _slotted_base(kind: type, name: str) -> type | None:
    base = next((base for base in (Tensor, Node, CellType) if issubclass(kind, base)), None)
    is_slot = base is CellType or type(getattr(kind, name, None)) is MemberDescriptorType
    return base if base is not None and is_slot and name in vars(base) else None


def _address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _api(function: str | Value, result: Type, *args: Value) -> Value:
    builder = args[0].builder
    address = builder.constant(I64, _address(function)) if isinstance(function, str) else function
    return builder.call(address.view("p"), result, *args)


def _at(address: Value, offset: Value | int = 0, type: Type = I64) -> Value:
    return address.builder.load(type, (address + offset).view("p"))


def _all(first: Value, *rest: Callable[[], Value]) -> Value:
    """Whether each holds. One is looked at only if those before it do."""
    if not rest:
        return first
    return first.builder.when(first, lambda: [_all(rest[0](), *rest[1:])], first.like(0))[0]


def _for_all(count: Value, holds: Callable[[Value], Value]) -> Value:
    def turn(i: Value, _: Value) -> tuple[Value, Values]:
        result = holds(i)
        return result & (i + 1 < count), [i + 1, result]

    true = count.builder.constant(BIT, 1)
    return count.builder.when(count > 0, lambda: count.builder.repeat(turn, count.like(0), true)[1:], true)[0]


def _is_held(thing: Value, times: Value | int) -> Value:
    return _at(thing, _COUNT or 0, I32).to("i", 64).eq(times)


def _new(thing: Value) -> Value:
    _api("Py_IncRef", VOID, thing)
    return thing


def _check(builder: Builder, table: Value, arguments: Value, version: Value) -> Value:
    arrays = _api("PyList_New", I64, _at(table))  # or null, with a MemoryError
    return builder.when(arrays.ne(0), lambda: [_filled(builder, table, arguments, version, arrays)], arrays)[
        0
    ]


def _filled(builder: Builder, table: Value, arguments: Value, version: Value, arrays: Value) -> Value:
    def each(section: int, width: int, holds: Callable[..., Value]) -> Callable[[], Value]:
        def row(i: Value) -> Value:
            start = _at(table, 16 * section + 16) + i * (8 * width)
            return holds(*[_at(start, 8 * k) for k in range(width)])

        return lambda: _for_all(_at(table, 16 * section + 8), row)

    def word(argument: Value, offset: Value, expected: Value) -> Value:
        (base,) = builder.when(argument.ne(0), lambda: [_at(arguments, argument)], argument)
        return builder.when(offset.ne(0), lambda: [_at(base, offset)], base)[0].eq(expected)

    def clear_error() -> None:
        builder.call(table.like(_address("PyErr_Clear")).view("p"), VOID)

    def called(function: Value, holder: Value, key: Value, expected: Value) -> Value:
        found = _api(function, I64, holder, key)
        _api("Py_DecRef", VOID, found)  # which allows null
        builder.when(found.eq(0), clear_error)
        return found.eq(expected)

    cursor, key, value = (builder.stack(8) for _ in range(3))

    def sized(container: Value, length: Value, count: Value, items: Value) -> Value:
        def item(i: Value) -> Value:
            expected = _at(items, 8 * i)
            return expected.eq(0) | _at(_at(container, _LIST_ITEMS), 8 * i).eq(expected)

        return _all(_api("PyObject_Size", I64, container).eq(length), lambda: _for_all(count, item))

    def stamped(space: Value, count: Value, pairs: Value, stamp: Value) -> Value:
        def walk() -> Values:
            holds = entries(space, count, pairs)
            builder.when(holds, lambda: builder.store(now, (stamp + 8).view("p")))
            return [holds]

        now = _at(space, _at(stamp))
        return builder.when(_at(stamp).eq(0) | now.ne(_at(stamp, 8)), walk, builder.constant(BIT, 1))[0]

    def entries(space: Value, count: Value, pairs: Value) -> Value:
        def entry(i: Value) -> Value:
            _api("PyDict_Next", I32, space, cursor, key, value)
            expected = _at(pairs, 16 * i + 8)
            is_same = expected.eq(0) | builder.load(I64, value).eq(expected)
            return is_same & builder.load(I64, key).eq(_at(pairs, 16 * i))

        builder.store(count.like(0), cursor)
        return _all(_api("PyDict_Size", I64, space).eq(count), lambda: _for_all(count, entry))

    none = table.like(id(None))
    first = builder.stack(8)
    builder.store(none, first)

    def tensor_at(source: Value, is_argument: Value) -> Value:
        return _at(source, is_argument * arguments)

    def take(
        position: Value,
        source: Value,
        is_argument: Value,
        of_grad: Value,
        dtype: Value,
        ndim: Value,
        dims: Value,
        is_written: Value,
        owner: Value,
    ) -> Value:
        holder = tensor_at(source, is_argument)
        (tensor,) = builder.when(of_grad.ne(0), lambda: [_at(holder, _slot(Tensor, "_grad"))], holder)

        def has_type(array: Value) -> Value:
            return _all(
                _at(array, _TYPE).eq(id(np.ndarray)),
                lambda: _at(array, _DTYPE).eq(dtype) & _at(array, _NDIM, I32).to("i", 64).eq(ndim),
                lambda: (_at(array, _FLAGS, I32) & _CONTIGUOUS).ne(0),
                lambda: _for_all(ndim, lambda i: _at(_at(array, _DIMS), i * 8).eq(_at(dims, i * 8))),
            )

        def is_ours(array: Value) -> Value:  # as `is_aligned_array` asks
            base = _at(array, _BASE)
            is_alone = _is_held(array, 1) & (_at(array, _FLAGS, I32) & _WRITEABLE).ne(0) & base.ne(0)
            return _all(is_alone, lambda: _at(base, _TYPE).eq(id(PickleBuffer)))

        def is_private() -> Value:
            is_attached = _at(owner, _slot(Tensor, "_grad")).eq(tensor)
            builder.when(~is_attached, lambda: builder.store(table.like(id(False)), first))
            return _is_held(tensor, is_attached.to("i", 64) + 1)

        def gathered() -> Value:
            array, true = _at(tensor, _slot(Tensor, "_data")), builder.constant(BIT, 1)
            fits = _all(
                has_type(array),
                lambda: builder.when(is_written.ne(0), lambda: [is_ours(array)], true)[0],
                lambda: builder.when(owner.ne(0), lambda: [is_private()], true)[0],
            )
            builder.when(
                fits, lambda: builder.store(_new(array), (_at(arrays, _LIST_ITEMS) + position * 8).view("p"))
            )
            return fits

        return _all(tensor.ne(none), gathered)

    def stamp(_: Value, source: Value, is_argument: Value, *rest: Value) -> Value:
        def replace() -> None:
            place = tensor_at(source, is_argument) + _slot(Tensor, "_version")
            old = _at(place)
            builder.store(_new(version), place.view("p"))
            _api("Py_DecRef", VOID, old)

        builder.when(rest[-2].ne(0), replace)
        return builder.constant(BIT, 1)

    holds = _all(
        each(0, 3, word)(),
        each(1, 3, lambda holder, key, expected: _api("PyDict_GetItem", I64, holder, key).eq(expected)),
        each(3, 4, sized),
        each(5, 4, stamped),
        each(2, 4, called),
        each(4, 9, take),
        each(4, 9, stamp),
    )
    builder.store(_new(builder.load(I64, first)), _at(arrays, _LIST_ITEMS).view("p"))

    def refuse() -> Values:
        _api("Py_DecRef", VOID, arrays)
        return [_new(none)]

    return builder.when(~holds, refuse, arrays)[0]


@functools.cache
def _entry_point() -> Any:
    module = Module(host())
    name = module.function("check", [I64] * 3, _check, "check")
    code = MachineCode(module)
    types = ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
    function = ctypes.PYFUNCTYPE(*types)(code.address(name))
    function.code = code  # type: ignore[attr-defined]
    return function
