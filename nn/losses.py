"""Losses as layers."""

from dataclasses import KW_ONLY
from typing import ClassVar

from gradmaker.autograd import Tensor
from gradmaker.nn import functional as F
from gradmaker.nn.parameter import Parameter
from gradmaker.nn.stateless import Stateless
from gradmaker.ops.creation import asarray
from gradmaker.ops.layers.loss import checked

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LogLoss",
    "MSELoss",
    "MarginRankingLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "TripletMarginLoss",
]


class _Loss(Stateless):
    """Its weights are buffers, so that they follow `to`."""

    _more_reductions: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in self._fields:
            value = getattr(self, name)
            if name == "reduction":
                checked(value, *self._more_reductions)
            elif name.endswith("weight") and not isinstance(value, Parameter):
                self.register_buffer(name, None if value is None else asarray(value))


class MSELoss(_Loss, calls=F.mse_loss):
    """The mean squared error. The shapes must be equal.

    >>> gm.nn.MSELoss("sum")([1.0, 2.0], [0.0, 0.0]).item()
    5.0
    """

    reduction: str = "mean"


class L1Loss(_Loss, calls=F.l1_loss):
    """The mean absolute error. The shapes must be equal.

    >>> gm.nn.L1Loss()([1.0, 2.0], [0.0, 0.0]).item()
    1.5
    """

    reduction: str = "mean"


class HuberLoss(_Loss, calls=F.huber_loss):
    """Half the squared error up to `delta`, and linear from there on.

    >>> gm.nn.HuberLoss(delta=2)([5.0], [0.0]).item()
    8.0
    """

    reduction: str = "mean"
    delta: float = 1.0


class SmoothL1Loss(_Loss, calls=F.smooth_l1_loss):
    """The absolute error, rounded off below `beta`.

    >>> gm.nn.SmoothL1Loss(beta=2)([5.0], [0.0]).item()
    4.0
    """

    reduction: str = "mean"
    beta: float = 1.0


class CrossEntropyLoss(_Loss, calls=F.cross_entropy):
    """Cross entropy of logits `(batch, classes, ...)` against labels or probabilities.

    >>> print(f"{gm.nn.CrossEntropyLoss()([[0.0, 0.0]], [1]):.4f}")
    0.6931
    """

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0


class NLLLoss(_Loss, calls=F.nll_loss):
    """`CrossEntropyLoss` of labels, for an input that has been through `LogSoftmax` already.

    >>> gm.nn.NLLLoss()([[-1.0, -2.0]], [1]).item()
    2.0
    """

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"


class BCELoss(_Loss, calls=F.binary_cross_entropy):
    """Binary cross entropy of probabilities. After a sigmoid, `BCEWithLogitsLoss` is more accurate.

    >>> print(f"{gm.nn.BCELoss()([0.5], [1.0]):.4f}")
    0.6931
    """

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"


class BCEWithLogitsLoss(_Loss, calls=F.binary_cross_entropy_with_logits):
    """Binary cross entropy of the sigmoid of the logits.

    >>> gm.nn.BCEWithLogitsLoss()([-1000.0], [1.0]).item()
    1000.0
    """

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"
    pos_weight: Tensor | None = None
    ignore_index: int = -100


class LogLoss(_Loss, calls=F.log_loss):
    """Binary cross entropy of each element, with `epsilon` added inside the logarithms.

    >>> print(f"{gm.nn.LogLoss()(0.0, 1.0):.4f}")
    9.2103
    """

    epsilon: float = 1e-4


class KLDivLoss(_Loss, calls=F.kl_div):
    """`y * (log(y) - x)`, for log-probabilities `x`. The divergence of a batch is `reduction="batchmean"`.

    >>> gm.nn.KLDivLoss(reduction="batchmean")([[-2.0, -1.0]], [[1.0, 0.0]]).item()
    2.0
    """

    _: KW_ONLY
    reduction: str = "mean"
    log_target: bool = False
    _more_reductions = ("batchmean",)


class PoissonNLLLoss(_Loss, calls=F.poisson_nll_loss):
    """The negative log-likelihood of counts, given the logarithms of their rates.

    >>> gm.nn.PoissonNLLLoss()([0.0], [3]).item()
    1.0
    """

    log_input: bool = True
    full: bool = False
    _: KW_ONLY
    eps: float = 1e-8
    reduction: str = "mean"


class GaussianNLLLoss(_Loss, calls=F.gaussian_nll_loss):
    """The negative log-likelihood of a normal distribution, called with `(mean, target, var)`.

    >>> gm.nn.GaussianNLLLoss()([1.0], [3.0], [1.0]).item()
    2.0
    """

    _: KW_ONLY
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"


class MarginRankingLoss(_Loss, calls=F.margin_ranking_loss):
    """`max(0, margin - target * (x1 - x2))`, called with `(x1, x2, target)`.

    >>> gm.nn.MarginRankingLoss()([1.0], [3.0], [1]).item()
    2.0
    """

    margin: float = 0.0
    _: KW_ONLY
    reduction: str = "mean"


class HingeEmbeddingLoss(_Loss, calls=F.hinge_embedding_loss):
    """The distance `x` where the target is 1, and `max(0, margin - x)` where it is -1.

    >>> gm.nn.HingeEmbeddingLoss()([0.25], [-1]).item()
    0.75
    """

    margin: float = 1.0
    _: KW_ONLY
    reduction: str = "mean"


class CosineEmbeddingLoss(_Loss, calls=F.cosine_embedding_loss):
    """`1 - cos(x1, x2)` where the target is 1, and `max(0, cos(x1, x2) - margin)` where it is -1.

    >>> gm.nn.CosineEmbeddingLoss()([[2.0, 0.0]], [[-3.0, 0.0]], [1]).item()
    2.0
    """

    margin: float = 0.0
    _: KW_ONLY
    reduction: str = "mean"


class TripletMarginLoss(_Loss, calls=F.triplet_margin_loss):
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, where `d` is the `p`-norm distance.

    >>> gm.nn.TripletMarginLoss(eps=0)([[0.0]], [[3.0]], [[2.0]]).item()
    2.0
    """

    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    _: KW_ONLY
    reduction: str = "mean"
