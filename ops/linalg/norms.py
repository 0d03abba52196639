"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import Array, dtypes
from gradmaker.ops.arithmetic import abs, abs_grad, conjugated, real, zeroed
from gradmaker.ops.axes import axes_of, widened
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.elementary import sqrt
from gradmaker.ops.families import Shape, layer, operand, reduced
from gradmaker.ops.linalg.common import check_matrices, greatest, matrix_operand, narrowed, rounding_error
from gradmaker.ops.linalg.determinants import inverse_unless, slogdet_op
from gradmaker.ops.linalg.singular import svdvals_op
from gradmaker.ops.logic import isfinite, keep_zeros, where
from gradmaker.ops.movement import Axes, broadcast, moveaxis, reshape_op
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import by_dot_products, extremum_grad, has_long_rows, kept, min_op, sum_op

_MATRIX_ORDERS = ("fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@composite(layer, name="squared_l2_norm")
def squared_l2_norm_op(x: Tensor, *, axis: Shape, keepdims: bool) -> Tensor:
    """The sum of the squared sizes of the elements over some axes."""
    return sum_op(real(x * conjugated(x)), axis=axis, keepdims=keepdims)


@squared_l2_norm_op.grad_maker
def squared_l2_norm_grad(grad: Tensor, x: Tensor, *, axis: Shape) -> Tensor:
    grad = kept(grad, x.shape, axis)
    return keep_zeros(grad * 2.0 * conjugated(x), grad)


def _safe_range(dtype: dtypes.DType) -> tuple[float, float]:
    """The sizes whose squares can be added up without overflow, and without losing digits to underflow."""
    highest = dtypes.limits(dtype)[1] ** 0.25
    return 1 / highest, highest


@composite(layer, name="vector_norm")
def vector_norm_op(x: Tensor, *, axis: Shape, keepdims: bool, ord: float) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, or its limit."""
    sizes = abs(x)
    if ord in (0, 1):
        return sum_op(sizes if ord else astype(x != 0, sizes.dtype), axis=axis, keepdims=keepdims)
    if ord > 0 or (x.size == 0 and ord > -math.inf):
        out = greatest(sizes, axis)
    else:
        out = min_op(sizes, axis=axis, keepdims=True)
    if math.isfinite(ord):
        unscaled = (out == 0) | ~isfinite(out)
        if ord == 2:  # scaling rounds, and the norm of [5, 12] should be exactly 13
            low, high = _safe_range(out.dtype)
            unscaled = unscaled | ((out > low) & (out < high))
        scale = where(unscaled, 1, detach(out))
        ratios = sizes / scale
        powers = sum_op(ratios * ratios if ord == 2 else ratios**ord, axis=axis, keepdims=True)
        out = scale * (sqrt(powers) if ord == 2 else powers ** (1 / ord))
    return reshape_op(out, shape=reduced(x, axis=axis, keepdims=keepdims)[0])


@vector_norm_op.small_kernel  # most norms need no scaling
def _vector_norm_kernel(xp: Any, x: Array, *, axis: Shape, keepdims: bool, ord: float) -> Array:
    with np.errstate(all="ignore"):
        if ord == 2 and xp is np:  # on a GPU, looking at the result would wait for the device
            if has_long_rows(x, axis):
                out = np.sqrt(by_dot_products(x, axis, keepdims, squared=True))
            else:
                out = np.sqrt(sum_op.kernel(xp, (x * x.conj()).real, axis=axis, keepdims=keepdims))
            if ((out > _safe_range(out.dtype)[0]) & (out < math.inf)).all():
                return out
        return vector_norm_op.function(x, axis=axis, keepdims=keepdims, ord=ord)


@vector_norm_op.grad_maker
def vector_norm_grad(grad: Tensor, x: Tensor, out: Tensor, *, axis: Shape, ord: float) -> Tensor:
    grad, out = kept(grad, x.shape, axis), kept(out, x.shape, axis)
    if ord == 0:
        return zeroed(broadcast(grad, shape=x.shape))
    if ord == 2:
        made = grad * (conjugated(x) / where(out == 0, math.inf, out))
    elif ord == 1:
        made = abs_grad(grad, x)
    elif math.isinf(ord):
        made = abs_grad(extremum_grad(grad, abs(x), out, axis=axis), x)
    else:
        flat = (x == 0) | (out == 0)
        made = abs_grad(grad * where(flat, 0, where(flat, 1, abs(x) / where(flat, 1, out)) ** (ord - 1)), x)
    return keep_zeros(made, grad)


def squared_l2_norm(x: Any, axis: Axes | None = None, keepdims: bool = False, **unknown: Never) -> Tensor:
    """The sum of squares over some axes, by default all. Unlike `vector_norm(x) ** 2`, it has no kink at 0.

    >>> gm.linalg.squared_l2_norm([3, 4j]).item()
    25.0
    """
    refuse_keywords("squared_l2_norm", unknown)
    x = operand(x)
    return squared_l2_norm_op(x, axis=axes_of(x, axis), keepdims=keepdims)


def vector_norm(
    x: Any, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2, **unknown: Never
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, by default all, with no overflow on the way.

    `ord` may be 0, to count what is not zero, or infinite. Where the norm is 0, so is its gradient.

    >>> gm.linalg.vector_norm([3, -4]).item(), gm.linalg.vector_norm([3, -4], ord=gm.inf).item()
    (5.0, 4.0)
    """
    refuse_keywords("vector_norm", unknown)
    if isinstance(ord, str):
        raise ValueError(
            f"the order of a vector's norm is a number, not {ord!r}; for matrices, use matrix_norm"
        )
    dtype, x = widened(x)
    return narrowed(vector_norm_op(x, axis=axes_of(x, axis), keepdims=keepdims, ord=float(ord)), dtype)


def _matrix_norm(x: Tensor, ord: float | str) -> Tensor:
    if ord not in _MATRIX_ORDERS:
        raise ValueError(f"the order of a matrix's norm is one of {_MATRIX_ORDERS}, not {ord!r}")
    if ord in ("fro", "f"):
        return vector_norm(x, axis=(-2, -1))
    if ord == "nuc":
        s = svdvals_op(x)
        s = where(s <= rounding_error(s), detach(s), s)  # for the least subgradient
        return vector_norm(s, axis=-1, ord=1)
    ord = float(ord)
    lengths = svdvals_op(x) if ord in (2, -2) else vector_norm(x, axis=-2 if ord in (1, -1) else -1, ord=1)
    return vector_norm(lengths, axis=-1, ord=ord * math.inf)


def norm(
    x: Any, ord: float | str | None = None, axis: Axes | None = None, keepdims: bool = False, **unknown: Never
) -> Tensor:
    """`vector_norm` over one axis or `matrix_norm` over two. With no `ord`, the root of the sum of squares.

    >>> gm.linalg.norm([[3, 4], [5, 12]], axis=1).tolist(), gm.linalg.norm([[3, 4], [5, 12]], 1).item()
    ([5.0, 13.0], 16.0)
    """
    refuse_keywords("norm", unknown)
    x = operand(x)
    axes = axes_of(x, None) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None or len(axes) == 1:
        order: Any = 2 if ord is None else ord
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=order)
    if len(axes) != 2:
        raise ValueError(
            f"norm with ord={ord!r} needs one axis or two, got {axes} of {x.shape}; use vector_norm"
        )
    dtype, x = widened(x)
    out = _matrix_norm(moveaxis(x, axes, (-2, -1)), ord)
    return narrowed(reshape_op(out, shape=reduced(x, axis=axes, keepdims=keepdims)[0]), dtype)


