"""Convolutional layers, and dropout for their channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.nn import functional as F
from gradmaker.nn import init
from gradmaker.nn.module import Module, Parameter
from gradmaker.nn.stateless import Dropping
from gradmaker.ops.creation import zeros
from gradmaker.ops.families import Shape
from gradmaker.ops.layers.convolution import margins_of, transposed_shape
from gradmaker.ops.movement import Axes
from gradmaker.ops.sliding import even_margins, images, per_axis

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
]


class _Filters(Module):
    """What convolutions and their transposes share: settings, parameters and `repr`."""

    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes,
        stride: Axes = 1,
        padding: Axes | str = 0,
        dilation: Axes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels} channels")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ValueError(f"{type(self).__name__} takes a padding_mode in {modes}, got {padding_mode!r}")
        rank = self._rank
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(kernel_size, rank, "kernel_size")
        self.stride, self.dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        given: Any = padding
        is_named = isinstance(padding, str) and not self.transposed
        self.padding = given if is_named else per_axis(given, rank, "padding", least=0)
        margins_of(self.padding, self.kernel_size, self.stride, self.dilation)  # which checks a name
        self.padding_mode, self.output_padding = padding_mode, (0,) * rank
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = Parameter(zeros((first, second // groups, *self.kernel_size), dtype, device))
        self.bias = Parameter(zeros(out_channels, dtype, device)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias again, uniformly within `1 / sqrt(weight[0].size)`."""
        init._by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        none, ones = (0,) * self._rank, (1,) * self._rank
        settings = [
            ("padding", self.padding, none),
            ("dilation", self.dilation, ones),
            ("output_padding", self.output_padding, none),
            ("groups", self.groups, 1),
            ("bias", self.bias is not None, True),
            ("padding_mode", self.padding_mode, "zeros"),
        ]
        sizes = (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
        )
        return sizes + "".join(f", {name}={value}" for name, value, usual in settings if value != usual)


class _Conv(_Filters):
    def forward(self, x: Any) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins = margins_of(padding, self.kernel_size, self.stride, self.dilation)
            x, padding = F.pad(x, [n for pair in margins[::-1] for n in pair], self.padding_mode), 0
        function = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes,
        stride: Axes = 1,
        padding: Axes = 0,
        output_padding: Axes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Axes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        extra = per_axis(output_padding, self._rank, "output_padding", least=0)
        sizes = in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride, padding, dilation, groups, bias, padding_mode, device, dtype)
        self.output_padding = extra

    def _padding_for(self, x: Any, output_size: Sequence[int]) -> Shape:
        rank, x = self._rank, images(x, self._rank, type(self).__name__)
        margins = even_margins(self.padding, rank)
        least = transposed_shape(x.shape[-rank:], self.kernel_size, self.stride, margins, self.dilation)
        extra = tuple(m - n for n, m in zip(least, output_size[-rank:]))
        if len(output_size) not in (rank, x.ndim) or not all(0 <= n < s for n, s in zip(extra, self.stride)):
            most = tuple(n + s - 1 for n, s in zip(least, self.stride))
            raise ValueError(
                f"for shape {x.shape}, output_size must be from {least} to {most}; got {output_size}"
            )
        return extra

    def forward(self, x: Any, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(x, output_size)
        function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        return function(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_Conv):
    """A convolution over sequences `(batch, channels, length)`.

    >>> gm.nn.Conv1d(3, 5, 3, padding="same")(gm.ones((8, 3, 6))).shape
    (8, 5, 6)
    """

    _rank = 1


class Conv2d(_Conv):
    """A convolution over images `(batch, channels, height, width)`.

    >>> gm.nn.Conv2d(3, 5, 3, padding="same")(gm.ones((8, 3, 6, 6))).shape
    (8, 5, 6, 6)
    """

    _rank = 2


class Conv3d(_Conv):
    """A convolution over volumes `(batch, channels, depth, height, width)`.

    >>> gm.nn.Conv3d(3, 5, 3, padding="same")(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 5, 6, 6, 6)
    """

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution over sequences. A call may choose its `output_size`.

    >>> gm.nn.ConvTranspose1d(3, 5, 4, stride=2, padding=1)(gm.ones((8, 3, 6))).shape
    (8, 5, 12)
    """

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution over images. A call may choose its `output_size`.

    >>> gm.nn.ConvTranspose2d(3, 5, 4, stride=2, padding=1)(gm.ones((8, 3, 6, 6))).shape
    (8, 5, 12, 12)
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution over volumes. A call may choose its `output_size`.

    >>> gm.nn.ConvTranspose3d(3, 5, 4, stride=2, padding=1)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 5, 12, 12, 12)
    """

    _rank = 3


class Dropout1d(Dropping, calls=F.dropout1d):
    """In training, sets each channel of sequences to 0 with probability `p`.

    >>> gm.nn.Dropout1d(0.2)(gm.ones((8, 3, 6))).shape
    (8, 3, 6)
    """


class Dropout2d(Dropping, calls=F.dropout2d):
    """In training, sets each channel of images to 0 with probability `p`.

    >>> gm.nn.Dropout2d(0.2)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 6, 6)
    """


class Dropout3d(Dropping, calls=F.dropout3d):
    """In training, sets each channel of volumes to 0 with probability `p`.

    >>> gm.nn.Dropout3d(0.2)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 6, 6, 6)
    """
