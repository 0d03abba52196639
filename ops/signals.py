"""Differences, integrals and convolutions of sampled values."""

from __future__ import annotations

import math
import operator
from typing import Any, Never

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmaker.autograd import Tensor, composite, primitive
from gradmaker.devices import Array, DType, dtypes
from gradmaker.ops.arithmetic import abs, conjugated
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.cumulative import cumsum
from gradmaker.ops.families import Shape, contraction, layer, operand, rowwise, with_length
from gradmaker.ops.joining import with_rank
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Axes, along, broadcast, concat_op, flip, get_slice, operands, reshape_op
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import sum_op
from gradmaker.ops.sliding import with_margins

__all__ = ["convolve", "correlate", "diff", "ediff1d", "gradient", "trapezoid", "unwrap"]


def _part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return get_slice(x, key=along(axis, slice(start, stop)))


def _steps(x: Tensor, axis: int) -> Tensor:
    later, earlier = _part(x, axis, 1, None), _part(x, axis, None, -1)
    return later != earlier if x.dtype == dtypes.bool_ else later - earlier


@composite(contraction, name="diff")
def diff_op(x: Tensor, *, n: int, axis: int) -> Tensor:
    """Each element less the one before it along an axis, `n` times over."""
    for _ in range(n):
        x = _steps(x, axis)
    return x


def diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None, **unknown: Never
) -> Tensor:
    """Each element less the one before it along an axis, `n` times over. Booleans give whether they differ.

    `prepend` and `append`, which are tensors or numbers, are joined to the ends first.

    >>> gm.diff([1, 4, 9], prepend=0).tolist()
    [1, 3, 5]
    """
    refuse_keywords("diff", unknown)
    x, n = operand(a), operator.index(n)
    if n < 0:
        raise ValueError(f"diff needs an order that is not negative, got n={n}")
    if n == 0:
        return x
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        parts = operands(*[part for part in (prepend, x, append) if part is not None])
        one = with_length(x.shape, axis, 1)
        x = concat_op(*[part if part.ndim else broadcast(part, shape=one) for part in parts], axis=axis)
    return diff_op(x, n=n, axis=axis)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """The differences of the flattened tensor, between `to_begin` and `to_end`.

    >>> gm.ediff1d([[1, 4], [9, 16]], to_begin=0).tolist()
    [0, 3, 5, 7]
    """
    steps = diff(reshape_op(ary, shape=(-1,)))
    parts = operands(*[part for part in (to_begin, steps, to_end) if part is not None])
    return concat_op(*[reshape_op(part, shape=(-1,)) for part in parts], axis=0)


def _gaps(x: Tensor, axis: int) -> Tensor:
    """The steps between coordinates. Integers are subtracted exactly, and 16-bit floats in float32."""
    return _steps(
        astype(x, dtypes.compute_dtype(x.dtype) if x.dtype in dtypes.INEXACT else dtypes.int64), axis
    )


def _column(x: Tensor, like: Tensor, axis: int) -> Tensor:
    """A vector that broadcasts along an axis of `like`."""
    return reshape_op(x, shape=x.shape + (1,) * (like.ndim - 1 - axis))


def _result_dtype(*xs: Tensor) -> DType:
    return dtypes.common_dtype({x.dtype for x in xs} & dtypes.INEXACT, [0.0])


@composite(layer, name="gradient")
def gradient_op(f: Tensor, gaps: Tensor, *, axis: int, edge_order: int) -> Tensor:
    """The slope along an axis, of the parabola through each sample and its neighbours."""
    if gaps.ndim:
        gaps = _column(gaps, f, axis)
        slopes = _steps(f, axis) / gaps
        first, last = _part(slopes, axis, None, 1), _part(slopes, axis, -1, None)
        later = gaps[:-1] / (gaps[:-1] + gaps[1:])  # the nearer neighbour weighs more
        earlier = gaps[1:] / (gaps[:-1] + gaps[1:])
        inner = earlier * _part(slopes, axis, None, -1) + later * _part(slopes, axis, 1, None)
    else:
        first, last = (_steps(_part(f, axis, *ends), axis) / gaps for ends in ((None, 2), (-2, None)))
        inner = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2 * gaps)
    if edge_order == 2:  # the slope of a parabola's chord is the mean of the slopes at its ends
        first = first + (first - _part(inner, axis, None, 1))
        last = last + (last - _part(inner, axis, -1, None))
    return concat_op(first, inner, last, axis=axis)


