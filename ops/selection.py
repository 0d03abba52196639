"""Tests of values, and choices between them, beyond the Array API's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import device_of, dtypes
from gradmaker.ops.arithmetic import imag, maximum, minimum, positive, real, without_numbers
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import full
from gradmaker.ops.families import elementwise, operand, ordered, ordering
from gradmaker.ops.logic import equal, isfinite, isnan, where
from gradmaker.ops.reduction import all as all_of
from gradmaker.ops.scripts import scripted

__all__ = [
    "allclose",
    "array_equal",
    "fmax",
    "fmin",
    "isclose",
    "iscomplex",
    "isneginf",
    "isposinf",
    "isreal",
    "nan_to_num",
    "select",
]


def _unless_nan(x: Any, y: Any, extreme: Tensor) -> Tensor:
    x, y = without_numbers(x, y)
    return where(isnan(y), x, where(isnan(x), y, extreme))


@scripted(ordered)
def fmax(x: Tensor, y: Tensor) -> Tensor:
    """The greater of each pair. NaN loses, and a tie shares the gradient evenly.

    >>> gm.fmax(gm.tensor([1, 5, gm.nan]), 3).tolist()
    [3.0, 5.0, 3.0]
    """
    return _unless_nan(x, y, maximum(x, y))


@scripted(ordered)
def fmin(x: Tensor, y: Tensor) -> Tensor:
    """The lesser of each pair. NaN loses, and a tie shares the gradient evenly.

    >>> gm.fmin(gm.tensor([1, 5, gm.nan]), 3).tolist()
    [1.0, 3.0, 3.0]
    """
    return _unless_nan(x, y, minimum(x, y))


@composite(ordering)
def isposinf(x: Tensor) -> Tensor:
    """Whether each element is `inf`.

    >>> gm.isposinf(gm.tensor([-gm.inf, 0, gm.inf])).tolist()
    [False, False, True]
    """
    return equal(x, math.inf)


@composite(ordering)
def isneginf(x: Tensor) -> Tensor:
    """Whether each element is `-inf`.

    >>> gm.isneginf(gm.tensor([-gm.inf, 0, gm.inf])).tolist()
    [True, False, False]
    """
    return equal(x, -math.inf)


def isreal(x: Any) -> Tensor:
    """Whether each element's imaginary part is 0.

    >>> gm.isreal(gm.tensor([1, 1j])).tolist()
    [True, False]
    """
    return equal(imag(x), False)


def iscomplex(x: Any) -> Tensor:
    """Whether each element's imaginary part is other than 0.

    >>> gm.iscomplex(gm.tensor([1, 1j])).tolist()
    [False, True]
    """
    return ~isreal(x)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` for each pair, or the two are the same infinity.

    >>> gm.isclose(gm.tensor([1.0, 1.1, gm.inf]), gm.tensor([1.000001, 1.0, gm.inf])).tolist()
    [True, False, True]
    """
    a, b = without_numbers(*elementwise.prepare(equal, [a, b]))
    # Integers would wrap round, and the tolerances would vanish in 16 bits.
    dtype = dtypes.compute_dtype(a.dtype) if a.dtype in dtypes.INEXACT else dtypes.float64
    a, b = astype(detach(a), dtype), astype(detach(b), dtype)
    finite = isfinite(b)
    target = where(finite, b, 0)  # inf - inf would warn
    close: Tensor = (abs(a - target) <= abs(target) * rtol + atol) & finite | (a == b)
    return close | isnan(a) & isnan(b) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-d tensor.

    >>> bool(gm.allclose(gm.tensor([1.0, 2.0]), [1.000001, 2.0]))
    True
    """
    return all_of(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    """Whether the two have the same shape and elements, as a 0-d tensor.

    >>> bool(gm.array_equal(gm.ones(2), [1, 1])), bool(gm.array_equal(gm.ones(2), 1))
    (True, False)
    """
    x, y = operand(a1), operand(a2)
    if x.shape != y.shape:
        return full((), False, device=device_of(x if isinstance(a1, Tensor) else y).runner)
    same = equal(a1, a2)  # as given, so that a number or a list keeps its precision
    return all_of(same | isnan(x) & isnan(y) if equal_nan else same)


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """`x` with NaN and the infinities replaced, the latter by default with the dtype's extremes.

    What is replaced gets no gradient. With `copy=False`, a tensor is assigned the result.

    >>> gm.nan_to_num(gm.tensor([gm.nan, 1, gm.inf]), posinf=9).tolist()
    [0.0, 1.0, 9.0]
    """

    def replaced(part: Tensor) -> Tensor:
        lowest, highest = dtypes.limits(part.dtype)
        finite = where(isposinf(part), highest if posinf is None else posinf, part)
        finite = where(isneginf(part), lowest if neginf is None else neginf, finite)
        return astype(where(isnan(part), nan, finite), part.dtype)

    x = operand(x)
    if x.dtype in dtypes.COMPLEXES:
        result = replaced(real(x)) + 1j * replaced(imag(x))
    else:
        result = replaced(x) if x.dtype in dtypes.FLOATS else positive(x)
    if copy:
        return result
    x[...] = result
    original: Tensor = x
    return original


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """For each element, the choice whose condition is the first to hold, or else `default`.

    >>> x = gm.arange(4)
    >>> gm.select([x < 1, x < 3], [x + 10, -x], default=7).tolist()
    [10, -1, -2, 7]
    """
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"select takes a choice for each condition, and at least one; "
            f"got {len(condlist)} condition(s) and {len(choicelist)} choice(s)"
        )
    conditions = list(map(operand, condlist))
    if wrong := [str(c.dtype) for c in conditions if c.dtype != dtypes.bool_]:
        raise TypeError(f"select takes boolean conditions, got {wrong[0]}; compare first, as in x != 0")
    # Promoted together, so that no number passes through a narrower dtype on its way.
    chosen, *choices = without_numbers(*elementwise.prepare(where, [default, *choicelist], conditions[0]))
    for condition, choice in zip(reversed(conditions), reversed(choices)):
        chosen = where(condition, choice, chosen)
    return chosen
