"""Determinants. The first two derivatives of `det` are ops, so that they are right at singular matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import CPU, Array, DType, dtypes, transfer
from gradmaker.ops.arithmetic import imag, zeroed
from gradmaker.ops.casting import astype
from gradmaker.ops.families import Shape, same
from gradmaker.ops.linalg.common import (
    EACH_MATRIX,
    library,
    matrices,
    matrix_operand,
    matrix_pairs,
    narrowed,
    on_diagonal,
    total,
)
from gradmaker.ops.linalg.solving import inv_op
from gradmaker.ops.logic import times, where
from gradmaker.ops.movement import concat_op
from gradmaker.ops.recurrences import doubled
from gradmaker.ops.reducers import sum_op
from gradmaker.ops.scripts import scripted_maker


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


@primitive(matrices, lambda a: (a.shape[:-2], a.dtype), name="det")
def det_op(xp: Any, a: Array) -> Array:
    """The determinant of each matrix."""
    return xp.linalg.det(a)


@det_op.grad_maker
def det_grad(grad: Tensor, a: Tensor) -> Tensor:
    return times(grad[..., None, None], _cross_products(a) if a.shape[-1] == 3 else cofactors(a))


@scripted_maker
def _cross_products(a: Tensor) -> Tensor:
    """The cofactors of 3x3 matrices, which come in large batches where LAPACK is slow."""
    wide = astype(a, doubled(a.dtype))
    wide = concat_op(wide, wide, axis=a.ndim - 1)
    wide = concat_op(wide, wide, axis=a.ndim - 2)
    after, last = slice(1, 4), slice(2, 5)
    minors = wide[..., after, after] * wide[..., last, last] - wide[..., after, last] * wide[..., last, after]
    return astype(minors, a.dtype)


def _diagonalised(xp: Any, a: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD in 64 bits, and the sign that it leaves out of the determinant: NaN if `a` is not finite."""
    finite = xp.isfinite(a).all(**EACH_MATRIX)
    u, s, vh = library("svd", xp.where(finite, a, 0).astype(xp.promote_types(a.dtype, dtypes.float64)))
    return u, s, vh, xp.where(finite, xp.linalg.slogdet(u @ vh)[0][..., None, None], np.nan)


def _products_without(xp: Any, s: Array, count: int) -> Array:
    """The product of the singular values without each one, or each pair. It never divides or overflows."""
    logs, zeros = xp.log(xp.where(s == 0, 1, s)), (s == 0).astype(s.dtype)

    def sum_of_others(x: Array) -> Array:
        others = x.sum(axis=-1, keepdims=True) - x
        return others if count == 1 else others[..., :, None] - x[..., None, :]

    return xp.exp(xp.where(sum_of_others(zeros) > 0, -np.inf, sum_of_others(logs)))


@primitive(matrices, same)
def cofactors(xp: Any, a: Array) -> Array:
    """The gradient of the determinant, which is the transpose of the adjugate."""
    with np.errstate(all="ignore"):
        det = xp.linalg.det(a)[..., None, None]
        usable = xp.abs(det) >= dtypes.float_info(a.dtype).tiny
        out = det * xp.linalg.inv(xp.where(usable, a, xp.eye(a.shape[-1], dtype=a.dtype))).swapaxes(-1, -2)
        hard = ~(usable & xp.isfinite(out)).all(axis=(-2, -1))
        if transfer(hard.any(), CPU):
            u, s, vh, sign = _diagonalised(xp, a[hard])
            out[hard] = sign * xp.conj((u * _products_without(xp, s, 1)[..., None, :]) @ vh)
    return out


@cofactors.grad_maker
def cofactors_grad(grad: Tensor, a: Tensor) -> Tensor:
    return cofactors_slope(a, grad)  # a Hessian is its own transpose


@primitive(matrix_pairs)
def cofactors_slope(xp: Any, a: Array, step: Array) -> Array:
    """The derivative of `cofactors` at `a` along `step`, worked out in the bases that make `a` diagonal."""
    u, s, vh, sign = _diagonalised(xp, a)
    u, vh, diagonal = xp.conj(u), xp.conj(vh), xp.eye(a.shape[-1], dtype=bool)
    with np.errstate(all="ignore"):
        minors = xp.where(diagonal, 0, _products_without(xp, s, 2))
        turned = vh @ step.swapaxes(-1, -2) @ u
        slope = xp.where(diagonal, minors @ turned.diagonal(0, -2, -1)[..., None], -minors * turned)
        return (sign * (u @ slope @ vh)).astype(a.dtype)


@cofactors_slope.grad_maker_with(a="a step", step="a")
def cofactors_slope_grad(grad: Tensor, a: Tensor, step: Tensor) -> Any:
    def of_a() -> Tensor:
        inverse = inv_op(a)
        x, y = inverse @ step, inverse @ grad
        scalar = where(on_diagonal(a), _trace(x) * _trace(y) - _trace(x @ y), 0)
        factor = scalar - _trace(x) * y - _trace(y) * x + x @ y + y @ x
        return det_op(a)[..., None, None] * (factor @ inverse).mT

    return of_a, lambda: cofactors_slope(a, grad)


def _trace(x: Tensor) -> Tensor:
    return sum_op(where(on_diagonal(x), x, 0), axis=(x.ndim - 2, x.ndim - 1), keepdims=True)


def _slogdet_rule(a: Array) -> list[tuple[Shape, DType]]:
    return [(a.shape[:-2], a.dtype), (a.shape[:-2], dtypes.real_dtype(a.dtype))]


@primitive(matrices, _slogdet_rule, name="slogdet")
def slogdet_op(xp: Any, a: Array) -> tuple[Array, ...]:
    """The sign of each determinant, and the logarithm of its size."""
    return tuple(xp.linalg.slogdet(a))


def inverse_unless(singular: Tensor, a: Tensor) -> Tensor:
    """The inverse of each matrix, and the identity for those that are `singular`."""
    return inv_op(where(singular[..., None, None], on_diagonal(a), a))


@slogdet_op.grad_maker
def slogdet_grad(grads: tuple[Any, Any], a: Tensor, out: tuple[Tensor, Tensor]) -> Tensor:
    (of_sign, of_log), sign = grads, out[0]
    if of_sign is not None:  # a complex sign turns with the imaginary part of the logarithm
        of_sign = imag(of_sign * sign) * 1j if a.dtype in dtypes.COMPLEXES else zeroed(of_sign)
    grad = total([of_sign, of_log])[..., None, None]
    # A singular matrix has no finite gradient, but must not fail a batch in which the loss leaves it out.
    slope = inverse_unless(sign == 0, a).mT / astype(sign != 0, a.dtype)[..., None, None]
    return times(grad, slope)


def det(a: Any) -> Tensor:
    """The determinant of each matrix. Its first two derivatives are right at singular matrices too.

    >>> gm.grad(gm.linalg.det)(gm.tensor([[3.0, 0.0], [0.0, 0.0]])).tolist()
    [[0.0, 0.0], [0.0, 3.0]]
    """
    dtype, a = matrix_operand("det", a, square=True)
    return narrowed(det_op(a), dtype)


def slogdet(a: Any) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size: 0 and `-inf` for a singular matrix.

    >>> [part.item() for part in gm.linalg.slogdet([[0, 1], [1, 0]])]
    [-1.0, 0.0]
    """
    dtype, a = matrix_operand("slogdet", a, square=True)
    return SlogdetResult(*(narrowed(part, dtype) for part in slogdet_op(a)))
