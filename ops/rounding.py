"""Rounding."""

__all__: list[str] = []
