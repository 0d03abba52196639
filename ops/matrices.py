"""Triangles and diagonals, and matrices that are built from vectors."""

from __future__ import annotations

import operator
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike, dtypes
from gradmaker.ops import reduction
from gradmaker.ops.arithmetic import zeroed
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import arange, as_shape, asarray, eye, positions, tensor
from gradmaker.ops.families import operand
from gradmaker.ops.gathering import gather
from gradmaker.ops.logic import where
from gradmaker.ops.movement import assemble, concat_op, flip, get_slice, permute, reshape_op
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.views import read_only

__all__ = [
    "diag",
    "diag_indices",
    "diagflat",
    "diagonal",
    "fill_diagonal",
    "identity",
    "tri",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "vander",
]


def _on_or_below(rows: Tensor, columns: Tensor, k: int) -> Tensor:
    """Whether each place is on or below the `k`-th diagonal, given a column and a row of positions."""
    k = max(-rows.shape[0], min(operator.index(k), columns.shape[0]))  # so that it fits their dtype
    return (rows + k if k else rows) >= columns


def _lower_part(name: str, x: Tensor, k: int) -> Tensor:
    if x.ndim == 0:
        raise ValueError(f"{name} needs a matrix or a stack of them, got shape ()")
    return _on_or_below(positions(x.shape[-2:][0], x, 1), positions(x.shape[-1], x), k)


def tril(m: Any, k: int = 0) -> Tensor:
    """The matrices in the last two axes, with zeros above the `k`-th diagonal.

    >>> gm.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    x = operand(m)
    return where(_lower_part("tril", x, k), x, False)


def triu(m: Any, k: int = 0) -> Tensor:
    """The matrices in the last two axes, with zeros below the `k`-th diagonal.

    >>> gm.triu([[1, 2], [3, 4]], 1).tolist()
    [[0, 2], [0, 0]]
    """
    x = operand(m)
    return where(_lower_part("triu", x, k - 1), False, x)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A matrix of `N` rows and `M` columns, with ones on and below the `k`-th diagonal.

    >>> gm.tri(2, 3).tolist()
    [[1.0, 0.0, 0.0], [1.0, 1.0, 0.0]]
    """
    rows, columns = (arange(n, device=device) for n in as_shape((N, N if M is None else M)))
    return astype(
        _on_or_below(rows[:, None], columns, k), dtypes.get_default_dtype() if dtype is None else dtype
    )


