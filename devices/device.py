"""Where an array lives."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from gradmaker.devices.dtypes import settings


@dataclass(frozen=True, eq=False)
class Device:
    """The CPU, a GPU, or pinned host memory. It compares equal to its name.

    >>> gm.ones(2).device == "cpu"
    True
    """

    type: str
    index: int | None = None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __post_init__(self) -> None:
        vars(self)["_hash"] = hash(str(self))  # now, or a trace would take its first use for a side effect

    def __hash__(self) -> int:
        known: int = vars(self)["_hash"]
        return known

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        if isinstance(other, str):
            other = _parse(other)
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_device, (str(self),)  # so that a copy of CPU is CPU itself

    @property
    def runner(self) -> Device:
        """Where ops on this memory run, and put their results."""
        return CPU if self.type == "pinned" else self


DeviceLike: TypeAlias = Device | str
CPU = Device("cpu")
PINNED = Device("pinned")
settings["device"] = CPU


@cache
def nth_gpu(index: int) -> Device:
    """Always the same object, because every op asks its operands for their devices."""
    return Device("cuda", index)


def _parse(name: str) -> Device | None:
    if gpu := re.fullmatch(r"(?:cuda|gpu)(?::([0-9]+))?", name):
        return nth_gpu(int(gpu[1] or 0))
    return {"cpu": CPU, "pinned": PINNED}.get(name)


def as_device(spec: DeviceLike | None) -> Device:
    """The device that `spec` names, or the default for None. `"cuda"` is `"cuda:0"`.

    >>> gm.device("gpu:1")
    device('cuda:1')
    """
    device = _parse(spec) if isinstance(spec, str) else spec
    if spec is None:
        device = settings["device"]
    if not isinstance(device, Device):
        raise ValueError(f"unknown device {spec!r}; use 'cpu', 'cuda', 'cuda:N' or 'pinned'")
    return device


def set_default_device(device: DeviceLike) -> None:
    """Set where new tensors are made, for the whole process.

    >>> gm.set_default_device("cpu")
    >>> gm.ones(2).device
    device('cpu')
    """
    settings["device"] = as_device(device)
