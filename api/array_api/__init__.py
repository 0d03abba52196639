"""The Array API, version 2025.12: gradmaker's functions, with the standard's defaults where they differ."""

# ruff: noqa: F403
from gradmaker.array_api import fft as fft
from gradmaker.array_api import linalg as linalg
from gradmaker.array_api import special as special
from gradmaker.ops.core import *
from gradmaker.ops.interop.standard import Info as _Info
from gradmaker.ops.interop.standard import astype as astype  # type: ignore[assignment]
from gradmaker.ops.namespace import *

__array_api_version__ = "2025.12"
__array_namespace_info__ = _Info
