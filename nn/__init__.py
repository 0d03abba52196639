"""Modules and layers."""

from gradmaker.nn import convolutions, functional, pooling, recurrent, resampling, transformer
from gradmaker.nn.containers import ModuleList, Sequential
from gradmaker.nn.convolutions import *  # noqa: F403
from gradmaker.nn.layers import Embedding, LayerNorm, Linear
from gradmaker.nn.module import Module, Parameter
from gradmaker.nn.pooling import *  # noqa: F403
from gradmaker.nn.recurrent import *  # noqa: F403
from gradmaker.nn.resampling import *  # noqa: F403
from gradmaker.nn.stateless import (
    GELU,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    Identity,
    MSELoss,
    ReLU,
    Sigmoid,
    Softmax,
    Tanh,
)
from gradmaker.nn.transformer import *  # noqa: F403

__all__ = [
    "GELU",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "Module",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "init",
]
__all__ += convolutions.__all__
__all__ += pooling.__all__
__all__ += resampling.__all__
__all__ += recurrent.__all__
__all__ += transformer.__all__
