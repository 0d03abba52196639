"""Forms of NumPy's functions that our public ones lack, for calls that NumPy hands over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DTypeLike, dtypes
from gradmaker.ops import core
from gradmaker.ops.creation import positions
from gradmaker.ops.families import operand
from gradmaker.ops.gathering import check_index
from gradmaker.ops.interop import dispatch
from gradmaker.ops.matrices import matrix_trace
from gradmaker.ops.movement import operands
from gradmaker.ops.searching.places import integers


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


def _take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Tensor:
    a = operand(a)
    return core.take(a, _within(indices, a.size if axis is None else a.shape[axis], mode), axis)


def _within(indices: Any, length: int, mode: str) -> Tensor:
    """Indices that are wrapped round or clipped as NumPy's `mode` asks."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'mode must be "raise", "wrap" or "clip", got {mode!r}')
    places = integers(indices, "a choice by index")
    if mode == "raise":
        return places
    return places % length if mode == "wrap" else core.clip(places, 0, length - 1)


def _choose(a: Any, choices: Any, mode: str = "raise") -> Tensor:
    options = operands(*choices)
    index = check_index(_within(a, len(options), mode), length=len(options), what="choice")
    index, *spread = core.public("broadcast_arrays")(index, *options)
    return core.take_along_axis(core.stack(spread), index[None], 0)[0]


def _coefficients(p: Any) -> Tensor:
    """A polynomial's, as a vector."""
    p = core.asarray(p)
    if p.ndim > 1:
        raise ValueError(f"a polynomial is a vector of coefficients, got shape {p.shape}")
    return core.reshape(p, -1)


def _termwise(combine: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def combined(a1: Any, a2: Any) -> Tensor:
        pair = [_coefficients(p) for p in operands(a1, a2)]
        length = max(p.size for p in pair)
        return combine(*[core.public("pad")(p, (length - p.size, 0)) for p in pair])

    return combined


def _polyder(p: Any, m: int = 1) -> Tensor:
    if m < 0:
        raise ValueError(f"polyder needs an order of 0 or more, got {m}")
    p = _coefficients(p)
    for _ in range(min(int(m), p.size)):
        p = p[:-1] * positions(p.size, p)[:0:-1]
    return core.array(p)


FORMS: dict[str, Callable[..., Any]] = {
    "astype": _astype,
    "choose": _choose,
    "copy": _copy,
    "copyto": _copyto,
    "diag_indices_from": _of_shape(np.diag_indices_from),
    "empty_like": _filled_like(0),
    "full_like": _full_like,
    "imag": lambda val: val.imag,
    "ones_like": _filled_like(1),
    "piecewise": _piecewise,
    "polyadd": _termwise(core.add),
    "polyder": _polyder,
    "polysub": _termwise(core.subtract),
    "put": _put,
    "putmask": _putmask,
    "real": lambda val: val.real,
    "take": _take,
    "trace": matrix_trace,
    "tril_indices_from": _of_shape(np.tril_indices_from),
    "triu_indices_from": _of_shape(np.triu_indices_from),
    "zeros_like": _filled_like(0),
}
