"""Missing."""

__all__: list[str] = []
