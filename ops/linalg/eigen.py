"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import Array, DType, dtypes
from gradmaker.ops.arithmetic import conjugated
from gradmaker.ops.families import Shape
from gradmaker.ops.linalg.common import (
    adjoint,
    hermitian_of,
    inverse_gaps,
    library,
    matrices,
    matrix_operand,
    narrowed,
    total,
    turning,
)
from gradmaker.ops.linalg.solving import solve_op
from gradmaker.ops.reducers import sum_op


class EigResult(NamedTuple):
    """Column `i` of `eigenvectors` has length 1, and belongs to `eigenvalues[i]`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _eigvalsh_rule(a: Array) -> tuple[Shape, DType]:
    return a.shape[:-1], dtypes.real_dtype(a.dtype)


@primitive(matrices, lambda a: [_eigvalsh_rule(a), (a.shape, a.dtype)], name="eigh")
def eigh_op(xp: Any, a: Array) -> Any:
    """The eigenvalues and eigenvectors of each matrix, which is Hermitian and varies only as such."""
    return library("eigh", a)


@eigh_op.grad_maker
def eigh_grad(grads: tuple[Any, Any], out: tuple[Tensor, Tensor]) -> Tensor:
    (of_values, of_vectors), values, vectors = grads, out[0], conjugated(out[1])
    stretch = None if of_values is None else vectors * of_values[..., None, :]
    turn = None if of_vectors is None else vectors @ (turning(vectors, of_vectors) * inverse_gaps(values))
    grad: Tensor = total([stretch, turn]) @ adjoint(vectors)
    return grad


@primitive(matrices, _eigvalsh_rule, name="eigvalsh")
def eigvalsh_op(xp: Any, a: Array) -> Array:
    """The eigenvalues of `eigh` alone."""
    return library("eigvalsh", a)


@eigvalsh_op.grad_maker
def eigvalsh_grad(grad: Tensor, a: Tensor) -> Tensor:
    out: Any = eigh_op(a)
    return eigh_grad((grad, None), out)


def _eig_rule(a: Array) -> list[tuple[Shape, DType]]:
    dtype = dtypes.promote(a.dtype, dtypes.complex64)
    return [(a.shape[:-1], dtype), (a.shape, dtype)]


@primitive(matrices, _eig_rule, name="eig")
def eig_op(xp: Any, a: Array) -> tuple[Array, ...]:
    """The eigenvalues and eigenvectors of each matrix, as complex numbers."""
    return tuple(part.astype(dtypes.promote(a.dtype, dtypes.complex64)) for part in library("eig", a))


@eig_op.grad_maker
def eig_grad(grads: tuple[Any, Any], out: tuple[Tensor, Tensor]) -> Tensor:
    (of_values, of_vectors), (values, vectors) = grads, out
    stretch = turn = None
    if of_values is not None:
        stretch = of_values[..., :, None] * vectors.mT
    if of_vectors is not None:
        # Each vector keeps its length and its phase, so the part of the gradient along it does nothing.
        along = sum_op(vectors * of_vectors, axis=(vectors.ndim - 2,), keepdims=True)
        turn = (vectors.mT @ (of_vectors - conjugated(vectors) * along) * inverse_gaps(values)) @ vectors.mT
    return solve_op(vectors.mT, total([stretch, turn]))


eigh_op.checks = eigvalsh_op.checks = eig_op.checks = True


def _hermitian_operand(name: str, a: Any, uplo: str) -> tuple[DType, Tensor]:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f"{name} takes UPLO='L' or 'U', not {uplo!r}")
    dtype, a = matrix_operand(name, a, square=True)
    return dtype, hermitian_of(a, lower=uplo in "Ll")


def eigh(a: Any, UPLO: str = "L") -> EigResult:
    """The eigenvalues, in rising order, and the eigenvectors of each symmetric or Hermitian matrix.

    A symmetric matrix gets a symmetric gradient. Of any other, only the triangle `UPLO` is read.
    The gradient leaves out turns among the vectors of a repeated eigenvalue. That is exact for a loss of
    their span, but not for a function of the matrix such as `v @ diag(f(w)) @ v.T`.

    >>> gm.linalg.eigh([[2, 1], [1, 2]]).eigenvalues.tolist()
    [1.0, 3.0]
    """
    dtype, a = _hermitian_operand("eigh", a, UPLO)
    return EigResult(*(narrowed(part, dtype) for part in eigh_op(a)))


def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh` alone.

    >>> gm.linalg.eigvalsh([[2, 0], [1, 2]]).tolist()
    [1.0, 3.0]
    """
    dtype, a = _hermitian_operand("eigvalsh", a, UPLO)
    return narrowed(eigvalsh_op(a), dtype)


def eig(a: Any) -> EigResult:
    """The eigenvalues and eigenvectors of each matrix. Unlike in NumPy, they are always complex.

    A loss must not depend on the phase of a complex vector. Repeated eigenvalues are treated as in `eigh`.

    >>> gm.linalg.eig([[0, -1], [1, 0]]).eigenvalues.tolist()
    [1j, -1j]
    """
    return EigResult(*eig_op(matrix_operand("eig", a, square=True)[1]))


def eigvals(a: Any) -> Tensor:
    """The eigenvalues of `eig` alone.

    >>> gm.linalg.eigvals([[2, 1], [0, 3]]).tolist()
    [(2+0j), (3+0j)]
    """
    return eig_op(matrix_operand("eigvals", a, square=True)[1])[0]
