"""Square systems of equations, and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gradmaker.autograd import Op, Tensor, primitive
from gradmaker.devices import Array, DType
from gradmaker.ops.axes import widened
from gradmaker.ops.families import Shape, same
from gradmaker.ops.linalg.common import (
    adjoint,
    check_matrices,
    library,
    matrices,
    matrix_operand,
    narrowed,
    on_diagonal,
)
from gradmaker.ops.logic import where
from gradmaker.ops.matrices import tril, triu
from gradmaker.ops.movement import broadcast, inverse_order, moveaxis, permute, reshape_op

BLOCK = 32
"""Larger triangular systems are halved, so that most of the work is in matrix products."""


def _solve_rule(a: Array, b: Array, **_: Any) -> tuple[Shape, DType]:
    return b.shape, b.dtype


@primitive(matrices, _solve_rule, name="solve")
def solve_op(xp: Any, a: Array, b: Array) -> Array:
    """The `x` for which `a @ x` is `b`. Both have the same leading axes."""
    return library("solve", a, b)


@solve_op.grad_maker_with(a="a out", b="a")
def solve_grad(grad: Tensor, a: Tensor, out: Tensor) -> Any:
    of_b = solve_op(a.mT, grad)
    return lambda: -(of_b @ out.mT), of_b


def _back_substitute(xp: Any, a: Array, b: Array) -> Array:
    half = a.shape[-1] // 2
    if a.shape[-1] <= BLOCK:  # LU leaves an upper triangle as it is, and is batched, unlike SciPy's routine
        return library("solve", xp.triu(a), b)
    bottom = _back_substitute(xp, a[..., half:, half:], b[..., half:, :])
    top = _back_substitute(xp, a[..., :half, :half], b[..., :half, :] - a[..., :half, half:] @ bottom)
    return xp.concatenate((top, bottom), -2)


@primitive(matrices, _solve_rule, name="solve_triangular")
def solve_triangular_op(xp: Any, a: Array, b: Array, *, lower: bool) -> Array:
    """`solve` for the lower or the upper triangle of `a`."""
    if not lower:
        return _back_substitute(xp, a, b)
    return _back_substitute(xp, a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :].copy()


@solve_triangular_op.grad_maker_with(a="a out", b="a")
def solve_triangular_grad(grad: Tensor, a: Tensor, out: Tensor, *, lower: bool) -> Any:
    of_b = solve_triangular_op(a.mT, grad, lower=not lower)
    return lambda: (tril if lower else triu)(-(of_b @ out.mT)), of_b


@primitive(matrices, same, name="inv")
def inv_op(xp: Any, a: Array) -> Array:
    """The inverse of each matrix."""
    return library("inv", a)


@inv_op.grad_maker
def inv_grad(grad: Tensor, out: Tensor) -> Tensor:
    return -(out.mT @ grad @ out.mT)


solve_op.checks = solve_triangular_op.checks = inv_op.checks = True


def _factorising_once(op: Op, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
    """Solve with broadcasting. The right-hand sides that share a matrix become its columns."""
    if a.shape[:-2] == b.shape[:-2]:
        return op(a, b, **attrs)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rank, n = len(batch), a.shape[-1]
    lengths = (1,) * (rank + 2 - a.ndim) + a.shape[:-2]
    own = [i for i in range(rank) if lengths[i] == batch[i]]
    order = (*own, rank, *(i for i in range(rank) if i not in own), rank + 1)
    b = permute(broadcast(b, shape=(*batch, *b.shape[-2:])), axes=order)
    rows = b.shape[: len(own) + 1]
    columns = reshape_op(b, shape=(*rows, math.prod(b.shape[len(rows) :])))
    x = op(reshape_op(a, shape=(*rows, n)), columns, **attrs)
    return permute(reshape_op(x, shape=b.shape), axes=inverse_order(order))


@solve_op.batch_rule
@solve_triangular_op.batch_rule
def solve_batch(op: Op, mapped: Sequence[bool], a: Tensor, b: Tensor, **attrs: Any) -> Any:
    return _factorising_once(op, a, b, **attrs)


def check_right_side(name: str, a: Tensor, b: Tensor) -> None:
    """Raise unless `b` is one vector, or matrices, with as many rows as `a`."""
    leading = zip(a.shape[-3::-1], b.shape[-3::-1])
    if b.shape[-min(b.ndim, 2) :][:1] != a.shape[-2:-1] or any(
        i != j and 1 not in (i, j) for i, j in leading
    ):
        raise ValueError(
            f"{name} got shapes {a.shape} and {b.shape}; the second must be ({a.shape[-2]},) or "
            f"(..., {a.shape[-2]}, k), with leading axes that broadcast. For many vectors, pass b[..., None]"
        )


def _system(name: str, a: Any, b: Any) -> tuple[DType, Tensor, Tensor]:
    dtype, a, b = widened(a, b)
    check_matrices(name, a, square=True)
    check_right_side(name, a, b)
    return dtype, a, b


def as_columns(b: Tensor) -> Tensor:
    """Right-hand sides as matrices."""
    return reshape_op(b, shape=(*b.shape, 1)) if b.ndim == 1 else b


def like_right_side(x: Tensor, b: Tensor, dtype: DType) -> Tensor:
    """A solution for `as_columns(b)`, as the caller expects it."""
    return narrowed(reshape_op(x, shape=x.shape[:-1]) if b.ndim == 1 else x, dtype)


def solve(a: Any, b: Any) -> Tensor:
    """The `x` for which `a @ x` is `b`. As in NumPy 2, `b` is a vector only if it has one axis.

    >>> gm.linalg.solve([[2, 0], [2, 4]], [2, 10]).tolist()
    [1.0, 2.0]
    """
    dtype, a, b = _system("solve", a, b)
    return like_right_side(_factorising_once(solve_op, a, as_columns(b)), b, dtype)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """`solve` for one triangle of `a`, by default the upper; for its transpose if `trans` is "T" or "C".

    SciPy's last two arguments are accepted and have no effect.

    >>> gm.linalg.solve_triangular([[2, 99], [2, 4]], [2, 10], lower=True).tolist()
    [1.0, 2.0]
    """
    dtype, a, b = _system("solve_triangular", a, b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular takes trans=0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if unit_diagonal:
        a = where(on_diagonal(a), 1, a)
    if trans not in (0, "N"):
        a, lower = adjoint(a) if trans in (2, "C") else a.mT, not lower
    return like_right_side(
        _factorising_once(solve_triangular_op, a, as_columns(b), lower=bool(lower)), b, dtype
    )


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """`solve(a, b)`, given a Cholesky factor of `a` and whether it is the lower one, as from `cho_factor`.

    SciPy's last two arguments are accepted and have no effect.

    >>> gm.linalg.cho_solve(gm.linalg.cho_factor([[4, 2], [2, 5]]), [8, 12]).tolist()
    [1.0, 2.0]
    """
    if not isinstance(c_and_lower, tuple | list):
        raise TypeError("cho_solve takes a pair first, as in cho_solve((cholesky(a), True), b)")
    c, lower = c_and_lower
    dtype, c, b = _system("cho_solve", c, b)
    low, high = (c, adjoint(c)) if lower else (adjoint(c), c)
    halfway = _factorising_once(solve_triangular_op, low, as_columns(b), lower=True)
    return like_right_side(_factorising_once(solve_triangular_op, high, halfway, lower=False), b, dtype)


def inv(a: Any) -> Tensor:
    """The inverse of each matrix. A singular one raises `LinAlgError`.

    >>> gm.linalg.inv([[2, 1], [2, 2]]).tolist()
    [[1.0, -0.5], [-1.0, 1.0]]
    """
    dtype, a = matrix_operand("inv", a, square=True)
    return narrowed(inv_op(a), dtype)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` have been moved to the end.

    >>> gm.linalg.tensorsolve(gm.eye(6).reshape(6, 2, 3), gm.ones(6)).shape
    (2, 3)
    """
    dtype, a, b = widened(a, b)
    a = a if axes is None else moveaxis(a, axes, range(-len(axes), 0))
    if math.prod(a.shape[b.ndim :]) != b.size or a.size != b.size**2:
        raise LinAlgError(f"tensorsolve needs as many unknowns as equations, got {a.shape} and {b.shape}")
    x = solve_op(reshape_op(a, shape=(b.size, b.size)), reshape_op(b, shape=(b.size, 1)))
    return narrowed(reshape_op(x, shape=a.shape[b.ndim :]), dtype)


def tensorinv(a: Any, ind: int = 2) -> Tensor:
    """The inverse of `a` for `tensordot(inverse, a, ind)`.

    >>> gm.linalg.tensorinv(gm.eye(6).reshape(2, 3, 6)).shape
    (6, 2, 3)
    """
    dtype, a = widened(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    if ind < 1 or math.prod(rows) != math.prod(columns):
        raise LinAlgError(f"tensorinv needs ind to cut shape {a.shape} into halves of one size, got {ind}")
    inverse = inv_op(reshape_op(a, shape=(math.prod(rows),) * 2))
    return narrowed(reshape_op(inverse, shape=columns + rows), dtype)
