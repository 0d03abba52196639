"""Rank, the pseudo-inverse and least squares: the functions that drop small singular values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gradmaker.autograd import Tensor, composite
from gradmaker.autograd.mode import without_autocast
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import conjugated
from gradmaker.ops.axes import widened
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import asarray
from gradmaker.ops.families import Plain, filled, operand, plain_number
from gradmaker.ops.linalg.common import adjoint, check_matrices, greatest, narrowed, rounding_error
from gradmaker.ops.linalg.norms import squared_l2_norm
from gradmaker.ops.linalg.singular import singular_operand, svd_op, svdvals_op
from gradmaker.ops.linalg.solving import as_columns, check_right_side, like_right_side
from gradmaker.ops.logic import where
from gradmaker.ops.reduction import any as any_of
from gradmaker.ops.reduction import sum as sum_of


class LstsqResult(NamedTuple):
    """NumPy's four results."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _per_matrix(tolerance: Any, s: Tensor) -> Any:
    """A number, or one for each matrix, so that it broadcasts against the singular values."""
    tolerance = plain_number(tolerance)
    return tolerance if type(tolerance) in (int, float) else asarray(tolerance, s.dtype, s.device)[..., None]


def _kept(a: Tensor, s: Tensor, rtol: Any) -> Tensor:
    """Which singular values of `a` count."""
    if rtol is None:
        rtol = max(a.shape[-2:]) * float(dtypes.float_info(s.dtype).eps)
    kept: Tensor = s > greatest(detach(s), (s.ndim - 1,)) * _per_matrix(rtol, s)
    return kept


@composite(Plain(computes=True), name="pinv")
def pinv_op(a: Tensor, u: Tensor, s: Tensor, vh: Tensor, kept: Tensor, *, truncates: bool) -> Tensor:
    """The pseudo-inverse of `a`, given its SVD. It `truncates` if it may drop more than rounding errors."""
    inverse: Tensor = adjoint(vh) / where(kept, s, math.inf)[..., None, :] @ adjoint(u)
    return inverse


def _through_dropped(grad: Tensor, u: Tensor, s: Tensor, vh: Tensor, kept: Tensor) -> Tensor:
    """What the singular values that were dropped add to the gradient, unless they are 0."""
    large = where(kept, s, math.inf)[..., :, None]
    ratio = where(kept | (s <= rounding_error(s)), 0, s)[..., None, :] / large
    weight = ratio / (1 - ratio * ratio) / large / large
    inner = vh @ grad @ u
    weight, crossed = weight + weight.mT, weight * ratio + (weight * ratio).mT
    part: Tensor = u @ (inner * weight + adjoint(inner) * crossed) @ vh
    return part


@pinv_op.grad_maker
def pinv_grad(
    grad: Tensor, a: Tensor, u: Tensor, s: Tensor, vh: Tensor, kept: Tensor, out: Tensor, *, truncates: bool
) -> Any:
    # Straight to `a`, with Golub and Pereyra's formula: the way through the SVD fails at repeated values.
    a, p = conjugated(a), conjugated(out)
    wide = a.shape[-2] < a.shape[-1]
    if wide:  # so that every square matrix below has the shorter side
        a, p, grad_h = adjoint(a), adjoint(p), grad
    else:
        grad_h = adjoint(grad)
    outside = grad_h @ (p @ adjoint(p))
    unseen = adjoint(p) @ (p @ grad_h)
    inside = adjoint(p @ grad_h @ p)
    made = outside - a @ (p @ outside) + unseen - unseen @ (p @ a) - inside
    made = adjoint(made) if wide else made
    if truncates:
        made = made + _through_dropped(grad, conjugated(u), s, conjugated(vh), kept)
    return made, None, None, None, None


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """How many singular values are above `tol`, or `rtol` times the largest; by default `max(m, n) * eps`.

    >>> gm.linalg.matrix_rank([[1, 2], [2, 4]]).item()
    1
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, not both")
    a = detach(operand(A))
    if a.ndim < 2:
        return astype(any_of(a), dtypes.int64)
    s = svdvals_op(singular_operand("matrix_rank", a, hermitian)[1])
    return sum_of(_kept(a, s, rtol) if tol is None else s > _per_matrix(tol, s), -1)


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse, without the singular values up to `rtol` (or `rcond`) times the largest.

    The default is the Array API's, `max(m, n) * eps`. The gradient holds the rank constant.

    >>> gm.linalg.pinv([[2, 0, 0], [0, 0, 0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0], [0.0, 0.0]]
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv takes rcond or rtol, not both")
    dtype, a = singular_operand("pinv", a, hermitian)
    rtol = rcond if rtol is None else rtol
    u, s, vh = svd_op(a, full=False)
    return narrowed(pinv_op(a, u, s, vh, _kept(a, s, rtol), truncates=rtol is not None), dtype)


@without_autocast()
def lstsq(a: Any, b: Any, rcond: float | None = None) -> LstsqResult:
    """The shortest `x` that minimises `norm(a @ x - b)`; the squared residuals, rank and singular values.

    The residuals are empty unless `a` is tall. Unlike in NumPy, its rank does not matter to their shape,
    and there may be leading axes. `rcond` and the gradient are as for `pinv`.

    >>> x, residuals, rank, s = gm.linalg.lstsq([[2], [0]], [6, 4])
    >>> x.tolist(), residuals.tolist()
    ([3.0], [16.0])
    """
    dtype, a, b = widened(a, b)
    check_matrices("lstsq", a)
    check_right_side("lstsq", a, b)
    if isinstance(rcond, int | float) and rcond < 0:  # NumPy's older default
        rcond = float(dtypes.float_info(a.dtype).eps)
    columns = as_columns(b)
    u, s, vh = svd_op(a, full=False)
    kept = _kept(a, s, rcond)
    x = pinv_op(a, u, s, vh, kept, truncates=rcond is not None) @ columns
    # That gives the gradient. If `a` is ill-conditioned, its factors one by one leave a smaller residual.
    stable = adjoint(vh) @ (adjoint(u) @ columns / where(kept, s, math.inf)[..., None])
    x = detach(stable) + (x - detach(x))
    tall = a.shape[-2] > a.shape[-1]
    residuals = squared_l2_norm(a @ x - columns, -2) if tall else filled((*x.shape[:-2], 0), 0, s)
    return LstsqResult(
        like_right_side(x, b, dtype), narrowed(residuals, dtype), sum_of(kept, -1), narrowed(s, dtype)
    )
