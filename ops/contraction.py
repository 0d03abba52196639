"""Sums of products: one primitive, on which `matmul`, `einsum` and convolutions are built."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Op, Tensor, composite, primitive
from gradmaker.devices import CPU, Array, DType
from gradmaker.devices.dtypes import FLOATS, HALVES
from gradmaker.ops.families import Shape, contraction
from gradmaker.ops.movement import reshape_op


def labels_of(spec: str) -> tuple[str, str, str]:
    """The axis labels of both operands and of the result in a spec such as `"ik,kj->ij"`."""
    x, y, out = spec.replace("->", ",").split(",")
    return x, y, out


class _Plan(NamedTuple):
    """A contraction as one batched matrix product."""

    x_axes: Shape
    x_shape: Shape
    y_axes: Shape
    y_shape: Shape
    product_shape: Shape
    out_axes: Shape


@lru_cache(maxsize=1024)
def _plan(spec: str, x_shape: Shape, y_shape: Shape) -> _Plan:
    x, y, out = labels_of(spec)
    if any(len(set(part)) < len(part) for part in (x, y, out)) or any(spec.count(a) < 2 for a in x + y + out):
        raise ValueError(f"each label of {spec!r} must appear in two or three of its parts, once in each")
    lengths = dict(zip(x + y, x_shape + y_shape))
    if (tuple(map(lengths.get, x)), tuple(map(lengths.get, y))) != (x_shape, y_shape):
        raise ValueError(f"the shapes do not fit {spec!r}: axes with one label must have one length")
    batch = [a for a in out if a in x and a in y]
    rows, columns = [a for a in out if a not in y], [a for a in out if a not in x]
    summed = [a for a in x if a not in out]

    def joined(*groups: list[str]) -> Shape:
        return (*(lengths[a] for a in batch), *(math.prod(lengths[a] for a in group) for group in groups))

    product = batch + rows + columns
    return _Plan(
        tuple(map(x.index, batch + rows + summed)),
        joined(rows, summed),
        tuple(map(y.index, batch + summed + columns)),
        joined(summed, columns),
        tuple(lengths[a] for a in product),
        tuple(map(product.index, out)),
    )


@lru_cache(maxsize=1024)
def _as_matrices(spec: str) -> tuple[bool, bool, bool] | None:
    """For a product of two matrices: whether each factor is transposed, and whether `y` is the first."""
    x, y, out = labels_of(spec)
    if not (len(x) == len(y) == len(out) == 2 and len(set(x + y)) == 3 and set(x) ^ set(y) == set(out)):
        return None
    first, second = (x, y) if out[0] in x else (y, x)
    return first[0] != out[0], second[1] != out[1], out[0] not in x


def _is_small(x: Array, y: Array) -> bool:
    """Whether OpenBLAS would multiply these with its kernel for small matrices, were it not for `y.T`."""
    return bool(len(x) * y.shape[1] > 1200 and len(x) * y.size <= 10**6)


def _contract_rule(x: Array, y: Array, *, spec: str) -> tuple[Shape, DType]:
    plan = _plan(spec, x.shape, y.shape)
    return tuple(plan.product_shape[axis] for axis in plan.out_axes), x.dtype


@primitive(contraction, _contract_rule)
def contract(xp: Any, x: Array, y: Array, *, spec: str) -> Array:
    """`einsum(spec, x, y)`, for a spec without diagonals or axes that only one part has."""
    turns = _as_matrices(spec)
    if turns and x.ndim == y.ndim == 2:
        first, second = (y, x) if turns[2] else (x, y)
        first, second = first.T if turns[0] else first, second.T if turns[1] else second
        if (
            turns[:2] == (False, True)
            and xp is np
            and 4 * len(first) <= second.shape[1]
            and _is_small(first, second)
        ):
            first = first.copy("F")
        return first * second if first.shape[1] == second.shape[0] == 1 else first @ second
    x_axes, x_shape, y_axes, y_shape, product_shape, out_axes = _plan(spec, x.shape, y.shape)
    x, y = x.transpose(x_axes).reshape(x_shape), y.transpose(y_axes).reshape(y_shape)
    product = x * y if x_shape[-1] == 1 else x @ y  # matmul is slow at outer products
    return product.reshape(product_shape).transpose(out_axes)


@contract.grad_maker_with(x="y", y="x")
def contract_grad(grad: Tensor, x: Tensor, y: Tensor, *, spec: str) -> Any:
    a, b, out = labels_of(spec)
    return (
        lambda: contract(grad, y, spec=f"{out},{b}->{a}"),
        lambda: contract(x, grad, spec=f"{a},{out}->{b}"),
    )


@contract.batch_rule
def contract_batch(op: Op, mapped: Sequence[bool], x: Tensor, y: Tensor, *, spec: str) -> Tensor:
    a, b, out = labels_of(spec)
    new = next(
        label for label in map(chr, itertools.count(ord("A"))) if label.isalpha() and label not in spec
    )
    return contract(x, y, spec=f"{new * mapped[0]}{a},{new * mapped[1]}{b}->{new}{out}")


@composite(contraction, compile_from=1 << 15)
def compiled_contract(x: Tensor, y: Tensor, *, spec: str) -> Tensor:
    """`contract` as machine code, for large calls that suit BLAS badly: 16-bit floats, or tiny matrices."""
    return contract(x, y, spec=spec)


@lru_cache(maxsize=1024)
def _matmul_spec(x: Shape, y: Shape) -> tuple[str, Shape, Shape]:
    """The spec of `x @ y`, and the operands' shapes without the axes along which they are broadcast."""
    if not x or not y or x[-1] != y[-min(len(y), 2)]:
        raise ValueError(
            f"matmul cannot multiply shapes {x} and {y}: the last axis of the first must match "
            "the last but one of the second (or its only one)"
        )
    batch = string.ascii_uppercase[: max(len(x), len(y), 2) - 2]
    rows, columns = "i" * (len(x) > 1), "j" * (len(y) > 1)
    left = dict(zip((batch + rows + "k")[-len(x) :], x))
    right = dict(zip((batch + "k" + columns)[-len(y) :], y))
    for label in batch:
        if label in left and label in right and left[label] != right[label]:
            if 1 not in (left[label], right[label]):
                raise ValueError(f"matmul cannot broadcast the leading axes of shapes {x} and {y}")
            del (left if left[label] == 1 else right)[label]
    spec = f"{''.join(left)},{''.join(right)}->{batch}{rows}{columns}"
    return spec, tuple(left.values()), tuple(right.values())


@composite(replace(contraction, computes=False))  # `contract` widens, so the tape keeps 16-bit operands
def matmul(x: Tensor, y: Tensor) -> Tensor:
    """`x @ y`: the matrix product over the last two axes, broadcast over the others.

    >>> gm.matmul(gm.tensor([[1, 2], [3, 4]]), gm.tensor([1, 10])).tolist()
    [21, 43]
    """
    spec, x_shape, y_shape = _matmul_spec(x.shape, y.shape)
    x = x if x.shape == x_shape else reshape_op(x, shape=x_shape)
    y = y if y.shape == y_shape else reshape_op(y, shape=y_shape)
    is_slow = x.dtype in HALVES or (min(x.ndim, y.ndim) > 2 and max(*x.shape[-2:], y.shape[-1]) <= 4)
    if is_slow and x.device is CPU and x.dtype in FLOATS and compiled_contract.is_large((x, y)):
        return compiled_contract(x, y, spec=spec)
    return contract(x, y, spec=spec)
