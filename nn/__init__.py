"""Modules and layers."""

from gradmaker.nn import functional
from gradmaker.nn.containers import ModuleList, Sequential
from gradmaker.nn.layers import Conv2d, Embedding, LayerNorm, Linear
from gradmaker.nn.module import Module, Parameter
from gradmaker.nn.stateless import (
    GELU,
    AvgPool2d,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    Identity,
    MaxPool2d,
    MSELoss,
    ReLU,
    Sigmoid,
    Softmax,
    Tanh,
)

__all__ = [
    "GELU",
    "AvgPool2d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
]
