"""Generates the kernels of elementwise ops and of transposes."""

from __future__ import annotations

import math
from collections.abc import Collection

from gradmaker.compiler.body import Body
from gradmaker.compiler.cuda.points import THREADS, Code, Evaluator
from gradmaker.compiler.cuda.source import Type, Value
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.scalar import stored_as

MOST_BLOCKS = 1 << 14
"""Beyond this many blocks, each thread of an elementwise kernel takes several elements."""

TILE = 32


def elementwise(body: Body, dims: Dims, guarded: Collection[int]) -> Code:
    """A grid-stride loop, in which neighbouring threads take neighbouring steps."""
    kernel, size = Evaluator(body, dims, guarded), math.prod(dims)
    blocks, type = min(math.ceil(size / THREADS), MOST_BLOCKS), kernel.index_type
    first = f"({type})blockIdx.x * {THREADS} + ({type})threadIdx.x"
    with kernel.builder.loop(type, first, size, blocks * THREADS) as position:
        stored = [i for i, step in enumerate(body.steps) if step.target >= 0]
        kernel.store(stored, kernel.unravel(position, range(len(dims))), {})
    return kernel.code(blocks)


def transpose(body: Body, dims: Dims, guarded: Collection[int]) -> Code:
    """A copy through tiles in shared memory, so that both its reads and its writes are contiguous."""
    read, written = body.strides[0].index(1), len(dims) - 1
    if min(dims[read], dims[written]) < TILE // 2:
        return elementwise(body, dims, guarded)
    tiles = tuple(math.ceil(n / TILE) if loop in (read, written) else n for loop, n in enumerate(dims))
    kernel, dtype = Evaluator(body, dims, guarded), body.steps[-1].dtype
    builder, source, target = kernel.builder, kernel.pointer(0, dtype), kernel.pointer(1, dtype)
    # With one more column, a warp that walks down the tile meets every bank once.
    builder.line(f"__shared__ {Type(*stored_as(dtype))} tile[{TILE}][{TILE + 1}];")
    corner = kernel.unravel(kernel.index("blockIdx.x"), range(len(dims)), tiles)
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
    return kernel.code(math.prod(tiles))
