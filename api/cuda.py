"""The GPU."""

import typing as _typing

from gradmaker.devices.backends import device_count, is_available, synchronize
from gradmaker.ops import porting as _porting

__all__ = ["device_count", "is_available", "synchronize"]

if not _typing.TYPE_CHECKING:
    __path__ = []  # so that `from ... import` asks the finder of `porting` for a name that is missing

    def __getattr__(name: str) -> object:
        _porting.missing_from(__name__, name)
