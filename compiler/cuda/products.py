"""Lowers a contraction to a call of cuBLAS, copying any operand that is not a plain strided matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gradmaker.compiler.modes import Dims, coalesce, packed, strides_in
from gradmaker.compiler.tasks import Buffer, View
from gradmaker.devices import DType

if TYPE_CHECKING:
    from gradmaker.compiler.cuda.lowering import GpuLowering

SMALL = 1 << 16
"""A product of up to this many multiplications is left to fuse with its neighbours."""

THIN = 2
"""So is one with up to this many rows, columns or terms."""

_LARGEST = 2**31 - 1  # cuBLAS takes lengths as ints


class Matrix(NamedTuple):
    """An operand of cuBLAS, whose matrices are stored column after column."""

    is_transposed: bool
    leading: int  # the distance between the starts of stored columns
    batch_stride: int


class Product(NamedTuple):
    """`batches` products of an `m` by `k` matrix `a` and a `k` by `n` matrix `b`, stored without gaps."""

    batches: int
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix


Loops = Sequence[int]


def _matrix(dims: Dims, strides: Dims, batch: Loops, rows: Loops, columns: Loops) -> Matrix | None:
    """How cuBLAS can read a walk, if it can."""
    walks = [coalesce((dims[loop], strides[loop]) for loop in loops) for loops in (batch, rows, columns)]
    if any(len(walk) > 1 for walk in walks):
        return None
    (_, apart), (height, down), (width, across) = (walk[0] if walk else (1, 0) for walk in walks)
    if apart >= 0 and down == 1 and height <= across <= _LARGEST:
        return Matrix(False, across, apart)
    return Matrix(True, down, apart) if apart >= 0 and across == 1 and width <= down <= _LARGEST else None


def _operand(
    graph: GpuLowering, view: View, dims: Dims, batch: Loops, rows: Loops, columns: Loops
) -> tuple[View, Matrix]:
    """The view as a matrix in the workspace. A graph cannot point cuBLAS at the caller's arrays."""
    strides, buffer = strides_in(view.modes, dims), view.buffer
    matrix = _matrix(dims, strides, batch, rows, columns) if buffer.kind == "memory" else None
    if matrix and buffer.slot is None:
        return view, matrix
    nearest = min((*rows, *columns), key=lambda loop: abs(strides[loop]) or math.inf)
    order = [*batch, *columns, *rows] if nearest in rows else [*batch, *rows, *columns]
    if matrix and buffer.size <= 64 * math.prod([dims[loop] for loop in order]):
        return view._replace(buffer=graph.staged(buffer.whole).buffer), matrix  # for all its slices
    copied, strides = graph.staged(view.over(dims, strides, order)), packed(dims, order)
    matrix = _matrix(dims, strides, batch, rows, columns)
    assert matrix is not None
    return copied.over(dims, strides), matrix


def contract(graph: GpuLowering, views: list[View], shape: Dims, rank: int, dtype: DType) -> View:
    """The sum of the product of two views of `shape`, over all its axes after the first `rank`."""
    result = coalesce([(math.prod(shape[:rank]), 1), (math.prod(shape[rank:]), 0)])
    views, dims = graph.in_common_loops(views, [result])
    kept = [loop for loop, stride in enumerate(strides_in(result, dims)) if stride]
    a, b = (strides_in(view.modes, dims) for view in views)
    if kept and not a[kept[-1]]:  # the result is contiguous along the rows of `a`
        views, a, b = views[::-1], b, a

    def in_order(loops: list[int], strides: Dims) -> list[int]:
        return sorted(loops, key=lambda loop: -abs(strides[loop]))

    larger = a if views[0].buffer.size >= views[1].buffer.size else b
    batch = in_order([loop for loop in kept if a[loop] and b[loop]], larger)
    rows = in_order([loop for loop in kept if a[loop] and not b[loop]], a)
    columns = in_order([loop for loop in kept if b[loop] and not a[loop]], b)
    summed = in_order([loop for loop in range(len(dims)) if loop not in kept], larger)
    batches, m, n, k = (math.prod([dims[loop] for loop in loops]) for loops in (batch, rows, columns, summed))
    if (
        dtype.kind != "f"
        or batches * m * n * k <= SMALL
        or min(m, n, k) <= THIN
        or max(batches, m, n, k) > _LARGEST
    ):
        views = [x if x.buffer.dtype == dtype else graph.map("cast", [x], dtype) for x in views]
        terms = graph.map("multiply", views, dtype)
        graph.tasks[-1].stays_with_reader = True
        return graph.reduce("add", terms, shape, range(rank, len(shape)))
    left, first = _operand(graph, views[0], dims, batch, rows, summed)
    right, second = _operand(graph, views[1], dims, batch, summed, columns)
    out, layout = Buffer(dtype, batches * m * n).whole, packed(dims, [*batch, *columns, *rows])
    graph.add(
        "contract", "add", [left, right], [out.over(dims, layout)], Product(batches, m, n, k, first, second)
    )
    return out.over(dims, layout, kept)
