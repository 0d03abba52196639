"""Functions that join tensors or cut them apart, beyond `concat`, `stack` and `split`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike
from gradmaker.ops.casting import clone
from gradmaker.ops.families import operand
from gradmaker.ops.movement import Axes, concat, operands, reshape, several, split
from gradmaker.ops.porting import refuse_keywords

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "column_stack",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "vsplit",
    "vstack",
]


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with axes of length 1 in front, if it has fewer than `rank`."""
    return x if x.ndim >= rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _with_depth(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else reshape(x, (*(1,) * (2 - x.ndim), *x.shape, 1))


def _one_or_all(xs: list[Tensor]) -> Any:
    return xs[0] if len(xs) == 1 else tuple(xs)


def atleast_1d(*arys: Any) -> Any:
    """Each argument with at least one axis. Several give a tuple.

    >>> gm.atleast_1d(5).tolist()
    [5]
    """
    return _one_or_all([with_rank(operand(x), 1) for x in arys])


def atleast_2d(*arys: Any) -> Any:
    """Each argument with at least two axes: a vector becomes a row. Several give a tuple.

    >>> gm.atleast_2d([1, 2]).shape
    (1, 2)
    """
    return _one_or_all([with_rank(operand(x), 2) for x in arys])


def atleast_3d(*arys: Any) -> Any:
    """Each argument with at least three axes: what `atleast_2d` gives, with a new last one.

    >>> gm.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    return _one_or_all([_with_depth(operand(x)) for x in arys])


def hstack(tup: Sequence[Any], *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their second axis, or vectors and numbers end to end.

    >>> gm.hstack([[1, 2], 3]).tolist()
    [1, 2, 3]
    """
    xs = [with_rank(x, 1) for x in several(tup, "hstack", dtype)]
    return concat(xs, 0 if xs[0].ndim == 1 else 1)


def vstack(tup: Sequence[Any], *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their first axis, where a vector counts as a row.

    >>> gm.vstack([[1, 2], [[3, 4]]]).tolist()
    [[1, 2], [3, 4]]
    """
    return concat([with_rank(x, 2) for x in several(tup, "vstack", dtype)])


def dstack(tup: Sequence[Any]) -> Tensor:
    """Tensors joined along their third axis, after `atleast_3d`.

    >>> gm.dstack([[1, 2], [3, 4]]).tolist()
    [[[1, 3], [2, 4]]]
    """
    return concat(list(map(_with_depth, several(tup, "dstack"))), 2)


def column_stack(tup: Sequence[Any]) -> Tensor:
    """Tensors joined along their second axis, where a vector counts as a column.

    >>> gm.column_stack([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]
    """
    return concat([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in several(tup, "column_stack")], 1)


def block(arrays: Any) -> Tensor:
    """One tensor from nested lists of blocks. The innermost lists are joined along the last axis.

    >>> gm.block([[gm.eye(2), gm.zeros((2, 1))], [gm.ones(2), 5]]).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [1.0, 1.0, 5.0]]
    """
    level, counts = [arrays], []
    while any(isinstance(item, list | tuple) for item in level):
        if any(isinstance(item, tuple) for item in level):
            raise TypeError("block arranges lists, not tuples; use a list, or gm.tensor for a block")
        if not all(isinstance(item, list) and item for item in level):
            raise ValueError("block needs lists that are not empty, with every block at the same depth")
        counts.append(list(map(len, level)))
        level = [item for items in level for item in items]
    xs = operands(*level)
    rank = max(len(counts), *(x.ndim for x in xs))
    xs = [with_rank(x, rank) for x in xs]
    for depth, lengths in enumerate(reversed(counts), 1):
        ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        xs = [concat(xs[start:stop], -depth) for start, stop in ends]
    return xs[0] if counts else clone(xs[0])


def append(arr: Any, values: Any, axis: int | None = None, **unknown: Never) -> Tensor:
    """A new tensor of `arr` followed by `values`. With no axis, both are flattened.

    >>> gm.append([1, 2], 3).tolist()
    [1, 2, 3]
    """
    refuse_keywords("append", unknown)
    return concat([arr, values], axis)


def array_split(ary: Any, indices_or_sections: Axes, axis: int = 0, **unknown: Never) -> list[Tensor]:
    """`split`, where a number of parts need not divide the length: the first parts are then longer by one.

    >>> [part.tolist() for part in gm.array_split(gm.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    """
    refuse_keywords("array_split", unknown)
    x = operand(ary)
    if np.iterable(indices_or_sections):
        return split(x, indices_or_sections, axis)
    count = operator.index(indices_or_sections)
    if count < 1:
        raise ValueError(f"array_split needs at least one part, got {count}")
    each, longer = divmod(x.shape[normalize_axis_index(axis, x.ndim)], count)
    return split(x, [i * each + min(i, longer) for i in range(1, count)], axis)


def _split_of(name: str, ary: Any, indices_or_sections: Axes, axis: int, rank: int) -> list[Tensor]:
    x = operand(ary)
    if x.ndim < rank:
        raise ValueError(f"{name} needs {rank} or more axes, got shape {x.shape}")
    return split(x, indices_or_sections, min(axis, x.ndim - 1))


def hsplit(ary: Any, indices_or_sections: Axes) -> list[Tensor]:
    """`split` along the second axis, or the only one.

    >>> gm.hsplit(gm.ones((2, 6)), 2)[0].shape
    (2, 3)
    """
    return _split_of("hsplit", ary, indices_or_sections, axis=1, rank=1)


def vsplit(ary: Any, indices_or_sections: Axes) -> list[Tensor]:
    """`split` along the first of two or more axes.

    >>> gm.vsplit(gm.ones((2, 6)), 2)[0].shape
    (1, 6)
    """
    return _split_of("vsplit", ary, indices_or_sections, axis=0, rank=2)


def dsplit(ary: Any, indices_or_sections: Axes) -> list[Tensor]:
    """`split` along the third axis.

    >>> gm.dsplit(gm.ones((2, 2, 6)), [1])[1].shape
    (2, 2, 5)
    """
    return _split_of("dsplit", ary, indices_or_sections, axis=2, rank=3)
