"""Layers and losses as functions."""

from gradmaker.ops.activation import gelu, relu, sigmoid
from gradmaker.ops.contraction import linear
from gradmaker.ops.convolution import avg_pool2d, conv2d, max_pool2d
from gradmaker.ops.elementary import tanh
from gradmaker.ops.indexing import embedding, one_hot
from gradmaker.ops.loss import cross_entropy, mse_loss
from gradmaker.ops.normalization import layer_norm
from gradmaker.ops.random import dropout
from gradmaker.ops.softmaxes import log_softmax, scaled_dot_product_attention, softmax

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
