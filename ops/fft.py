"""Discrete Fourier transforms. Three linear primitives do the work, and are each other's transposes.

Double precision stays double. Every other float is transformed in single precision, and integers
as the default float.
"""

from __future__ import annotations

import importlib
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal, Never, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradmaker.autograd import Tensor, primitive
from gradmaker.devices import Array, DeviceLike, DType, DTypeLike, as_dtype, dtypes
from gradmaker.ops import batching
from gradmaker.ops.arithmetic import conj
from gradmaker.ops.casting import astype, clone
from gradmaker.ops.creation import arange, positions
from gradmaker.ops.families import Shape, layer, operand, plain_number, with_length
from gradmaker.ops.logic import where
from gradmaker.ops.movement import Axes, assemble, get_slice, roll
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.scripts import scripted_maker

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Lengths: TypeAlias = Sequence[int] | None

_SWAPPED = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""For each norm, the one that scales a transform in the other direction by as much."""

_transform = replace(layer, batch=batching.along_axis)


@cache
def _library(xp: Any) -> Any:
    """SciPy's transforms take half the time of NumPy's in single precision, and less for real inputs."""
    return importlib.import_module("scipy.fft") if xp is np else xp.fft


def _complex(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.complex64)


@primitive(_transform, lambda x, **_: (x.shape, _complex(x.dtype)), name="complex_fft")
def fft_op(xp: Any, x: Array, *, axis: Shape, inverse: bool, norm: str) -> Array:
    """The transform over some axes, or its inverse."""
    return (_library(xp).ifftn if inverse else _library(xp).fftn)(x, axes=axis, norm=norm)


@fft_op.grad_maker
def fft_grad(grad: Tensor, *, axis: Shape, inverse: bool, norm: str) -> Tensor:
    return fft_op(grad, axis=axis, inverse=inverse, norm=norm)  # its matrix is symmetric


def _rfft_rule(x: Array, *, axis: int, norm: str) -> tuple[Shape, DType]:
    return with_length(x.shape, axis, x.shape[axis] // 2 + 1), _complex(x.dtype)


@primitive(replace(_transform, accepts=dtypes.FLOATS), _rfft_rule, name="rfft")
def rfft_op(xp: Any, x: Array, *, axis: int, norm: str) -> Array:
    """The transform of real values along an axis, without its negative frequencies."""
    return _library(xp).rfft(x, axis=axis, norm=norm)


def _irfft_rule(x: Array, *, n: int, axis: int, norm: str) -> tuple[Shape, DType]:
    return with_length(x.shape, axis, n), dtypes.real_dtype(x.dtype)


@primitive(replace(_transform, accepts=dtypes.COMPLEXES), _irfft_rule, name="irfft")
def irfft_op(xp: Any, x: Array, *, n: int, axis: int, norm: str) -> Array:
    """The `n` real values along an axis whose `rfft` is `x`."""
    return _library(xp).irfft(x, n, axis=axis, norm=norm)


def _copies(n: int, axis: int, like: Tensor) -> Tensor:
    """How often each frequency that `rfft` keeps is in the whole spectrum: twice, or once if unpaired."""
    k = positions(n // 2 + 1, like, like.ndim - 1 - axis)
    return astype(where((k == 0) | (2 * k == n), 1, 2), dtypes.real_dtype(like.dtype))


@rfft_op.grad_maker
@scripted_maker
def rfft_grad(grad: Tensor, x_shape: Shape, *, axis: int, norm: str) -> Tensor:
    n = x_shape[axis]
    return irfft_op(conj(grad) * (1.0 / _copies(n, axis, grad)), n=n, axis=axis, norm=_SWAPPED[norm])


@irfft_op.grad_maker
@scripted_maker
def irfft_grad(grad: Tensor, *, n: int, axis: int, norm: str) -> Tensor:
    return conj(rfft_op(grad, axis=axis, norm=_SWAPPED[norm])) * _copies(n, axis, grad)


def _fitted(x: Tensor, axes: Shape, lengths: Sequence[int]) -> Tensor:
    """`x`, cut short or padded with zeros to these lengths."""
    shape = tuple(lengths[axes.index(i)] if i in axes else n for i, n in enumerate(x.shape))
    common = tuple(map(min, shape, x.shape))
    key = tuple(map(slice, common))
    x = x if common == x.shape else get_slice(x, key=key)
    return x if common == shape else assemble(x, shape=shape, keys=(key,))


def _extent(name: str, shape: Shape, s: Any, axes: Any) -> tuple[Shape, list[int]]:
    """The axes to transform, and the length of the signal along each."""
    if axes is None:
        axes = range(-len(shape if s is None else s), 0)
    axes = normalize_axis_tuple(axes, len(shape), f"axes of {name}")
    if s is None:
        lengths = [shape[axis] for axis in axes]
        if axes and name.startswith(("irfft", "hfft")):
            lengths[-1] = 2 * (lengths[-1] - 1)
    elif len(s) == len(axes):
        may_keep = name.endswith(("n", "2"))
        lengths = [shape[i] if n == -1 and may_keep else operator.index(n) for n, i in zip(s, axes)]
    else:
        raise ValueError(f"{name} needs a length in s for each of its axes, got s={s} and axes={axes}")
    if min(lengths, default=1) < 1:
        raise ValueError(
            f"{name} of shape {shape} would have lengths {lengths} along axes {axes}; each must be 1 or more"
        )
    return axes, lengths


def _run(name: str, x: Any, s: Any, axes: Any, norm: str | None, unknown: dict[str, Any]) -> Tensor:
    """The transform that NumPy gives this name."""
    refuse_keywords(name, unknown)
    norm = "backward" if norm is None else norm
    if norm not in _SWAPPED:
        raise ValueError(f"{name} takes norm='backward', 'ortho' or 'forward', got {norm!r}")
    signal = operand(x)
    signal = astype(signal, dtypes.compute_dtype(dtypes.common_dtype([signal.dtype], [0.0])))
    axes, lengths = _extent(name, signal.shape, s, axes)
    kind = name.rstrip("n2")
    if kind in ("fft", "ifft"):
        if not axes:
            return astype(signal, _complex(signal.dtype), copy=True)
        return fft_op(_fitted(signal, axes, lengths), axis=axes, inverse=kind == "ifft", norm=norm)
    if not axes:
        raise ValueError(f"{name} needs an axis to transform, and got none for shape {signal.shape}")
    others, last, n = axes[:-1], axes[-1], lengths[-1]
    if kind in ("rfft", "ihfft"):
        if signal.dtype in dtypes.COMPLEXES:
            raise TypeError(f"{name} does not take {signal.dtype}; pass its .real, or use fft")
        half = rfft_op(
            _fitted(signal, axes, lengths), axis=last, norm=norm if kind == "rfft" else _SWAPPED[norm]
        )
        half = fft_op(half, axis=others, inverse=False, norm=norm) if others else half
        return half if kind == "rfft" else conj(half)
    half = astype(_fitted(signal, axes, [*lengths[:-1], n // 2 + 1]), _complex(signal.dtype))
    if kind == "hfft":
        return irfft_op(conj(half), n=n, axis=last, norm=_SWAPPED[norm])
    half = fft_op(half, axis=others, inverse=True, norm=norm) if others else half
    return irfft_op(half, n=n, axis=last, norm=norm)


def fft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None, **unknown: Never) -> Tensor:
    """The discrete Fourier transform along an axis, which is first cut short or padded with zeros to `n`.

    `norm` says which direction divides by `n`: `"backward"` (the default), `"forward"`, or for `"ortho"`
    both, by its square root.

    >>> gm.fft.fft([1, 2, 3, 4]).real.tolist()
    [10.0, -2.0, -2.0, -2.0]
    """
    return _run("fft", a, None if n is None else [n], [axis], norm, unknown)


def ifft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None, **unknown: Never) -> Tensor:
    """The inverse of `fft`.

    >>> gm.fft.ifft([4, 0, 0, 0]).real.tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _run("ifft", a, None if n is None else [n], [axis], norm, unknown)


