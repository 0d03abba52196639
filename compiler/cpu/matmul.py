"""Generates matrix products, and so convolutions, for any strides.

The result is made in tiles that live in registers. For each term of the sum, a tile loads a few vectors of
B, and multiplies them by one broadcast element of A for each of its rows. So A can be read in place, even
if it is the overlapping windows of an image. The loops round the tiles are, from the outside: blocks of
terms, blocks of rows (whose part of A stays in cache), panels of columns, and the tiles of one panel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gradmaker.compiler.cpu import transpose, vectors
from gradmaker.compiler.cpu.ir import BIT, I64, POINTER, VOID, Builder, Type, Value, Values
from gradmaker.compiler.cpu.maths.avx512 import add_pairs
from gradmaker.compiler.cpu.vectors import Lanes
from gradmaker.compiler.modes import Dims, packed
from gradmaker.compiler.products import PANEL

LINE = 64
PANEL_BYTES = 64 << 10
"""How much of B is used by every row before the next part."""

BLOCK_BYTES = 384 << 10
"""How much of A is used by every panel before the next part."""


class Loop(NamedTuple):
    """A loop, and the stride of each array along it."""

    length: int
    a: int
    b: int
    c: int


class Tile(NamedTuple):
    """Everything that decides the code of one tile."""

    type: Type
    rows: tuple[tuple[int, int], ...]  # where each row is in A and in C
    columns: int
    terms: tuple[Loop, ...]  # the first has length 0 if that is an argument
    in_pairs: bool


def _masks(builder: Builder, type: Type, columns: int) -> list[tuple[int, Value | None]]:
    """Where each vector of a row starts, and its mask."""
    starts = range(0, columns, type.lanes)
    return [(start, Lanes(type.lanes, min(type.lanes, columns - start)).mask(builder)) for start in starts]


def _tile(builder: Builder, a: Value, b: Value, c: Value, adding: Value, depth: Value, tile: Tile) -> None:
    type, rows, columns, terms, in_pairs = tile
    add = add_pairs if in_pairs else lambda x, y, total: x.call("fmuladd", y, total)
    size, masks = type.bits // 8, _masks(builder, type, columns)

    def add_term(indices: Sequence[Value], *totals: Value) -> Values:
        from_a = vectors.moved(a, indices, [loop.a for loop in terms], size)
        from_b = vectors.moved(b, indices, [loop.b for loop in terms], size)
        wide = [builder.load(type, from_b.offset(start, size), mask) for start, mask in masks]
        if terms and abs(terms[-1].a) * size > LINE:  # A is transposed, so the next tiles need the next line
            builder.prefetch(from_a.offset(LINE + LINE // 2))
        results, earlier = [], iter(totals)
        for row, _ in rows:
            factor = vectors.load(type, from_a.offset(row, size), 0, None)
            results += [add(factor, vector, next(earlier)) for vector in wide]
        return results

    zeros = [builder.constant(type, 0)] * (len(rows) * len(masks))
    places = [(c.offset(row + start, size), mask) for _, row in rows for start, mask in masks]
    totals = vectors.nest(builder, [loop.length or depth for loop in terms], add_term, *zeros)
    totals = builder.when(
        adding, lambda: [builder.load(type, *at) + total for at, total in zip(places, totals)], *totals
    )
    for (pointer, mask), total in zip(places, totals):
        builder.store(total, pointer, mask)


def _even_size(length: int, most: int) -> int:
    """A block size of up to `most` that divides `length` if one is near, or else leaves a large rest."""
    near = most * 3 // 5 if length < 4 * most else most * 4 // 5  # a rest costs code, and small blocks speed
    even = (size for size in range(min(most, length), near, -1) if length % size == 0)
    return next(even, math.ceil(length / math.ceil(length / most)))


class _Product:
    def __init__(self, builder: Builder, itemsize: int, loops: list[Loop], in_pairs: bool) -> None:
        self.builder, self.size, self.in_pairs = builder, itemsize, in_pairs
        target = builder.module.target
        self.across = next(loop for loop in loops if loop.c == 1)
        self.type = Type(
            "f", 8 * itemsize, vectors.width_for(self.across.length, target.vector_bytes // itemsize)
        )
        count = math.ceil(self.across.length / self.type.lanes)
        wide = _even_size(count, PANEL if target.registers > 16 else 2)
        self.columns = wide * self.type.lanes
        self.most_rows = min((target.registers - wide - 2) // wide, 16)
        self.rows = [loop for loop in loops if loop.c > 1 and loop.b == 0]
        self.panels = [loop for loop in loops if loop.c > 1 and loop.b != 0 and loop.a == 0]
        self.batches = [loop for loop in loops if loop.c > 1 and loop.b != 0 and loop.a != 0]
        self.panel_count = math.prod(loop.length for loop in self.panels) * math.ceil(count / wide)
        self.terms = [loop for loop in loops if loop.c == 0]

    def _moved(
        self, pointers: Sequence[Value], loops: Sequence[Loop], indices: Sequence[Value]
    ) -> list[Value]:
        return [
            vectors.moved(p, indices, [loop[1 + i] for loop in loops], self.size)
            for i, p in enumerate(pointers)
        ]

    def _split(
        self,
        loops: list[Loop],
        most: int,
        pointers: Sequence[Value],
        body: Callable[[list[Value], list[Loop], Values], None],
    ) -> None:
        """Call `body(pointers, inner loops, outer indices)` on a nest, in blocks of up to `most` points."""
        inner: list[Loop] = []
        outer = list(loops)
        while outer and outer[-1].length <= most:
            inner.insert(0, outer.pop())
            most //= inner[0].length
        cut = outer.pop() if outer else Loop(1, 0, 0, 0)

        def inside(indices: Sequence[Value]) -> None:
            def block(start: Value, length: int) -> None:
                moved = self._moved(pointers, [*outer, cut], [*indices, start])
                body(moved, [cut._replace(length=length)] * (length > 1) + inner, [*indices, start])

            vectors.blocks(self.builder, cut.length, _even_size(cut.length, most), block)

        vectors.nest(self.builder, [loop.length for loop in outer], inside)

    def run(self, pointers: Sequence[Value]) -> None:
        depth = min(PANEL_BYTES // (self.columns * self.size), 512)
        vectors.nest(
            self.builder,
            [loop.length for loop in self.batches],
            lambda indices: self._split(
                self.terms, depth, self._moved(pointers, self.batches, indices), self._terms
            ),
        )

    def _terms(self, pointers: list[Value], terms: list[Loop], done: Values) -> None:
        """Add some terms to the whole result."""
        adding = self.builder.constant(BIT, 0)
        for index in done:
            adding = adding | index.ne(0)
        most = BLOCK_BYTES // (math.prod(loop.length for loop in terms) * self.size)
        if self.panel_count == 1 or math.prod(loop.length for loop in self.rows) <= most:
            self._block(pointers, self.rows, terms, adding)
        else:
            self._split(self.rows, most, pointers, lambda at, rows, _: self._block(at, rows, terms, adding))

    def _block(self, pointers: list[Value], rows: list[Loop], terms: list[Loop], adding: Value) -> None:
        """Add some terms to some rows."""
        is_turned = bool(rows and terms) and rows[-1].a == 1 and abs(terms[-1].a) * self.size > 8 * LINE
        if is_turned and self.panel_count >= 3:  # long strides defeat the caches
            room, strides = self._packed(pointers[0], [(loop.length, loop.a) for loop in (*terms, *rows)])
            loops = [loop._replace(a=stride) for loop, stride in zip((*terms, *rows), strides)]
            pointers, terms, rows = [room, *pointers[1:]], loops[: len(terms)], loops[len(terms) :]

        def panels(indices: Sequence[Value]) -> None:
            def panel(start: Value, columns: int) -> None:
                moved = self._moved(pointers, [*self.panels, self.across], [*indices, start])
                self._panel(moved, rows, terms, columns, adding)

            vectors.blocks(self.builder, self.across.length, self.columns, panel)

        vectors.nest(self.builder, [loop.length for loop in self.panels], panels)

    def _panel(
        self, pointers: list[Value], rows: list[Loop], terms: list[Loop], columns: int, adding: Value
    ) -> None:
        is_spread = any(abs(loop.b) > 2 * self.columns for loop in terms[-1:])
        is_reused = math.prod(loop.length for loop in rows) >= 5 * self.most_rows
        if self.across.b != 1 or (is_spread and is_reused):
            walk = [*((loop.length, loop.b) for loop in terms), (columns, self.across.b)]
            pointers[1], strides = self._packed(pointers[1], walk)
            terms = [loop._replace(b=stride) for loop, stride in zip(terms, strides)]

        def tile(pointers: list[Value], rows: list[Loop], _: Values) -> None:
            points = itertools.product(*(range(loop.length) for loop in rows))
            places = tuple(
                (sum(i * r.a for i, r in zip(p, rows)), sum(i * r.c for i, r in zip(p, rows))) for p in points
            )
            depth = terms[0].length if terms else 0
            open_ended = (*[loop._replace(length=0) for loop in terms[:1]], *terms[1:])
            key = Tile(self.type, places, columns, open_ended, self.in_pairs)
            name = self.builder.module.function(
                key, [POINTER] * 3 + [BIT, I64], partial(_tile, tile=key), "tile"
            )
            self.builder.call(name, VOID, *pointers, adding, self.builder.constant(I64, depth))

        self._split(rows, self.most_rows, pointers, tile)

    def _packed(self, start: Value, walk: Sequence[tuple[int, int]]) -> tuple[Value, Dims]:
        """A copy on the stack of what a walk meets, in its order and with aligned rows; and its strides."""
        builder, (lengths, source) = self.builder, zip(*walk)
        row = math.ceil(lengths[-1] / self.type.lanes)
        row = (row | (row > PANEL)) * self.type.lanes  # an odd number of vectors uses all of a cache's sets
        target = packed((*lengths[:-1], row), range(len(walk)))
        room = builder.stack(math.prod(lengths[:-1]) * row * self.size)

        def copy_row(indices: Sequence[Value]) -> None:
            old, new = (vectors.moved(p, indices, s, self.size) for p, s in ((start, source), (room, target)))

            def copy(at: Value, used: int) -> None:
                mask = Lanes(self.type.lanes, used).mask(builder)
                builder.store(
                    builder.load(self.type, old.offset(at, self.size), mask), new.offset(at, self.size)
                )

            if lengths[-1] > PANEL * self.type.lanes:
                vectors.blocks(builder, lengths[-1], self.type.lanes, copy)
            else:
                for at in range(0, lengths[-1], self.type.lanes):
                    copy(builder.constant(I64, at), min(self.type.lanes, lengths[-1] - at))

        if source[-1] == 1:
            vectors.nest(builder, lengths[:-1], copy_row)
        elif 1 in source:
            transpose.copy(builder, (start, room), lengths, self.size, source, target)
        else:  # a last block of one term
            transpose.copy(builder, (start, room), (1, *lengths), self.size, (1, *source), (0, *target))
        return room, target


def emit(
    builder: Builder,
    table: Value,
    _: Value,
    dims: Dims,
    itemsize: int,
    a: Dims,
    b: Dims,
    c: Dims,
    in_pairs: bool,
) -> None:
    """Write `C = sum(A * B)`, where C has stride 1 along a loop in which A stands still.

    B has stride 1 along that loop too, or else along the last. `in_pairs`, each element of A and of B holds
    two bfloat16 terms.
    """
    _Product(builder, itemsize, list(map(Loop, dims, a, b, c)), in_pairs).run(vectors.arguments(table, 3))
