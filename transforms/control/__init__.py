"""Control flow that stays compiled. Eagerly each is plain Python; while tracing, one op with a program."""

from gradmaker.transforms.control.branches import cond
from gradmaker.transforms.control.loops import scan, while_loop

__all__ = ["cond", "scan", "while_loop"]
