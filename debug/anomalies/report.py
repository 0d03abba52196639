"""`AnomalyError`: what `detect_anomaly` found, as facts and in words."""

from __future__ import annotations

import linecache
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Phase = Literal["forward", "backward", "tangent"]
Source = Literal["op", "constant", "input"]


class Site(NamedTuple):
    """A line of the user's, and the function of ours that it called, if that is more than an op."""

    file: str
    line: int
    function: str | None
    module: str

    @property
    def text(self) -> str:
        """The source of the line, or nothing if its file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f'  File "{self.file}", line {self.line}' + (f"\n    {self.text}" if self.text else "")


@dataclass(frozen=True)
class Event:
    """One element of what an op or its maker gave."""

    op: str
    phase: Phase
    site: Site | None  # None if the op was recorded outside the block
    index: tuple[int, ...]
    value: Any
    inputs: dict[str, Any]
    working: str = ""  # in a maker: the call that gave the element

    @property
    def subject(self) -> str:
        """The op, as the subject of a sentence."""
        function = self.site and self.site.function
        name = self.op if function in (None, self.op) else f"{self.op} (inside {function})"
        prefixes = {"forward": "", "backward": "the grad maker of ", "tangent": "forward mode of "}
        return prefixes[self.phase] + name

    @property
    def place(self) -> str:
        """The user's line, as a traceback shows it."""
        return str(
            self.site or "  It was recorded outside the block. Run the forward pass inside to see the line"
        )


class Finding(NamedTuple):
    """Where a NaN or an infinity began."""

    first: Event
    source: Source
    given: str = ""  # for a constant or an input: its value, and which operand held it
    turned: Event | None = None  # where an infinity became NaN
    was_meant: bool = False  # whether that infinity was deliberate until then


class AnomalyError(FloatingPointError):
    """A NaN or an infinity that matters, from `detect_anomaly`.

    | Attribute | Holds |
    | --- | --- |
    | `op`, `phase` | the op's name, and "forward", "backward" (its grad maker) or "tangent" (forward mode) |
    | `file`, `line`, `text` | the line that called the op; None if that ran outside the block |
    | `index`, `value` | the element that it gave |
    | `inputs` | by name: the numbers at that index or, unless the op is elementwise, NumPy arrays |
    | `source` | "op" if the op made it, and "constant" or "input" if the op was given it |
    | `reached` | what the value went on to spoil |

    >>> issubclass(gm.debug.AnomalyError, FloatingPointError)
    True
    """

    op: str
    phase: Phase
    file: str | None
    line: int | None
    text: str | None
    index: tuple[int, ...]
    value: Any
    inputs: dict[str, Any]
    source: Source
    reached: str


def _shown(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return f"{value:.6g}" if isinstance(value, float | complex) else str(value)
    if value.size <= 8:
        return " ".join(np.array2string(value, precision=4, separator=", ").split())
    finite = value[np.isfinite(value)]
    sizes = f", from {finite.min():.4g} to {finite.max():.4g}" if finite.size else ""
    others = f", {value.size - finite.size} not finite" if finite.size < value.size else ""
    return f"<shape {value.shape}{sizes}{others}>"


def call_text(name: str, inputs: dict[str, Any]) -> str:
    """A call, with these values as its arguments."""
    return f"{name}({', '.join(map(_shown, inputs.values()))})"


def _gave(event: Event, verb: str) -> str:
    index = f" at index {event.index}" if event.index else ""
    inputs = ", ".join(f"{name} = {_shown(value)}" for name, value in event.inputs.items())
    words = f"{event.subject} {verb} {_shown(event.value)}{index}" + (f", from {inputs}" if inputs else "")
    return words + (f", in {event.working}" if event.working else "") + f"\n{event.place}"


def _beginning(finding: Finding) -> str:
    first = finding.first
    if finding.source == "op":
        return _gave(first, "made")
    if finding.source == "constant":
        return f"{finding.given} is a constant of {first.subject}\n{first.place}"
    return (
        f"{finding.given} of {first.subject}, and no op in the block made it. It was used at\n{first.place}"
    )


def error_for(finding: Finding, reached: str) -> AnomalyError:
    """The error for a value that began as `finding` says, and has `reached` something."""
    blamed, source, parts = finding.first, finding.source, [_beginning(finding)]
    if finding.turned is not None and finding.was_meant:
        blamed, source = finding.turned, "op"
        parts = [_gave(blamed, "made"), f"Before that, {parts[0]}"]
    elif finding.turned is not None:
        parts.append(f"From that, {_gave(finding.turned, 'made')}")
    error = AnomalyError("\n".join([*parts, f"It reached {reached}."]))
    error.op, error.phase, site = blamed.op, blamed.phase, blamed.site
    error.index, error.value, error.inputs = blamed.index, blamed.value, blamed.inputs
    error.file, error.line, error.text = (site.file, site.line, site.text) if site else (None, None, None)
    error.source, error.reached = source, reached
    return error
