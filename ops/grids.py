"""Grids."""

__all__: list[str] = []
