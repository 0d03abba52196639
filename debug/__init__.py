"""Tools for finding out what a program does."""

from gradmaker.debug.auditing import Transfer, Transfers, transfers
from gradmaker.debug.drawing import graph
from gradmaker.debug.profiling import Profile, profile

__all__ = ["Profile", "Transfer", "Transfers", "graph", "profile", "transfers"]
