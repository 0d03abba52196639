"""Errors that a GPU finds, which are raised later so that a step never waits for them.

Each GPU has one flag, an int32 array of one element. It holds 0, or the code of the first check that failed.
Whatever writes to parameters leaves them alone while it is set. The next read-back or `synchronize` raises
the error and clears it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.devices.device import Device
from gradmaker.devices.locks import new_lock
from gradmaker.devices.watching import user_line

_errors: list[tuple[type[Exception], str]] = []
_codes: dict[tuple[type[Exception], str], int] = {}
_lock = new_lock()


def note(kind: type[Exception], message: str, line: str | None = None) -> int:
    """The code, never 0, for which this error is raised. `line` is the user's, by default the present one."""
    error = kind, f"{line or user_line()}: {message}"
    with _lock:
        if error not in _codes:
            _errors.append(error)
            _codes[error] = len(_errors)
        return _codes[error]


class Flag:
    """One GPU's flag, which `backend(device).flag(device)` gives. `array` keeps its address for ever."""

    def __init__(self, xp: Any, device: Device) -> None:
        self._xp, self._device = xp, device
        with xp.cuda.Device(device.index):
            self.array = xp.zeros(1, np.int32)

    def set_if(self, bad: Any, code: int) -> None:
        """Store `code` if any of `bad` is true, unless there is an earlier failure."""
        with self.array.device:
            # It writes nothing otherwise, so that it cannot erase what another thread has just stored.
            self._xp.copyto(self.array, np.int32(code), where=bad.any() & (self.array == 0))

    def raise_if_set(self) -> None:
        """Wait for the GPU, and raise the error that it has found, if any."""
        with self.array.device:
            if not (code := self.array.item()):
                return
            self.array.fill(0)
        kind, message = _errors[code - 1]
        raise kind(
            f"{message}\n{self._device} found this earlier, and no optimizer step since then has changed "
            "a parameter. Run that line on the CPU to see the value at fault"
        )
