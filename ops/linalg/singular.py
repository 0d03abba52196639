"""The singular value decomposition."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import Array, DType, dtypes
from gradmaker.ops.arithmetic import conjugated
from gradmaker.ops.families import Shape
from gradmaker.ops.linalg.common import (
    adjoint,
    first_columns,
    hermitian_of,
    inverse_above,
    inverse_gaps,
    library,
    matrices,
    matrix_operand,
    narrowed,
    rounding_error,
    total,
    turning,
)
from gradmaker.ops.logic import where
from gradmaker.ops.scripts import scripted_maker


class SVDResult(NamedTuple):
    """The matrix is `U[..., :k] * S[..., None, :] @ Vh[..., :k, :]`, where `S` has `k` values."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _svdvals_rule(a: Array) -> tuple[Shape, DType]:
    return (*a.shape[:-2], min(a.shape[-2:])), dtypes.real_dtype(a.dtype)


def _svd_rule(a: Array, *, full: bool) -> list[tuple[Shape, DType]]:
    *batch, m, n = a.shape
    left, right = (m, n) if full else (min(m, n),) * 2
    return [((*batch, m, left), a.dtype), _svdvals_rule(a), ((*batch, right, n), a.dtype)]


@primitive(matrices, _svd_rule, name="svd")
def svd_op(xp: Any, a: Array, *, full: bool) -> Any:
    """The left singular vectors, the singular values and the adjoint of the right singular vectors."""
    return library("svd", a, full)


@scripted_maker
def _through_vectors(grad: Tensor, whole: Tensor, s: Tensor) -> Tensor:
    """The gradient through the left vectors, `whole`, before it is multiplied by the right ones' adjoint."""
    u, grad = first_columns(whole, grad, s.shape[-1])
    error = rounding_error(s)
    inverse_sums = inverse_above(s[..., None, :] + s[..., :, None], error[..., None])
    within: Tensor = u @ (turning(u, grad) * (inverse_gaps(s) + inverse_sums))
    if u.shape[-2] == u.shape[-1]:
        return within
    # Any extra columns are more vectors of the singular value 0, which may then be a repeated one.
    floor = 0 if u is whole else error
    outside: Tensor = (grad - u @ (adjoint(u) @ grad)) * inverse_above(s, floor)[..., None, :]
    return within + outside


@svd_op.grad_maker
def svd_grad(grads: tuple[Any, Any, Any], out: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    of_u, of_s, of_vh = grads
    whole_u, s, whole_v = conjugated(out[0]), out[1], out[2].mT
    u, v = whole_u[..., : s.shape[-1]], whole_v[..., : s.shape[-1]]
    stretch = None if of_s is None else u * of_s[..., None, :]
    left = total([stretch, None if of_u is None else _through_vectors(of_u, whole_u, s)])
    right = None if of_vh is None else u @ adjoint(_through_vectors(adjoint(of_vh), whole_v, s))
    grad: Tensor = total([None if left is None else left @ adjoint(v), right])
    return grad


@primitive(matrices, _svdvals_rule, name="svdvals")
def svdvals_op(xp: Any, a: Array) -> Array:
    """The singular values alone."""
    return library("svd", a, False, False)


@svdvals_op.grad_maker
def svdvals_grad(grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
    factors: Any = svd_op(a, full=False)
    return svd_grad((None, where(out == 0, 0, grad), None), factors)  # at 0 there is a kink, as for `abs`


svd_op.checks = svdvals_op.checks = True


def singular_operand(name: str, a: Any, hermitian: bool) -> tuple[DType, Tensor]:
    """`matrix_operand`, for the functions that read only the lower triangle if told `hermitian`."""
    dtype, a = matrix_operand(name, a, square=hermitian)
    return dtype, hermitian_of(a) if hermitian else a


@overload
def svd(
    a: Any, full_matrices: bool = True, compute_uv: Literal[True] = True, hermitian: bool = False
) -> SVDResult: ...
@overload
def svd(
    a: Any, full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> Tensor: ...
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Tensor:
    """The singular values `S`, in falling order, between the singular vectors `U` and `Vh`.

    The gradient leaves out turns among the vectors of a repeated singular value, and among those of 0,
    which include the ones that `full_matrices` adds. That is exact for a loss of their span.

    >>> U, S, Vh = gm.linalg.svd([[0, 2, 0], [3, 0, 0]])
    >>> U.shape, S.tolist(), Vh.shape
    ((2, 2), [3.0, 2.0], (3, 3))
    """
    dtype, a = singular_operand("svd", a, hermitian)
    if not compute_uv:
        return narrowed(svdvals_op(a), dtype)
    return SVDResult(*(narrowed(part, dtype) for part in svd_op(a, full=bool(full_matrices))))


def svdvals(x: Any) -> Tensor:
    """The singular values of each matrix, in falling order. One that is 0 has no gradient.

    >>> gm.linalg.svdvals([[0, 2], [-3, 0]]).tolist()
    [3.0, 2.0]
    """
    dtype, x = matrix_operand("svdvals", x)
    return narrowed(svdvals_op(x), dtype)
