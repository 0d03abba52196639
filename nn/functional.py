"""Layers and losses as functions."""

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.nn.gumbel import gumbel_softmax
from gradmaker.ops.elementary import tanh
from gradmaker.ops.layers import dropout as _dropout
from gradmaker.ops.layers.activation import (
    celu,
    elu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    prelu,
    relu,
    relu6,
    selu,
)
from gradmaker.ops.layers.classification import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    kl_div,
    log_loss,
    nll_loss,
)
from gradmaker.ops.layers.common import written_to
from gradmaker.ops.layers.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from gradmaker.ops.layers.dropout import dropout1d, dropout2d, dropout3d
from gradmaker.ops.layers.embedding import embedding, one_hot
from gradmaker.ops.layers.gates import (
    gelu,
    glu,
    logsigmoid,
    mish,
    sigmoid,
    silu,
    softplus,
    softsign,
    swiglu,
    tanhshrink,
)
from gradmaker.ops.layers.linear import linear
from gradmaker.ops.layers.loss import huber_loss, l1_loss, mse_loss, smooth_l1_loss
from gradmaker.ops.layers.normalization import (
    batch_norm,
    cosine_similarity,
    group_norm,
    instance_norm,
    layer_norm,
    normalize,
    rms_norm,
)
from gradmaker.ops.layers.patches import (
    fold,
    pad,
    pixel_shuffle,
    pixel_unshuffle,
    unfold,
)
from gradmaker.ops.layers.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from gradmaker.ops.layers.resampling import interpolate
from gradmaker.ops.layers.scoring import (
    cosine_embedding_loss,
    gaussian_nll_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    poisson_nll_loss,
    triplet_margin_loss,
)
from gradmaker.ops.layers.softmaxes import log_softmax, scaled_dot_product_attention, softmax, softmin
from gradmaker.ops.porting import refuse_habits_in

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "fold",
    "gaussian_nll_loss",
    "gelu",
    "glu",
    "group_norm",
    "gumbel_softmax",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hinge_embedding_loss",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_loss",
    "log_softmax",
    "logsigmoid",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softmin",
    "softplus",
    "softsign",
    "swiglu",
    "tanh",
    "tanhshrink",
    "triplet_margin_loss",
    "unfold",
]


def dropout(
    x: Any, p: float = 0.5, training: bool = True, inplace: bool = False, *, mode: str = "upscale_in_train"
) -> Tensor:
    """In training, set each element to 0 with probability `p`.

    `"upscale_in_train"` divides the others by `1 - p`; `"downscale_in_infer"` multiplies in evaluation.

    >>> F.dropout(gm.ones(2), 0.25, training=False, mode="downscale_in_infer").tolist()
    [0.75, 0.75]
    """
    return written_to(x, _dropout.dropout(x, p, training, mode), inplace)


refuse_habits_in(__name__)
