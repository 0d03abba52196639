"""The GPU."""

from gradmaker.devices.backends import device_count, is_available, synchronize

__all__ = ["device_count", "is_available", "synchronize"]
