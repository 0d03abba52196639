"""Matrices."""

__all__: list[str] = []
