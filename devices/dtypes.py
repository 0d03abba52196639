"""The dtypes, which are NumPy's own objects, and the rules that combine them."""

from __future__ import annotations

import cmath
import importlib
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = DType | type | str
Scalar: TypeAlias = bool | int | float | complex

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")


class DTypes(set[DType]):
    """A set of dtypes. bfloat16 joins those below that have float16, when it is first asked for."""

    __hash__ = object.__hash__  # type: ignore[assignment]


INTEGERS = DTypes({int8, int16, int32, int64, uint8, uint16, uint32, uint64})
BITS = DTypes({*INTEGERS, bool_})
HALVES = DTypes({float16})
FLOATS = DTypes({*HALVES, float32, float64})
COMPLEXES = DTypes({complex64, complex128})
INEXACT = DTypes(FLOATS | COMPLEXES)
REAL_NUMBERS = DTypes(INTEGERS | FLOATS)
REALS = DTypes(BITS | FLOATS)
NUMBERS = DTypes(INTEGERS | INEXACT)
ALL = DTypes(BITS | INEXACT)
SCALAR_TYPES = frozenset({bool, int, float, complex})

_CANONICAL: dict[Any, DType] = {dtype: dtype for dtype in ALL}
_NAMES = ", ".join(sorted(["bfloat16", *(dtype.name for dtype in ALL)]))

settings: dict[str, Any] = {"dtype": float32}
"""The process-wide defaults, in one place so that compiled functions can watch them."""


@cache
def _load_bfloat16() -> None:
    """Not at import, because ml_dtypes takes several times as long to load as NumPy does."""
    dtype = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    for group in (HALVES, FLOATS, INEXACT, REAL_NUMBERS, REALS, NUMBERS, ALL):
        group.add(dtype)
    _CANONICAL[dtype] = dtype


def as_dtype(spec: DTypeLike) -> DType:
    """The dtype that `spec` names: ours, NumPy's, a string or a Python type."""
    try:
        if spec in _CANONICAL:
            return _CANONICAL[spec]
        if "bfloat16" in str(spec):
            _load_bfloat16()
        if spec is not None:
            return _CANONICAL[np.dtype(spec).newbyteorder("=")]
    except (KeyError, TypeError, ValueError):
        pass
    cure = ", and pass a shape as one tuple, as in gm.zeros((2, 3))" if isinstance(spec, int) else ""
    raise TypeError(f"{spec!r} is not a dtype that tensors can have; use one of {_NAMES}{cure}")


def get_default_dtype() -> DType:
    """The dtype of Python floats, random draws, `zeros` and the like.

    >>> gm.get_default_dtype()
    dtype('float32')
    """
    dtype: DType = settings["dtype"]
    return dtype


def set_default_dtype(dtype: DTypeLike) -> None:
    """Set the default to one of the four float types, for the whole process.

    >>> gm.set_default_dtype("float64")
    >>> gm.tensor(1.0).dtype
    dtype('float64')
    >>> gm.set_default_dtype("float32")
    """
    dtype = as_dtype(dtype)
    if dtype not in FLOATS:
        raise TypeError(f"the default dtype must be float16, bfloat16, float32 or float64, not {dtype}")
    settings["dtype"] = dtype


def scalar_dtype(kind: type) -> DType:
    """The dtype that a Python number of this type takes when nothing else decides."""
    if kind is complex:
        return complex128 if get_default_dtype() == float64 else complex64
    return {bool: bool_, int: int64}.get(kind, get_default_dtype())


def compute_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` runs in."""
    return float32 if dtype in HALVES else dtype


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return float32 if dtype == complex64 else float64 if dtype == complex128 else dtype


@cache
def promote(a: DType, b: DType) -> DType:
    """The dtype in which arrays of `a` and `b` meet. Unlike in NumPy, integers never widen a float."""
    if a == b:
        return a
    if (a in INEXACT) != (b in INEXACT):
        return a if a in INEXACT else b
    return as_dtype(np.promote_types(compute_dtype(a), compute_dtype(b)))


def common_dtype(dtypes: Iterable[DType], scalars: Iterable[Scalar] = ()) -> DType:
    """The dtype in which arrays and Python numbers meet. A number can raise the kind, never the width."""
    result = bool_
    for dtype in sorted(dtypes, key=INEXACT.__contains__, reverse=True):
        result = promote(result, dtype)
    for kind in map(type, scalars):
        if kind is complex and result in FLOATS:
            result = promote(result, complex64)
        elif result not in INEXACT and (kind is not int or result == bool_):
            result = promote(result, scalar_dtype(kind))
    return result


def float_info(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    return (importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np).finfo(dtype)


@cache
def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and highest finite values of `dtype`."""
    if dtype in INEXACT:
        highest = float(float_info(dtype).max)
        return -highest, highest
    return (0, 1) if dtype == bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def check_range(value: Scalar, dtype: DType) -> None:
    """Raise a ValueError unless `dtype` can hold `value`, rounding aside."""
    if dtype == bool_:
        return
    if isinstance(value, complex) and dtype not in COMPLEXES:
        raise TypeError(f"{value} is complex and {dtype} is not; pass its .real or a complex dtype")
    low, high = limits(dtype)
    for part in (value.real, value.imag):
        is_finite = not isinstance(part, float) or cmath.isfinite(part)
        fits = low <= part <= high if is_finite else dtype in INEXACT
        if not fits:
            raise ValueError(f"{value} is outside the range of {dtype}, [{low}, {high}]; use a wider dtype")
