"""Lowers a contraction: chooses the loop that fills vectors, and copies an operand if that loop needs it."""

from __future__ import annotations

import math
from typing import NamedTuple

from gradmaker.autograd.program import Instruction
from gradmaker.compiler.graph import Graph
from gradmaker.compiler.modes import Dims, coalesce, packed, strides_in
from gradmaker.compiler.tasks import Buffer, View
from gradmaker.devices.dtypes import compute_dtype
from gradmaker.ops.contraction import labels_of

PANEL = 4
"""How many vectors wide a tile of the result is, at most."""

TRANSPOSE_COST = 6
"""The cost of transposing one vector, in multiplications of one vector."""

WIDE_BYTES = 256 << 10

FEWEST_FOR_PAIRS = 32
"""With fewer rows, columns or terms, making the pairs takes longer than is saved."""


def is_wide(a: View, b: View, c: View) -> bool:
    """Whether most of a product's data is in B, as with a large layer and a small batch.

    Threads then share out the columns, so that each reads only its part of B, and packs it as it goes.
    """
    return b.distinct * b.buffer.dtype.itemsize > WIDE_BYTES and b.distinct > a.distinct + c.distinct


def gains_by_pairs(step: Instruction) -> bool:
    """Whether a product of bfloat16 factors should take its terms two at a time, as some processors can."""
    if step.name != "contract":
        return step.name != "windows"  # which overlap, and would be copied out in full
    x, y, out = labels_of(step.attrs["spec"])
    lengths = dict(zip(x + y, step.inputs[0].shape + step.inputs[1].shape))
    terms, *sides = (math.prod(n for a, n in lengths.items() if a not in part) for part in (out, x, y))
    return terms % 2 == 0 and min(terms, *sides) >= FEWEST_FOR_PAIRS


class Factor(NamedTuple):
    """An operand, walked over the loops of the whole product."""

    view: View
    strides: Dims
    uses: int  # how many products share it, and so the cost of a copy


def _cost(loop: int, factor: Factor, dims: Dims, last: int, lanes: int) -> float:
    """An estimate of the time taken with vectors along `loop`, in which `factor` moves."""
    vectors = math.prod(dims) / dims[loop] * math.ceil(dims[loop] / lanes)
    copied = math.prod([n for n, stride in zip(dims, factor.strides) if stride]) * (factor.strides[loop] != 1)
    cost = vectors + TRANSPOSE_COST * copied / factor.uses / lanes
    if loop == last:
        return cost
    # A result that is not laid out as asked may have to be transposed, and keeps threads from owning samples.
    return 1.25 * cost + TRANSPOSE_COST * 2 * math.prod(dims[: last + 1]) / lanes + 4000


def _in_pairs(graph: Graph, factors: list[Factor], dims: Dims, loop: int) -> tuple[list[Factor], Dims]:
    """The factors with each two neighbours along `loop` in the bits of one float32, and the new lengths."""
    loops = [i for i, n in enumerate(dims) if (i, n) != (loop, 2)]
    dims, paired = tuple(dims[i] >> (i == loop) for i in loops), []
    for view, strides, uses in factors:
        doubled = [strides[i] << (i == loop) for i in loops]
        moving = sorted((i for i, stride in enumerate(doubled) if stride), key=lambda i: -abs(doubled[i]))
        even = view.over(dims, doubled, moving)
        pairs = graph.pairs(even, even._replace(offset=even.offset + strides[loop]))
        paired.append(Factor(pairs.over(dims, packed(dims, moving)), packed(dims, moving), uses))
    return paired, dims


def contract(
    graph: Graph, views: list[View], uses: list[int], shape: Dims, rank: int, vector_bytes: int
) -> View:
    """The sum of the product of two views of `shape`, over all its axes after the first `rank`.

    The factors are bfloat16 only if the product `gains_by_pairs`. The result is then float32.
    """
    dtype = compute_dtype(views[0].buffer.dtype)
    is_narrow = dtype != views[0].buffer.dtype
    lanes, size = vector_bytes // dtype.itemsize, math.prod(shape[:rank])
    result = coalesce([(size, 1), (math.prod(shape[rank:]), 0)])
    views, dims = graph.in_common_loops(views, [result])
    factors = [Factor(view, strides_in(view.modes, dims), n) for view, n in zip(views, uses)]
    kept = [loop for loop, stride in enumerate(strides_in(result, dims)) if stride]
    # Along a free loop one factor stands still, so that its elements can be reused from registers.
    free = [
        [loop for loop in kept if a.strides[loop] and not b.strides[loop]]
        for a, b in (factors, factors[::-1])
    ]
    in_memory = all(view.buffer.kind == "memory" for view in views)
    # A result of one or two columns would waste most lanes; as sums along rows, it also fuses.
    larger = max(factors, key=lambda factor: factor.view.buffer.size)
    is_thin = bool(kept) and dims[kept[-1]] <= 2 and larger.strides[-1] == 1
    if is_thin or not (all(free) and len(kept) < len(dims) and dtype.kind == "f" and in_memory):
        views = [graph.map("cast", [view], dtype) for view in views] if is_narrow else views
        terms = graph.map("multiply", views, dtype)
        graph.tasks[-1].stays_with_reader = True
        return graph.reduce("add", terms, shape, range(rank, len(shape)))
    if is_narrow:
        factors, dims = _in_pairs(graph, factors, dims, max(i for i, n in enumerate(dims) if n % 2 == 0))
    choices = [(side, loop) for side in (1, 0) for loop in reversed(free[side])]
    side, along = min(choices, key=lambda c: _cost(c[1], factors[c[0]], dims, kept[-1], lanes))
    wide, narrow = factors[side], factors[1 - side]
    summed = sorted(range(len(kept), len(dims)), key=lambda loop: -abs(narrow.strides[loop]))
    order = [loop for loop in kept if loop != along] + [along]
    layout = packed(dims, order)
    out = Buffer(dtype, size).whole
    a, b, c = (
        view.over(dims, strides, order + summed)
        for view, strides in ((narrow.view, narrow.strides), (wide.view, wide.strides), (out, layout))
    )
    if not (wide.uses == 1 and wide.strides[summed[-1]] == 1 and is_wide(a, b, c)):
        b = _contiguous_along(graph, wide, dims, order, summed, lanes)
    graph.add("contract", "add", [a, b], [c], (is_narrow,))
    return out.over(dims, layout, kept)


def _contiguous_along(
    graph: Graph, factor: Factor, dims: Dims, order: list[int], summed: list[int], lanes: int
) -> View:
    """The factor's walk over `order + summed`, with stride 1 along the last loop of `order`."""
    view, strides, along = factor.view, factor.strides, order[-1]
    if strides[along] == 1:
        return view.over(dims, strides, order + summed)
    # The copy is in panels as wide as a tile, if those divide the loop, so that a tile reads it in order.
    width = PANEL * lanes if dims[along] % (PANEL * lanes) == 0 else dims[along]
    panel = len(dims)
    dims = (*dims[:along], width, *dims[along + 1 :], dims[along] // width)
    strides = (*strides, strides[along] * width)
    stored = [loop for loop in (*order[:-1], panel, *summed, along) if strides[loop]]
    copied = graph.contiguous(view.over(dims, strides, stored))
    return copied.over(dims, packed(dims, stored), (*order[:-1], panel, along, *summed))
