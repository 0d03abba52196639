"""Sends NumPy's functions, when they are given a tensor, to ours of the same name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.tree import map_tree
from gradmaker.ops import (
    arithmetic,
    contraction,
    creation,
    elementary,
    indexing,
    logic,
    movement,
    reduction,
)
from gradmaker.ops.families import Elementwise

_MODULES = (arithmetic, elementary, logic, movement, reduction, creation, indexing)
_RENAMED: dict[str, Any] = {
    "absolute": arithmetic.abs,
    "amax": reduction.max,
    "amin": reduction.min,
    "concatenate": movement.concat,
    "conjugate": arithmetic.conj,
    "copy": lambda x: x.clone(),
    "invert": logic.bitwise_invert,
    "left_shift": logic.bitwise_left_shift,
    "matmul": contraction.matmul,
    "ndim": lambda x: x.ndim,
    "power": arithmetic.pow,
    "ravel": lambda x: x.ravel(),
    "right_shift": logic.bitwise_right_shift,
    "shape": lambda x: x.shape,
    "size": lambda x, axis=None: x.size if axis is None else x.shape[axis],
}


@cache
def _ours(function: Callable[..., Any]) -> Callable[..., Any] | None:
    name = function.__name__
    if not isinstance(function, np.ufunc) and getattr(np, name, None) is not function:
        return None
    found = _RENAMED.get(name) or next((vars(m)[name] for m in _MODULES if name in vars(m)), None)
    is_internal = isinstance(found, Op) and name not in _RENAMED and not isinstance(found.family, Elementwise)
    return None if is_internal or not callable(found) else found


def _in_numpy(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call NumPy on the values, which a tensor that is being recorded refuses to give."""

    def values(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        x._refuse_if_recorded(
            f"This call of NumPy's {function.__name__}, which gradmaker lacks,", "x.numpy()"
        )
        return np.asarray(x, copy=False)  # read-only, so that NumPy cannot change the tensor

    args, kwargs = map_tree(values, (args, kwargs))
    return function(*args, **kwargs)


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    """NumPy's `__array_ufunc__` protocol."""
    if method == "at" and isinstance(args[0], Tensor):  # it would write, even to a read-only array
        raise TypeError(f"np.{ufunc.__name__}.at cannot write to a tensor; assign to x[indices] instead")
    if method != "__call__":
        return _in_numpy(getattr(ufunc, method), args, kwargs)
    ours = None if kwargs else _ours(ufunc)
    return ours(*args) if ours else _in_numpy(ufunc, args, kwargs)


@cache
def _fits(function: Callable[..., Any], positional: int, keywords: tuple[str, ...]) -> bool:
    if isinstance(function, Op):
        return positional == function.arity and not keywords
    try:
        bound = inspect.signature(function).bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    if "unknown" in bound.arguments:
        return False
    # Beyond an array and two more, NumPy's positional parameters (out, order) are not ours.
    return positional <= (2 if function.__module__ == reduction.__name__ else 3)


def array_function(self: Any, function: Callable[..., Any], _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy's `__array_function__` protocol."""
    ours = _ours(function)
    if ours and _fits(ours, len(args), tuple(kwargs)):
        return ours(*args, **kwargs)
    return _in_numpy(function, args, kwargs)
