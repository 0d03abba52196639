"""Gathers and scatters: the primitives behind indexing with arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Tensor, primitive, zero_maker
from gradmaker.autograd.op import Attrs
from gradmaker.devices import Array, DType, backend_of, dtypes
from gradmaker.devices.backends import gpus
from gradmaker.ops.batching import aligned, all_mapped, batch_size
from gradmaker.ops.casting import astype
from gradmaker.ops.checks import check
from gradmaker.ops.creation import positions
from gradmaker.ops.families import (
    Elementwise,
    Plain,
    Promoting,
    Shape,
    broadcast_shape,
    movement,
)
from gradmaker.ops.logic import where

_CURES = {
    "label": ". Count labels from 0, and give the last layer one output for each class",
    "class": ". Count classes from 0, or raise num_classes",
    "embedding id": ". Count ids from 0, or raise num_embeddings",
}


@check(Elementwise(dtypes.INTEGERS))
def check_index(xp: Any, index: Array, *, length: int, what: str) -> Array:
    """`index` itself, or an IndexError if any element is negative or not below `length`."""
    outside = (index < 0) | (index >= length)
    if xp is not np:
        gpus().fail_if(
            outside, IndexError, f"check_index: {what} out of range: it must be from 0 to {length - 1}"
        )
    elif np.count_nonzero(outside):
        raise IndexError(
            f"{what} {xp.asarray(index)[outside].flat[0]} is out of range: it must be from 0 to {length - 1}"
            + _CURES.get(what, "")
        )
    return index


def _gather_rule(x: Array, *indices: Array) -> tuple[Shape, DType]:
    if any(index.dtype not in dtypes.INTEGERS for index in indices):
        raise IndexError("indices must be integers or booleans; convert them with astype(gm.int64)")
    try:
        return broadcast_shape(*indices) + x.shape[len(indices) :], x.dtype
    except ValueError as error:
        raise IndexError(*error.args) from None


@primitive(movement, _gather_rule)
def gather(xp: Any, x: Array, *indices: Array) -> Array:
    """`x[indices]`, for arrays of integers that index the leading axes."""
    if xp is not np:
        gpus().check_indices("gather", indices, x.shape)
    return x[indices]


@gather.grad_maker
def gather_grad(grad: Tensor, x_shape: Shape, *indices: Tensor) -> Any:
    return scatter_add(grad, *indices, shape=x_shape), *[None] * len(indices)


def _batched_indices(mapped: Sequence[bool], indices: Sequence[Tensor], size: int) -> list[Tensor]:
    """Indices that broadcast to a first axis of examples, after one that picks each example."""
    rank = max(index.ndim - is_mapped for index, is_mapped in zip(indices, mapped))
    lined_up = [aligned(index, rank) if is_mapped else index for index, is_mapped in zip(indices, mapped)]
    return [positions(size, indices[0], rank), *lined_up]


@gather.batch_rule
def gather_batch(op: Op, mapped: Sequence[bool], x: Tensor, *indices: Tensor) -> Tensor:
    example, *rest = _batched_indices(mapped[1:], indices, batch_size(mapped, (x, *indices)))
    return gather(x, example, *rest) if mapped[0] else gather(x, *rest)


class _Scatter(Op):
    def run(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        """Of a large 16-bit table, only the rows that get values pass through float32."""
        (values, *indices), shape = arrays, attrs["shape"]
        is_sparse = values.dtype in dtypes.HALVES and 4 * values.size + 4096 < math.prod(shape)
        if not is_sparse or list(map(type, arrays)) != [np.ndarray] * 2:
            return super().run(arrays, attrs)
        gather.run([np.broadcast_to(False, shape[0]), *indices], {})  # which checks the indices
        named = indices[0].astype(np.int64) % shape[0]
        rows = np.unique(named)
        out = np.zeros(shape, values.dtype)
        out[rows] = super().run([values, rows.searchsorted(named)], {"shape": (len(rows), *shape[1:])})
        return out


def _scatter_add(xp: Any, values: Array, *indices: Array, shape: Shape) -> Array:
    """Zeros of `shape`, with `values` added at `indices`: the transpose of `gather`."""
    if xp is not np:
        gpus().check_indices("scatter_add", indices, shape)
    out = xp.zeros(shape, values.dtype)
    backend_of(out).add_at(out, indices, values)
    return out


scatter_add = _Scatter(
    _scatter_add, Plain(computes=True), lambda values, *indices, shape: (shape, values.dtype), "scatter_add"
)


@scatter_add.grad_maker
def scatter_add_grad(grad: Tensor, *indices: Tensor) -> Any:
    return gather(grad, *indices), *[None] * len(indices)


gather.checks = scatter_add.checks = True


@scatter_add.batch_rule
def scatter_add_batch(
    op: Op, mapped: Sequence[bool], values: Tensor, *indices: Tensor, shape: Shape
) -> Tensor:
    size, values = batch_size(mapped, (values, *indices)), all_mapped(mapped, (values, *indices))[0]
    return scatter_add(values, *_batched_indices(mapped[1:], indices, size), shape=(size, *shape))


@primitive(Promoting(accepts=dtypes.INTEGERS), lambda targets, *, length: ((length,), dtypes.int64))
def last_writer(xp: Any, targets: Array, *, length: int) -> Array:
    """For each place below `length`, the last position in the vector `targets` that names it, or -1."""
    writers = xp.full(length, -1, dtypes.int64)
    xp.maximum.at(writers, targets, xp.arange(targets.size))
    return writers


last_writer.grad_maker(zero_maker)


@last_writer.batch_rule
def last_writer_batch(op: Op, mapped: Sequence[bool], targets: Tensor, *, length: int) -> Tensor:
    size, count = targets.shape
    example = astype(positions(size, targets, 1), dtypes.int64)
    flat = (targets + example * length).reshape(-1)
    writers = last_writer(flat, length=size * length).reshape(size, length)
    return where(writers < 0, -1, writers - example * count)
