"""Python state that a traced step changes: the change waits until after each call of the compiled step."""

from __future__ import annotations

import weakref
from typing import Any, Generic, TypeVar

from gradmaker.autograd import TraceError
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tracer import is_tracing, outermost_level
from gradmaker.autograd.var import user_line

T = TypeVar("T")

_notes: weakref.WeakKeyDictionary[Level, dict[int, Any]] = weakref.WeakKeyDictionary()


def _tracer() -> Level | None:
    return outermost_level() if is_tracing() else None


def trace_token() -> object | None:
    """What identifies the trace in progress, or None outside one."""
    tracer = _tracer()
    return tracer and tracer.token


def pending() -> dict[int, Any]:
    """What the trace in progress has put off so far, by the identity of the object that it will change."""
    tracer = _tracer()
    return {} if tracer is None else _notes.setdefault(tracer, {})


class Scheduled(Generic[T]):
    """An attribute that a scheduler changes, which would be stale in a trace after the scheduler's step.

    The value stays in the object's dict, where `jit` looks for what a function reads.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None or self._name not in vars(instance):
            raise AttributeError(f"there is no {self._name} yet; call super().__init__ first")
        self._refuse_stale(instance)
        value: T = vars(instance)[self._name]
        return value

    def __set__(self, instance: Any, value: T) -> None:
        self._refuse_stale(instance)
        vars(instance)[self._name] = value

    def _refuse_stale(self, instance: Any) -> None:
        if current_mode().level is not None and id(instance) in pending():
            raise TraceError(
                f"{user_line()}: inside gm.jit, scheduler.step() takes effect when the function returns, so "
                f"optimizer.step() or a use of {self._name} cannot follow it. Put scheduler.step() last, or "
                "call it outside"
            )
