"""Powers and the exponential of a matrix."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import CPU, Array, dtypes, transfer
from gradmaker.ops.arithmetic import positive, zeroed
from gradmaker.ops.axes import widened
from gradmaker.ops.families import operand, same
from gradmaker.ops.linalg.common import (
    EACH_MATRIX,
    check_matrices,
    library,
    matrices,
    matrix_operand,
    matrix_pairs,
    narrowed,
    on_diagonal,
)
from gradmaker.ops.linalg.solving import inv_op
from gradmaker.ops.logic import where
from gradmaker.ops.movement import assemble, broadcast

_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
"""The numerator of the approximant of degree 13 to `exp(x)`. The denominator is the same in `-x`."""

_PADE_RADIUS = 4.25
"""Up to this size of matrix, it is exact in float64 (Al-Mohy and Higham, 2009)."""


def _column_norm(xp: Any, a: Array) -> Array:
    return xp.abs(a).sum(axis=-2, keepdims=True).max(axis=-1, keepdims=True)


def _exponential(xp: Any, a: Array) -> Array:
    """Halve each matrix until the approximant holds, and square the result as many times."""
    finite = xp.isfinite(a).all(**EACH_MATRIX)
    a = xp.where(finite, a, 0).astype(xp.promote_types(a.dtype, dtypes.float64))
    scale = xp.exp2(xp.ceil(xp.log2(xp.maximum(_column_norm(xp, a), 1))))
    a = a / scale  # so that its powers cannot overflow
    a2 = a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2
    # The powers can be much smaller than the norm suggests, and needless halving loses digits.
    size = scale * xp.maximum(_column_norm(xp, a4) ** (1 / 4), _column_norm(xp, a6) ** (1 / 6))
    halvings = xp.ceil(xp.log2(xp.maximum(xp.maximum(size, scale * 1e-40) / _PADE_RADIUS, 1)))
    scale = scale / xp.exp2(halvings)
    eye, a2, a4, a6 = xp.eye(a.shape[-1]), a2 * scale**2, a4 * scale**4, a6 * scale**6

    def polynomial(c: list[float]) -> Array:
        return a6 @ (c[6] * a6 + c[5] * a4 + c[4] * a2) + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * eye

    even, odd = polynomial(_PADE[::2]), (a * scale) @ polynomial(_PADE[1::2])
    out = library("solve", even - odd, even + odd)
    # A triangle's diagonal is known exactly, which keeps a slow rate of decay alive beside a very fast one.
    known = (eye == 1) & ~(xp.tril(a, -1).any(**EACH_MATRIX) & xp.triu(a, 1).any(**EACH_MATRIX))
    rates = (a * scale).diagonal(0, -2, -1)[..., None]
    for done in range(int(transfer(halvings.max(), CPU))):
        squared = xp.where(known, xp.exp(rates * 2.0**done * 2), out @ out)
        out = xp.where(halvings > done, squared, out)
    return xp.where(finite, out, np.nan)


@primitive(matrices, same, name="expm")
def expm_op(xp: Any, a: Array) -> Array:
    """The exponential of each matrix."""
    with np.errstate(all="ignore"):
        return _exponential(xp, a).astype(a.dtype) if a.size else a


@expm_op.grad_maker
def expm_grad(grad: Tensor, a: Tensor) -> Tensor:
    return expm_slope(a.mT, grad)


def _corners(n: int) -> tuple[tuple[Any, ...], ...]:
    """The keys of the blocks at the top left, top right and bottom right of a matrix of `2 * n` rows."""
    first, last = slice(n), slice(n, None)
    return (..., first, first), (..., first, last), (..., last, last)


@primitive(matrix_pairs)
def expm_slope(xp: Any, a: Array, step: Array) -> Array:
    """The derivative of `expm` at `a` along `step`: the top right of the `expm` of `[[a, step], [0, a]]`."""
    a, step = xp.broadcast_arrays(a, step)
    if a.size == 0:
        return a
    size = xp.abs(step).max(**EACH_MATRIX)
    size = xp.where(size == 0, 1, size)  # a large step must not cause halvings
    n = a.shape[-1]
    with np.errstate(all="ignore"):
        block = assemble.kernel(xp, a, step / size, a, shape=(*a.shape[:-2], 2 * n, 2 * n), keys=_corners(n))
        return (_exponential(xp, block)[..., :n, n:] * size).astype(a.dtype)


@expm_slope.grad_maker_with(a="a step", step="a")
def expm_slope_grad(grad: Tensor, a: Tensor, step: Tensor) -> Any:
    def of_a() -> Tensor:
        n = a.shape[-1]
        shape, keys = (*grad.shape[:-2], 2 * n, 2 * n), _corners(n)
        block = assemble(*(broadcast(x, shape=grad.shape) for x in (a, step, a)), shape=shape, keys=keys)
        of_block = expm_slope(block.mT, assemble(grad, shape=shape, keys=keys[1:2]))
        return of_block[keys[0]] + of_block[keys[2]]

    return of_a, lambda: expm_slope(a.mT, grad)


def expm(A: Any) -> Tensor:
    """The exponential of each matrix.

    >>> gm.linalg.expm([[0, 3], [0, 0]]).tolist()
    [[1.0, 3.0], [0.0, 1.0]]
    """
    dtype, a = matrix_operand("expm", A, square=True)
    return narrowed(expm_op(a), dtype)


def matrix_power(a: Any, n: int) -> Tensor:
    """Each matrix to a whole power. Integers stay integers, unless the power is negative.

    >>> gm.linalg.matrix_power([[1, 1], [1, 0]], 10).tolist()
    [[89, 55], [55, 34]]
    """
    a, n = operand(a), operator.index(n)
    check_matrices("matrix_power", a, square=True)
    if n in (0, 1):
        return positive(a) if n else where(on_diagonal(a), True, zeroed(a))
    dtype, a = widened(a) if n < 0 or a.dtype in dtypes.INEXACT else (a.dtype, a)
    power = a = inv_op(a) if n < 0 else a
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power @ a if digit == "1" else power @ power
    return narrowed(power, dtype)
