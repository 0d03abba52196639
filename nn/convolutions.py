"""Convolutional layers."""

from __future__ import annotations

import math
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module, Parameter
from gradmaker.ops.convolution import per_axis
from gradmaker.ops.distributions.continuous import uniform
from gradmaker.ops.movement import Axes

__all__ = ["Conv2d"]


class Conv2d(Module):
    """A convolution over images `(batch, channels, height, width)`.

    >>> gm.nn.Conv2d(3, 5, 3, padding="same")(gm.ones((8, 3, 6, 6))).shape
    (8, 5, 6, 6)
    """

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
        *,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels} channels")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis(kernel_size, 2, "kernel_size")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        bound = 1 / math.sqrt(max(math.prod(shape[1:]), 1))
        self.weight = Parameter(uniform(-bound, bound, shape, dtype, device))
        self.bias = Parameter(uniform(-bound, bound, out_channels, dtype, device)) if bias else None

    def forward(self, x: Any) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{sizes}, stride={self.stride}, padding={self.padding!r}"
