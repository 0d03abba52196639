"""`pad`: new elements at the ends of axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops import reduction
from gradmaker.ops.arithmetic import floor
from gradmaker.ops.casting import astype, clone
from gradmaker.ops.creation import full, positions
from gradmaker.ops.families import broadcasts_to, holds_tensors, movement, operand, stacked, with_length
from gradmaker.ops.movement import along, broadcast, concat_op, flip, get_slice
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.quantiles import median
from gradmaker.ops.rounding import round
from gradmaker.ops.scripts import scripted
from gradmaker.ops.sliding import Margins, with_margins

__all__ = ["pad"]

BEFORE, AFTER = 0, 1


def _end(x: Tensor, axis: int, side: int, count: int) -> Tensor:
    """Up to `count` slices from one end of an axis, the outermost first."""
    return get_slice(x, key=along(axis, slice(count) if side == BEFORE else slice(-1, -1 - count, -1)))


def _stretched(x: Tensor, axis: int, width: int) -> Tensor:
    return broadcast(x, shape=with_length(x.shape, axis, width))


# Each mode gives the margin on one side of an axis, from the inside outwards.


def _constant(x: Tensor, axis: int, side: int, width: int, value: Any) -> Tensor:
    return full(with_length(x.shape, axis, width), value, x.dtype, x.device.runner)


def _edge(x: Tensor, axis: int, side: int, width: int, _: None) -> Tensor:
    return _stretched(_end(x, axis, side, 1), axis, width)


def _wrap(x: Tensor, axis: int, side: int, width: int, _: None) -> Tensor:
    margin = _end(x, axis, 1 - side, width)
    while margin.shape[axis] < width:
        margin = concat_op(margin, margin, axis=axis)
    return margin


def _mirror(x: Tensor, axis: int, side: int, width: int, kind: str, *, skipped: int) -> Tensor:
    """The mirror image, without the `skipped` slices that are on the mirror."""
    if x.shape[axis] == 1:
        return _edge(x, axis, side, width, None)

    def image(inwards: Tensor) -> Tensor:
        even = get_slice(inwards, key=along(axis, slice(skipped, None)))
        return astype(2 * _end(inwards, axis, BEFORE, 1) - even, x.dtype) if kind == "odd" else even

    inside = _end(x, axis, side, width + skipped)
    margin = image(inside)
    while margin.shape[axis] < width:
        margin = concat_op(margin, image(concat_op(flip(margin, axis), inside, axis=axis)), axis=axis)
    return margin


def _in_floats(x: Tensor) -> Tensor:
    return x if x.dtype in dtypes.INEXACT else astype(x, dtypes.float64)


def _linear_ramp(x: Tensor, axis: int, side: int, width: int, value: Any) -> Tensor:
    edge = _in_floats(_end(x, axis, side, 1))
    end = full((), value, edge.dtype, x.device.runner)
    ramp = flip(end + positions(width, x, x.ndim - 1 - axis) * ((edge - end) / width), axis)
    return astype(floor(ramp) if x.dtype in dtypes.INTEGERS else ramp, x.dtype)


def _extreme(
    x: Tensor, axis: int, side: int, width: int, count: int | None, *, of: Callable[..., Any]
) -> Tensor:
    if count is not None and count < 1:
        raise ValueError(f"pad needs a stat_length of at least 1, got {count}")
    return _stretched(
        of(x if count is None else _end(x, axis, side, int(count)), axis, keepdims=True), axis, width
    )


def _average(x: Tensor, *where: Any, of: Callable[..., Any]) -> Tensor:
    margin = _extreme(_in_floats(x), *where, of=of)
    return astype(round(margin) if x.dtype in dtypes.INTEGERS else margin, x.dtype)


_MODES: dict[str, tuple[Callable[..., Tensor], str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "reflect": (partial(_mirror, skipped=1), "reflect_type", "even"),
    "symmetric": (partial(_mirror, skipped=0), "reflect_type", "even"),
    "linear_ramp": (_linear_ramp, "end_values", 0),
    "maximum": (partial(_extreme, of=reduction.max), "stat_length", None),
    "minimum": (partial(_extreme, of=reduction.min), "stat_length", None),
    "mean": (partial(_average, of=reduction.mean), "stat_length", None),
    "median": (partial(_average, of=median), "stat_length", None),
}
"""For each mode: its margin, the keyword that it takes, and the default of that."""


def _pairs(values: Any, x: Tensor, name: str | None) -> Any:
    """An argument as `(before, after)` for each axis of `x`."""
    if type(values) in dtypes.SCALAR_TYPES:
        return [(values, values)] * x.ndim
    given = (
        stacked(values)
        if holds_tensors(values)
        else values
        if isinstance(values, Tensor)
        else np.asarray(values)
    )
    if not broadcasts_to(given.shape, (x.ndim, 2)):
        raise ValueError(
            f"pad needs one value, one pair (before, after), or a pair for each axis of shape {x.shape} "
            f"as {name}; got shape {given.shape}"
        )
    if isinstance(given, Tensor):
        return broadcast(given, shape=(x.ndim, 2))
    return np.broadcast_to(given, (x.ndim, 2)).tolist()


def _margins(pad_width: Any, x: Tensor) -> Margins:
    if isinstance(pad_width, Mapping):
        by_axis = {normalize_axis_index(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = _pairs(pad_width if type(pad_width) is int else np.asarray(pad_width), x, "pad_width")
    if not all(type(width) is int and width >= 0 for pair in widths for width in pair):
        raise ValueError(f"pad needs widths that are whole numbers and not negative, got {pad_width!r}")
    return tuple(map(tuple, widths))


def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    """`array` with more elements at the ends of its axes. `pad_width` is `(before, after)`, by axis.

    The modes and their keywords are NumPy's: "constant" (`constant_values`), "edge", "wrap", "reflect"
    and "symmetric" (`reflect_type`), "linear_ramp" (`end_values`), and "maximum", "minimum", "mean" and
    "median" (`stat_length`). Values that are tensors get their gradients.

    >>> gm.pad([1, 2, 3], (1, 2)).tolist(), gm.pad([1, 2, 3], (1, 2), "reflect").tolist()
    ([0, 1, 2, 3, 0, 0], [2, 1, 2, 3, 2, 1])
    """
    if mode not in _MODES:
        raise ValueError(f"pad has the modes {', '.join(_MODES)}; got {mode!r}")
    margin_of, keyword, default = _MODES[mode]
    option = options.pop(keyword, default) if keyword else default
    refuse_keywords(f"pad[mode={mode!r}]", options)
    if keyword == "reflect_type" and option not in ("even", "odd"):
        raise ValueError(f"pad needs a reflect_type of 'even' or 'odd', got {option!r}")
    x = operand(array)
    margins = _margins(pad_width, x)
    if not any(map(any, margins)):
        return clone(x)
    if margin_of is _constant and type(option) in dtypes.SCALAR_TYPES:
        dtypes.check_range(option, x.dtype)
        return with_margins(x, margins, option)
    if option is None or type(option) is str:
        return pad_op(x, margins=margins, mode=mode, option=option)
    return _padded(x, margins=margins, mode=mode, option=option)


def _padded(x: Tensor, *, margins: Margins, mode: str, option: Any) -> Tensor:
    """`x` with margins that are made an axis at a time, in one of the modes of `pad`."""
    margin_of, keyword, _ = _MODES[mode]
    # Corners are made of other margins, and gradients add up: 16-bit floats must be rounded only once.
    out = astype(x, dtypes.compute_dtype(x.dtype))
    for axis, (widths, values) in enumerate(zip(margins, _pairs(option, x, keyword))):
        if not any(widths):
            continue
        if x.shape[axis] == 0 and margin_of is not _constant:
            raise ValueError(f"pad can extend the empty axis {axis} of shape {x.shape} only with a constant")
        parts = [out]
        for side, width in enumerate(widths):
            if width:
                margin = _end(margin_of(out, axis, side, width, values[side]), axis, BEFORE, width)
                parts = [*parts, margin] if side == AFTER else [flip(margin, axis), *parts]
        out = concat_op(*parts, axis=axis)
    return astype(out, x.dtype)


pad_op = scripted(movement, name="pad")(_padded)
