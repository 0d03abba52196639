"""Padding and rearranging images, in PyTorch's conventions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.ops import padding as numpy_style
from gradmaker.ops.families import Shape, operand
from gradmaker.ops.movement import Axes, moveaxis, permute, reshape_op
from gradmaker.ops.sliding import (
    Margins,
    even_margins,
    images,
    overlap_add,
    padded_shape,
    per_axis,
    window_counts,
    windows,
    with_margins,
    without_margins,
)

PADDING_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
"""PyTorch's names, and NumPy's."""


def _margins(pad: Sequence[int], x: Tensor) -> Margins:
    if not np.iterable(pad) or any(map(np.iterable, pad)) or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(
            f"F.pad needs two widths for each of the last axes of shape {x.shape}, the last axis first: "
            f"(left, right, top, bottom, ...); got {pad!r}. gm.pad takes NumPy's form"
        )
    widths = list(map(operator.index, pad))
    return ((0, 0),) * (x.ndim - len(pad) // 2) + tuple(zip(widths[::2], widths[1::2]))[::-1]


def pad(x: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`x` padded by `(left, right, top, bottom, ...)`: the last axis comes first, unlike in `gm.pad`.

    The modes are "constant", "reflect", "replicate" and "circular". A negative width cuts elements off.

    >>> F.pad([1, 2, 3], (2, -1)).tolist(), F.pad([1, 2, 3], (2, 0), "reflect").tolist()
    ([0, 0, 1, 2], [3, 2, 1, 2, 3])
    """
    x = operand(x)
    margins = _margins(pad, x)
    if mode not in PADDING_MODES:
        raise ValueError(f"F.pad has the modes {', '.join(PADDING_MODES)}; got {mode!r}")
    if mode != "constant" and value:
        raise ValueError(f"F.pad takes a value only with mode='constant', not with {mode!r}")
    if min(padded_shape(x.shape, margins), default=0) < 0:
        raise ValueError(f"F.pad by {pad} cuts off more than there is of shape {x.shape}")
    if mode == "constant" and value is None and any(map(any, margins)):
        return with_margins(x, margins)
    added = tuple((max(a, 0), max(b, 0)) for a, b in margins)
    cut = tuple((min(a, 0), min(b, 0)) for a, b in margins)
    if mode == "circular":  # which alone wraps round what is left
        x, cut = with_margins(x, cut), ()
    if mode in ("reflect", "circular") and any(
        max(pair) > max(n - (mode == "reflect"), 0) for n, pair in zip(x.shape, added)
    ):
        most = "less than" if mode == "reflect" else "at most"
        raise ValueError(f"{mode} padding by {pad} must be {most} the lengths of shape {x.shape}")
    options = {} if mode != "constant" or value is None else {"constant_values": value}
    return with_margins(numpy_style.pad(x, added or 0, PADDING_MODES[mode], **options), cut)


def _blocks(x: Tensor, split: Shape, order: Shape, shape: Shape) -> Tensor:
    """The last three axes split into five, put in another order, and joined into `shape`."""
    lead = x.shape[:-3]
    moved = permute(x.reshape(lead + split), axes=(*range(len(lead)), *(len(lead) + i for i in order)))
    return reshape_op(moved, shape=lead + shape)


def pixel_shuffle(x: Any, upscale_factor: int) -> Tensor:
    """`(..., channels * r * r, height, width)` as `(..., channels, height * r, width * r)`.

    >>> F.pixel_shuffle(gm.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x, (r,) = operand(x), per_axis(upscale_factor, 1, "upscale_factor")
    if x.ndim < 3 or x.shape[-3] % r**2:
        raise ValueError(f"pixel_shuffle needs (..., channels * {r**2}, height, width), got shape {x.shape}")
    channels, height, width = x.shape[-3] // r**2, x.shape[-2], x.shape[-1]
    return _blocks(x, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r))


def pixel_unshuffle(x: Any, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`.

    >>> F.pixel_unshuffle(gm.ones((3, 4, 6)), 2).shape
    (12, 2, 3)
    """
    x, (r,) = operand(x), per_axis(downscale_factor, 1, "downscale_factor")
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(
            f"pixel_unshuffle needs (..., channels, height * {r}, width * {r}), got shape {x.shape}"
        )
    channels, height, width = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _blocks(x, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width))


def _window(kernel_size: Axes, stride: Axes, dilation: Axes) -> tuple[Shape, Shape, Shape]:
    return (
        per_axis(kernel_size, 2, "kernel_size"),
        per_axis(stride, 2, "stride"),
        per_axis(dilation, 2, "dilation"),
    )


def unfold(x: Any, kernel_size: Axes, dilation: Axes = 1, padding: Axes = 0, stride: Axes = 1) -> Tensor:
    """Each window of images as a column: `(batch, channels * window size, number of windows)`.

    >>> F.unfold([[[1, 2, 3]]], (1, 2)).tolist()
    [[1, 2], [2, 3]]
    """
    x, (size, stride, dilation) = images(x, 2, "unfold"), _window(kernel_size, stride, dilation)
    seen = windows(with_margins(x, even_margins(padding, 2)), size=size, stride=stride, dilation=dilation)
    shape = (*x.shape[:-3], x.shape[-3] * math.prod(size), math.prod(seen.shape[-4:-2]))
    return reshape_op(moveaxis(seen, (-2, -1), (-4, -3)), shape=shape)


def fold(
    x: Any, output_size: Axes, kernel_size: Axes, dilation: Axes = 1, padding: Axes = 0, stride: Axes = 1
) -> Tensor:
    """The transpose of `unfold`: images of `output_size`, with each column added to its window.

    >>> F.fold([[1, 2], [2, 3]], (1, 3), (1, 2)).tolist()
    [[[1, 4, 3]]]
    """
    x, (size, stride, dilation) = operand(x), _window(kernel_size, stride, dilation)
    margins = even_margins(padding, 2)
    padded = padded_shape(per_axis(output_size, 2, "output_size"), margins)
    counts = window_counts(padded, size, stride, dilation)
    if x.ndim not in (2, 3) or x.shape[-2] % math.prod(size) or x.shape[-1] != math.prod(counts):
        raise ValueError(
            f"fold needs (batch, channels * {math.prod(size)}, {math.prod(counts)}) for {counts} windows "
            f"of {size}; got shape {x.shape}"
        )
    lead = (*x.shape[:-2], x.shape[-2] // math.prod(size))
    seen = moveaxis(x.reshape(lead + size + counts), (-2, -1), (-4, -3))
    return without_margins(overlap_add(seen, shape=lead + padded, stride=stride, dilation=dilation), margins)
