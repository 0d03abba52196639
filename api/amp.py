"""Mixed precision."""

from gradmaker.training.scaling import GradScaler

__all__ = ["GradScaler"]
