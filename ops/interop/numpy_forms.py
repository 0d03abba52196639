"""Forms of NumPy's functions that our public ones lack, for calls that NumPy hands over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops import core
from gradmaker.ops.families import operand
from gradmaker.ops.interop import dispatch
from gradmaker.ops.matrices import matrix_trace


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


def _of_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's functions that reads only a shape, and so can lose no gradient."""
    return lambda arr, k=0: function(np.broadcast_to(0, arr.shape), *([k] if k else []))


def _for_writing(a: Any, values: Any) -> Any:
    """Values in a form that can be assigned to `a`, which is a tensor or an array."""
    if isinstance(a, Tensor):
        return core.asarray(values, a.dtype, a.device.runner)
    dispatch.refuse_array_as_target(values)
    return np.asarray(values)


def _put(a: Any, ind: Any, v: Any) -> None:
    places = np.ravel(ind if isinstance(a, Tensor) else np.asarray(ind))
    a.flat[places] = np.resize(_for_writing(a, v), np.size(ind))


def _putmask(a: Any, mask: Any, values: Any) -> None:
    a[...] = np.where(np.reshape(mask, a.shape), np.resize(_for_writing(a, values), a.shape), a)


def _piecewise(x: Any, condlist: Any, funclist: Any) -> Tensor:
    x = operand(x)
    is_one = not isinstance(condlist, list | tuple) and core.public("ndim")(condlist) <= x.ndim
    masks = [core.astype(condition, dtypes.bool_) for condition in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~core.any(core.stack(masks), 0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise needs a function for each of its {len(masks)} conditions, or one more")
    out = core.zeros_like(x)
    for mask, piece in zip(masks, funclist):
        out[mask] = piece(x[mask]) if callable(piece) else piece
    return out


FORMS: dict[str, Callable[..., Any]] = {
    "astype": _astype,
    "copy": _copy,
    "copyto": _copyto,
    "diag_indices_from": _of_shape(np.diag_indices_from),
    "empty_like": _filled_like(0),
    "full_like": _full_like,
    "imag": lambda val: val.imag,
    "ones_like": _filled_like(1),
    "piecewise": _piecewise,
    "put": _put,
    "putmask": _putmask,
    "real": lambda val: val.real,
    "trace": matrix_trace,
    "tril_indices_from": _of_shape(np.tril_indices_from),
    "triu_indices_from": _of_shape(np.triu_indices_from),
    "zeros_like": _filled_like(0),
}
