"""The products and diagonals whose form in `linalg` is not that in the main namespace, and `multi_dot`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Never

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops import matrices, products
from gradmaker.ops.axes import widened
from gradmaker.ops.linalg.common import narrowed
from gradmaker.ops.movement import operands
from gradmaker.ops.porting import refuse_keywords


def cross(x1: Any, x2: Any, *, axis: int = -1, **unknown: Never) -> Tensor:
    """The cross products of the vectors of three elements along an axis.

    >>> gm.linalg.cross([1, 0, 0], [0, 1, 0]).tolist()
    [0, 0, 1]
    """
    refuse_keywords("cross", unknown)
    return products.cross(x1, x2, axis=axis)


def outer(x1: Any, x2: Any) -> Tensor:
    """The outer product of two vectors. Unlike `gm.outer`, it flattens nothing.

    >>> gm.linalg.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    x1, x2 = operands(x1, x2)
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ValueError(f"linalg.outer needs vectors, got shapes {x1.shape} and {x2.shape}; use gm.outer")
    return products.outer(x1, x2)


def diagonal(x: Any, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix in the last two axes.

    >>> gm.linalg.diagonal([[[1, 2], [3, 4]]]).tolist()
    [[1, 4]]
    """
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum along a diagonal of each matrix in the last two axes.

    >>> gm.linalg.trace([[[1, 2], [3, 4]]]).tolist()
    [5]
    """
    return matrices.matrix_trace(x, offset, -2, -1, dtype)


def multi_dot(arrays: Sequence[Any]) -> Tensor:
    """The product of matrices, in the order that costs least. The first and last may be vectors.

    >>> gm.linalg.multi_dot([[1, 2], [[0, 1], [1, 0]], [10, 1]]).item()
    21
    """
    xs = operands(*arrays)
    shapes = [x.shape for x in xs]
    if len(xs) < 2 or any(x.ndim != 2 for x in xs[1:-1]) or not {xs[0].ndim, xs[-1].ndim} <= {1, 2}:
        raise ValueError(f"multi_dot needs two or more matrices, or vectors at the ends; got shapes {shapes}")
    dtype = dtypes.common_dtype([x.dtype for x in xs])
    if dtype in dtypes.INEXACT:
        _, *xs = widened(*xs)
    sides = [(1, *shapes[0])[-2], *(shape[0] for shape in shapes[1:]), (*shapes[-1], 1)[1]]
    best = {(i, i + 1): (0, i) for i in range(len(xs))}  # for each run of matrices, its cost and where to cut
    for length in range(2, len(sides)):
        for i, j in zip(itertools.count(), range(length, len(sides))):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j)
            )
    return narrowed(_chain(xs, best, 0, len(xs)), dtype)


def _chain(xs: Sequence[Tensor], best: Mapping[tuple[int, int], tuple[int, int]], i: int, j: int) -> Tensor:
    """The product of `xs[i:j]`, cut where that is cheapest."""
    _, cut = best[i, j]
    return xs[i] if j == i + 1 else _chain(xs, best, i, cut) @ _chain(xs, best, cut, j)
