"""Running a kernel on bare arrays: 16-bit floats, machine code for large calls, and errors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from gradmaker.autograd.tensor import Tensor
from gradmaker.autograd.var import Var
from gradmaker.devices import Array, DType
from gradmaker.devices.dtypes import HALVES, float32

LARGE = 1 << 18
"""From this many elements, generated code on all cores beats NumPy at any elementwise op."""

LARGE_HALVES = LARGE >> 4
"""The same for 16-bit floats, which NumPy is slow to convert."""

compiled: Any = None
"""Set by the compiler: `(name, function, arrays)` runs a function of tensors as machine code."""

revision = 0
"""How often a maker of one of our ops has been replaced. Code that was written from makers is kept by it."""


def as_loop(name: Hashable, function: Callable[..., Any], arrays: Sequence[Any], least: int) -> Any:
    """An elementwise function as machine code if it gets `least` floats or more, or else NotImplemented."""
    for x in arrays:
        # NumPy has to convert 16-bit floats first, which is slow.
        if type(x) is ndarray and x.size << 4 * (x.dtype in HALVES) >= least:
            is_slow = least < LARGE or x.dtype in HALVES
            return compiled(name, function, arrays, elementwise=True, may_spread=is_slow)
    return NotImplemented


def made_up(operands: Sequence[Any], seed: int = 0) -> list[Any]:
    """Arrays like these operands, on which most kernels work: floats are positive, and integers are 0."""
    draw = np.random.default_rng(seed).uniform
    return [np.asarray(draw(0.5, 1, x.shape), x.dtype) if hasattr(x, "dtype") else x for x in operands]


def in_float32(kernel: Callable[..., Any], half: DType, xp: Any, /, *arrays: Any, **attrs: Any) -> Any:
    """Call a kernel with 16-bit floats widened, and round its result once."""
    wide = []
    for x in arrays:
        wide.append(recast(x, half, float32))
    return recast(kernel(xp, *wide, **attrs) if attrs else kernel(xp, *wide), float32, half)


def recast(x: Any, old: DType, new: DType) -> Any:
    """A value, or each in a tuple, in the dtype `new` if it is in `old`. One is float32, and one a half."""
    if type(x) is ndarray and x.dtype is old and x.size < LARGE_HALVES:
        return x.astype(new)
    if type(x) is tuple:
        return tuple([recast(one, old, new) for one in x])
    if not (hasattr(x, "dtype") and x.dtype == old):
        return x
    if type(x) is not ndarray or x.size < LARGE_HALVES:
        return x.astype(new)
    if 0 in x.strides:
        return np.broadcast_to(
            recast(x[tuple(slice(None if n else 1) for n in x.strides)].copy(), old, new), x.shape
        )
    out = compiled(new, lambda x: x.astype(new), [x], elementwise=True)
    return x.astype(new) if out is NotImplemented else out


def as_arrays(result: Any) -> Array:
    """A kernel's result or results as arrays. NumPy turns 0-d results into scalars; turn them back."""
    if type(result) is tuple:
        return tuple(map(as_arrays, result))
    if isinstance(result, Tensor):
        raise TypeError("a kernel used a tensor that is not one of its inputs; pass it by position")
    return np.asarray(result) if isinstance(result, np.generic | float | complex) else result


def named(error: Exception, name: str, arrays: Sequence[Any]) -> Exception:
    """`error`, which now says in what call it was raised."""
    operands = ", ".join(repr(Var.like(a) if hasattr(a, "dtype") else a) for a in arrays[:8])
    if type(error) in (ValueError, TypeError, IndexError):
        error.args = (f"{name}({operands}): {error}",)
    else:
        error.add_note(f"in {name}({operands})")
    return error
