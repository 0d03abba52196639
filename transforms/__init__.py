"""Functions that turn a function into another."""

from gradmaker.transforms.differentiation import grad, value_and_grad
from gradmaker.transforms.tracing import trace

__all__ = ["grad", "trace", "value_and_grad"]
