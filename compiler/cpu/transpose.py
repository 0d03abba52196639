"""Generates transposing copies, a square of vectors at a time."""

from __future__ import annotations

from collections.abc import Sequence

from gradmaker.compiler.cpu import vectors
from gradmaker.compiler.cpu.ir import I64, POINTER, VOID, Builder, Type, Value
from gradmaker.compiler.cpu.vectors import Lanes
from gradmaker.compiler.modes import Dims

RUN = 128
"""How many elements in a row are written before the next rows."""


def _transposed(rows: list[Value]) -> list[Value]:
    """A square transposed by exchanging ever larger blocks between pairs of rows."""
    size = len(rows)
    for block in (1 << bit for bit in range(size.bit_length() - 1)):
        low = [lane + size - block if lane & block else lane for lane in range(size)]
        high = [lane + size if lane & block else lane + block for lane in range(size)]
        rows = [
            rows[i - block].shuffle(high, rows[i]) if i & block else rows[i].shuffle(low, rows[i + block])
            for i in range(size)
        ]
    return rows


def _tile(builder: Builder, type: Type, rows: int, columns: int) -> str:
    """The function that transposes one tile. Its strides are arguments, so that all kernels share it."""

    def body(builder: Builder, source: Value, row_bytes: Value, target: Value, column_bytes: Value) -> None:
        mask, loaded = Lanes(type.lanes, columns).mask(builder), []
        for _ in range(rows):
            loaded.append(builder.load(type, source, mask))
            source = source.offset(row_bytes)
        for column in _transposed(loaded + [builder.constant(type, 0)] * (type.lanes - rows))[:columns]:
            builder.store(column, target, Lanes(type.lanes, rows).mask(builder))
            target = target.offset(column_bytes)

    return builder.module.function(("tile", type, rows, columns), [POINTER, I64, POINTER, I64], body, "tile")


def copy(
    builder: Builder, pointers: Sequence[Value], dims: Dims, itemsize: int, source: Dims, target: Dims
) -> None:
    """Write a copy whose source is contiguous along one loop, and whose target is along the last."""
    across, down = source.index(1), len(dims) - 1
    size = vectors.width_for(
        min(dims[across], dims[down]), builder.module.target.vector_bytes // max(itemsize, 4)
    )
    size = max(size, 2)
    jumps = [builder.constant(I64, stride * itemsize) for stride in (source[down], target[across])]
    # Short writes are slower than short reads, so the innermost loop is the one that continues the target.
    others = [loop for loop in range(down) if loop != across]
    run = next((loop for loop in others if dims[down] < RUN and target[loop] == dims[down]), down)
    outer = [loop for loop in others if loop != run]

    def moved(pointers: Sequence[Value], loops: Sequence[int], indices: Sequence[Value]) -> list[Value]:
        walks = zip(pointers, (source, target))
        return [
            vectors.moved(p, indices, [strides[loop] for loop in loops], itemsize) for p, strides in walks
        ]

    def tiles(pointers: Sequence[Value], rows: int, columns: int) -> None:
        def tile(row: Value, count: int) -> None:
            start, end = moved(pointers, [down], [row])
            name = _tile(builder, Type("f" if itemsize > 2 else "u", 8 * itemsize, size), count, columns)
            builder.call(name, VOID, start, jumps[0], end, jumps[1])

        vectors.blocks(builder, rows, size, tile)

    def plane(indices: Sequence[Value]) -> None:
        def band(start: Value, length: int) -> None:
            def strip(column: Value, columns: int) -> None:
                at = moved(pointers, [*outer, run, across], [*indices, start, column])
                if run == down:
                    tiles(at, length, columns)
                else:
                    builder.loop(length, lambda i: tiles(moved(at, [run], [i]), dims[down], columns))

            vectors.blocks(builder, dims[across], size, strip)

        vectors.blocks(builder, dims[run], RUN if run == down else 2 * RUN // dims[down], band)

    vectors.nest(builder, [dims[loop] for loop in outer], plane)


def emit(
    builder: Builder, table: Value, _: Value, dims: Dims, itemsize: int, source: Dims, target: Dims
) -> None:
    """`copy` as a kernel."""
    copy(builder, vectors.arguments(table, 2), dims, itemsize, source, target)
