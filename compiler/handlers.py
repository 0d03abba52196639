"""`try` inside a traced function, which neither hears the compiled step fail nor should hear the tracer."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NoReturn

from gradmaker.autograd import Tensor, TraceError
from gradmaker.autograd.tracer import Tracer
from gradmaker.compiler.mentions import CATCHES, mentions
from gradmaker.compiler.reach import is_users


class Unhandled(TraceError):
    """The compiled step failed, and changed nothing, where the plain function might have recovered."""

    def __init__(self, message: str, may_repeat: bool = False) -> None:
        super().__init__(message)
        self.may_repeat = may_repeat  # whether the call had no effect, so the plain function can take it over


@functools.lru_cache(maxsize=256)
def _protected(code: CodeType) -> list[range]:
    """The offsets at which an error goes to a handler."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [range(x.start, x.end) for x in entries] if CATCHES in mentions(code).names else []


def _may_catch(frame: FrameType, offset: int) -> bool:
    is_searched = is_users(frame.f_globals.get("__name__"))
    return is_searched and any(offset in offsets for offsets in _protected(frame.f_code))


class HandlerTracer(Tracer):
    """A tracer that notes a line at which the user's code calls an op inside a `try`."""

    handled_at: str | None = None
    _refusals: list[TraceError] | None = None  # a list while it is watching

    @contextmanager
    def watching(self, has_handlers: bool) -> Iterator[None]:
        """The run of a function. If that catches one of the tracer's errors, it is raised again."""
        self._refusals = [] if has_handlers else None
        try:
            yield
            for error in self._refusals or ():
                if (last := error.__traceback__) and _may_catch(last.tb_frame, last.tb_lasti):
                    error.add_note("The function caught this error, which it would not meet uncompiled")
                    raise error
        finally:
            self._refusals = None

    def before_call(self) -> None:
        frame = sys._getframe().f_back if self._refusals is not None and not self.handled_at else None
        while frame and frame.f_globals.get("__name__") != "gradmaker.compiler.traces":
            if _may_catch(frame, frame.f_lasti):
                self.handled_at = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back

    def values(self, tensor: Tensor, action: str) -> NoReturn:
        try:
            super().values(tensor, action)
        except TraceError as error:
            if self._refusals is not None:
                self._refusals.append(error)
            raise


def raising_unhandled(replay: Callable[[Any], Any], line: str, may_repeat: bool) -> Callable[[Any], Any]:
    """`replay`, for a trace that has ops inside a `try` at this line."""

    def call(arguments: Sequence[Any]) -> Any:
        try:
            return replay(arguments)
        except TraceError:
            raise
        except Exception as error:
            raise Unhandled(
                f"{line}: the compiled step raised {error!r}, which a `try` inside the function cannot "
                "catch. Put the `try` round the call, or avoid the error with gm.where or gm.cond",
                may_repeat,
            ) from error

    return call
