"""Generates the kernels of elementwise ops and of transposes."""

from __future__ import annotations

import math
from collections.abc import Collection

from gradmaker.compiler.body import Body
from gradmaker.compiler.cuda.points import THREADS, Code, Evaluator, Point
from gradmaker.compiler.cuda.source import Type, Value
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.scalar import stored_as

LARGE, SHORT, UNROLL = 1 << 20, 40, 4
"""One read in flight for each thread leaves memory idle. In a large, short kernel a thread takes several."""

TILE = 32


def elementwise(body: Body, dims: Dims, guarded: Collection[int]) -> Code:
    """Neighbouring threads take neighbouring steps. Each makes all its reads before its first write."""
    kernel, size = Evaluator(body, dims, guarded), math.prod(dims)
    each = UNROLL if size >= LARGE and len(body.steps) <= SHORT else 1
    first = kernel.index("block") * (each * THREADS) + kernel.index("threadIdx.x")
    stored = [i for i, step in enumerate(body.steps) if step.target >= 0]
    points: list[tuple[Point, dict[int, Value], str]] = []
    with kernel.builder.block(f"if ({first} < {size})"):
        for position in (first + i * THREADS for i in range(each)):
            is_inside = position < size  # if not, the thread reads its first element again
            at = kernel.unravel(is_inside.select(position, first), range(len(dims)))
            points.append((at, {}, str(is_inside)))
            kernel.prepare(stored, *points[-1][:2])
        for point in points:
            kernel.store(stored, *point)
    return kernel.code(math.ceil(size / (each * THREADS)))


def transpose(body: Body, dims: Dims, guarded: Collection[int]) -> Code:
    """A copy through tiles in shared memory, so that both its reads and its writes are contiguous."""
    read, written = body.strides[0].index(1), len(dims) - 1
    if min(dims[read], dims[written]) < TILE // 2:
        return elementwise(body, dims, guarded)
    tiles = tuple(math.ceil(n / TILE) if loop in (read, written) else n for loop, n in enumerate(dims))
    kernel, dtype = Evaluator(body, dims, guarded), body.steps[-1].dtype
    builder, source, target = kernel.builder, kernel.pointer(0, dtype), kernel.pointer(1, dtype)
    # With one more column, a warp that walks down the tile meets every bank once.
    builder.line(f"const auto tile = ({Type(*stored_as(dtype))}(*)[{TILE + 1}])shared;")
    corner = kernel.unravel(kernel.index("block"), range(len(dims)), tiles)
    x, first = kernel.index(f"threadIdx.x % {TILE}"), kernel.index(f"threadIdx.x / {TILE}")

    def element(argument: int, along_read: Value, along_written: Value) -> tuple[Value, str]:
        at = corner | {
            read: corner[read] * TILE + along_read,
            written: corner[written] * TILE + along_written,
        }
        return kernel.offset(argument, at), f"{at[read]} < {dims[read]} && {at[written]} < {dims[written]}"

    with builder.loop(kernel.index_type, first, TILE, THREADS // TILE) as y:
        offset, is_inside = element(0, x, y)
        builder.line(f"if ({is_inside}) tile[{y}][{x}] = {source}[{offset}];")
    builder.line("__syncthreads();")
    with builder.loop(kernel.index_type, first, TILE, THREADS // TILE) as y:
        offset, is_inside = element(1, y, x)
        kernel.write(1, f"{target}[{offset}] = tile[{x}][{y}];", is_inside)
    return kernel.code(math.prod(tiles), TILE * (TILE + 1) * dtype.itemsize // 8)
