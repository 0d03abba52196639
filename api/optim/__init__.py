"""Optimizers."""

from gradmaker.optim import lr_scheduler
from gradmaker.training.lbfgs import LBFGS
from gradmaker.training.optimizer import Optimizer
from gradmaker.training.rules import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
