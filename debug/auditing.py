"""`transfers`: where a program copies between memories, and where it waits for a GPU."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, Self

from gradmaker.devices import Device
from gradmaker.devices.watching import user_line, watchers


class Transfer(NamedTuple):
    """One copy from `source` to `target` or, if `target` is None, one wait for `source`."""

    line: str
    source: Device
    target: Device | None
    bytes: int

    def __str__(self) -> str:
        if self.target is None:
            return f"{self.line}: wait for {self.source}"
        return f"{self.line}: {self.source} -> {self.target}, {self.bytes:,} bytes"


class Transfers(list[Transfer]):
    """A list of `Transfer`, which grows inside its `with` block. It prints equal entries as one line."""

    def _record(self, source: Device, target: Device | None, size: int) -> None:
        self.append(Transfer(user_line(), source, target, size))

    def __enter__(self) -> Self:
        watchers.append(self._record)
        return self

    def __exit__(self, *_: object) -> None:
        watchers.remove(self._record)

    def __repr__(self) -> str:
        lines = [f"{one}" + f" ({count:,} times)" * (count > 1) for one, count in Counter(self).items()]
        return "\n".join(lines) or "no transfers"


def transfers() -> Transfers:
    """Record each copy to, from or between GPUs and each wait for one, in any thread, with the user's line.

    A copy to the host also waits, unless it is `non_blocking`. Calls of CuPy itself are not seen.

    >>> with gm.debug.transfers() as found:
    ...     y = gm.ones(2) * 2
    >>> found
    no transfers
    """
    return Transfers()
