"""Tensors as sets of values."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, NamedTuple, Never

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import is_transformed
from gradmaker.devices import dtypes
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import full_like
from gradmaker.ops.families import operand
from gradmaker.ops.gathering import gather
from gradmaker.ops.indexing import take
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.searching.bisection import searchsorted, together
from gradmaker.ops.searching.places import back_beside, on_host
from gradmaker.ops.sorting import sort


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each element equals any of `test_elements`. `assume_unique` and `kind` change nothing.

    >>> gm.isin(gm.tensor([1, 2, 3]), [3, 1]).tolist()
    [True, False, True]
    """
    x, tests = together(element, list(test_elements) if isinstance(test_elements, Set) else test_elements)
    if tests.size == 0:
        return full_like(x, invert, bool)
    tests = sort(astype(tests, dtypes.promote(x.dtype, tests.dtype)), None)
    candidates = gather(tests, searchsorted(tests[:-1], x))
    return candidates != x if invert else candidates == x


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    **unknown: Never,
) -> Any:
    """The distinct elements, or slices along an axis, always sorted. Each one's gradient goes to its first.

    On request it also gives where each is first, which of them each element is, and how often each occurs.

    >>> [part.tolist() for part in gm.unique(gm.tensor([7, 5, 7]), return_counts=True)]
    [[5, 7], [1, 2]]
    """
    refuse_keywords("unique", unknown)
    x = operand(x)
    # Under `jvp`, a tensor has a tangent without requiring a gradient.
    recorded = isinstance(x, Tensor) and (x.requires_grad or (is_transformed() and x.dtype in dtypes.INEXACT))
    # Finding the first of each takes a slower sort.
    flags: tuple[Any, Any, Any] = return_index or recorded, return_inverse, return_counts
    found: Any = np.unique(on_host(x, "unique"), *flags, axis=axis, equal_nan=equal_nan)
    values, *others = (back_beside(x, part) for part in (found if any(flags) else [found]))
    if recorded:
        values = take(x, others[0] if return_index else others.pop(0), axis)
    values = astype(values, x.dtype)
    return (values, *others) if others else values


class UniqueAll(NamedTuple):
    """What `unique_all` gives."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """What `unique_counts` gives."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """What `unique_inverse` gives."""

    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Any) -> UniqueAll:
    """All that `unique` can give. As in the Array API, every NaN is distinct.

    >>> gm.unique_all(gm.tensor([7, 5, 7])).indices.tolist()
    [1, 0]
    """
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any) -> UniqueCounts:
    """The distinct elements, and how often each occurs. Every NaN is distinct.

    >>> gm.unique_counts(gm.tensor([7, 5, 7])).counts.tolist()
    [1, 2]
    """
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any) -> UniqueInverse:
    """The distinct elements, and which of them each element of `x` is. Every NaN is distinct.

    >>> gm.unique_inverse(gm.tensor([7, 5, 7])).inverse_indices.tolist()
    [1, 0, 1]
    """
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any) -> Tensor:
    """The distinct elements, sorted. Every NaN is distinct.

    >>> gm.unique_values(gm.tensor([7, 5, 7])).tolist()
    [5, 7]
    """
    values: Tensor = unique(x, equal_nan=False)
    return values
