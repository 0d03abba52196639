"""Locks that a forked child never inherits from a thread that it does not have."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> Any:
    """A re-entrant lock, which in a forked child is free unless the thread that forked holds it."""
    _locks.add(lock := threading.RLock())
    return lock


def _free_all() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
