"""Comparisons, bit operations and selection."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Op, Tensor, primitive, zero_maker
from gradmaker.devices import Array
from gradmaker.devices.dtypes import INTEGERS
from gradmaker.ops.families import Elementwise, bitwise, ordering, predicate


def _step_function(name: str, family: Elementwise, doc: str, unary: bool = False) -> Op:
    """The op that is NumPy's function of this name, and has no gradient."""

    def of_one(xp: Any, x: Array) -> Array:
        return getattr(xp, name)(x)

    def of_two(xp: Any, x: Array, y: Array) -> Array:
        return getattr(xp, name)(x, y)

    kernel = of_one if unary else of_two
    kernel.__doc__ = doc
    op = primitive(family, name=name)(kernel)
    op.grad_maker(zero_maker)
    return op


equal = _step_function("equal", predicate, "`x == y`.")
not_equal = _step_function("not_equal", predicate, "`x != y`.")
less = _step_function("less", ordering, "`x < y`.")
less_equal = _step_function("less_equal", ordering, "`x <= y`.")
greater = _step_function("greater", ordering, "`x > y`.")
greater_equal = _step_function("greater_equal", ordering, "`x >= y`.")
isnan = _step_function("isnan", predicate, "Whether each element is NaN.", unary=True)
isinf = _step_function("isinf", predicate, "Whether each element is infinite.", unary=True)
isfinite = _step_function(
    "isfinite", predicate, "Whether each element is neither NaN nor infinite.", unary=True
)
bitwise_and = _step_function("bitwise_and", bitwise, "`x & y`.")
bitwise_or = _step_function("bitwise_or", bitwise, "`x | y`.")
bitwise_xor = _step_function("bitwise_xor", bitwise, "`x ^ y`.")
bitwise_invert = _step_function("bitwise_invert", bitwise, "`~x`.", unary=True)
bitwise_left_shift = _step_function("bitwise_left_shift", Elementwise(INTEGERS), "`x << y`.")
bitwise_right_shift = _step_function("bitwise_right_shift", Elementwise(INTEGERS), "`x >> y`.")


def logical_not(x: Any) -> Tensor:
    """Whether each element is zero."""
    return equal(x, False)


def logical_and(x: Any, y: Any) -> Tensor:
    """Whether both are other than zero."""
    return not_equal(x, False) & not_equal(y, False)


def logical_or(x: Any, y: Any) -> Tensor:
    """Whether either is other than zero."""
    return not_equal(x, False) | not_equal(y, False)


def logical_xor(x: Any, y: Any) -> Tensor:
    """Whether exactly one is other than zero."""
    return not_equal(x, False) ^ not_equal(y, False)


@primitive(Elementwise(conditions=1))
def where(xp: Any, condition: Array, x: Array, y: Array) -> Array:
    """`x` where the condition holds and `y` elsewhere. A NaN in the branch not taken reaches no gradient."""
    return xp.where(condition, x, y)


@where.grad_maker_with(selects=True)
def where_grad(grad: Tensor, condition: Tensor) -> Any:
    return None, lambda: where(condition, grad, 0), lambda: where(condition, 0, grad)


@primitive(Elementwise())
def keep_zeros(xp: Any, product: Array, grad: Array) -> Array:
    """`product`, a multiple of `grad`, with 0 in place of the NaN that a zero times an infinity gives."""
    # One pass that allocates nothing clears almost every call; on a GPU it would wait for the device.
    if xp.__name__ == "numpy" and math.isfinite(abs(xp.vdot(product, product))):
        return product
    return xp.where((grad == 0) & ~xp.isfinite(product), 0, product)


@keep_zeros.grad_maker_with(selects=True)
def keep_zeros_grad(outer: Tensor, product: Tensor, grad: Tensor) -> Any:
    return lambda: where((grad == 0) & ~isfinite(product), 0, outer), None
