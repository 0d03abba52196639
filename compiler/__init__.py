"""`jit`, and the compiler behind it.

A trace goes through `pipeline`: the `passes`, `lowering` to tasks, `fusion` into kernels, then `cpu`.
"""

from gradmaker.compiler.jitted import jit

__all__ = ["jit"]
