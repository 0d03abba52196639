"""State that a function carries from call to call by rebinding a name, as in `self.h = h.detach()`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from operator import getitem, setitem
from typing import Any, NamedTuple

from gradmaker.autograd import Tensor
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.autograd.var import Var

_lock = threading.RLock()
"""Held while slots are empty, so that a call in another thread does not take None for its state."""


class Slot(NamedTuple):
    """An item of a dict or list, if `read` is `getitem`, or an attribute, if it is `getattr`."""

    read: Callable[[Any, Any], Any]
    holder: Any
    key: Any

    def holds_traced(self) -> bool:
        """Whether it holds only tensors that a trace has just made."""
        return self._holds_only(lambda x: type(x) is Tensor and type(x._data) is Var)

    def holds_state(self) -> bool:
        """Whether it holds only tensors, or the None or number that such state is reset to."""
        return self._holds_only(lambda x: type(x) in (Tensor, type(None), int, float))

    def _holds_only(self, is_wanted: Callable[[Any], bool]) -> bool:
        if self.read is getitem and type(self.holder) not in (dict, list):
            return False
        try:
            leaves, _ = flatten(self.read(self.holder, self.key))
        except (LookupError, AttributeError, ValueError):
            return False
        return bool(leaves) and all(map(is_wanted, leaves))

    def swap(self, value: Any) -> Any:
        """Put `value` there, and return what was there."""
        old = self.read(self.holder, self.key)
        (setitem if self.read is getitem else object.__setattr__)(self.holder, self.key, value)
        return old


class Carrier:
    """Runs a function with its state as one more argument and result, so that one trace fits every call.

    The slots hold None while `compiled` checks its guards, which therefore never see the state change.
    """

    def __init__(self, function: Callable[..., Any], slots: list[Slot], jit: Callable[[Any], Any]) -> None:
        def explicit(state: list[Any], args: Any, kwargs: Any) -> tuple[Any, dict[int, Any]]:
            _swap(slots, state)
            try:
                result = function(*args, **kwargs)
            finally:
                after = _swap(slots, [None] * len(slots))
            return result, {i: new for i, new in enumerate(after) if new is not state[i]}

        self.slots, self.compiled = slots, jit(explicit)

    def __call__(self, args: Any, kwargs: Any) -> Any:
        args, kwargs = map_tree(lambda x: x, (args, kwargs))  # a copy, because a slot may be in one of them
        with _lock:
            state = _swap(self.slots, [None] * len(self.slots))
            try:
                result, rebound = self.compiled(state, args, kwargs)
                state = [rebound.get(i, old) for i, old in enumerate(state)]
            finally:
                _swap(self.slots, state)
        return result


def _swap(slots: list[Slot], values: Iterable[Any]) -> list[Any]:
    return [slot.swap(value) for slot, value in zip(slots, values)]
