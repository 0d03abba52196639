"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import conjugated
from gradmaker.ops.families import Shape, contraction
from gradmaker.ops.movement import Axes, get_slice, moveaxis, operands, reshape_op, stack_op
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.subscripts import SPARE_LABELS, einsum, einsum_op, paired

__all__ = [
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]


def _over_axes(name: str, x: Tensor, y: Tensor, x_axes: Shape, y_axes: Shape) -> Tensor:
    """The sum of products over pairs of axes. The other axes of `x` come first, then those of `y`."""
    if [x.shape[i] for i in x_axes] != [y.shape[i] for i in y_axes]:
        raise ValueError(
            f"{name} cannot multiply shapes {x.shape} and {y.shape}: axes {x_axes} of the first must "
            f"have the lengths of axes {y_axes} of the second"
        )
    labels = "abcdefghijklmnopqrstuvwxyz" + SPARE_LABELS
    a = labels[: x.ndim]
    b = "".join(a[x_axes[y_axes.index(i)]] if i in y_axes else labels[x.ndim + i] for i in range(y.ndim))
    return paired(x, y, f"{a},{b}->{''.join(label for label in a + b if label not in a or label not in b)}")


def tensordot(a: Any, b: Any, axes: int | Sequence[Axes] = 2, **unknown: Never) -> Tensor:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes.

    >>> gm.tensordot(gm.ones((2, 3, 4)), gm.ones((4, 5, 3)), ([1, 2], [2, 0])).shape
    (2, 5)
    """
    refuse_keywords("tensordot", unknown)
    x, y = operands(a, b)
    if np.iterable(axes):
        left, right = axes
    elif 0 <= (count := operator.index(axes)) <= min(x.ndim, y.ndim):
        left, right = range(-count, 0), range(count)
    else:
        raise ValueError(f"tensordot cannot sum over {axes} axes of shapes {x.shape} and {y.shape}")
    return _over_axes(
        "tensordot", x, y, normalize_axis_tuple(left, x.ndim), normalize_axis_tuple(right, y.ndim)
    )


def dot(a: Any, b: Any) -> Tensor:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one.

    Unlike `@`, it pairs every leading position of `a` with every one of `b`, and it takes numbers.

    >>> gm.dot([[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    x, y = operands(a, b)
    return _over_axes("dot", x, y, (x.ndim - 1,), (max(y.ndim - 2, 0),)) if x.ndim and y.ndim else x * y


def inner(a: Any, b: Any) -> Tensor:
    """The sum of products over the last axis of each, with no conjugate.

    >>> gm.inner(gm.ones((2, 3)), gm.ones((4, 3))).shape
    (2, 4)
    """
    x, y = operands(a, b)
    return _over_axes("inner", x, y, (x.ndim - 1,), (y.ndim - 1,)) if x.ndim and y.ndim else x * y


def _flat(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else reshape_op(x, shape=(-1,))


def vdot(a: Any, b: Any) -> Tensor:
    """The sum of `conj(a) * b`, both flattened.

    >>> gm.vdot([1j, 2], [1j, 2]).item()
    (5+0j)
    """
    x, y = map(_flat, operands(a, b))
    return _over_axes("vdot", conjugated(x), y, (0,), (0,))


def outer(a: Any, b: Any) -> Tensor:
    """The matrix of each element of `a` times each element of `b`, both flattened.

    >>> gm.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    x, y = operands(a, b)
    return reshape_op(x, shape=(x.size, 1)) * _flat(y)


def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product: a block `a[i, j] * b` in place of each element of `a`.

    >>> gm.kron([1, 10], [1, 2, 3]).tolist()
    [1, 2, 3, 10, 20, 30]
    """
    x, y = operands(a, b)
    blocks, within = (1,) * (y.ndim - x.ndim) + x.shape, (1,) * (x.ndim - y.ndim) + y.shape
    x = reshape_op(x, shape=tuple(length for n in blocks for length in (n, 1)))
    y = reshape_op(y, shape=tuple(length for n in within for length in (1, n)))
    return reshape_op(x * y, shape=tuple(map(operator.mul, blocks, within)))


def _batched(name: str, x: Tensor, y: Tensor, a: str, b: str, out: str) -> Tensor:
    """A product of the last axes, which `a` and `b` label, summed over k. Only the other axes broadcast."""
    leading = zip(x.shape[: -len(a)][::-1], y.shape[: -len(b)][::-1])
    if (
        x.ndim < len(a)
        or y.ndim < len(b)
        or x.shape[a.index("k") - len(a)] != y.shape[b.index("k") - len(b)]
        or any(m != n and 1 not in (m, n) for m, n in leading)
    ):
        raise ValueError(
            f"{name} cannot multiply shapes {x.shape} and {y.shape}: they must be (..., {', '.join(a)}) "
            f"and (..., {', '.join(b)}), with leading axes that broadcast"
        )
    return einsum_op(x, y, subscripts=f"...{a},...{b}->...{out}")


def _to_last(x: Tensor, axis: int) -> Tensor:
    return x if normalize_axis_index(axis, x.ndim) == x.ndim - 1 else moveaxis(x, axis, -1)


def vecdot(x1: Any, x2: Any, axis: int = -1, **unknown: Never) -> Tensor:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast.

    >>> gm.vecdot([[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    refuse_keywords("vecdot", unknown)
    x, y = operands(x1, x2)
    return _batched("vecdot", _to_last(conjugated(x), axis), _to_last(y, axis), "k", "k", "")


def matvec(x1: Any, x2: Any) -> Tensor:
    """Each matrix of `x1` times each vector of `x2`. The leading axes broadcast.

    >>> gm.matvec(gm.ones((5, 2, 3)), gm.ones((5, 3))).shape
    (5, 2)
    """
    x, y = operands(x1, x2)
    return _batched("matvec", x, y, "ik", "k", "i")


def vecmat(x1: Any, x2: Any) -> Tensor:
    """The conjugate of each vector of `x1` times each matrix of `x2`. The leading axes broadcast.

    >>> gm.vecmat(gm.ones((5, 2)), gm.ones((5, 2, 3))).shape
    (5, 3)
    """
    x, y = operands(x1, x2)
    return _batched("vecmat", conjugated(x), y, "k", "kj", "j")


@composite(replace(contraction, accepts=dtypes.NUMBERS), name="cross")
def cross_op(x: Tensor, y: Tensor) -> Tensor:
    """The cross product along the last axis."""
    a, b = ([get_slice(z, key=(..., i)) for i in range(3)] for z in (x, y))
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack_op(*parts, axis=parts[0].ndim)


def cross(
    a: Any,
    b: Any,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
    **unknown: Never,
) -> Tensor:
    """The cross product of vectors of length 3. `axis` says where they are in `a`, `b` and the result.

    >>> gm.cross([1, 0, 0], [0, 1, 0]).tolist()
    [0, 0, 1]
    """
    refuse_keywords("cross", unknown)
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = operands(a, b)
    left, right = _to_last(x, axisa), _to_last(y, axisb)
    if left.shape[-1] != 3 or right.shape[-1] != 3:
        raise ValueError(
            f"cross needs vectors of length 3, and got axis {axisa} of shape {x.shape} and axis {axisb} "
            f"of shape {y.shape}; for vectors in a plane, append a 0 to each"
        )
    product = cross_op(left, right)
    return product if axisc == -1 else moveaxis(product, -1, axisc)
