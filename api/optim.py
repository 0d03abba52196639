"""Optimizers."""

from gradmaker.training.optimizer import Optimizer
from gradmaker.training.rules import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer"]
