"""Generates transposing copies, a square of vectors at a time."""

from __future__ import annotations

from collections.abc import Sequence

from gradmaker.compiler.cpu import vectors
from gradmaker.compiler.cpu.ir import I64, POINTER, VOID, Builder, Type, Value
from gradmaker.compiler.cpu.vectors import Lanes
from gradmaker.compiler.modes import Dims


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


def emit(
    builder: Builder, table: Value, _: Value, dims: Dims, itemsize: int, source: Dims, target: Dims
) -> None:
    """Write a copy whose source is contiguous along one loop, and whose target is along the last."""
    pointers, across, down = vectors.arguments(table, 2), source.index(1), len(dims) - 1
    size = vectors.width_for(min(dims[across], dims[down]), builder.module.target.vector_bytes // itemsize)
    size = max(size, 2)
    others = [loop for loop in range(down) if loop != across]
    jumps = [builder.constant(I64, stride * itemsize) for stride in (source[down], target[across])]

    def tile(indices: Sequence[Value], rows: int, columns: int) -> None:
        start, end = (
            vectors.moved(pointer, indices, [strides[loop] for loop in (*others, down, across)], itemsize)
            for pointer, strides in zip(pointers, (source, target))
        )
        builder.call(
            _tile(builder, Type("f", 8 * itemsize, size), rows, columns), VOID, start, jumps[0], end, jumps[1]
        )

    def plane(indices: Sequence[Value]) -> None:
        def band(row: Value, rows: int) -> None:
            vectors.blocks(
                builder, dims[across], size, lambda column, n: tile((*indices, row, column), rows, n)
            )

        vectors.blocks(builder, dims[down], size, band)

    vectors.nest(builder, [dims[loop] for loop in others], plane)
