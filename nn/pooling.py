"""Pooling layers."""

from __future__ import annotations

from dataclasses import dataclass

from gradmaker.nn import functional as F
from gradmaker.nn.stateless import Stateless
from gradmaker.ops.layers.pooling import Sizes
from gradmaker.ops.movement import Axes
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
class _Pool(Stateless):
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

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dilation={self.dilation}, ceil_mode={self.ceil_mode}"


@dataclass(eq=False, repr=False)
class _AvgPool(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


@dataclass(eq=False, repr=False)
class _Adaptive(Stateless):
    output_size: Sizes

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


@dataclass(eq=False, repr=False)
class _AdaptiveMaxPool(_Adaptive):
    return_indices: bool = False


class MaxPool1d(_MaxPool, calls=F.max_pool1d):
    """The greatest element of each window of sequences.

    >>> gm.nn.MaxPool1d(2)(gm.ones((8, 3, 6))).shape
    (8, 3, 3)
    """


class MaxPool2d(_MaxPool, calls=F.max_pool2d):
    """The greatest element of each window of images.

    >>> gm.nn.MaxPool2d(2)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 3, 3)
    """


class MaxPool3d(_MaxPool, calls=F.max_pool3d):
    """The greatest element of each window of volumes.

    >>> gm.nn.MaxPool3d(2)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 3, 3, 3)
    """


class AvgPool1d(_AvgPool, calls=F.avg_pool1d):
    """The mean of each window of sequences.

    >>> gm.nn.AvgPool1d(3, stride=1)(gm.ones((8, 3, 6))).shape
    (8, 3, 4)
    """

    def __post_init__(self) -> None:
        """In PyTorch, this alone among pooling layers holds its settings as tuples."""
        super().__post_init__()
        for name in "kernel_size", "stride", "padding":
            setattr(self, name, per_axis(getattr(self, name), 1, name, least=int(name != "padding")))


class AvgPool2d(_AvgPool, calls=F.avg_pool2d):
    """The mean of each window of images.

    >>> gm.nn.AvgPool2d(3, stride=1)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 4, 4)
    """


class AvgPool3d(_AvgPool, calls=F.avg_pool3d):
    """The mean of each window of volumes.

    >>> gm.nn.AvgPool3d(3, stride=1)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 4, 4, 4)
    """


class AdaptiveAvgPool1d(_Adaptive, calls=F.adaptive_avg_pool1d):
    """The means of `output_size` windows that cover sequences.

    >>> gm.nn.AdaptiveAvgPool1d(1)(gm.ones((8, 3, 6))).shape
    (8, 3, 1)
    """


class AdaptiveAvgPool2d(_Adaptive, calls=F.adaptive_avg_pool2d):
    """The means of `output_size` windows that cover images.

    >>> gm.nn.AdaptiveAvgPool2d(1)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 1, 1)
    """


class AdaptiveAvgPool3d(_Adaptive, calls=F.adaptive_avg_pool3d):
    """The means of `output_size` windows that cover volumes.

    >>> gm.nn.AdaptiveAvgPool3d(1)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 1, 1, 1)
    """


class AdaptiveMaxPool1d(_AdaptiveMaxPool, calls=F.adaptive_max_pool1d):
    """The greatest elements of `output_size` windows that cover sequences.

    >>> gm.nn.AdaptiveMaxPool1d(4)(gm.ones((8, 3, 6))).shape
    (8, 3, 4)
    """


class AdaptiveMaxPool2d(_AdaptiveMaxPool, calls=F.adaptive_max_pool2d):
    """The greatest elements of `output_size` windows that cover images.

    >>> gm.nn.AdaptiveMaxPool2d(4)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 4, 4)
    """


class AdaptiveMaxPool3d(_AdaptiveMaxPool, calls=F.adaptive_max_pool3d):
    """The greatest elements of `output_size` windows that cover volumes.

    >>> gm.nn.AdaptiveMaxPool3d(4)(gm.ones((8, 3, 6, 6, 6))).shape
    (8, 3, 4, 4, 4)
    """
