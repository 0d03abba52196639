"""`interpolate`: resizes the last axes, one after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DType, dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import clip, floor, maximum, minimum
from gradmaker.ops.casting import astype
from gradmaker.ops.creation import positions
from gradmaker.ops.families import COMPILE_FROM, Plain, Shape, operand
from gradmaker.ops.indexing import take
from gradmaker.ops.layers.pooling import adaptive_avg_pool, averaging
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Axes, broadcast, reshape_op
from gradmaker.ops.reducers import sum_op
from gradmaker.ops.scripts import scripted
from gradmaker.ops.sliding import by_position, per_axis

Steps = tuple[float, ...]
"""For each axis, how far apart the result's elements are, in positions of the input."""

_RANKS = {
    "nearest": 0,
    "nearest-exact": 0,
    "area": 0,
    "linear": 1,
    "bilinear": 2,
    "bicubic": 2,
    "trilinear": 3,
}
"""How many axes each mode resizes, or 0 for any number."""


def _counted(length: int, x: Tensor, dtype: DType) -> Tensor:
    return astype(positions(length, x), dtype)


@scripted(Plain(computes=True, batch=batching.leading), COMPILE_FROM // 4)
def resize_nearest(x: Tensor, *, shape: Shape, steps: Steps, centred: bool) -> Tensor:
    """For each position of `shape`, the element under its first corner or under its centre."""
    lead, lengths = x.shape[: -len(shape)], x.shape[-len(shape) :]
    if all(m % n == 0 and step == n / m for n, m, step in zip(lengths, shape, steps)):
        single = x.reshape((*lead, *(k for n in lengths for k in (n, 1))))
        repeated = (*lead, *(k for n, m in zip(lengths, shape) for k in (n, m // n)))
        return reshape_op(broadcast(single, shape=repeated), shape=lead + shape)

    def resize(x: Tensor, axis: int) -> Tensor:
        # In float32, whose rounding decides PyTorch's choice on a border.
        place = (_counted(shape[axis], x, dtypes.float32) + 0.5 * centred) * steps[axis]
        return take(x, minimum(astype(place, dtypes.int64), lengths[axis] - 1), axis)

    return by_position(x, len(shape), resize)


def _tent(distance: Tensor) -> Tensor:
    return maximum(1 - distance, 0)


def _cubic(distance: Tensor, slope: float) -> Tensor:
    """Keys' kernel, which has this slope at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (distance - 1) * (distance - 2) ** 2
    return where(distance < 1, near, where(distance < 2, far, 0))


def _taps(
    x: Tensor, length: int, count: int, step: float, cubic: bool, corners: bool, antialias: bool
) -> tuple[Tensor, Tensor]:
    """The positions that each of `count` results is mixed from, as its row, and their weights."""
    dtype = dtypes.float64 if x.dtype in (dtypes.float64, dtypes.complex128) else dtypes.float32
    which = _counted(count, x, dtype)[:, None]
    centre = which * step if corners and not antialias else (which + 0.5) * step - 0.5
    widening = max(step, 1.0) if antialias else 1.0
    reach = math.ceil((1 + cubic) * widening)
    places = floor(centre) + (_counted(2 * reach, x, dtype) - (reach - 1))
    distance = abs(places - centre) / widening
    weights = _cubic(distance, -0.5 if antialias else -0.75) if cubic else _tent(distance)
    if antialias:  # which leaves out what is beyond the ends, where the others repeat the end
        weights = where((places >= 0) & (places < length), weights, 0)
        weights = weights / sum_op(weights, axis=(1,), keepdims=True)
    return clip(astype(places, dtypes.int64), 0, length - 1), weights


@scripted(averaging, COMPILE_FROM // 4)
def resize_smoothly(
    x: Tensor, *, shape: Shape, steps: Steps, cubic: bool, corners: bool, antialias: bool
) -> Tensor:
    """Linear or cubic interpolation at the positions of `shape`."""

    def resize(x: Tensor, axis: int) -> Tensor:
        if (shape[axis], steps[axis]) == (x.shape[axis], 1):
            return x
        places, weights = _taps(x, x.shape[axis], shape[axis], steps[axis], cubic, corners, antialias)
        terms = take(x, places, axis) * weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
        return sum_op(terms, axis=(axis + 1,), keepdims=False)

    return by_position(x, len(shape), resize)


def _scales(scale_factor: float | Sequence[float], rank: int) -> tuple[float, ...]:
    given: list[Any] = list(scale_factor) if np.iterable(scale_factor) else [scale_factor] * rank
    if len(given) != rank or not all(0 < scale < math.inf for scale in given):
        raise ValueError(f"scale_factor must be a positive number, or {rank} of them; got {scale_factor!r}")
    return tuple(map(float, given))


def _check_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _RANKS:
        raise ValueError(f"interpolate has the modes {', '.join(_RANKS)}; got {mode!r}")
    if x.ndim < 3 or 0 in x.shape[2:] or _RANKS[mode] not in (0, x.ndim - 2):
        raise ValueError(
            f"interpolate with mode={mode!r} needs a batch axis, a channel axis and {_RANKS[mode] or 'some'} "
            f"more that are not empty; got shape {x.shape}"
        )
    if not _RANKS[mode] and (align_corners is not None or antialias):
        raise ValueError(f"mode={mode!r} takes neither align_corners nor antialias; leave them out")


def interpolate(
    x: Any,
    size: Axes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`(batch, channels, *positions)` resized to `size`, or by `scale_factor` with lengths rounded down.

    The modes are "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" and "area".
    The first two keep any dtype, and the others turn integers into floats.

    >>> F.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    x = operand(x)
    _check_mode(x, mode, align_corners, antialias)
    lengths, scales = x.shape[2:], None
    if size is not None and scale_factor is None and not recompute_scale_factor:
        shape = per_axis(size, len(lengths), "size")
    elif size is None and scale_factor is not None:
        scales = _scales(scale_factor, len(lengths))
        shape = tuple(math.floor(n * scale) for n, scale in zip(lengths, scales))
        if 0 in shape:
            raise ValueError(
                f"scale_factor={scale_factor} leaves nothing of shape {x.shape}; use a larger one"
            )
    else:
        raise ValueError(
            "interpolate takes either size, or scale_factor with or without recompute_scale_factor"
        )
    if align_corners:
        steps = tuple((n - 1) / (m - 1) if m > 1 else 0.0 for n, m in zip(lengths, shape))
    elif scales is None or recompute_scale_factor:
        steps = tuple(n / m for n, m in zip(lengths, shape))
    else:
        steps = tuple(1 / scale for scale in scales)
    if mode == "area":
        return adaptive_avg_pool(x, shape=shape)
    if not _RANKS[mode]:
        return resize_nearest(x, shape=shape, steps=steps, centred=mode == "nearest-exact")
    if mode != "bicubic" or antialias:  # as in PyTorch, an axis that keeps its length is left alone
        steps = tuple(1.0 if n == m else step for n, m, step in zip(lengths, shape, steps))
    options = {"cubic": mode == "bicubic", "corners": bool(align_corners), "antialias": bool(antialias)}
    return resize_smoothly(x, shape=shape, steps=steps, **options)
