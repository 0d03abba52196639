"""Layers that pad, resize or rearrange images."""

__all__: list[str] = []
