"""Layers and losses as functions."""

from gradmaker.ops.activation import (
    gelu,
    layer_norm,
    log_softmax,
    relu,
    scaled_dot_product_attention,
    sigmoid,
    softmax,
)
from gradmaker.ops.contraction import linear
from gradmaker.ops.convolution import avg_pool2d, conv2d, max_pool2d
from gradmaker.ops.elementary import tanh
from gradmaker.ops.indexing import embedding, one_hot
from gradmaker.ops.loss import cross_entropy, mse_loss
from gradmaker.ops.random import dropout

__all__ = [
    "avg_pool2d",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "one_hot",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
    "tanh",
]
