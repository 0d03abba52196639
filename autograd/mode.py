"""What an op call does at the moment. The mode belongs to the current thread or asyncio task."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

if TYPE_CHECKING:
    from gradmaker.autograd.level import Level

F = TypeVar("F", bound=Callable[..., Any])


class Mode:
    """An immutable setting of the engine."""

    __slots__ = ("level", "outer", "plain", "raw", "recording")

    def __init__(
        self, recording: bool, level: Level | None = None, raw: bool = False, outer: Mode | None = None
    ) -> None:
        self.recording = recording  # ops on tensors that require a gradient go on the tape
        self.level = level  # the innermost transform in progress, which sees every op call
        self.raw = raw  # ops take and give bare arrays
        self.outer = outer  # the mode to go back to
        self.plain = level is None and not raw


_mode: ContextVar[Mode] = ContextVar("gradmaker.mode", default=Mode(True))  # noqa: B039
current_mode = _mode.get


class using:
    """Run a block in another mode."""

    __slots__ = ("_settings",)

    def __init__(self, recording: bool, level: Level | None = None, raw: bool = False) -> None:
        self._settings = recording, level, raw

    def __enter__(self) -> None:
        _mode.set(Mode(*self._settings, current_mode()))

    def __exit__(self, *_: object) -> None:
        _mode.set(current_mode().outer or Mode(True))


class _Body:
    """The body of a generator or coroutine, which keeps a mode of its own while it is suspended."""

    def __init__(self, start: using) -> None:
        with start:
            self.mode = current_mode()

    @types.coroutine
    def drive(self, steps: Any) -> Generator[Any, Any, Any]:
        """Run a generator or an awaitable in this body's mode, and its consumer in its own."""
        resume, value = steps.send, None
        while True:
            token = _mode.set(self.mode)
            try:
                item = resume(value)
            except StopIteration as stop:
                return stop.value
            finally:
                self.mode, value = current_mode(), None  # a kept exception would form a cycle
                _mode.reset(token)
            try:
                resume, value = steps.send, (yield item)
            except BaseException as error:
                resume, value = steps.throw, error


class _GradMode(using):
    """A context manager or decorator that switches recording. It holds no state, so it can be reused."""

    recording: ClassVar[bool]

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        pass

    def __enter__(self) -> None:
        outer = current_mode()
        _mode.set(Mode(self.recording, outer.level, outer.raw, outer))

    def __call__(self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            return (yield from _Body(self).drive(function(*args, **kwargs)))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await _Body(self).drive(function(*args, **kwargs))

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            body, items = _Body(self), function(*args, **kwargs)
            step = items.asend(None)
            while True:
                try:
                    item = await body.drive(step)
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
                except BaseException as error:
                    step = items.athrow(error)

        wrappers = {
            inspect.isgeneratorfunction: generator,
            inspect.iscoroutinefunction: coroutine,
            inspect.isasyncgenfunction: async_generator,
        }
        wrapper = next((wrapper for fits, wrapper in wrappers.items() if fits(function)), plain)
        return cast(F, functools.wraps(function)(wrapper))


class no_grad(_GradMode):
    """Record nothing on the tape, in a `with` block or a decorated function, generator or coroutine.

    >>> with gm.no_grad():
    ...     (gm.ones(2, requires_grad=True) * 2).requires_grad
    False
    """

    recording = False


class enable_grad(_GradMode):
    """Record again inside `no_grad`.

    >>> with gm.no_grad(), gm.enable_grad():
    ...     (gm.ones(2, requires_grad=True) * 2).requires_grad
    True
    """

    recording = True
