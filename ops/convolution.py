"""Sliding windows, and the convolutions and pooling that are made of them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.devices import Array, DType, dtypes
from gradmaker.ops.contraction import contract
from gradmaker.ops.families import Plain, Promoting, Shape, filled, layer, movement, operand
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Axes, Key, assemble, flip, get_slice, moveaxis, set_slice, swapaxes
from gradmaker.ops.reduction import first_hit, is_extreme, kept, max_op, mean

Margins = tuple[tuple[int, int], ...]
"""How much is added before and after each of the last axes."""


def _interior(shape: Shape, margins: Margins) -> tuple[Shape, Key]:
    """The shape after padding, and where in it the original is."""
    lead = len(shape) - len(margins)
    padded = shape[:lead] + tuple(a + n + b for n, (a, b) in zip(shape[lead:], margins))
    return padded, (..., *(slice(a, a + n) for n, (a, _) in zip(shape[lead:], margins)))


def with_margins(x: Tensor, margins: Margins, value: Any = 0) -> Tensor:
    """`x` padded with one number. If the margins are all 0, this is `x` itself."""
    shape, key = _interior(x.shape, margins)
    if shape == x.shape:
        return x
    if value == 0:
        return assemble(x, shape=shape, keys=(key,))
    return set_slice(filled(shape, value, x), x, key=key)


def _windows_rule(x: Array, *, size: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, DType]:
    lead = x.ndim - len(size)
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(x.shape[lead:], size, stride, dilation)]
    if min(counts) < 1:
        raise ValueError(
            f"a window of {size} with dilation {dilation} does not fit; pad more, or make it smaller"
        )
    return (*x.shape[:lead], *counts, *size), x.dtype


@primitive(movement, _windows_rule)
def windows(xp: Any, x: Array, *, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view whose axes are the leading ones of `x`, then which window, then where in the window."""
    shape, _ = _windows_rule(x, size=size, stride=stride, dilation=dilation)
    lead, last = x.strides[: -len(size)], x.strides[-len(size) :]
    strides = (*lead, *map(operator.mul, last, stride), *map(operator.mul, last, dilation))
    # as_strided cannot describe bfloat16, so it is given the same bytes as integers.
    plain = x.view(np.uint16) if x.dtype.kind == "V" else x
    return xp.lib.stride_tricks.as_strided(plain, shape, strides).view(x.dtype)


@windows.grad_maker
def windows_grad(grad: Tensor, x_shape: Shape, *, stride: Shape, dilation: Shape) -> Tensor:
    return overlap_add(grad, shape=x_shape, stride=stride, dilation=dilation)


def window_keys(shape: Shape, stride: Shape, dilation: Shape) -> Iterator[tuple[Key, Key]]:
    """For each place in a window: the key of its elements in windows of this shape, and in the original."""
    counts, size = shape[-2 * len(stride) : -len(stride)], shape[-len(stride) :]
    for place in itertools.product(*map(range, size)):
        spans = zip(place, dilation, counts, stride)
        yield (..., *place), (..., *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, n, s in spans))


@primitive(Plain(computes=True), lambda x, *, shape, stride, dilation: (shape, x.dtype))
def overlap_add(xp: Any, x: Array, *, shape: Shape, stride: Shape, dilation: Shape) -> Array:
    """Zeros of `shape` with each window of `x` added where it came from: the transpose of `windows`."""
    out = xp.zeros(shape, x.dtype)
    for source, target in window_keys(x.shape, stride, dilation):
        out[target] += x[source]
    return out


@overlap_add.grad_maker
def overlap_add_grad(grad: Tensor, x_shape: Shape, *, stride: Shape, dilation: Shape) -> Tensor:
    return windows(grad, size=x_shape[-len(stride) :], stride=stride, dilation=dilation)


def _grouped(x: Tensor, axis: int, groups: int) -> Tensor:
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _labels(rank: int) -> tuple[str, str]:
    """Labels for the output's positions and the kernel's.

    The other labels are n for the batch, g for the group, and c and m for the channels in and out.
    """
    return "DHW"[-rank:], "dhw"[-rank:]


