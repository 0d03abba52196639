"""Whose line caused something on a device, and who wants to hear of copies and waits."""

from __future__ import annotations

import sys
from collections.abc import Callable

from gradmaker.devices.device import Device

watchers: list[Callable[[Device, Device | None, int], None]] = []
"""Each hears `(source, target, bytes)` for a copy, and `(device, None, 0)` for a wait."""


def report(source: Device, target: Device | None = None, size: int = 0) -> None:
    """Tell the watchers of a copy or, with no target, that the host waits for `source`."""
    for watcher in watchers:
        watcher(source, target, size)


def user_line() -> str:
    """The file and line of the innermost call from outside gradmaker and NumPy."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("gradmaker", "numpy"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
