"""Names whose values keep changing: by the function, as in `self.h = h.detach()`, or between its calls."""

from __future__ import annotations

import os
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from operator import delitem, getitem, setitem
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.tracer import Varying
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.autograd.var import Var

GONE: Any = object()
"""What a slot holds once it has been deleted."""

_PLAIN_CONTAINERS = (dict, list, defaultdict, OrderedDict, Counter)

_lock = threading.RLock()
"""Held while a trace has its stand-ins in slots, so that a call in another thread does not take them."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def is_number(value: Any) -> bool:
    """Whether `value` is a real number that can be an input of a program."""
    return type(value) in (int, float) or issubclass(type(value), np.integer | np.floating)


def _is_scalar(value: Any) -> bool:
    return type(value) is bool or is_number(value)


def is_plain_array(value: Any) -> bool:
    """Whether `value` is a NumPy array that can be an input of a program."""
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


class Hosted:
    """An array argument that the function must get as an array, and not as a tensor."""

    def __init__(self, array: Any) -> None:
        self.array = array


class Slot(NamedTuple):
    """An item of a dict or list, if `read` is `getitem`, or an attribute, if it is `getattr`."""

    read: Callable[[Any, Any], Any]
    holder: Any
    key: Any

    @property
    def identity(self) -> tuple[int, Any]:
        """What tells it from other slots."""
        return id(self.holder), self.key

    def holds_traced(self) -> bool:
        """Whether it holds only numbers, flags, and tensors that a trace has just made."""
        return self._holds_only(lambda x: _is_scalar(x) or (type(x) is Tensor and type(x._data) is Var))

    def holds_unborn(self) -> bool:
        """Whether it holds only such things, and not numbers alone."""
        return self.holds_traced() and not self._holds_only(_is_scalar)

    def holds_state(self) -> bool:
        """Whether it holds only tensors, numbers, flags, arrays and None."""
        return self._holds_only(
            lambda x: type(x) is Tensor or x is None or _is_scalar(x) or is_plain_array(x)
        )

    def holds_no_array(self) -> bool:
        """Whether nothing in it is a NumPy array."""
        return self._holds_only(lambda x: not is_plain_array(x))

    def _holds_only(self, is_wanted: Callable[[Any], bool]) -> bool:
        if self.read is getitem and type(self.holder) not in _PLAIN_CONTAINERS:
            return False
        leaves, _ = flatten(self.get())
        return bool(leaves) and all(map(is_wanted, leaves))

    def get(self) -> Any:
        """What is there, or GONE."""
        if self.read is getitem and isinstance(self.holder, dict) and self.key not in self.holder:
            return GONE  # where a `defaultdict` would make it
        try:
            return self.read(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return GONE

    def swap(self, value: Any) -> Any:
        """Put `value` there, and return what was there."""
        old = self.get()
        if value is not GONE:
            (setitem if self.read is getitem else object.__setattr__)(self.holder, self.key, value)
        elif old is not GONE:
            (delitem if self.read is getitem else object.__delattr__)(self.holder, self.key)
        return old


class Carrier:
    """Runs a function with such values as one more argument and result, so that one trace fits every call.

    `jit(function)` must give a compiled function whose guards pass over the slots.
    """

    def __init__(self, function: Callable[..., Any], slots: list[Slot], jit: Callable[..., Any]) -> None:
        def explicit(state: list[Any], args: Any, kwargs: Any) -> tuple[Any, dict[int, Any]]:
            with _lock:
                real = _swap(slots, state)
                try:
                    result = function(*args, **kwargs)
                except Exception:
                    # As in the plain function, a count moves on; else every later call would raise too.
                    if not any(isinstance(x, Varying) for x in flatten(state)[0]):
                        real = [x.get() if _is_scalar(x.get()) else old for x, old in zip(slots, real)]
                    raise
                finally:
                    after = _swap(slots, real)
            for old, new in zip(state, after):
                # An optimizer would go on reading the slot, and miss that the function sets it to a constant.
                if isinstance(old, Varying) and is_number(new):
                    old.as_constant()
            return result, {i: new for i, new in enumerate(after) if new is not state[i]}

        self.slots, self.compiled = slots, jit(explicit)

    def __call__(self, args: Any, kwargs: Any) -> Any:
        with _lock:
            state = [read(holder, key) for read, holder, key in self.slots]
        try:
            made = self.compiled(
                map_tree(lambda x: Hosted(x) if is_plain_array(x) else x, state), args, kwargs
            )
        except BaseException as error:
            if "step_result" in vars(error):  # Ctrl-C came too late to stop the step
                vars(error)["step_result"] = self._finish(*vars(error)["step_result"])
            raise
        return self._finish(*made)

    def _finish(self, result: Any, rebound: dict[int, Any]) -> Any:
        with _lock:
            _swap([self.slots[i] for i in rebound], rebound.values())
        return result


def _swap(slots: list[Slot], values: Iterable[Any]) -> list[Any]:
    return [slot.swap(value) for slot, value in zip(slots, values)]
