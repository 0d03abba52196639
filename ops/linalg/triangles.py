"""The factorisations that give a triangle: Cholesky and QR."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import Array, DType
from gradmaker.ops.arithmetic import conjugated
from gradmaker.ops.families import Shape, same
from gradmaker.ops.linalg.common import (
    adjoint,
    first_columns,
    hermitian_of,
    library,
    matrices,
    matrix_operand,
    narrowed,
    total,
    with_halved_diagonal,
)
from gradmaker.ops.linalg.solving import solve_triangular_op
from gradmaker.ops.matrices import tril, triu
from gradmaker.ops.movement import assemble, concat_op
from gradmaker.ops.scripts import scripted_maker


class QRResult(NamedTuple):
    """The matrix is `Q @ R`."""

    Q: Tensor
    R: Tensor


@primitive(matrices, same, name="cholesky")
def cholesky_op(xp: Any, a: Array) -> Array:
    """The lower Cholesky factor of each matrix, which is Hermitian and varies only as such."""
    return library("cholesky", a)


@cholesky_op.grad_maker
@scripted_maker
def cholesky_grad(grad: Tensor, out: Tensor) -> Tensor:
    half = solve_triangular_op(out.mT, with_halved_diagonal(out.mT @ tril(grad)), lower=False)
    return solve_triangular_op(out.mT, adjoint(half), lower=False)


cholesky_op.checks = True


def cholesky(a: Any, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which `L @ L.mT.conj()` is `a`, or with `upper` its conjugate transpose.

    A symmetric matrix gets a symmetric gradient. Of any other, only that triangle is read, as in NumPy.
    A matrix that is not positive definite raises `LinAlgError`.

    >>> gm.linalg.cholesky([[4, 2], [2, 5]]).tolist()
    [[2.0, 0.0], [1.0, 2.0]]
    """
    dtype, a = matrix_operand("cholesky", a, square=True)
    factor = cholesky_op(hermitian_of(a, lower=not upper))
    return narrowed(adjoint(factor) if upper else factor, dtype)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """A Cholesky factor, by default the upper, and `lower`: the first argument of `cho_solve`.

    SciPy's last two arguments are accepted and have no effect.

    >>> factor, lower = gm.linalg.cho_factor([[4, 2], [2, 5]])
    >>> factor.tolist(), lower
    ([[2.0, 1.0], [0.0, 2.0]], False)
    """
    return cholesky(a, upper=not lower), lower


def _qr_rule(a: Array, *, complete: bool) -> list[tuple[Shape, DType]]:
    *batch, m, n = a.shape
    inner = m if complete else min(m, n)
    return [((*batch, m, inner), a.dtype), ((*batch, inner, n), a.dtype)]


@primitive(matrices, _qr_rule, name="qr")
def qr_op(xp: Any, a: Array, *, complete: bool) -> Any:
    """Orthonormal columns and an upper triangle whose product is `a`."""
    return library("qr", a, "complete" if complete else "reduced")


def _tall_qr_grad(of_q: Any, of_r: Any, q: Tensor, r: Tensor) -> Tensor:
    """The gradient where `r` is square."""
    mixed = total(
        [None if of_r is None else r @ adjoint(of_r), None if of_q is None else -(adjoint(of_q) @ q)]
    )
    half = with_halved_diagonal(mixed)
    grad: Tensor = adjoint(
        solve_triangular_op(r, adjoint(total([of_q, q @ (half + adjoint(half))])), lower=False)
    )
    return grad


@qr_op.grad_maker
@scripted_maker
def qr_grad(grads: tuple[Any, Any], out: tuple[Tensor, Tensor]) -> Tensor:
    (of_q, of_r), (q, r) = grads, map(conjugated, out)
    k = min(r.shape[-2:])
    q, of_q = first_columns(q, of_q, k)
    r, of_r = r[..., :k, :], None if of_r is None else triu(of_r[..., :k, :])
    if r.shape[-1] == k:
        return _tall_qr_grad(of_q, of_r, q, r)
    # The first columns of a wide matrix decide `q`, and the rest of `r` is `adjoint(q)` times the others.
    if of_r is None:
        square = _tall_qr_grad(of_q, None, q, r[..., :k])
        return assemble(square, shape=r.shape, keys=((..., slice(k)),))
    of_q = total([of_q, q @ (r[..., k:] @ adjoint(of_r[..., k:]))])
    return concat_op(_tall_qr_grad(of_q, of_r[..., :k], q, r[..., :k]), q @ of_r[..., k:], axis=r.ndim - 1)


@overload
def qr(a: Any, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: Any, mode: Literal["r"]) -> Tensor: ...
def qr(a: Any, mode: str = "reduced") -> QRResult | Tensor:
    """Orthonormal columns `Q` and an upper triangle `R` whose product is `a`, or with `mode="r"` only `R`.

    The gradient needs the first `min(m, n)` columns to be independent. The columns that `"complete"` adds
    to `Q` are any basis of the space that is left, and a loss must not depend on which.

    >>> gm.linalg.qr([[3], [4]]).R.tolist()
    [[-5.0]]
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr takes mode='reduced', 'complete' or 'r', not {mode!r}")
    dtype, a = matrix_operand("qr", a)
    result = QRResult(*(narrowed(part, dtype) for part in qr_op(a, complete=mode == "complete")))
    return result.R if mode == "r" else result
