"""Forms of NumPy's functions that our public ones lack, for calls that NumPy hands over."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops import core, dispatch
from gradmaker.ops.families import operand
from gradmaker.ops.matrices import matrix_trace
from gradmaker.ops.reduction import axes_of

REDUCTIONS: dict[str, tuple[str, Any]] = {  # for each ufunc, our reduction and what changes no result
    "add": ("sum", 0),
    "multiply": ("prod", 1),
    "maximum": ("max", None),
    "minimum": ("min", None),
    "logical_and": ("all", True),
    "logical_or": ("any", False),
}


def reduce(
    ufunc: str,
    x: Any,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """A reduction that starts from `initial`, and leaves out the elements for which `where` is false."""
    name, neutral = REDUCTIONS[ufunc]
    x = operand(x) if dtype is None else core.astype(x, dtype)
    reduction = partial(core.public(name), axis=axis, keepdims=keepdims)
    if neutral is None and initial is not None:
        neutral = initial
        if x.size == 0:
            return core.full_like(core.sum(x, axis, keepdims=keepdims), initial, x.dtype)
    if where is not True:
        if neutral is None:
            raise ValueError(f"{name} with where= needs initial=, for the lines of which nothing is left")
        x = core.where(core.broadcast_to(where, x.shape), x, core.asarray(neutral, x.dtype, x.device.runner))
    result: Tensor = reduction(x) if dtype is None else core.astype(reduction(x), dtype)
    if initial is not None:
        result = core.public(ufunc)(result, core.asarray(initial, result.dtype, result.device))
    return result


def _count(x: Tensor, axis: Any, keepdims: bool, where: Any) -> Tensor:
    return core.sum(
        core.broadcast_to(core.asarray(where, dtypes.bool_, x.device.runner), x.shape),
        axis,
        keepdims=keepdims,
    )


def _mean(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = True) -> Tensor:
    return reduce("add", x, axis, dtype, keepdims, where=where) / _count(operand(x), axis, keepdims, where)


def _spread(
    name: str,
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Tensor:
    x = operand(x) if dtype is None else core.astype(x, dtype)
    squares = core.square(abs(core.where(where, x - _mean(x, axes_of(x, axis), None, True, where), 0)))
    variance = core.sum(squares, axis, keepdims=keepdims) / core.maximum(
        _count(x, axis, keepdims, where) - ddof, 0
    )
    return variance if name == "var" else core.where(variance == 0, 0, core.sqrt(variance))


def _astype(x: Any, dtype: DTypeLike, copy: bool = True, device: Any = None) -> Tensor:
    return core.astype(x, dtype, copy, device=device)


def _copy(x: Any, order: str = "K", subok: bool = False) -> Tensor:
    return core.array(x)


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Tensor):
        dispatch.refuse_array_as_target(src)
        dispatch.in_numpy(np.copyto, (dst, src, casting, where), {})
    elif type(src) in dtypes.SCALAR_TYPES:
        dispatch.store(dst, core.asarray(src, dtypes.common_dtype([dst.dtype], [src])), where, casting)
    else:
        dispatch.store(dst, src, where, casting)


def _full_like(
    x: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    device: Any = None,
) -> Tensor:
    x = operand(x)
    return core.full(
        x.shape if shape is None else shape,
        fill_value,
        x.dtype if dtype is None else dtype,
        device or x.device.runner,
    )


def _filled_like(value: int) -> Callable[..., Tensor]:
    def made(
        x: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, device: Any = None
    ) -> Tensor:
        return _full_like(x, value, dtype, shape=shape, device=device)

    return made


FORMS: dict[str, Callable[..., Any]] = {
    **{name: partial(reduce, ufunc) for ufunc, (name, _) in REDUCTIONS.items()},
    "amax": partial(reduce, "maximum"),
    "amin": partial(reduce, "minimum"),
    "astype": _astype,
    "copy": _copy,
    "copyto": _copyto,
    "empty_like": _filled_like(0),
    "full_like": _full_like,
    "mean": _mean,
    "ones_like": _filled_like(1),
    "std": partial(_spread, "std"),
    "trace": matrix_trace,
    "var": partial(_spread, "var"),
    "zeros_like": _filled_like(0),
}
