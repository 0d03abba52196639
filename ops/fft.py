"""Fft."""

__all__: list[str] = []