def gradient(f: Any, *varargs: Any, axis: Axes | None = None, edge_order: int = 1, **unknown: Never) -> Any:
    """The slope of sampled values along each axis, by finite differences. Several axes give a tuple.

    After `f` comes one spacing for all the axes, or for each a spacing or a vector of coordinates.
    To differentiate a function, use `gm.grad`.

    >>> gm.gradient([0, 1, 4, 9], edge_order=2).tolist()
    [0.0, 2.0, 4.0, 6.0]
    """
    refuse_keywords("gradient", unknown)
    y, *spacings = operands(f, *(varargs or [1]))
    axes = range(y.ndim) if axis is None else normalize_axis_tuple(axis, y.ndim)
    if len(spacings) == 1 and spacings[0].ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"gradient needs one spacing, or one for each of {len(axes)} axes; got {len(spacings)}"
        )
    if edge_order not in (1, 2):
        raise ValueError(f"gradient needs an edge_order of 1 or 2, got {edge_order}")
    slopes = []
    for one, spacing in zip(axes, spacings):
        if y.shape[one] <= edge_order or spacing.shape not in ((), (y.shape[one],)):
            raise ValueError(
                f"gradient needs at least {edge_order + 1} samples along axis {one} of shape {y.shape}, and "
                f"a number or a coordinate for each as their spacing; got a spacing of shape {spacing.shape}"
            )
        slope = gradient_op(
            y, _gaps(spacing, 0) if spacing.ndim else spacing, axis=one, edge_order=edge_order
        )
        slopes.append(astype(slope, _result_dtype(y, spacing)))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@composite(layer, name="trapezoid")
def trapezoid_op(y: Tensor, gaps: Tensor, *, axis: int) -> Tensor:
    """The sum, along an axis of `y`, of the mean of each two neighbours times the gap between them."""
    areas = gaps * (0.5 * _part(y, axis, 1, None) + 0.5 * _part(y, axis, None, -1))
    return sum_op(areas, axis=(axis + areas.ndim - y.ndim,), keepdims=False)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, **unknown: Never) -> Tensor:
    """The integral along an axis of the straight lines between samples, which are at `x` or `dx` apart.

    >>> gm.trapezoid([0, 2, 2], [0, 1, 3]).item()
    5.0
    """
    refuse_keywords("trapezoid", unknown)
    y, spacing = operands(y, dx if x is None else x)
    gaps, counted = spacing, normalize_axis_index(axis, y.ndim)
    if x is not None:
        own = normalize_axis_index(0 if spacing.ndim == 1 else axis, spacing.ndim)
        if spacing.shape[own] != y.shape[counted]:
            raise ValueError(f"trapezoid needs x {spacing.shape} as long as y {y.shape} along axis {axis}")
        gaps = _gaps(spacing, own) if spacing.ndim > 1 else _column(_gaps(spacing, 0), y, counted)
    return astype(trapezoid_op(y, gaps, axis=counted), _result_dtype(y, spacing))


