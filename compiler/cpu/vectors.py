"""Loops over vectors, and their loads and stores at any stride."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradmaker.compiler.cpu.ir import I32, I64, POINTER, Builder, Type, Value, Values

NEAR = 4
"""Up to this stride, whole vectors and a shuffle are quicker than a lane at a time."""


class Lanes(NamedTuple):
    """How many lanes a vector has, and how many of them are in use."""

    width: int
    used: int

    def mask(self, builder: Builder) -> Value | None:
        """The lanes in use, or None if all are."""
        return None if self.used == self.width else builder.vector(I32, range(self.width)) < self.used


def width_for(length: int, widest: int) -> int:
    """The narrowest vector that holds `length` lanes, or the widest that there is."""
    return min(1 << (length - 1).bit_length(), widest)


def blocks(
    builder: Builder,
    length: int,
    size: int,
    body: Callable[..., Values | None],
    *carried: Value,
    whole: Value | None = None,
) -> Values:
    """Run `carried = body(start, count, *carried)` on blocks of `size`, then on the rest of `length`.

    If it is given, `whole` counts the blocks instead.
    """
    count, rest = divmod(length, size)
    end = scaled(whole or builder.constant(I64, count), size)
    results = builder.loop(whole or count, lambda i, *values: body(scaled(i, size), size, *values), *carried)
    return (body(end, rest, *results) or ()) if rest else results


def nest(
    builder: Builder, lengths: Sequence[int | Value], body: Callable[..., Values | None], *carried: Value
) -> Values:
    """Run `carried = body(indices, *carried)` at each point of a loop nest."""

    def level(indices: tuple[Value, ...], *values: Value) -> Values:
        if len(indices) == len(lengths):
            return body(indices, *values) or ()
        return builder.loop(lengths[len(indices)], lambda i, *inner: level((*indices, i), *inner), *values)

    return level((), *carried)


def scaled(index: Value, factor: int) -> Value:
    """`index * factor`, worked out at once if the index is a constant."""
    if not index.name.startswith("%"):
        return index.like(int(index.name) * factor)
    return index if factor == 1 else index * factor


def moved(pointer: Value, indices: Sequence[Value], strides: Sequence[int], itemsize: int) -> Value:
    """A pointer, moved by each index times its stride."""
    for index, stride in zip(indices, strides):
        if stride and index.name != "0":
            pointer = pointer.offset(scaled(index, stride), itemsize)
    return pointer


def arguments(table: Value, count: int) -> list[Value]:
    """The pointers that a kernel is called with."""
    return [table.builder.load(POINTER, table.offset(i, 8)) for i in range(count)]


def _each_lane(pointer: Value, type: Type, stride: int) -> Value:
    return pointer.offset(
        pointer.builder.vector(I64, [lane * stride for lane in range(type.lanes)]), type.bits // 8
    )


def _spread(mask: Value | None, builder: Builder, type: Type, stride: int) -> Value:
    """The mask of a vector's lanes among the elements that lie between them."""
    lanes = range(stride * type.lanes)
    own = builder.vector(I32, [lane % stride for lane in lanes]).eq(0)
    return own if mask is None else own & mask.shuffle([lane // stride for lane in lanes])


def load(type: Type, pointer: Value, stride: int, mask: Value | None) -> Value:
    """A vector whose lanes are `stride` elements apart."""
    builder = pointer.builder
    if stride == 0 or (type.lanes == 1 and mask is None):
        return builder.load(type.times(1), pointer).splat(type.lanes)
    if stride == -1:
        backwards = range(type.lanes)[::-1]
        first = pointer.offset(1 - type.lanes, type.bits // 8)
        return builder.load(type, first, mask and mask.shuffle(backwards)).shuffle(backwards)
    if 1 < stride <= NEAR and type.lanes > 2:
        whole = builder.load(type.times(stride * type.lanes), pointer, _spread(mask, builder, type, stride))
        return whole.shuffle(range(0, whole.type.lanes, stride))
    return builder.load(type, pointer if stride == 1 else _each_lane(pointer, type, stride), mask)


def store(value: Value, pointer: Value, stride: int, mask: Value | None) -> None:
    """Write a vector's lanes `stride` elements apart."""
    contiguous = stride == 1 or value.type.lanes == 1
    if 1 < stride <= NEAR and value.type.lanes > 2:
        spaced = value.shuffle([lane // stride for lane in range(stride * value.type.lanes)])
        value.builder.store(spaced, pointer, _spread(mask, value.builder, value.type, stride))
        return
    value.builder.store(value, pointer if contiguous else _each_lane(pointer, value.type, stride), mask)