def rfft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None, **unknown: Never) -> Tensor:
    """`fft` of real values. It leaves out the negative frequencies, and so has length `n // 2 + 1`.

    >>> gm.fft.rfft([1, 2, 3, 4]).tolist()
    [(10+0j), (-2+2j), (-2+0j)]
    """
    return _run("rfft", a, None if n is None else [n], [axis], norm, unknown)


def irfft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None, **unknown: Never) -> Tensor:
    """The inverse of `rfft`. Pass `n` to get an odd length back: the default is even.

    >>> gm.fft.irfft([10, -2 + 2j, -2]).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    return _run("irfft", a, None if n is None else [n], [axis], norm, unknown)


def hfft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None, **unknown: Never) -> Tensor:
    """The real spectrum, of length `n`, of a signal with Hermitian symmetry, given its first half.

    >>> gm.fft.hfft([1, 2, 3]).tolist()
    [8.0, -2.0, 0.0, -2.0]
    """
    return _run("hfft", a, None if n is None else [n], [axis], norm, unknown)


def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None, **unknown: Never) -> Tensor:
    """The inverse of `hfft`.

    >>> gm.fft.ihfft([8, -2, 0, -2]).real.tolist()
    [1.0, 2.0, 3.0]
    """
    return _run("ihfft", a, None if n is None else [n], [axis], norm, unknown)


def fftn(a: Any, s: Lengths = None, axes: Lengths = None, norm: Norm = None, **unknown: Never) -> Tensor:
    """`fft` over some axes, by default all or the last `len(s)`. A length of -1 in `s` is that of `a`.

    >>> gm.fft.fftn(gm.ones((2, 3, 4)), s=(5, -1)).shape
    (2, 5, 4)
    """
    return _run("fftn", a, s, axes, norm, unknown)


def ifftn(a: Any, s: Lengths = None, axes: Lengths = None, norm: Norm = None, **unknown: Never) -> Tensor:
    """The inverse of `fftn`.

    >>> gm.fft.ifftn([[4, 0], [0, 0]]).real.tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    return _run("ifftn", a, s, axes, norm, unknown)


