"""Mixed precision."""

from gradmaker.training.autocasting import autocast
from gradmaker.training.scaling import GradScaler

__all__ = ["GradScaler", "autocast"]
