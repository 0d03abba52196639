"""What the linear algebra shares: operands, library calls, and small formulas for makers.

Makers here are the textbook formulas for Hermitian products. The plain transpose that the engine wants
is the same formula for the conjugate problem, so a maker that is not holomorphic conjugates what it saved.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gradmaker.autograd import Tensor, composite
from gradmaker.autograd.mode import current_mode
from gradmaker.devices import Array, DType, backend_of, dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import abs, conjugated
from gradmaker.ops.axes import widened
from gradmaker.ops.casting import detach
from gradmaker.ops.creation import positions
from gradmaker.ops.families import (
    Shape,
    broadcast_shape,
    filled,
    in_dtype,
    reduced,
    rowwise,
)
from gradmaker.ops.logic import where
from gradmaker.ops.matrices import tril
from gradmaker.ops.reducers import max_op
from gradmaker.ops.scripts import scripted_maker

matrices = replace(rowwise, floating=True)
"""Ops on the matrices in the last two axes."""

matrix_pairs = replace(matrices, rule=lambda a, b: (broadcast_shape(a, b), a.dtype), batch=batching.pointwise)
"""Those on two matrices of one shape, whose leading axes broadcast."""

EACH_MATRIX: dict[str, Any] = {"axis": (-2, -1), "keepdims": True}
"""How a kernel reduces each matrix to one number that broadcasts against it."""

_CURES = {
    "cholesky": "if that is only by rounding, add a small multiple of the identity",
    "inv": "use pinv",
    "solve": "use lstsq",
}


def library(name: str, a: Array, *args: Any) -> Any:
    """`xp.linalg.<name>(a, *args)`, for kernels."""
    result = backend_of(a).linalg(name, a, *args, cure=_CURES.get(name, "look for NaN and inf"))
    return tuple(result) if isinstance(result, tuple) else result


def narrowed(result: Tensor, dtype: DType) -> Tensor:
    """A result that was computed from `widened` operands, rounded once, or under autocast not at all."""
    is_narrow = dtype in dtypes.HALVES and current_mode().autocast is None
    rounded: Tensor = in_dtype(result, dtype) if is_narrow else result
    return rounded


def check_matrices(name: str, a: Tensor, square: bool = False) -> None:
    """Raise, with NumPy's class of error, unless the last two axes hold matrices."""
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise LinAlgError(f"{name} needs matrices, of shape {wanted}, and got shape {a.shape}")


def matrix_operand(name: str, a: Any, square: bool = False) -> tuple[DType, Tensor]:
    """`widened` and `check_matrices`, for a function of one argument."""
    dtype, x = widened(a)
    check_matrices(name, x, square)
    return dtype, x


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose."""
    return conjugated(x).mT


def on_diagonal(x: Tensor) -> Tensor:
    """A mask of the diagonal of a square matrix that is as wide as the last axis of `x`."""
    return positions(x.shape[-1], x, 1) == positions(x.shape[-1], x)


def with_halved_diagonal(x: Tensor) -> Tensor:
    """The triangle `t` for which `t + adjoint(t)` is the Hermitian matrix with the lower triangle of `x`."""
    return where(on_diagonal(x), x * 0.5, tril(x))


def total(terms: Iterable[Any]) -> Any:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return reduce(operator.add, present) if present else None


def greatest(x: Tensor, axis: Shape) -> Tensor:
    """The maximum of lengths over some axes, which are kept. That of no lengths is 0."""
    if x.size == 0:
        return filled(reduced(x, axis=axis, keepdims=True)[0], 0, x)
    return max_op(x, axis=axis, keepdims=True)


def rounding_error(values: Tensor) -> Tensor:
    """How far rounding may have moved the eigenvalues or singular values in the last axis, which is kept."""
    # The matrix was rounded to its own dtype, and LAPACK, which NumPy runs in float64, adds more.
    eps = float(dtypes.float_info(values.dtype).eps) + 16 * 2.0**-52
    return greatest(abs(detach(values)), (values.ndim - 1,)) * (2 * math.sqrt(values.shape[-1]) * eps)


def inverse_above(x: Tensor, floor: Any) -> Tensor:
    """`1 / x`, and 0 where `x` is no greater in size than `floor`."""
    return 1.0 / where(abs(x) <= floor, math.inf, x)


@scripted_maker
def inverse_gaps(values: Tensor) -> Tensor:
    """The matrix of `1 / (values[j] - values[i])`, with 0 where they are equal but for rounding.

    It weighs how vector `j` turns towards vector `i`. A loss that is differentiable at a repeated value
    cannot depend on which basis was chosen for it, so what it multiplies there is only rounding error.
    """
    return inverse_above(values[..., None, :] - values[..., :, None], rounding_error(values)[..., None])


def turning(q: Tensor, grad: Tensor) -> Tensor:
    """The gradient for turning each of the orthonormal columns of `q` towards each other one."""
    inner = adjoint(q) @ grad
    skew: Tensor = (inner - adjoint(inner)) * 0.5
    return skew


def first_columns(q: Tensor, grad: Any, count: int) -> tuple[Tensor, Any]:
    """The first columns of an orthonormal `q`, and their gradient, to which that of the others is added.

    The others are any basis of the space that is left, so they move only as the first ones push them.
    """
    if q.shape[-1] == count:
        return q, grad
    first, others = q[..., :count], q[..., count:]
    return first, None if grad is None else grad[..., :count] - others @ (adjoint(grad[..., count:]) @ first)


ASYMMETRY = 1e-4
"""Triangles count as mirror images if they differ by no more than this, beside each row's largest entry."""


@composite(matrices)
def symmetrise(a: Tensor) -> tuple[Tensor, Tensor]:
    """The Hermitian matrix that `a` stands for, and whether both of its triangles were read.

    If they mirror each other, it is their mean, so a symmetric matrix gets a symmetric gradient that
    agrees with finite differences. Otherwise only the lower triangle is read, and gets a gradient.
    """
    mirror, lower = adjoint(a), positions(a.shape[-1], a, 1) >= positions(a.shape[-1], a)
    scale = greatest(abs(where(lower, a, mirror)), (a.ndim - 1,))
    close = (abs(a - mirror) <= ASYMMETRY * scale).all(**EACH_MATRIX)
    both = (a == mirror).all(**EACH_MATRIX) | (close & ~(lower | (a == 0)).all(**EACH_MATRIX))
    half = where(both | lower, a, mirror) * 0.5
    return half + adjoint(half), both


@symmetrise.small_kernel
def _symmetrise_kernel(xp: Any, a: Array) -> Any:
    if xp is np and (both := (a == adjoint(a)).all(**EACH_MATRIX)).all():  # a GPU would have to be waited for
        return a, both
    with np.errstate(all="ignore"):  # the triangle that is not read may hold anything
        return symmetrise.function(a)


@symmetrise.grad_maker
@scripted_maker
def symmetrise_grad(grads: tuple[Tensor, None], out: tuple[Tensor, Tensor]) -> Tensor:
    doubled = grads[0] + adjoint(grads[0])
    return where(out[1], doubled * 0.5, with_halved_diagonal(doubled))


def hermitian_of(a: Tensor, lower: bool = True) -> Tensor:
    """The Hermitian matrix that the lower or the upper triangle of `a` stands for."""
    return symmetrise(a if lower else adjoint(a))[0]
