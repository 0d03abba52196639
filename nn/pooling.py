"""Pooling layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module
from gradmaker.ops.movement import Axes

__all__ = ["AvgPool2d", "MaxPool2d"]


@dataclass(eq=False)
class MaxPool2d(Module):
    """The greatest element of each window.

    >>> gm.nn.MaxPool2d(2)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 3, 3)
    """

    kernel_size: Axes
    stride: Axes | None = None
    padding: Axes = 0
    dilation: Axes = 1

    def forward(self, x: Any) -> Tensor:
        return F.max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


@dataclass(eq=False)
class AvgPool2d(Module):
    """The mean of each window.

    >>> gm.nn.AvgPool2d(3, stride=1)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 4, 4)
    """

    kernel_size: Axes
    stride: Axes | None = None
    padding: Axes = 0

    def forward(self, x: Any) -> Tensor:
        return F.avg_pool2d(x, self.kernel_size, self.stride, self.padding)
