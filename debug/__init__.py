"""Tools for finding out what a program does."""

from gradmaker.debug.auditing import Transfer, Transfers, transfers

__all__ = ["Transfer", "Transfers", "transfers"]
