"""Discrete Fourier transforms, with NumPy's names."""

from gradmaker.ops.fft import *  # noqa: F403
from gradmaker.ops.fft import __all__ as __all__
