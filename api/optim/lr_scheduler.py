"""Schedules of the learning rate."""

from gradmaker.ops import porting as _porting
from gradmaker.training.cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from gradmaker.training.scheduler import ChainedScheduler, LRScheduler, ReduceLROnPlateau, SequentialLR
from gradmaker.training.schedules import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_porting.explain_missing_from(__name__)