def matrix_norm(x: Any, *, keepdims: bool = False, ord: float | str = "fro", **unknown: Never) -> Tensor:
    """A norm of each matrix: "fro" is the root of the sum of squares, "nuc" the sum of singular values.

    1, 2 and inf give the greatest column sum, singular value or row sum; their negatives, the least.

    >>> gm.linalg.matrix_norm([[3, 0], [0, -4]], ord="nuc").item()
    7.0
    """
    refuse_keywords("matrix_norm", unknown)
    x = operand(x)
    check_matrices("matrix_norm", x)
    return norm(x, ord, (-2, -1), keepdims)


def cond(x: Any, p: float | str | None = None) -> Tensor:
    """The condition number of each matrix in the norm `p`, by default 2. It is inf for a singular one.

    >>> gm.linalg.cond([[4, 0], [0, -2]]).item()
    2.0
    """
    dtype, x = matrix_operand("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise LinAlgError(f"cond needs matrices with entries, and got shape {x.shape}")
    if p is None or p in (2, -2):
        s = svdvals_op(x)
        above, below = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        singular = below == 0
        ratio = above / where(singular, 1, below)
    else:
        singular = slogdet_op(detach(x))[0] == 0
        ratio = _matrix_norm(x, p) * _matrix_norm(inverse_unless(singular, x), p)
    return narrowed(where(singular, math.inf, ratio), dtype)
