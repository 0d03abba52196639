"""The compiler's low level: tasks that walk through buffers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradmaker.compiler.modes import Dims, Modes, coalesce, count
from gradmaker.devices import DType


@dataclass(eq=False)
class Buffer:
    """Elements in a row: in "memory", or a "constant" of `value`, or an "iota", which holds its index."""

    dtype: DType
    size: int
    kind: str = "memory"
    value: Any = None
    slot: int | None = None  # which of the caller's arrays it is, counting inputs and then outputs
    writers: list[Task] = field(default_factory=list, repr=False)
    readers: list[Task] = field(default_factory=list, repr=False)

    @property
    def whole(self) -> View:
        """Every element, in order."""
        return View(self, coalesce([(self.size, 1)]))


class View(NamedTuple):
    """A walk through a buffer. All movement ops end up as these."""

    buffer: Buffer
    modes: Modes
    offset: int = 0

    @property
    def distinct(self) -> int:
        """How many different elements it meets, at most."""
        return min(math.prod([length for length, stride in self.modes if stride]), self.buffer.size)

    def along(self, modes: Iterable[tuple[int, int]]) -> View:
        """Another walk from the same start."""
        return View(self.buffer, coalesce(modes), self.offset)

    def over(self, dims: Dims, strides: Sequence[int], order: Iterable[int] | None = None) -> View:
        """The walk with these strides, with the loops taken in `order`."""
        return self.along(zip(dims, strides) if order is None else [(dims[i], strides[i]) for i in order])


@dataclass(eq=False)
class Task:
    """One op, done at each step of its views, which all take the same number of steps.

    | kind | at each step |
    |---|---|
    | map | `output = op(*inputs)` |
    | reduce | `output = op(output, input)`, where the output stands still along the reduced loops |
    | contract | `output += inputs[0] * inputs[1]`, likewise; `attrs` says whether they are bfloat16 pairs |
    | transpose | a copy between walks that are contiguous along different loops |
    | scatter | `output[inputs[1]] += inputs[0]` |
    | lapack | a factorisation, in place, of the matrix that starts at the output |
    | library | not steps, but one call of the op's NumPy kernel on whole arrays |

    The maps "gather" and "rotate" read their first input at a distance that the second gives.
    """

    kind: str
    op: str
    inputs: list[View]
    outputs: list[View]
    index: int
    attrs: Any = None
    after: Sequence[Task] = ()  # earlier writers of the same elements
    per_row: bool = False  # done once for each result of its kernel's reductions, not at each step
    stays_with_reader: bool = False  # too large to store, so it joins no kernel but its reader's
    is_whole: bool = False  # a reduction that one thread does from start to end, in registers

    @property
    def output(self) -> View:
        """The only output."""
        return self.outputs[0]

    @property
    def size(self) -> int:
        """The number of steps."""
        return count(self.output.modes)

    @property
    def table(self) -> View | None:
        """The input that is read at a distance, and so has to be in memory."""
        return self.inputs[0] if self.op in ("gather", "rotate") and self.kind == "map" else None

    @property
    def may_fail(self) -> bool:
        """Whether it can raise an error."""
        return self.kind == "library" or self.op == "check_index"

    def needs(self) -> list[Task]:
        """The tasks that must be done first."""
        own = self.output.buffer
        return [w for view in self.inputs if view.buffer is not own for w in view.buffer.writers] + list(
            self.after
        )
