"""`profile`: time and memory by op, grad maker and compiled kernel."""

from __future__ import annotations

import json
import math
import os
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple, Self

import numpy as np

from gradmaker.autograd import Op
from gradmaker.autograd.mode import timed_by
from gradmaker.autograd.node import Node
from gradmaker.devices.backends import synchronize, uses_gpus

MOST_EVENTS = 1_000_000
"""How many events a Chrome trace holds. Later ones still count in the table."""

SHOWN_ROWS = 20


class Row(NamedTuple):
    """The totals of one op, grad maker or kernel. `kind` is "op", "maker" or "kernel"."""

    name: str
    kind: str
    calls: int
    seconds: float  # summed over threads
    bytes: int  # of the results
    peak: int  # the most that one call had allocated at once, if that was measured
    flops: int  # of a kernel: two for each term of a matrix product, and one for any other op


def _new_bytes(result: Any, operands: Sequence[Any]) -> int:
    """The size of an op's results, apart from views of its operands."""
    hosted = [x for x in operands if type(x) is np.ndarray]
    results = result if type(result) is tuple else (result,)
    return sum(y.nbytes for y in results if not any(np.may_share_memory(x, y) for x in hosted))


def _gradient_bytes(node: Node) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in node.inputs if x is not None and x.dtype)


def _size(count: float) -> str:
    power = min(int(math.log(max(count, 1), 1000)), 3)
    return f"{count / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB')[power]}"


class Profile:
    """What `profile` gives. It fills inside its `with` block, and prints as a table."""

    def __init__(self, peaks: bool) -> None:
        self.seconds = 0.0  # of the whole block
        self._peaks, self._timed = peaks, 0  # the nanoseconds of what has a row, and of noting it
        self._totals: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0] * 5)
        self._events: list[tuple[str, str, int, int, int, int]] = []

    def __enter__(self) -> Self:
        self._stops_tracing = self._peaks and not tracemalloc.is_tracing()
        if self._stops_tracing:
            tracemalloc.start()
        self._mode, self._start = timed_by(self._time), time_ns()
        self._mode.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._mode.__exit__()
        self.seconds += (time_ns() - self._start) / 1e9
        del self._mode
        if self._stops_tracing:
            tracemalloc.stop()

    def _time(self, what: Any, function: Callable[..., Any], *args: Any) -> Any:
        """The `Timer`. What this work calls in turn is a part of it."""
        if self._peaks:
            tracemalloc.reset_peak()
        with timed_by(None):
            held, start = tracemalloc.get_traced_memory()[0], time_ns()
            result = function(*args)
            if uses_gpus():
                synchronize()
            end, peak = time_ns(), self._peaks * (tracemalloc.get_traced_memory()[1] - held)
        if isinstance(what, Op):
            self._note(what.name, "op", 0, start, end, 1, _new_bytes(result, args[0]), peak)
        elif isinstance(what, Node):
            self._note(f"grad of {what.name}", "maker", 0, start, end, 1, _gradient_bytes(what), peak)
        elif runs := args[-1]:
            for (name, share, size, flops), thread, began, ended in runs:
                self._note(name, "kernel", thread, began, ended, share, size * share, 0, flops * share)
            busy = sum(run.end - run.start for run in runs if run.thread == 0)
            self._timed -= max(run.end for run in runs) - min(run.start for run in runs) - busy  # it waited
        else:
            self._note("compiled step", "kernel", 0, start, end, 1, 0, peak)
        self._timed += time_ns() - start
        return result

    def _note(
        self,
        name: str,
        kind: str,
        thread: int,
        start: int,
        end: int,
        calls: float,
        size: float,
        peak: int,
        flops: float = 0,
    ) -> None:
        old = self._totals[name, kind]
        old[:] = old[0] + calls, old[1] + end - start, old[2] + size, max(old[3], peak), old[4] + flops
        if len(self._events) < MOST_EVENTS:
            self._events.append((name, kind, thread, start, end, round(size)))

    @property
    def rows(self) -> list[Row]:
        """The totals, with the longest time first."""
        rows = [
            Row(name, kind, round(calls), time / 1e9, round(size), round(peak), round(flops))
            for (name, kind), (calls, time, size, peak, flops) in self._totals.items()
        ]
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self, most: int | None = SHOWN_ROWS) -> str:
        """The `most` rows that took longest, or all of them, and what the rest of the time went to."""
        rows = self.rows
        if rest := rows[len(rows) if most is None else most :]:
            _, _, calls, seconds, size, peaks, _ = zip(*rest)
            others = Row(f"({len(rest)} more)", "", sum(calls), sum(seconds), sum(size), max(peaks), 0)
            rows[-len(rest) :] = [others]
        rows.append(
            Row("(Python, compiling, waiting)", "", 0, max(self.seconds - self._timed / 1e9, 0), 0, 0, 0)
        )
        total = sum(row.seconds for row in rows) or 1
        columns = {
            "calls": [f"{row.calls:,}" if row.calls else "" for row in rows],
            "ms": [f"{row.seconds * 1e3:,.3f}" for row in rows],
            "share": [f"{row.seconds / total:.1%}" for row in rows],
            "results": [_size(row.bytes) if row.calls else "" for row in rows],
            "peak": [_size(row.peak) if row.peak else "" for row in rows],
            "GFLOP/s": [
                f"{row.flops / row.seconds / 1e9:.0f}" if row.flops * row.seconds else "" for row in rows
            ],
        }
        width = max(len(row.name) for row in rows)
        lines = [name.ljust(width) for name in ("", *(row.name for row in rows))]
        for title, cells in columns.items():
            if any(cells):
                width = 2 + max(map(len, (title, *cells)))
                lines = [line + cell.rjust(width) for line, cell in zip(lines, (title, *cells))]
        return "\n".join(map(str.rstrip, lines))

    def __repr__(self) -> str:
        return self.table()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which Perfetto and chrome://tracing open. Each worker has a track."""
        first = min((start for _, _, _, start, _, _ in self._events), default=0)
        events = [
            {"name": name, "cat": kind, "ph": "X", "pid": 0, "tid": thread, "args": {"bytes": size}}
            | {"ts": (start - first) / 1e3, "dur": (end - start) / 1e3}
            for name, kind, thread, start, end, size in self._events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def profile(*, peaks: bool = False) -> Profile:
    """Time each op, grad maker and compiled kernel that this thread runs in a `with` block.

    Print the result for a table, read its `rows`, or `save` it as a Chrome trace. The same kernels run as
    without it. With `peaks`, it also finds the most host memory that a call takes, which slows Python down.

    >>> x = gm.ones(1000, requires_grad=True)
    >>> with gm.debug.profile() as found:
    ...     gm.sin(x).sum().backward()
    >>> [(row.calls, row.bytes) for row in found.rows if row.name == "grad of sin"]
    [(1, 4000)]
    """
    return Profile(peaks)
