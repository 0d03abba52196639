"""Joins small kernels that do not depend on each other into one launch, each with blocks of its own.

A launch takes microseconds even in a graph, and an optimizer alone has two kernels for every parameter.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from gradmaker.compiler.cuda.points import Code
from gradmaker.compiler.tasks import View

T = TypeVar("T")

SMALL_BLOCKS = 1024
"""About as many blocks as a large GPU runs at once. A kernel with more gains nothing from company."""

SHORT_LINES = 200
"""A longer kernel stays alone, because its code would be compiled again for each new company."""

MOST_PLACES = 500
"""The arguments of a launch may take 4,096 bytes."""

REACH = 16
"""How many launches earlier a kernel may run, which bounds how much longer its results take up memory."""


class Piece(NamedTuple):
    """A kernel and its arguments."""

    code: Code
    views: list[View]

    @property
    def is_small(self) -> bool:
        """Whether it may share a launch."""
        return self.code.blocks <= SMALL_BLOCKS and len(self.code.lines) <= SHORT_LINES


class Joined:
    """The kernels of one launch. Those with the same code share it."""

    def __init__(self, first: Piece) -> None:
        self._arguments = {first.code: [first.views]}
        self._room = MOST_PLACES - len(first.views) if first.is_small else 0

    def take(self, piece: Piece) -> bool:
        """Add a kernel if it fits."""
        if not piece.is_small or len(piece.views) > self._room:
            return False
        self._arguments.setdefault(piece.code, []).append(piece.views)
        self._room -= len(piece.views)
        return True

    @property
    def views(self) -> list[View]:
        """The arguments of all the kernels."""
        return [view for calls in self._arguments.values() for views in calls for view in views]

    @property
    def blocks(self) -> int:
        """The size of the grid."""
        return sum(code.blocks * len(calls) for code, calls in self._arguments.items())

    @property
    def text(self) -> str:
        """The parameters and the body. All the threads of a block take one branch, so barriers are safe."""
        shared = max(code.shared for code in self._arguments)
        lines, first_block, first_place = [f"__shared__ u64 shared[{shared}];"] * bool(shared), 0, 0
        for code, calls in self._arguments.items():
            rest, width = f"(blockIdx.x - {first_block}u)", len(calls[0])
            call, block = (f"{rest} / {code.blocks}u", f"{rest} % {code.blocks}u") if calls[1:] else (0, rest)
            first_block += code.blocks * len(calls)
            lines += [
                f"if (blockIdx.x < {first_block}u) {{",
                f"  const u32 block = {block}, first = {first_place} + {call} * {width};",
                *(f"  const i64 a{i} = places.word[first + {i}];" for i in range(width)),
                *code.lines,
                "  return;",
                "}",
            ]
            first_place += width * len(calls)
        head = f"(char* workspace, i32* failed, UNCOPIED Words<{first_place}> places) {{"
        return "\n".join([head, *(f"  {line}" for line in lines), "}"])


def place(order: list[Joined | T], work: Piece | T, after: int) -> int:
    """Put `work` into `order` beyond the position `after`, and say where."""
    if isinstance(work, Piece):
        for position in range(max(after + 1, len(order) - REACH), len(order)):
            if isinstance(launch := order[position], Joined) and launch.take(work):
                return position
    order.append(Joined(work) if isinstance(work, Piece) else work)
    return len(order) - 1
