"""Linear recurrences along the last axis, which give products their gradients without a division."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import Array, DType, dtypes
from gradmaker.ops.families import filled, rowwise, same
from gradmaker.ops.logic import keep_zeros, times
from gradmaker.ops.movement import concat_op

inexact_rows = replace(rowwise, accepts=dtypes.INEXACT)
_EXPONENT_OF_ZERO = -(1 << 40)  # so low that a zero never sets the scale of a sum


class Unbounded:
    """An array of `fraction * 2**exponent`, whose arithmetic neither overflows nor underflows.

    Zero times anything is zero, so that a NaN or an infinity spreads only through what is used.
    """

    def __init__(self, xp: Any, fraction: Array, exponent: Array) -> None:
        self.xp, self.fraction, self.exponent = xp, fraction, exponent

    @classmethod
    def of(cls, xp: Any, values: Array, exponent: Any = 0) -> Unbounded:
        """`values * 2**exponent`, with fractions near 1."""
        shift = xp.frexp(xp.abs(values))[1].astype(dtypes.int64)
        fraction = cls(xp, values, -shift).rounded()
        return cls(xp, fraction, xp.where(values == 0, _EXPONENT_OF_ZERO, shift + exponent))

    def rounded(self, less: Any = 0) -> Array:
        """The nearest floats, after a division by `2**less`."""
        xp, fraction = self.xp, self.fraction
        exponent = xp.clip(self.exponent - less, -4096, 4096).astype(dtypes.int32)
        if fraction.dtype not in dtypes.COMPLEXES:
            return xp.ldexp(fraction, exponent)
        out = xp.empty_like(fraction)
        out.real, out.imag = xp.ldexp(fraction.real, exponent), xp.ldexp(fraction.imag, exponent)
        return out

    def __mul__(self, other: Unbounded) -> Unbounded:
        x, y = self.fraction, other.fraction
        return self.of(self.xp, self.xp.where((x == 0) | (y == 0), 0, x * y), self.exponent + other.exponent)

    def __add__(self, other: Unbounded) -> Unbounded:
        exponent = self.xp.maximum(self.exponent, other.exponent)
        return self.of(self.xp, self.rounded(exponent) + other.rounded(exponent), exponent)

    def __len__(self) -> int:
        return int(self.fraction.shape[0])

    def __getitem__(self, key: slice) -> Unbounded:
        return Unbounded(self.xp, self.fraction[key], self.exponent[key])

    def __setitem__(self, key: slice, value: Unbounded) -> None:
        self.fraction[key], self.exponent[key] = value.fraction, value.exponent


def accumulate(factors: Any, terms: Any) -> Any:
    """`terms[k + 1] += factors[k] * terms[k]` for each k in turn, in place, in linear time and log steps."""
    n = len(terms)
    if n > 1:
        terms[1::2] = terms[1::2] + factors[: n - 1 : 2] * terms[: n - 1 : 2]
    if n > 3:
        accumulate(factors[1 : n - 2 : 2] * factors[2 : n - 1 : 2], terms[1::2])
    if n > 2:
        terms[2::2] = terms[2::2] + factors[1 : n - 1 : 2] * terms[1 : n - 1 : 2]
    return terms


def doubled(dtype: DType) -> DType:
    """A float dtype in double precision, or any other as it is."""
    return dtypes.promote(dtype, dtypes.float64) if dtype in dtypes.INEXACT else dtype


def _in_floats(formula: Callable[..., Any], lines: list[Array], dtype: DType, under: Any) -> Array | None:
    """The formula in plain floats, or None if some step is out of their range."""
    order = "C" if lines[0].shape[0] ** 2 < lines[0].size else "K"  # NumPy is quick along the longer side
    with suppress(FloatingPointError), np.errstate(all="raise", under=under):
        out = formula(*[line.astype(dtype, order) for line in lines])
        return out if np.isfinite(out).all() else None
    return None


def in_range(xp: Any, formula: Callable[..., Any], factors: Array, *others: Array) -> Array:
    """`formula` of copies of the arrays, with their last axis first. Only its result can be out of range."""
    lines = [xp.swapaxes(array, 0, -1) for array in (factors, *others)]
    out, dtype = None, factors.dtype
    if xp is np:  # CuPy cannot tell whether a step overflowed
        out = _in_floats(formula, lines, dtype, "raise")
        if out is None and doubled(dtype) != dtype:
            # If no factor magnifies it, what underflows in double precision is nothing in single.
            under = "ignore" if (abs(factors) <= 1).all() else "raise"
            out = _in_floats(formula, lines, doubled(dtype), under)
    with np.errstate(all="ignore"):
        out = formula(*[Unbounded.of(xp, line) for line in lines]).rounded() if out is None else out
        return xp.swapaxes(out.astype(dtype, copy=False), 0, -1)


def previous(x: Tensor, first: int) -> Tensor:
    """For each place on the last axis, the element before it."""
    return concat_op(filled((*x.shape[:-1], 1), first, x), x, axis=x.ndim - 1)[..., :-1]


def following(x: Tensor) -> Tensor:
    """For each place on the last axis, the element after it, and at the end 0."""
    return concat_op(x, filled((*x.shape[:-1], 1), 0, x), axis=x.ndim - 1)[..., 1:]


def absorbing_product(x: Tensor, y: Tensor) -> Tensor:
    """`x * y`, which is 0 wherever either is, even if the other is not finite."""
    return keep_zeros(times(x, y), y)


@primitive(inexact_rows, same)
def recurrence(xp: Any, factors: Array, terms: Array) -> Array:
    """`out[k] = factors[k] * out[k - 1] + terms[k]` along the last axis."""
    return in_range(xp, lambda factors, terms: accumulate(factors[1:], terms), factors, terms)


def backwards(factors: Tensor, terms: Tensor) -> Tensor:
    """`out[k] = factors[k + 1] * out[k + 1] + terms[k]`: the transpose of `recurrence`."""
    return recurrence(following(factors)[..., ::-1], terms[..., ::-1])[..., ::-1]


@recurrence.grad_maker_with(factors="factors out", terms="factors")
def recurrence_grad(grad: Tensor, factors: Tensor, out: Tensor) -> Any:
    carried = backwards(factors, grad)
    return lambda: absorbing_product(carried, previous(out, 0)), carried
