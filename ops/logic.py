"""Comparisons, bit operations and selection."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, primitive, zero_maker
from gradmaker.autograd.composite import compiled_when_large
from gradmaker.devices import Array
from gradmaker.devices.dtypes import FLOATS, INTEGERS, SCALAR_TYPES
from gradmaker.devices.finite import is_surely_finite
from gradmaker.ops.families import Elementwise, bitwise, ordering, predicate

_where = getattr(np.where, "__wrapped__", np.where)  # without NumPy's dispatch


@primitive(predicate)
def equal(xp: Any, x: Array, y: Array) -> Array:
    """`x == y`.

    >>> gm.equal(gm.tensor([1, 2]), 2).tolist()
    [False, True]
    """
    return xp.equal(x, y)


@primitive(predicate)
def not_equal(xp: Any, x: Array, y: Array) -> Array:
    """`x != y`.

    >>> gm.not_equal(gm.tensor([1, 2]), 2).tolist()
    [True, False]
    """
    return xp.not_equal(x, y)


@primitive(ordering)
def less(xp: Any, x: Array, y: Array) -> Array:
    """`x < y`.

    >>> gm.less(gm.tensor([1, 2, 3]), 2).tolist()
    [True, False, False]
    """
    return xp.less(x, y)


@primitive(ordering)
def less_equal(xp: Any, x: Array, y: Array) -> Array:
    """`x <= y`.

    >>> gm.less_equal(gm.tensor([1, 2, 3]), 2).tolist()
    [True, True, False]
    """
    return xp.less_equal(x, y)


@primitive(ordering)
def greater(xp: Any, x: Array, y: Array) -> Array:
    """`x > y`.

    >>> gm.greater(gm.tensor([1, 2, 3]), 2).tolist()
    [False, False, True]
    """
    return xp.greater(x, y)


@primitive(ordering)
def greater_equal(xp: Any, x: Array, y: Array) -> Array:
    """`x >= y`.

    >>> gm.greater_equal(gm.tensor([1, 2, 3]), 2).tolist()
    [False, True, True]
    """
    return xp.greater_equal(x, y)


@primitive(predicate)
def isnan(xp: Any, x: Array) -> Array:
    """Whether each element is NaN.

    >>> gm.isnan(gm.tensor([1, gm.inf, gm.nan])).tolist()
    [False, False, True]
    """
    return xp.isnan(x)


@primitive(predicate)
def isinf(xp: Any, x: Array) -> Array:
    """Whether each element is infinite.

    >>> gm.isinf(gm.tensor([1, gm.inf, gm.nan])).tolist()
    [False, True, False]
    """
    return xp.isinf(x)


@primitive(predicate)
def isfinite(xp: Any, x: Array) -> Array:
    """Whether each element is neither NaN nor infinite.

    >>> gm.isfinite(gm.tensor([1, gm.inf, gm.nan])).tolist()
    [True, False, False]
    """
    return xp.isfinite(x)


@primitive(bitwise)
def bitwise_and(xp: Any, x: Array, y: Array) -> Array:
    """`x & y`.

    >>> gm.bitwise_and(0b110, 0b011).item()
    2
    """
    return xp.bitwise_and(x, y)


@primitive(bitwise)
def bitwise_or(xp: Any, x: Array, y: Array) -> Array:
    """`x | y`.

    >>> gm.bitwise_or(0b110, 0b011).item()
    7
    """
    return xp.bitwise_or(x, y)


@primitive(bitwise)
def bitwise_xor(xp: Any, x: Array, y: Array) -> Array:
    """`x ^ y`.

    >>> gm.bitwise_xor(0b110, 0b011).item()
    5
    """
    return xp.bitwise_xor(x, y)


@primitive(bitwise)
def bitwise_invert(xp: Any, x: Array) -> Array:
    """`~x`.

    >>> gm.bitwise_invert(gm.tensor([True, False])).tolist()
    [False, True]
    """
    return xp.bitwise_invert(x)


@primitive(Elementwise(INTEGERS))
def bitwise_left_shift(xp: Any, x: Array, y: Array) -> Array:
    """`x << y`.

    >>> gm.bitwise_left_shift(1, gm.arange(3)).tolist()
    [1, 2, 4]
    """
    return xp.bitwise_left_shift(x, y)


@primitive(Elementwise(INTEGERS))
def bitwise_right_shift(xp: Any, x: Array, y: Array) -> Array:
    """`x >> y`.

    >>> gm.bitwise_right_shift(8, gm.arange(3)).tolist()
    [8, 4, 2]
    """
    return xp.bitwise_right_shift(x, y)


for _op in (equal, not_equal, less, less_equal, greater, greater_equal, isnan, isinf, isfinite):
    _op.grad_maker(zero_maker)
for _op in (bitwise_and, bitwise_or, bitwise_xor, bitwise_invert, bitwise_left_shift, bitwise_right_shift):
    _op.grad_maker(zero_maker)


def logical_not(x: Any) -> Tensor:
    """Whether each element is zero.

    >>> gm.logical_not(gm.tensor([0, 2])).tolist()
    [True, False]
    """
    return equal(x, False)


def _truth(x: Any) -> Any:
    """Whether `x` is other than zero. A number stays one, so that it suits a tensor on any device."""
    return bool(x) if type(x) in SCALAR_TYPES else not_equal(x, False)


def logical_and(x: Any, y: Any) -> Tensor:
    """Whether both are other than zero.

    >>> gm.logical_and([0, 2, 2], [0, 0, 1]).tolist()
    [False, False, True]
    """
    return bitwise_and(_truth(x), _truth(y))


def logical_or(x: Any, y: Any) -> Tensor:
    """Whether either is other than zero.

    >>> gm.logical_or([0, 2, 2], [0, 0, 1]).tolist()
    [False, True, True]
    """
    return bitwise_or(_truth(x), _truth(y))


def logical_xor(x: Any, y: Any) -> Tensor:
    """Whether exactly one is other than zero.

    >>> gm.logical_xor([0, 2, 2], [0, 0, 1]).tolist()
    [False, True, False]
    """
    return bitwise_xor(_truth(x), _truth(y))


@compiled_when_large
@primitive(Elementwise(conditions=1))
def where(xp: Any, condition: Array, x: Array, y: Array) -> Array:
    """`x` where the condition holds and `y` elsewhere. A NaN in the branch not taken reaches no gradient.

    >>> gm.where(gm.tensor([True, False]), gm.tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    kept, zero = (x, y) if type(x) is np.ndarray else (y, x)
    if (
        type(kept) is np.ndarray
        and kept.size >= 512
        and type(zero) is int
        and zero == 0
        and kept.dtype in FLOATS
    ):
        # NumPy branches at each element. Multiplying the bits does not, and keeps no NaN.
        return (kept.view(f"u{kept.itemsize}") * (condition if kept is x else ~condition)).view(kept.dtype)
    return _where(condition, x, y) if xp is np else xp.where(condition, x, y)


@where.grad_maker_with(selects=True)
def where_grad(grad: Tensor, condition: Tensor) -> Any:
    return None, lambda: where(condition, grad, 0), lambda: where(condition, 0, grad)


@primitive(Elementwise())
def keep_zeros(xp: Any, product: Array, grad: Array) -> Array:
    """`product`, a multiple of `grad`, with 0 in place of the NaN that a zero times an infinity gives."""
    if is_surely_finite(product):
        return product
    return xp.where((grad == 0) & ~xp.isfinite(product), product.dtype.type(0), product)


@keep_zeros.grad_maker_with(selects=True)
def keep_zeros_grad(outer: Tensor, product: Tensor, grad: Tensor) -> Any:
    return lambda: where((grad == 0) & ~isfinite(product), 0, outer), None


def times(grad: Tensor, factor: Tensor) -> Tensor:
    """`grad * factor`, but 0 wherever `grad` is, so that a NaN that was dropped spreads nothing."""
    return keep_zeros(grad * factor, grad)
