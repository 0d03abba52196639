"""Sends NumPy's and SciPy's ufuncs, and their methods, to our public functions of the same name."""

from __future__ import annotations

import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tree import map_tree
from gradmaker.devices.dtypes import SCALAR_TYPES
from gradmaker.ops import core
from gradmaker.ops.creation import positions
from gradmaker.ops.families import operand
from gradmaker.ops.gathering import scatter_add
from gradmaker.ops.interop.dispatch import (
    Function,
    in_numpy,
    parameters_of,
    public_in,
    refuse_array_as_target,
    store,
    values_of,
)
from gradmaker.ops.reduction import logsumexp

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}


@cache
def counterpart(ufunc: np.ufunc) -> Function | None:
    """Our function that means what this ufunc does."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        ours: Function | None = core.public(name)
        return ours
    if getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is not ufunc:
        return None
    return core.public(name) if name in ("cbrt", "exp2", "expm1", "log1p") else public_in("special", name)


def _call(ufunc: np.ufunc, ours: Function, *args: Any, **options: Any) -> Any:
    dtype = options.pop("dtype", None)
    if options.keys() - ({"axis"} if ufunc is np.vecdot else set()):
        return NotImplemented
    if dtype is not None:
        kinds = [type(x) if type(x) in SCALAR_TYPES else operand(x).dtype for x in args]
        if not all(np.can_cast(kind, dtype, "same_kind") for kind in kinds):
            return NotImplemented
        args = tuple(x if type(x) in SCALAR_TYPES else core.asarray(x, dtype) for x in args)
    return ours(*args, **options)


def _reduce(ufunc: np.ufunc, ours: Function, x: Any, axis: Any = 0, **options: Any) -> Any:
    name = _REDUCTIONS.get(ufunc.__name__)
    options = {key: value for key, value in options.items() if not (key == "dtype" and value is None)}
    if name is not None and options.keys() <= parameters_of(core.public(name)).keys():
        return core.public(name)(x, axis, **options)
    if ufunc is np.logaddexp and options.keys() <= {"keepdims"}:
        return logsumexp(x, axis, **options)
    return NotImplemented


def _accumulate(ufunc: np.ufunc, ours: Function, x: Any, axis: int = 0, dtype: Any = None) -> Any:
    from gradmaker.ops import cumulative

    if ufunc is np.add or ufunc is np.multiply:
        return core.public("cumsum" if ufunc is np.add else "cumprod")(x, axis, dtype)
    if ufunc is np.maximum or ufunc is np.minimum:
        running = cumulative.cumulative_max if ufunc is np.maximum else cumulative.cumulative_min
        return running(core.asarray(x, dtype), axis)
    return NotImplemented


def _outer(ufunc: np.ufunc, ours: Function, x: Any, y: Any, **options: Any) -> Any:
    x, y = operand(x), operand(y)
    return _call(ufunc, ours, x.reshape(x.shape + (1,) * y.ndim), y, **options)


def _groups(x: Tensor, key: Any) -> Any:
    """For each element of `x[key]`, a number below their count, shared by those that are the same element."""
    numbers, key = np.empty(x.shape, np.int64), map_tree(partial(values_of, name="at"), key)
    shape = np.shape(np.broadcast_to(False, x.shape)[key])
    numbers[key] = np.arange(math.prod(shape)).reshape(shape)  # the rest of its memory is never touched
    return np.asarray(numbers[key])


def _add_at(ufunc: np.ufunc, x: Tensor, key: Any, values: Any) -> None:
    """Where a write can happen in place, a few values cost no pass over `x`."""
    amounts = core.asarray(values, x.dtype, x.device.runner)
    if current_mode().plain and type(x._data) is np.ndarray:
        part = x[key]
        if 8 * part.size < x.size:
            groups = core.asarray(_groups(x, key), device=x.device.runner)
            totals = scatter_add(core.broadcast_to(amounts, part.shape), groups, shape=(int(part.size),))
            part = ufunc(part, totals[groups])  # the old one may be a view, and would make the write copy
            x[key] = part
            return
    targets = positions(x.size, x).reshape(x.shape)[key]
    totals = scatter_add(core.broadcast_to(amounts, targets.shape), targets, shape=(int(x.size),))
    x[...] = ufunc(x, totals.reshape(x.shape))


def _at(ufunc: np.ufunc, x: Any, key: Any, *values: Any) -> None:
    if not isinstance(x, Tensor):
        refuse_array_as_target(values)
        in_numpy(ufunc.at, (x, key, *values), {})
    elif ufunc is np.add or ufunc is np.subtract:
        _add_at(ufunc, x, key, *values)
    else:
        x._refuse_if_recorded(f"NumPy's {ufunc.__name__}.at, which gradmaker lacks,", "x.numpy()")
        changed = x.numpy()
        in_numpy(ufunc.at, (changed, key, *values), {})
        x[...] = changed


_METHODS: dict[str, Function] = {
    "__call__": _call,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "outer": _outer,
}


def _result(ufunc: np.ufunc, method: str, args: Any, options: dict[str, Any]) -> Any:
    ours = counterpart(ufunc)
    result = (
        _METHODS[method](ufunc, ours, *args, **options) if ours and method in _METHODS else NotImplemented
    )
    if result is NotImplemented:
        return in_numpy(ufunc if method == "__call__" else getattr(ufunc, method), args, options)
    return result


class Methods:
    """NumPy's protocol for ufuncs."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options and (ours := counterpart(ufunc)):
            return ours(*args)
        if method == "at":
            return _at(ufunc, *args)
        outs = options.get("out", (None,) * ufunc.nout)
        if any(out is not None and not isinstance(out, Tensor) for out in outs):
            refuse_array_as_target(args)
            return in_numpy(ufunc if method == "__call__" else getattr(ufunc, method), args, options)
        options.pop("out", None)
        mask = True if method == "reduce" else options.pop("where", True)
        # The elements that a mask leaves out are computed too, and must not cause a warning.
        with np.errstate(all=None if mask is True else "ignore"):
            results = _result(ufunc, method, args, options)
        stored = []
        for out, result in zip(outs, results if ufunc.nout > 1 else [results]):
            if out is not None:
                result = store(out, result, mask, options.get("casting", "same_kind"))
            elif mask is not True:
                result = core.where(mask, result, False)
            stored.append(result)
        return tuple(stored) if ufunc.nout > 1 else stored[0]
