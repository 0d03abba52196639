"""Grids of coordinates, and values that are evenly spaced on a logarithmic scale."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.ops.arranging import broadcast_arrays, side_by_side
from gradmaker.ops.casting import clone
from gradmaker.ops.creation import arange, as_shape, zeros
from gradmaker.ops.families import Shape, movement
from gradmaker.ops.movement import broadcast, reshape, reshape_op, stack

__all__ = ["indices", "meshgrid"]


def _standing(axis: int, length: int, rank: int) -> Shape:
    """The shape of a vector that lies along one axis."""
    return tuple(length if i == axis else 1 for i in range(rank))


@composite(movement, name="meshgrid")
def meshgrid_op(*xs: Tensor, axes: Shape) -> tuple[Tensor, ...]:
    """Each input laid along its own axis, and copied along the others."""
    shape = tuple(xs[axes.index(axis)].size for axis in range(len(xs)))
    lines = [reshape_op(x, shape=_standing(axis, shape[axis], len(xs))) for x, axis in zip(xs, axes)]
    return tuple(clone(broadcast(line, shape=shape)) for line in lines)


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """For each vector, its coordinate at every point of the grid that they span.

    As in NumPy, the first vector by default runs along the second axis; PyTorch's default is
    `indexing="ij"`. With `sparse`, the results are left to broadcast. Without `copy`, they are views.

    >>> [grid.tolist() for grid in gm.meshgrid([1, 2, 3], [8, 9])]
    [[[1, 2, 3], [1, 2, 3]], [[8, 8, 8], [9, 9, 9]]]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid needs an indexing of 'xy' or 'ij', got {indexing!r}")
    xs = side_by_side(xi)
    axes = (1, 0, *range(2, len(xs))) if indexing == "xy" and len(xs) > 1 else tuple(range(len(xs)))
    if xs and copy and not sparse:
        return tuple(meshgrid_op(*xs, axes=axes))
    lines = tuple(reshape(x, _standing(axis, x.size, len(xs)), copy=copy) for x, axis in zip(xs, axes))
    return lines if sparse else broadcast_arrays(*lines)


def indices(
    dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False, device: DeviceLike | None = None
) -> Any:
    """Each element's position along each axis of a shape, stacked; with `sparse`, a tuple left to broadcast.

    >>> gm.indices((2, 2)).tolist()
    [[[0, 0], [1, 1]], [[0, 1], [0, 1]]]
    """
    lines = [arange(length, dtype=dtype, device=device) for length in as_shape(dimensions)]
    grids = meshgrid(*lines, copy=False, sparse=sparse, indexing="ij")
    return grids if sparse else stack(grids) if grids else zeros(0, dtype, device)