def unwrap(
    p: Any, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi, **unknown: Never
) -> Tensor:
    """`p` plus the multiples of `period` that bring each step of `discont` or more within half a period.

    >>> gm.unwrap([350, 10, 30], period=360).tolist()
    [350, 370, 390]
    """
    refuse_keywords("unwrap", unknown)
    x, span = operands(p, period)
    dtype = dtypes.common_dtype([x.dtype, span.dtype])
    if dtype in dtypes.COMPLEXES:
        raise TypeError(f"unwrap does not take {dtype}; pass the angles")
    axis = normalize_axis_index(axis, x.ndim)
    x = astype(x, dtypes.compute_dtype(dtype) if dtype in dtypes.INEXACT else dtypes.int64)
    steps = _steps(detach(x), axis)
    # Whole turns are counted, so that no rounding adds up. A step of just half a period stays as it is.
    turns = -((period - 2 * abs(steps)) // (2 * period))
    turns = where(abs(steps) < (discont or 0), 0, where(steps < 0, turns, -turns))
    margins = ((min(x.shape[axis], 1), 0), *((0, 0),) * (x.ndim - 1 - axis))
    return astype(x + with_margins(cumsum(turns, axis), margins) * period, dtype)


def _convolution_rule(x: Array, y: Array, *, full: bool) -> tuple[Shape, DType]:
    n, k = x.shape[-1], y.shape[-1]
    return (*x.shape[:-1], n + k - 1 if full else max(n, k) - min(n, k) + 1), x.dtype


@primitive(rowwise, _convolution_rule)
def convolve_rows(xp: Any, x: Array, y: Array, *, full: bool) -> Array:
    """The convolution along the last axis: wherever the rows overlap, or only where one covers the other."""
    mode = "full" if full else "valid"
    if x.ndim == 1:
        return xp.convolve(x, y, mode)
    x, y = (x, y) if x.shape[-1] >= y.shape[-1] else (y, x)
    n, k = x.shape[-1], y.shape[-1]
    out = xp.zeros(*_convolution_rule(x, y, full=full))
    if math.prod(x.shape[:-1]) <= k:  # Python loops over the rows or over the taps, whichever are fewer
        for row in np.ndindex(x.shape[:-1]):
            out[row] = xp.convolve(x[row], y[row], mode)
        return out
    for tap in range(k):
        target, source = (slice(tap, tap + n), slice(n)) if full else (slice(n), slice(k - 1 - tap, n - tap))
        out[..., target] += x[..., source] * y[..., tap, None]
    return out


@convolve_rows.grad_maker_with(x="y x_shape", y="x y_shape")
def convolve_rows_grad(
    grad: Tensor, x: Tensor, y: Tensor, x_shape: Shape, y_shape: Shape, *, full: bool
) -> Any:
    def of(shape: Shape, other: Tensor) -> Tensor:
        return convolve_rows(grad, flip(other, -1), full=not full and shape[-1] >= other.shape[-1])

    return lambda: of(x_shape, y), lambda: of(y_shape, x)


def _convolved(name: str, x: Tensor, y: Tensor, mode: str, rounds_up: bool = False) -> Tensor:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name} needs a mode of 'full', 'same' or 'valid', got {mode!r}")
    if max(x.ndim, y.ndim) > 1 or 0 in x.shape + y.shape:
        raise ValueError(f"{name} needs two vectors that are not empty, got shapes {x.shape} and {y.shape}")
    out = convolve_rows(with_rank(x, 1), with_rank(y, 1), full=mode != "valid")
    start = (min(x.size, y.size) - 1 + rounds_up) // 2
    return _part(out, 0, start, start + max(x.size, y.size)) if mode == "same" else out


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors: `out[k]` is the sum of `a[i] * v[k - i]`.

    Mode "same" keeps the middle, as long as the longer vector, and "valid" only what misses no term.

    >>> gm.convolve([1, 2, 3], [1, 10]).tolist()
    [1, 12, 23, 30]
    """
    x, y = operands(a, v)
    return _convolved("convolve", x, y, mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The sum of `a[i + k] * conj(v[i])` for each shift `k`. The modes are those of `convolve`.

    >>> gm.correlate([1, 2, 3], [1, 10]).tolist()
    [21, 32]
    """
    x, y = operands(a, v)
    # NumPy exchanges the vectors if the second is longer, which moves the middle of an even length.
    return _convolved("correlate", x, flip(conjugated(y)), mode, rounds_up=y.size > x.size)
