"""Questions about dtypes and shapes. None of them reads an element, so they work while tracing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import DType, DTypeLike, as_dtype, dtypes, is_array
from gradmaker.ops.axes import axes_of
from gradmaker.ops.families import Shape, count_along, holds_tensors, operand, plain_number
from gradmaker.ops.movement import Axes

__all__ = [
    "can_cast",
    "finfo",
    "iinfo",
    "iscomplexobj",
    "isdtype",
    "isrealobj",
    "isscalar",
    "ndim",
    "result_type",
    "shape",
    "size",
]

_KINDS: dict[str, set[DType]] = {
    "bool": {dtypes.bool_},
    "signed integer": {dtype for dtype in dtypes.INTEGERS if dtype.kind == "i"},
    "unsigned integer": {dtype for dtype in dtypes.INTEGERS if dtype.kind == "u"},
    "integral": dtypes.INTEGERS,
    "real floating": dtypes.FLOATS,
    "complex floating": dtypes.COMPLEXES,
    "numeric": dtypes.NUMBERS,
}


def _dtype_of(x: Any) -> DType:
    """The dtype that `x` has or names."""
    return as_dtype(x.dtype if isinstance(x, Tensor | np.generic) or is_array(x) else x)


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float dtype, as Python numbers. `tiny` is NumPy's name for `smallest_normal`."""

    dtype: DType
    bits: int
    eps: float
    max: float
    min: float
    resolution: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    dtype: DType
    bits: int
    min: int
    max: int


def finfo(dtype: DTypeLike | Tensor) -> FloatInfo:
    """The limits of a float dtype, of a complex dtype's parts, or of a tensor's dtype.

    >>> gm.finfo(gm.bfloat16).eps
    0.0078125
    """
    real = dtypes.real_dtype(_dtype_of(dtype))
    if real not in dtypes.FLOATS:
        raise ValueError(f"finfo takes a float or complex dtype, not {real}; for integers, use iinfo")
    info = dtypes.float_info(real)
    _, _, *limits = FloatInfo.__dataclass_fields__
    return FloatInfo(real, 8 * real.itemsize, *(float(getattr(info, name)) for name in limits))


def iinfo(dtype: DTypeLike | Tensor) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's.

    >>> gm.iinfo(gm.int8)
    IntegerInfo(dtype=dtype('int8'), bits=8, min=-128, max=127)
    """
    integer = _dtype_of(dtype)
    if integer not in dtypes.INTEGERS:
        raise ValueError(f"iinfo takes an integer dtype, not {integer}; for floats, use finfo")
    return IntegerInfo(integer, 8 * integer.itemsize, *map(int, dtypes.limits(integer)))


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is another dtype, is of a kind that the Array API names, or fits any of a tuple.

    >>> gm.isdtype(gm.bfloat16, "real floating"), gm.isdtype(gm.bool, ("numeric", gm.int8))
    (True, False)
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(
            f"isdtype knows no kind {kind!r}; use a dtype or one of {', '.join(map(repr, _KINDS))}"
        )
    return as_dtype(dtype) in (_KINDS[kind] if isinstance(kind, str) else {as_dtype(kind)})


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype in which tensors, dtypes and numbers meet. Integers and numbers never widen a float.

    >>> gm.result_type(gm.int64, gm.ones(2, gm.float16), 1.0)
    dtype('float16')
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor or dtype")
    given = list(map(plain_number, arrays_and_dtypes))
    numbers = [x for x in given if type(x) in dtypes.SCALAR_TYPES]
    return dtypes.common_dtype([_dtype_of(x) for x in given if type(x) not in dtypes.SCALAR_TYPES], numbers)


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike) -> bool:
    """Whether promotion takes a dtype, or a tensor's, to another.

    >>> gm.can_cast(gm.uint8, gm.int16), gm.can_cast(gm.uint8, gm.int8)
    (True, False)
    """
    return bool(dtypes.promote(_dtype_of(from_), as_dtype(to)) == as_dtype(to))


def _described(x: Any) -> Any:
    """Something with the shape and the kind of dtype of `x`, which is not copied if it has them already."""
    return x if isinstance(x, Tensor) or is_array(x) else operand(x) if holds_tensors(x) else np.asarray(x)


def shape(x: Any) -> Shape:
    """The length of each axis of a tensor, an array, nested lists or a number.

    >>> gm.shape([[1, 2, 3]])
    (1, 3)
    """
    return tuple(_described(x).shape)


def ndim(x: Any) -> int:
    """The number of axes.

    >>> gm.ndim(2.5)
    0
    """
    return len(shape(x))


def size(x: Any, axis: Axes | None = None) -> int:
    """The number of elements, or of those along some axes.

    >>> gm.size(gm.ones((2, 3))), gm.size(gm.ones((2, 3)), 0)
    (6, 2)
    """
    x = _described(x)
    return count_along(x.shape, axes_of(x, axis))


def isscalar(x: Any) -> bool:
    """Whether `x` is a number. A 0-d tensor is one, since it stands where NumPy would give a scalar.

    >>> gm.isscalar(gm.ones(2).sum()), gm.isscalar(gm.ones(1))
    (True, False)
    """
    return x.ndim == 0 if isinstance(x, Tensor) else np.isscalar(x)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, whatever the values are.

    >>> gm.iscomplexobj([1 + 0j])
    True
    """
    return bool(_described(x).dtype.kind == "c")


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex.

    >>> gm.isrealobj(gm.ones(2))
    True
    """
    return not iscomplexobj(x)
