"""Cumulative."""

__all__: list[str] = []