def identity(n: int, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """The identity matrix of `n` rows.

    >>> gm.identity(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return eye(n, dtype=dtype, device=device)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, **unknown: Never) -> Tensor:
    """The elements `a[i, i + offset]` of two axes, along a new last axis. It cannot be written to.

    As in NumPy, the axes are by default the first two; `linalg.diagonal` takes the last two.

    >>> gm.diagonal([[1, 2, 3], [4, 5, 6]], 1).tolist()
    [2, 6]
    """
    refuse_keywords("diagonal", unknown)
    x, offset = operand(a), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"diagonal needs at least two axes, got shape {x.shape}; diag makes a matrix")
    axes = normalize_axis_tuple((axis1, axis2), x.ndim, "axis1 and axis2")
    if axes != (0, 1):
        x = permute(x, axes=(*axes, *(i for i in range(x.ndim) if i not in axes)))
    if offset:
        x = get_slice(x, key=(slice(max(-offset, 0), None), slice(max(offset, 0), None)))
    # Every (n + 1)-th element of the flattened matrix would do, but flattening may copy all of it.
    places = positions(min(x.shape[:2]), x)
    picked = gather(x, places, places)
    return read_only(permute(picked, axes=(*range(1, x.ndim - 1), 0)) if x.ndim > 2 else picked, "a diagonal")


def matrix_trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, **unknown: Never
) -> Tensor:
    """NumPy's `trace`: the sum of `diagonal(a, offset, axis1, axis2)`.

    >>> from gradmaker.ops.matrices import matrix_trace
    >>> matrix_trace([[1, 2], [3, 4]]).item()
    5
    """
    refuse_keywords("trace", unknown)
    x = operand(a)
    if x.ndim < 2:
        raise ValueError(f"trace needs at least two axes, got shape {x.shape}")
    return reduction.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def diagflat(v: Any, k: int = 0) -> Tensor:
    """A square matrix with the elements of `v` on its `k`-th diagonal.

    >>> gm.diagflat([[1], [2]]).tolist()
    [[1, 0], [0, 2]]
    """
    x, k = reshape_op(v, shape=(-1,)), operator.index(k)
    side = x.shape[0] + abs(k)
    start = k if k >= 0 else -k * side
    key = (slice(start, start + x.shape[0] * (side + 1), side + 1),)
    return reshape_op(assemble(x, shape=(side * side,), keys=(key,)), shape=(side, side))


def diag(v: Any, k: int = 0) -> Tensor:
    """The `k`-th diagonal of a matrix, or the matrix that has a vector there.

    >>> gm.diag([1, 2]).tolist(), gm.diag([[1, 2], [3, 4]]).tolist()
    ([[1, 0], [0, 2]], [1, 4])
    """
    x = operand(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, got shape {x.shape}; use diagonal or diagflat")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def fill_diagonal(a: Tensor, val: Any, wrap: bool = False) -> None:
    """Write `val`, repeated as often as needed, to `a[i, ..., i]`. With `wrap`, a tall matrix starts again.

    >>> x = gm.zeros((2, 2))
    >>> gm.fill_diagonal(x, [1, 2])
    >>> x.tolist()
    [[1.0, 0.0], [0.0, 2.0]]
    """
    if not isinstance(a, Tensor):
        raise TypeError(
            f"fill_diagonal writes to a tensor, not a {type(a).__name__}; convert it with gm.tensor"
        )
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal needs a matrix, or more axes of one length; got shape {a.shape}")
    values = reshape_op(
        val if isinstance(val, Tensor) else asarray(val, a.dtype, a.device.runner), shape=(-1,)
    )
    if not (values.size and a.size):
        return
    columns, wraps = a.shape[1], wrap and a.ndim == 2
    places = positions(len(range(0, a.size, columns + 1)) if wraps else min(a.shape), a)
    key = (places + places // columns, places % columns) if wraps else (places,) * a.ndim
    a[key] = gather(values, places % values.size)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose `N` columns are the powers of a vector, by default from the highest down.

    >>> gm.vander([2, 3], 3).tolist()
    [[4, 2, 1], [9, 3, 1]]
    """
    x = operand(x)
    if x.ndim != 1:
        raise ValueError(f"vander needs a vector, got shape {x.shape}")
    (count,) = as_shape(x.shape[0] if N is None else N)
    dtype = (
        x.dtype if x.dtype in dtypes.INEXACT else dtypes.uint64 if x.dtype == dtypes.uint64 else dtypes.int64
    )
    column = astype(reshape_op(x, shape=(x.shape[0], 1)), dtypes.float32 if dtype in dtypes.HALVES else dtype)
    # Products, unlike pow, are exact where they can be, and smooth at 0. Each round doubles the columns.
    powers = zeroed(get_slice(column, key=(..., slice(count)))) + 1
    while (have := powers.shape[1]) < count:
        column = column * column if have > 1 else column
        powers = concat_op(powers, get_slice(powers, key=(..., slice(count - have))) * column, axis=1)
    return astype(powers if increasing else flip(powers, 1), dtype)


def tril_indices(
    n: int, k: int = 0, m: int | None = None, device: DeviceLike | None = None
) -> tuple[Tensor, ...]:
    """The rows and the columns of the places on and below the `k`-th diagonal of an `n` by `m` matrix.

    >>> [index.tolist() for index in gm.tril_indices(2)]
    [[0, 1, 1], [0, 0, 1]]
    """
    return tuple(tensor(index, device=device) for index in np.tril_indices(n, k, m))


def triu_indices(
    n: int, k: int = 0, m: int | None = None, device: DeviceLike | None = None
) -> tuple[Tensor, ...]:
    """The rows and the columns of the places on and above the `k`-th diagonal of an `n` by `m` matrix.

    >>> [index.tolist() for index in gm.triu_indices(3, 1)]
    [[0, 0, 1], [1, 2, 2]]
    """
    return tuple(tensor(index, device=device) for index in np.triu_indices(n, k, m))


def diag_indices(n: int, ndim: int = 2, device: DeviceLike | None = None) -> tuple[Tensor, ...]:
    """The index of the main diagonal of a tensor with `ndim` axes of length `n`.

    >>> gm.arange(4).reshape(2, 2)[gm.diag_indices(2)].tolist()
    [0, 3]
    """
    return tuple(arange(n, device=device) for _ in range(ndim))
