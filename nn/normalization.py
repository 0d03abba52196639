"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from gradmaker.autograd import Tensor
from gradmaker.autograd.tensor import assign
from gradmaker.devices import DeviceLike, DTypeLike, dtypes
from gradmaker.nn import functional as F
from gradmaker.nn import init
from gradmaker.nn.module import Module, Parameter
from gradmaker.ops.creation import as_shape, ones, zeros
from gradmaker.ops.families import operand

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
]


class _Norm(Module):
    """A scale that starts at 1 and a shift that starts at 0. Without the scale there is no shift."""

    def __init__(
        self,
        shape: int | Sequence[int],
        affine: bool,
        bias: bool,
        device: DeviceLike | None,
        dtype: DTypeLike | None,
    ) -> None:
        self.weight = Parameter(ones(shape, dtype, device)) if affine else None
        self.bias = Parameter(zeros(shape, dtype, device)) if affine and bias else None
        self.reset_parameters()  # which a subclass may have changed

    def reset_parameters(self) -> None:
        """Go back to the starting values."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """Standardises over the last axes, then scales and shifts.

    >>> gm.nn.LayerNorm(2, eps=0)(gm.tensor([1.0, 5.0])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        super().__init__(normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class RMSNorm(_Norm):
    """Divides by the root of the mean square over the last axes, then scales.

    >>> gm.nn.RMSNorm(4, eps=0)(gm.tensor([0.0, 0.0, 0.0, 4.0])).tolist()
    [0.0, 0.0, 0.0, 2.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        super().__init__(normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class GroupNorm(_Norm):
    """Standardises each sample of `(batch, channels, ...)` in groups of channels, then scales and shifts.

    >>> gm.nn.GroupNorm(2, 4, eps=0)(gm.tensor([[1.0, 5.0, 30.0, 10.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        super().__init__(num_channels, affine, bias, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}"


class _Tracking(_Norm):
    """A norm by channel, which can keep running statistics for evaluation."""

    _ranks: ClassVar[tuple[int, ...]]
    _may_be_missing = ("num_batches_tracked",)  # many published weights are older than this buffer
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum, self.affine = num_features, eps, momentum, affine
        self.track_running_stats = track = track_running_stats
        self.register_buffer("running_mean", zeros(num_features, dtype, device) if track else None)
        self.register_buffer("running_var", ones(num_features, dtype, device) if track else None)
        self.register_buffer("num_batches_tracked", zeros((), dtypes.int64, device) if track else None)
        super().__init__(num_features, affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        for buffer, start in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if buffer is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        """Go back to the starting values, the statistics too."""
        self.reset_running_stats()
        super().reset_parameters()

    def _checked(self, x: Any) -> Tensor:
        x = operand(x)
        if x.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(
                f"{type(self).__name__} needs an input with {ranks} axes, got shape {x.shape}. "
                "Put the batch and then the channels first (x[None] adds a batch axis), "
                "and choose 1d, 2d or 3d by the axes that follow"
            )
        checked: Tensor = x
        return checked

    def extra_repr(self) -> str:
        settings = ("eps", "momentum", "affine", "track_running_stats")
        return ", ".join([str(self.num_features), *(f"{name}={getattr(self, name)}" for name in settings)])


class _BatchNorm(_Tracking):
    def forward(self, x: Any) -> Tensor:
        x, count = self._checked(x), self.num_batches_tracked
        uses_running = self.track_running_stats or not self.training
        mean, var = (self.running_mean, self.running_var) if uses_running else (None, None)
        momentum: Any = self.momentum or 0.0
        if not (self.training and self.track_running_stats and count is not None):
            count = None
        elif self.momentum is None and mean is not None:
            momentum = 1 / (count + 1).astype(dtypes.compute_dtype(mean.dtype))
        out = F.batch_norm(
            x, mean, var, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        )
        if count is not None:  # last, so that a batch that is refused is not counted
            assign(count, count + 1)
        return out


class _InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, x: Any) -> Tensor:
        x = self._checked(x)
        is_batch = x.ndim == self._ranks[-1]
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        measures = self.training or not self.track_running_stats
        out = F.instance_norm(x if is_batch else x[None], *tensors, measures, self.momentum or 0.0, self.eps)
        return out if is_batch else out[0]


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of `(batch, channels)` or `(batch, channels, length)` over the batch.

    Training uses the batch's statistics, and moves the running ones, which evaluation uses, a share
    `momentum` of the way towards them. With `momentum=None` they are the plain average of all batches.

    >>> gm.nn.BatchNorm1d(1, eps=0)(gm.tensor([[1.0], [5.0]])).tolist()
    [[-1.0], [1.0]]
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for images `(batch, channels, height, width)`.

    >>> gm.nn.BatchNorm2d(3)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 6, 6)
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for volumes `(batch, channels, depth, height, width)`.

    >>> gm.nn.BatchNorm3d(3)(gm.ones((8, 3, 2, 6, 6))).shape
    (8, 3, 2, 6, 6)
    """

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample of `(batch, channels, length)`, or of one sample.

    >>> gm.nn.InstanceNorm1d(1, eps=0)(gm.tensor([[1.0, 5.0]])).tolist()
    [[-1.0, 1.0]]
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for images `(batch, channels, height, width)`.

    >>> gm.nn.InstanceNorm2d(3)(gm.ones((8, 3, 6, 6))).shape
    (8, 3, 6, 6)
    """

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for volumes `(batch, channels, depth, height, width)`.

    >>> gm.nn.InstanceNorm3d(3)(gm.ones((8, 3, 2, 6, 6))).shape
    (8, 3, 2, 6, 6)
    """

    _ranks = (4, 5)
