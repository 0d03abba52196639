"""The Array API's `fft` extension."""

from gradmaker.fft import *  # noqa: F403
