"""Pooling layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from gradmaker.autograd import Tensor
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module
from gradmaker.ops.movement import Axes
from gradmaker.ops.pooling import Sizes
from gradmaker.ops.sliding import per_axis

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]


@dataclass(eq=False, repr=False)
class _Pool(Module):
    _rank: ClassVar[int]
    kernel_size: Axes
    stride: Axes | None = None
    padding: Axes = 0

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


@dataclass(eq=False, repr=False)
class _MaxPool(_Pool):
    dilation: Axes = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, x: Any) -> Any:
        function = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[self._rank - 1]
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return function(x, *window, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dilation={self.dilation}, ceil_mode={self.ceil_mode}"


@dataclass(eq=False, repr=False)
class _AvgPool(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._rank == 1:  # the only pooling layer whose settings are tuples in PyTorch
            for name in "kernel_size", "stride", "padding":
                setattr(self, name, per_axis(getattr(self, name), 1, name, least=int(name != "padding")))

    def forward(self, x: Any) -> Tensor:
        function = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[self._rank - 1]
        window = self.kernel_size, self.stride, self.padding
        return function(x, *window, self.ceil_mode, self.count_include_pad, self.divisor_override)


@dataclass(eq=False, repr=False)
class _Adaptive(Module):
    _rank: ClassVar[int]
    output_size: Sizes

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class _AdaptiveAvgPool(_Adaptive):
    def forward(self, x: Any) -> Tensor:
        function = (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d)[self._rank - 1]
        return function(x, self.output_size)


@dataclass(eq=False, repr=False)
class _AdaptiveMaxPool(_Adaptive):
    return_indices: bool = False

    def forward(self, x: Any) -> Any:
        function = (F.adaptive_max_pool1d, F.adaptive_max_pool2d, F.adaptive_max_pool3d)[self._rank - 1]
        return function(x, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    """The greatest element of each window of sequences.

    >>> gm.nn.MaxPool1d(2)(gm.ones((8, 3, 6))).shape
    (8, 3, 3)
    """

    _rank = 1


class MaxPool2d(_MaxPool):
    """The greatest element of each window of images.

    >>> gm.nn.MaxPool2d(2)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 3, 3)
    """

    _rank = 2


class MaxPool3d(_MaxPool):
    """The greatest element of each window of volumes.

    >>> gm.nn.MaxPool3d(2)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 3, 3, 3)
    """

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window of sequences.

    >>> gm.nn.AvgPool1d(3, stride=1)(gm.ones((8, 3, 6))).shape
    (8, 3, 4)
    """

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of images.

    >>> gm.nn.AvgPool2d(3, stride=1)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 4, 4)
    """

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of volumes.

    >>> gm.nn.AvgPool3d(3, stride=1)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 4, 4, 4)
    """

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover sequences.

    >>> gm.nn.AdaptiveAvgPool1d(1)(gm.ones((8, 3, 6))).shape
    (8, 3, 1)
    """

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover images.

    >>> gm.nn.AdaptiveAvgPool2d(1)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 1, 1)
    """

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover volumes.

    >>> gm.nn.AdaptiveAvgPool3d(1)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 1, 1, 1)
    """

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The greatest elements of `output_size` windows that cover sequences.

    >>> gm.nn.AdaptiveMaxPool1d(4)(gm.ones((8, 3, 6))).shape
    (8, 3, 4)
    """

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The greatest elements of `output_size` windows that cover images.

    >>> gm.nn.AdaptiveMaxPool2d(4)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 4, 4)
    """

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The greatest elements of `output_size` windows that cover volumes.

    >>> gm.nn.AdaptiveMaxPool3d(4)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 4, 4, 4)
    """

    _rank = 3
