"""Layers without parameters: each calls a function with the settings that it was made with."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Never

from gradmaker.autograd import Tensor
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module
from gradmaker.ops.movement import flatten
from gradmaker.ops.porting import refuse_keywords


class Identity(Module):
    """Returns its input.

    >>> gm.nn.Identity()(gm.ones(2)).tolist()
    [1.0, 1.0]
    """

    def forward(self, x: Any) -> Any:
        return x


class ReLU(Module):
    """`max(x, 0)`.

    >>> gm.nn.ReLU()(gm.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def forward(self, x: Any) -> Tensor:
        return F.relu(x)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`.

    >>> gm.nn.Sigmoid()(gm.zeros(1)).tolist()
    [0.5]
    """

    def forward(self, x: Any) -> Tensor:
        return F.sigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent.

    >>> gm.nn.Tanh()(gm.tensor([0, gm.inf])).tolist()
    [0.0, 1.0]
    """

    def forward(self, x: Any) -> Tensor:
        return F.tanh(x)


@dataclass(eq=False)
class GELU(Module):
    """The Gaussian error linear unit.

    >>> gm.nn.GELU()(gm.tensor([0.0, 10.0])).tolist()
    [0.0, 10.0]
    """

    approximate: str = "none"

    def forward(self, x: Any) -> Tensor:
        return F.gelu(x, self.approximate)


@dataclass(eq=False, init=False)
class Softmax(Module):
    """`exp(x)` scaled to sum to 1 along an axis.

    >>> gm.nn.Softmax()(gm.ones(2)).tolist()
    [0.5, 0.5]
    """

    axis: int

    def __init__(self, axis: int = -1, **unknown: Never) -> None:
        refuse_keywords("Softmax", unknown)
        self.axis = axis

    def forward(self, x: Any) -> Tensor:
        return F.softmax(x, self.axis)


@dataclass(eq=False, init=False)
class Flatten(Module):
    """Joins a run of axes, by default all but the batch axis.

    >>> gm.nn.Flatten()(gm.ones((8, 3, 4))).shape
    (8, 12)
    """

    start_axis: int
    end_axis: int

    def __init__(self, start_axis: int = 1, end_axis: int = -1, **unknown: Never) -> None:
        refuse_keywords("Flatten", unknown)
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, x: Any) -> Tensor:
        return flatten(x, self.start_axis, self.end_axis)


@dataclass(eq=False)
class Dropout(Module):
    """In training, sets each element to 0 with probability `p`.

    >>> gm.nn.Dropout(0.5).eval()(gm.ones(2)).tolist()
    [1.0, 1.0]
    """

    p: float = 0.5
    _: KW_ONLY
    mode: str = "upscale_in_train"

    def forward(self, x: Any) -> Tensor:
        return F.dropout(x, self.p, self.training, self.mode)


@dataclass(eq=False)
class MSELoss(Module):
    """The mean squared error.

    >>> gm.nn.MSELoss("sum")(gm.tensor([1.0, 2.0]), gm.zeros(2)).item()
    5.0
    """

    reduction: str = "mean"

    def forward(self, x: Any, target: Any) -> Tensor:
        return F.mse_loss(x, target, self.reduction)


@dataclass(eq=False)
class CrossEntropyLoss(Module):
    """Cross entropy of logits against labels or probabilities.

    >>> print(f"{gm.nn.CrossEntropyLoss()(gm.zeros((1, 2)), gm.tensor([1])):.4f}")
    0.6931
    """

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        self.register_buffer("weight", self.weight)

    def forward(self, logits: Any, target: Any) -> Tensor:
        return F.cross_entropy(
            logits,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