@composite(layer, compile_from=1 << 12)
def convolve(
    x: Tensor, weight: Tensor, *, stride: Shape, padding: Margins, dilation: Shape, groups: int
) -> Tensor:
    """Each window of `x` (batch, channels, positions) times each filter of `weight`, summed."""
    at, within = _labels(len(stride))
    seen = windows(with_margins(x, padding), size=weight.shape[2:], stride=stride, dilation=dilation)
    # Channels come last in memory, because they fill vectors whatever the size of the image.
    out = contract(
        _grouped(seen, 1, groups), _grouped(weight, 0, groups), spec=f"ngc{at}{within},gmc{within}->n{at}gm"
    )
    return moveaxis(out.reshape((*out.shape[:-2], weight.shape[0])), -1, 1)


@convolve.grad_maker_with(x="weight x_shape weight_shape", weight="x x_shape weight_shape")
def convolve_grad(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    x_shape: Shape,
    weight_shape: Shape,
    *,
    stride: Shape,
    padding: Margins,
    dilation: Shape,
    groups: int,
) -> Any:
    at, within = _labels(len(stride))
    size = weight_shape[2:]

    def of_input() -> Tensor:
        filters = _grouped(weight, 0, groups)
        margins = tuple((d * (k - 1) - a, d * (k - 1) - b) for k, d, (a, b) in zip(size, dilation, padding))
        if max(stride) == 1 and min(map(min, margins)) >= 0:  # again a convolution, by mirrored filters
            reversed_roles = swapaxes(filters, 1, 2).reshape((x_shape[1], weight_shape[0] // groups, *size))
            mirrored = flip(reversed_roles, range(2, grad.ndim))
            return convolve(grad, mirrored, stride=stride, padding=margins, dilation=dilation, groups=groups)
        spread = contract(_grouped(grad, 1, groups), filters, spec=f"ngm{at},gmc{within}->n{at}{within}gc")
        spread = moveaxis(spread.reshape((*spread.shape[:-2], x_shape[1])), -1, 1)
        shape, key = _interior(x_shape, padding)
        return get_slice(overlap_add(spread, shape=shape, stride=stride, dilation=dilation), key=key)

    def of_weight() -> Tensor:
        seen = _grouped(
            windows(with_margins(x, padding), size=size, stride=stride, dilation=dilation), 1, groups
        )
        made = contract(seen, _grouped(grad, 1, groups), spec=f"ngc{at}{within},ngm{at}->g{within}cm")
        return moveaxis(made, (-1, -2), (1, 2)).reshape(weight_shape)

    return of_input, of_weight


@composite(layer, compile_from=1 << 12, name="conv2d")
def conv2d_op(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    stride: Shape,
    padding: Margins,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """`convolve` plus a bias for each channel. It is one op so that 16-bit floats are rounded once."""
    out = convolve(x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)
    return out + bias.reshape(-1, 1, 1)


@composite(Promoting(accepts=dtypes.REAL_NUMBERS), compile_from=1 << 12)
def max_pool(x: Tensor, *, size: Shape, stride: Shape, padding: Margins, dilation: Shape) -> Tensor:
    """The greatest element of each window."""
    seen = windows(with_margins(x, padding, _lowest(x)), size=size, stride=stride, dilation=dilation)
    return max_op(seen, axis=tuple(range(x.ndim, seen.ndim)), keepdims=False)


def _lowest(x: Tensor) -> float:
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf


@max_pool.grad_maker
def max_pool_grad(
    grad: Tensor, x: Tensor, out: Tensor, *, size: Shape, stride: Shape, padding: Margins, dilation: Shape
) -> Tensor:
    seen = windows(with_margins(x, padding, _lowest(x)), size=size, stride=stride, dilation=dilation)
    axis = tuple(range(x.ndim, seen.ndim))
    hits = is_extreme(seen, kept(out, seen.shape, axis))
    if any(map(any, padding)):  # which must not take the gradient of a window that is all -inf
        inside = with_margins(filled(x.shape[-len(size) :], 1, hits), padding)
        hits = hits & windows(inside, size=size, stride=stride, dilation=dilation)
    ranks, first = first_hit(hits, axis)
    shape, key = _interior(x.shape, padding)
    spread = where(ranks == first, kept(grad, seen.shape, axis), 0)
    return get_slice(overlap_add(spread, shape=shape, stride=stride, dilation=dilation), key=key)


def per_axis(value: Axes, rank: int, name: str, least: int = 1) -> Shape:
    """A number or a number for each axis, as a tuple."""
    numbers = tuple(map(operator.index, value)) if np.iterable(value) else (operator.index(value),) * rank
    if len(numbers) != rank or min(numbers) < least:
        raise ValueError(
            f"{name} must be a whole number of at least {least}, or {rank} of them; got {value!r}"
        )
    return numbers


def _margins(padding: Axes | str, size: Shape, stride: Shape, dilation: Shape) -> Margins:
    if not isinstance(padding, str):
        return tuple((n, n) for n in per_axis(padding, len(size), "padding", least=0))
    if padding == "same" and max(stride) == 1:
        return tuple((d * (k - 1) // 2, (d * (k - 1) + 1) // 2) for k, d in zip(size, dilation))
    if padding != "valid":
        raise ValueError(f"padding must be numbers, 'valid', or 'same' with a stride of 1; got {padding!r}")
    return ((0, 0),) * len(size)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve images `(batch, channels, height, width)` with filters `(out, channels / groups, h, w)`.

    As in PyTorch, the filters are not mirrored, and the batch axis may be left out.

    >>> F.conv2d(gm.ones((8, 3, 6, 6)), gm.ones((5, 3, 3, 3)), stride=2, padding=1).shape
    (8, 5, 3, 3)
    """
    x, weight = operand(x), operand(weight)
    if (
        x.ndim not in (3, 4)
        or weight.ndim != 4
        or x.shape[-3] != weight.shape[1] * groups
        or weight.shape[0] % max(groups, 1)
    ):
        raise ValueError(
            f"conv2d got an input of shape {x.shape} and a weight of shape {weight.shape} with "
            f"groups={groups}; they must be (batch, channels, height, width) and "
            "(out, channels / groups, height, width)"
        )
    if bias is not None and operand(bias).shape != weight.shape[:1]:
        raise ValueError(f"conv2d needs a bias of shape {weight.shape[:1]}, got {operand(bias).shape}")
    stride, dilation = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
    margins = _margins(padding, weight.shape[2:], stride, dilation)
    attrs = {"stride": stride, "padding": margins, "dilation": dilation, "groups": groups}
    images = x if x.ndim == 4 else x[None]
    out = convolve(images, weight, **attrs) if bias is None else conv2d_op(images, weight, bias, **attrs)
    return out if x.ndim == 4 else out[0]


def _pooling(
    x: Tensor, kernel_size: Axes, stride: Axes | None, padding: Axes, dilation: Axes
) -> dict[str, Any]:
    size = per_axis(kernel_size, 2, "kernel_size")
    stride = per_axis(size if stride is None else stride, 2, "stride")
    dilation = per_axis(dilation, 2, "dilation")
    margins = _margins(padding, size, stride, dilation)
    if x.ndim not in (3, 4):
        raise ValueError(f"pooling needs (batch, channels, height, width), got shape {x.shape}")
    if any(2 * margin > k for (margin, _), k in zip(margins, size)):
        raise ValueError(f"padding {padding} is more than half of the window {size}")
    return {"size": size, "stride": stride, "padding": margins, "dilation": dilation}


def max_pool2d(
    x: Any, kernel_size: Axes, stride: Axes | None = None, padding: Axes = 0, dilation: Axes = 1
) -> Tensor:
    """The greatest element of each window. Of equal elements, the first gets the whole gradient.

    >>> F.max_pool2d(gm.tensor([[[1, 2, 5, 0], [4, 3, 0, 0]]]), 2).tolist()
    [[[4, 5]]]
    """
    x = operand(x)
    return max_pool(x, **_pooling(x, kernel_size, stride, padding, dilation))


def avg_pool2d(x: Any, kernel_size: Axes, stride: Axes | None = None, padding: Axes = 0) -> Tensor:
    """The mean of each window, in which padding counts as zeros.

    >>> F.avg_pool2d(gm.tensor([[[1, 2, 5, 0], [4, 3, 0, 0]]]), 2).tolist()
    [[[2.5, 1.25]]]
    """
    x = operand(x)
    attrs = _pooling(x, kernel_size, stride, padding, 1)
    return mean(windows(with_margins(x, attrs.pop("padding")), **attrs), (-2, -1))
