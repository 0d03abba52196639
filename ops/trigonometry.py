"""Trigonometry."""

__all__: list[str] = []
