"""The GPU."""

from gradmaker.devices.backends import is_available, synchronize

__all__ = ["is_available", "synchronize"]
