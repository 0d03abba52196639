"""Layers that pad, resize or rearrange images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module
from gradmaker.nn.stateless import Stateless
from gradmaker.ops.movement import Axes

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "Fold",
    "PixelShuffle",
    "PixelUnshuffle",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "Unfold",
    "Upsample",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class Upsample(Stateless, calls=F.interpolate):
    """Resizes `(batch, channels, *positions)`, as `F.interpolate` does.

    >>> gm.nn.Upsample(scale_factor=2)(gm.tensor([[[1, 2]]])).tolist()
    [[[1, 1, 2, 2]]]
    """

    size: Axes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def __post_init__(self) -> None:
        if (scale := self.scale_factor) is not None:
            self.scale_factor = tuple(map(float, scale)) if isinstance(scale, Sequence) else float(scale)

    def extra_repr(self) -> str:
        amount = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        return f"{amount}, mode={self.mode!r}"


class PixelShuffle(Stateless, calls=F.pixel_shuffle):
    """Trades channels for resolution.

    >>> gm.nn.PixelShuffle(2)(gm.ones((8, 12, 3, 3))).shape
    (8, 3, 6, 6)
    """

    upscale_factor: int


class PixelUnshuffle(Stateless, calls=F.pixel_unshuffle):
    """Trades resolution for channels.

    >>> gm.nn.PixelUnshuffle(2)(gm.ones((8, 3, 6, 6))).shape
    (8, 12, 3, 3)
    """

    downscale_factor: int


class Unfold(Stateless, calls=F.unfold):
    """Makes a column of each window of images.

    >>> gm.nn.Unfold(2)(gm.ones((8, 3, 4, 4))).shape
    (8, 12, 9)
    """

    kernel_size: Axes
    dilation: Axes = 1
    padding: Axes = 0
    stride: Axes = 1


class Fold(Stateless, calls=F.fold):
    """Adds each column to its window of an image.

    >>> gm.nn.Fold(4, 2)(gm.ones((8, 12, 9))).shape
    (8, 3, 4, 4)
    """

    output_size: Axes
    kernel_size: Axes
    dilation: Axes = 1
    padding: Axes = 0
    stride: Axes = 1


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: Axes) -> None:
        self.padding: tuple[Any, ...] = (
            tuple(padding) if np.iterable(padding) else (padding,) * 2 * self._rank
        )

    def forward(self, x: Any) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: Axes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ZeroPad1d(_Pad):
    """Pads sequences with zeros, by one width or by `(left, right)`.

    >>> gm.nn.ZeroPad1d(1)(gm.ones((3, 6))).shape
    (3, 8)
    """

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads images with zeros, by one width or by `(left, right, top, bottom)`.

    >>> gm.nn.ZeroPad2d(1)(gm.ones((3, 6, 6))).shape
    (3, 8, 8)
    """

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads volumes with zeros, by one width or by `(left, right, top, bottom, front, back)`.

    >>> gm.nn.ZeroPad3d(1)(gm.ones((3, 6, 6, 6))).shape
    (3, 8, 8, 8)
    """

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads sequences with one value, by one width or by `(left, right)`.

    >>> gm.nn.ConstantPad1d(1, 0.5)(gm.ones((3, 6))).shape
    (3, 8)
    """

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads images with one value, by one width or by `(left, right, top, bottom)`.

    >>> gm.nn.ConstantPad2d(1, 0.5)(gm.ones((3, 6, 6))).shape
    (3, 8, 8)
    """

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads volumes with one value, by one width or by `(left, right, top, bottom, front, back)`.

    >>> gm.nn.ConstantPad3d(1, 0.5)(gm.ones((3, 6, 6, 6))).shape
    (3, 8, 8, 8)
    """

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads sequences with their mirror image, by one width or by `(left, right)`.

    >>> gm.nn.ReflectionPad1d(1)(gm.ones((3, 6))).shape
    (3, 8)
    """

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads images with their mirror image, by one width or by `(left, right, top, bottom)`.

    >>> gm.nn.ReflectionPad2d(1)(gm.ones((3, 6, 6))).shape
    (3, 8, 8)
    """

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads volumes with their mirror image, by one width or by `(left, right, top, bottom, front, back)`.

    >>> gm.nn.ReflectionPad3d(1)(gm.ones((3, 6, 6, 6))).shape
    (3, 8, 8, 8)
    """

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads sequences with their ends, by one width or by `(left, right)`.

    >>> gm.nn.ReplicationPad1d(1)(gm.ones((3, 6))).shape
    (3, 8)
    """

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads images with their ends, by one width or by `(left, right, top, bottom)`.

    >>> gm.nn.ReplicationPad2d(1)(gm.ones((3, 6, 6))).shape
    (3, 8, 8)
    """

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads volumes with their ends, by one width or by `(left, right, top, bottom, front, back)`.

    >>> gm.nn.ReplicationPad3d(1)(gm.ones((3, 6, 6, 6))).shape
    (3, 8, 8, 8)
    """

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads sequences with their other ends, by one width or by `(left, right)`.

    >>> gm.nn.CircularPad1d(1)(gm.ones((3, 6))).shape
    (3, 8)
    """

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads images with their other ends, by one width or by `(left, right, top, bottom)`.

    >>> gm.nn.CircularPad2d(1)(gm.ones((3, 6, 6))).shape
    (3, 8, 8)
    """

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads volumes with their other ends, by one width or by `(left, right, top, bottom, front, back)`.

    >>> gm.nn.CircularPad3d(1)(gm.ones((3, 6, 6, 6))).shape
    (3, 8, 8, 8)
    """

    _rank, _mode = 3, "circular"
