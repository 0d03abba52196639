"""Grids of coordinates, and values that are evenly spaced on a logarithmic scale."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import DeviceLike, DType, DTypeLike, as_dtype, dtypes
from gradmaker.ops.arithmetic import abs
from gradmaker.ops.arranging import broadcast_arrays, side_by_side
from gradmaker.ops.casting import astype, clone, detach
from gradmaker.ops.creation import arange, as_shape, asarray, linspace, positions, zeros
from gradmaker.ops.families import Shape, movement, plain_number
from gradmaker.ops.logarithms import log10
from gradmaker.ops.logic import where
from gradmaker.ops.movement import broadcast, moveaxis, operands, reshape, reshape_op, stack

__all__ = ["geomspace", "indices", "logspace", "meshgrid"]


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


def _in_64_bits(
    args: Sequence[Any], dtype: DTypeLike | None, device: DeviceLike | None
) -> tuple[tuple[Tensor, ...], DType]:
    """The arguments broadcast and widened, since a power magnifies rounding; and the result's dtype."""
    given = list(map(plain_number, args))
    numbers = [x for x in given if type(x) in dtypes.SCALAR_TYPES]
    arrays = operands(*[x for x in given if type(x) not in dtypes.SCALAR_TYPES])
    natural = dtypes.common_dtype({x.dtype for x in arrays}, [*numbers, 0.0])
    dtype = natural if dtype is None else as_dtype(dtype)
    if natural in dtypes.COMPLEXES and dtype not in dtypes.COMPLEXES:
        raise TypeError(f"the ends are complex and {dtype} is not; pass a complex dtype")
    wide = dtypes.complex128 if dtype in dtypes.COMPLEXES else dtypes.float64
    device = arrays[0].device.runner if arrays and device is None else device
    return broadcast_arrays(*[asarray(x, wide, device) for x in given]), dtype


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num)`.

    >>> gm.logspace(0, 3, 4).tolist()
    [1.0, 10.0, 100.0, 1000.0]
    """
    (first, last, radix), dtype = _in_64_bits((start, stop, base), dtype, device)
    return moveaxis(astype(radix ** linspace(first, last, num, endpoint), dtype), 0, axis)


def geomspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before. The ends are exact.

    >>> gm.geomspace(-1, -8, 4).tolist()
    [-1.0, -2.0, -4.0, -8.0]
    """
    if any(type(end) in dtypes.SCALAR_TYPES and end == 0 for end in map(plain_number, (start, stop))):
        raise ValueError("geomspace cannot start or stop at 0")
    (first, last), dtype = _in_64_bits((start, stop), dtype, device)
    # The result does not depend on this turn, which only keeps the logarithms off their branch cut.
    direction = detach(first) / abs(detach(first))
    values = direction * logspace(log10(first / direction), log10(last / direction), num, endpoint)
    counts = positions(values.shape[0], first, first.ndim)
    values = where(counts == 0, first, where(counts == num - 1, last, values) if endpoint else values)
    return moveaxis(astype(values, dtype), 0, axis)
