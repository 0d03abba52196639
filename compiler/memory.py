"""Buffer planning: buffers whose lives do not overlap share memory."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")
ALIGNMENT = 64


def plan(lives: Mapping[T, tuple[int, int, int]]) -> tuple[dict[T, int], int]:
    """An offset for each thing, given its `(first use, last use, bytes)`, and the bytes needed in all."""
    events = sorted(
        [
            (life[ends], ends, -life[2], i, thing)
            for i, (thing, life) in enumerate(lives.items())
            for ends in (0, 1)
        ],
        key=lambda event: event[:4],
    )
    offsets: dict[T, int] = {}
    gaps: list[tuple[int, int]] = []  # free (start, end), in order, none touching another
    top = 0
    for _, ends, negated, _, thing in events:
        # An odd number of cache lines, so that equal arrays do not all compete for the same cache sets.
        size = (-(negated // ALIGNMENT) | 1) * ALIGNMENT
        if ends:
            start, end = offsets[thing], offsets[thing] + size
            at = bisect.bisect(gaps, (start, end))
            if at < len(gaps) and gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == start:
                at -= 1
                start = gaps.pop(at)[0]
            gaps.insert(at, (start, end))
            continue
        fits = (i for i, (start, end) in enumerate(gaps) if end - start >= size or end == top)
        at = next(fits, len(gaps))
        start, end = gaps.pop(at) if at < len(gaps) else (top, top)
        offsets[thing], top = start, max(top, start + size)
        if start + size < end:
            gaps.insert(at, (start + size, end))
    return offsets, top
