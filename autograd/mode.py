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

Timer = Callable[..., Any]
"""`timer(what, function, *args)` gives `function(*args)`, which is the work of an op, a node or a program."""


class Mode:
    """An immutable setting of the engine."""

    __slots__ = ("autocast", "direct", "level", "outer", "plain", "raw", "recording", "timer")

    def __init__(
        self,
        recording: bool,
        level: Level | None = None,
        raw: bool = False,
        autocast: Callable[..., Any] | None = None,
        outer: Mode | None = None,
    ) -> None:
        self.recording = recording  # ops on tensors that require a gradient go on the tape
        self.level = level  # the innermost transform in progress, which sees every op call
        self.raw = raw  # ops take and give bare arrays
        self.autocast = autocast  # takes `(op, arguments, attributes)` in place of the op
        self.outer = outer  # the mode to go back to
        self.plain = level is None and not raw
        self.timer: Timer | None = None if outer is None else outer.timer
        # Whether nothing stands between a call and its kernel.
        self.direct = level is None and autocast is None and self.timer is None


_mode: ContextVar[Mode] = ContextVar("gradmaker.mode", default=Mode(True))  # noqa: B039
current_mode, restore_mode = _mode.get, _mode.set
_BARE = Mode(False, raw=True)


def is_transformed() -> bool:
    """Whether the running code is inside a trace or a transform, and not merely watched."""
    level = current_mode().level
    return level is not None and level.is_transformed()


def on_bare_arrays(function: Callable[..., Any], takes_xp: bool = False) -> Callable[..., Any]:
    """A function of ops as a kernel `(xp, *arrays, **attributes)`. It is quicker than `using`."""

    def kernel(xp: Any, *arrays: Any, **attrs: Any) -> Any:
        token = _mode.set(_BARE)
        try:
            return function(xp, *arrays, **attrs) if takes_xp else function(*arrays, **attrs)
        finally:
            _mode.reset(token)

    return kernel


class using:
    """Run a block in another mode. Autocast is off unless it is given: it is for users' code alone."""

    __slots__ = ("_outer", "_settings")

    def __init__(
        self, recording: bool, level: Level | None = None, raw: bool = False, autocast: Any = None
    ) -> None:
        self._settings = recording, level, raw, autocast

    def __enter__(self) -> None:
        self._outer = current_mode()
        _mode.set(Mode(*self._settings, self._outer))

    def __exit__(self, *_: object) -> None:
        _mode.set(self._outer)  # even if Ctrl-C has kept a block inside from ending


def under(level: Level | None, recording: bool | None = None) -> using:
    """A block in which a user's function runs under `level`, and otherwise as it would have."""
    mode = current_mode()
    return using(mode.recording if recording is None else recording, level, False, mode.autocast)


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


class switching(using):
    """A change of mode, for a `with` block or a decorated function. It can be used again and again."""

    def __init__(self) -> None:
        pass

    def changed(self, mode: Mode) -> Mode:
        """The mode inside, given that outside."""
        raise NotImplementedError

    def __enter__(self) -> None:
        _mode.set(self.changed(current_mode()))

    def __exit__(self, *_: object) -> None:
        _mode.set(current_mode().outer or Mode(True))

    def __call__(self, function: F) -> F:
        kind = next((kind for kind, is_kind in _SUSPENDING.items() if is_kind(function)), None)
        return cast(F, functools.wraps(function)(self._covering(kind, function)))

    def _covering(self, kind: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` in this mode, along with the body of any generator or coroutine that it gives."""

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

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                result = function(*args, **kwargs)
            return self._covering(type(result), lambda: result)() if type(result) in _SUSPENDING else result

        wrappers: dict[Any, Callable[..., Any]] = dict(
            zip(_SUSPENDING, (generator, coroutine, async_generator))
        )
        return wrappers.get(kind, plain)


_SUSPENDING = {
    types.GeneratorType: inspect.isgeneratorfunction,
    types.CoroutineType: inspect.iscoroutinefunction,
    types.AsyncGeneratorType: inspect.isasyncgenfunction,
}


class timed_by(switching):
    """Hand each piece of work to a timer, or to none. Nothing else changes, so that its times are true."""

    def __init__(self, timer: Timer | None) -> None:
        self._timer = timer

    def changed(self, mode: Mode) -> Mode:
        inside = Mode(mode.recording, mode.level, mode.raw, mode.autocast)
        inside.outer, inside.timer, inside.direct = mode, self._timer, inside.direct and self._timer is None
        return inside


class without_autocast(switching):
    """For functions, such as least squares, whose matrix products must keep their precision."""

    def changed(self, mode: Mode) -> Mode:
        return Mode(mode.recording, mode.level, mode.raw, None, mode)


class _GradMode(switching):
    recording: ClassVar[bool]

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        pass

    def changed(self, mode: Mode) -> Mode:
        return Mode(self.recording, mode.level, mode.raw, mode.autocast, mode)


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
