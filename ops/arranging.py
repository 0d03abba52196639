"""Arranging."""

__all__: list[str] = []
