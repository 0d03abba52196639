"""`Watcher`: a level that only looks on, so that what is refused inside a transform is allowed under it."""

from __future__ import annotations

from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode


class Watcher(Level):
    """A level that has no values of its own, and changes no call."""


def levels() -> list[Level]:
    """Those in progress, from the innermost."""
    found, level = [], current_mode().level
    while level is not None:
        found.append(level)
        level = level.outer
    return found


def is_transformed() -> bool:
    """Whether the running code is inside a trace or a transform."""
    return not all(isinstance(level, Watcher) for level in levels())
