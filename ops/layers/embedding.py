"""From integers to vectors: rows of a table, and one-hot rows."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Composite, Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import positions
from gradmaker.ops.families import movement, operand
from gradmaker.ops.gathering import check_index, gather
from gradmaker.ops.logic import where
from gradmaker.ops.scripts import MOST_ELEMENTS, scripted


def one_hot(x: Any, num_classes: int = -1, dtype: DTypeLike = dtypes.int64) -> Tensor:
    """A new last axis with 1 at each element's value, and 0 elsewhere. A value out of range is an error.

    `num_classes` must be given: it is never guessed from the data.

    >>> F.one_hot(gm.tensor([2, 0]), 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    if num_classes < 0:
        raise TypeError(
            "one_hot needs num_classes, so that every batch gets the same width: write F.one_hot(labels, 10)"
        )
    labels = check_index(x, length=num_classes, what="class")
    return astype(labels[..., None] == positions(num_classes, labels), dtype)


@scripted(movement, name="embedding")
def embedding_op(ids: Tensor, weight: Tensor, *, padding_idx: int | None) -> Tensor:
    """`weight[ids]`, where a negative id is an error, and the padding row gets no gradient."""
    if ids.dtype not in dtypes.INTEGERS:
        raise TypeError(f"embedding needs integer ids, not {ids.dtype}; use astype(gm.int64)")
    ids = check_index(ids, length=weight.shape[0], what="embedding id")
    rows = gather(weight, ids)
    return rows if padding_idx is None else where(ids[..., None] == padding_idx, detach(rows), rows)


def embedding(ids: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at `ids`. The row at `padding_idx` is read as stored, and gets no gradient.

    >>> F.embedding(gm.tensor([1, 1, 0]), gm.tensor([[0.5], [2.0]])).tolist()
    [[2.0], [2.0], [0.5]]
    """
    weight = operand(weight)
    if weight.ndim != 2:
        raise ValueError(f"embedding needs a weight with two axes, got shape {weight.shape}")
    # No script can hold the gradient of a large table, and looking for one takes time.
    on = Composite.on if weight.size > MOST_ELEMENTS else type(embedding_op).on
    rows: Tensor = on(embedding_op, (ids, weight), {"padding_idx": padding_row(padding_idx, weight.shape[0])})
    return rows


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, counted from the start."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx {padding_idx} is not one of the {rows} rows")
    return None if padding_idx is None else padding_idx % rows