def rfftn(a: Any, s: Lengths = None, axes: Lengths = None, norm: Norm = None, **unknown: Never) -> Tensor:
    """`fftn` of real values. It leaves out the negative frequencies of the last of `axes`.

    >>> gm.fft.rfftn(gm.ones((4, 4, 4))).shape
    (4, 4, 3)
    """
    return _run("rfftn", a, s, axes, norm, unknown)


def irfftn(a: Any, s: Lengths = None, axes: Lengths = None, norm: Norm = None, **unknown: Never) -> Tensor:
    """The inverse of `rfftn`. `s` is the shape of the result; by default its last length is even.

    >>> gm.fft.irfftn(gm.ones((4, 3))).shape
    (4, 4)
    """
    return _run("irfftn", a, s, axes, norm, unknown)


def fft2(a: Any, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, **unknown: Never) -> Tensor:
    """`fftn`, by default over the last two axes.

    >>> gm.fft.fft2([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return _run("fft2", a, s, axes, norm, unknown)


def ifft2(a: Any, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, **unknown: Never) -> Tensor:
    """`ifftn`, by default over the last two axes.

    >>> gm.fft.ifft2([[10, -2], [-4, 0]]).real.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _run("ifft2", a, s, axes, norm, unknown)


def rfft2(a: Any, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, **unknown: Never) -> Tensor:
    """`rfftn`, by default over the last two axes.

    >>> gm.fft.rfft2(gm.ones((8, 4, 4))).shape
    (8, 4, 3)
    """
    return _run("rfft2", a, s, axes, norm, unknown)


def irfft2(
    a: Any, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, **unknown: Never
) -> Tensor:
    """`irfftn`, by default over the last two axes.

    >>> gm.fft.irfft2(gm.ones((8, 4, 3)), s=(4, 5)).shape
    (8, 4, 5)
    """
    return _run("irfft2", a, s, axes, norm, unknown)


def _frequencies(name: str, n: int, d: Any, device: DeviceLike | None, dtype: DTypeLike | None) -> Tensor:
    n, d = operator.index(n), plain_number(d)
    if n < 1:
        raise ValueError(f"{name} needs a length of 1 or more, got {n}")
    if type(d) not in dtypes.SCALAR_TYPES:
        d = operand(d)
        dtype = d.dtype if dtype is None and d.dtype in dtypes.FLOATS else dtype
        device = d.device.runner if device is None else device
    dtype = dtypes.get_default_dtype() if dtype is None else as_dtype(dtype)
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"{name} needs a real float dtype, not {dtype}")
    k = arange(n if name == "fftfreq" else n // 2 + 1, dtype=dtypes.float64, device=device)
    return astype((where(2 * k < n, k, k - n) if name == "fftfreq" else k) / n / d, dtype)


def fftfreq(n: int, d: Any = 1.0, device: DeviceLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The frequency of each element of the `fft` of `n` samples that are `d` apart.

    >>> gm.fft.fftfreq(4, 0.5).tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    return _frequencies("fftfreq", n, d, device, dtype)


def rfftfreq(
    n: int, d: Any = 1.0, device: DeviceLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each element of the `rfft` of `n` samples that are `d` apart.

    >>> gm.fft.rfftfreq(4, 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    return _frequencies("rfftfreq", n, d, device, dtype)


def _shifted(x: Tensor, axes: Axes | None, direction: int) -> Tensor:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, allow_duplicate=True)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else clone(x)


def fftshift(x: Any, axes: Axes | None = None, **unknown: Never) -> Tensor:
    """A spectrum with frequency 0 moved to the middle of some axes, by default all.

    >>> gm.fft.fftshift([0, 1, 2, -2, -1]).tolist()
    [-2, -1, 0, 1, 2]
    """
    refuse_keywords("fftshift", unknown)
    return _shifted(operand(x), axes, 1)


def ifftshift(x: Any, axes: Axes | None = None, **unknown: Never) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd lengths.

    >>> gm.fft.ifftshift([-2, -1, 0, 1, 2]).tolist()
    [0, 1, 2, -2, -1]
    """
    refuse_keywords("ifftshift", unknown)
    return _shifted(operand(x), axes, -1)
