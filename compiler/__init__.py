"""`jit`, and the compiler behind it, which is imported on first use.

A trace goes through `pipeline`: the `passes`, `lowering` to tasks, `fusion` into kernels, then `cpu`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradmaker.autograd import running
from gradmaker.ops.porting import refuses_habits

if TYPE_CHECKING:
    from gradmaker.compiler.jitted import Jitted

__all__ = ["jit"]


@refuses_habits
def jit(function: Callable[..., Any]) -> Jitted:
    """Compile `function`, such as a whole training step, to machine code.

    The result gives what `function` gives, up to rounding, or raises an error that names the line at fault.
    It is traced again when its arguments' shapes change, or any Python value that it reads.

    >>> double = gm.jit(lambda x: 2 * x)
    >>> double(gm.tensor([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """
    from gradmaker.compiler.jitted import Jitted, JittedModule

    if not callable(function):
        raise TypeError(
            f"gm.jit takes a function, not {type(function).__name__}; write gm.jit(f), then call that"
        )
    return JittedModule(function) if hasattr(type(function), "named_parameters") else Jitted(function)


def _first_kernel(*args: Any, **options: Any) -> Any:
    from gradmaker.compiler.eager import run_as_kernel

    running.compiled = run_as_kernel
    return run_as_kernel(*args, **options)


running.compiled = _first_kernel
