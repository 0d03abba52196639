"""Logarithms."""

__all__: list[str] = []
