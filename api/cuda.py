"""The GPU."""

from gradmaker.devices.backends import device_count, is_available, synchronize
from gradmaker.ops import porting as _porting

__all__ = ["device_count", "is_available", "synchronize"]

_porting.explain_missing_from(__name__)
