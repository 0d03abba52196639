"""The `xp` of kernels on a GPU: CuPy, with NumPy's behaviour where the two silently differ."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any

from gradmaker.devices.backends import Array, device_of
from gradmaker.devices.device import CPU
from gradmaker.devices.dtypes import FLOATS, HALVES, float16, float32
from gradmaker.devices.watching import report

_MOST_TERMS = 1 << 24  # of a convolution, in memory at once


def _is_bfloat16(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype in HALVES and x.dtype != float16


def _widened(x: Any) -> Any:
    return x.astype(float32) if _is_bfloat16(x) else x


def _like(result: Array, *operands: Any) -> Array:
    """The result of a function that has no loop for bfloat16, in that dtype if all the arrays had it."""
    arrays = [x for x in operands if hasattr(x, "dtype")]
    return result.astype(arrays[0].dtype) if arrays and all(map(_is_bfloat16, arrays)) else result


def _has_floats(*operands: Any) -> bool:
    return any(x.dtype in FLOATS if hasattr(x, "dtype") else isinstance(x, float) for x in operands)


class FilledCupy:
    """Any name that is not defined here is CuPy's own."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(self._cupy, name))  # found at once the next time

    def where(self, condition: Array, x: Any, y: Any) -> Array:
        return _like(self._cupy.where(condition, x, y), x, y)

    def clip(self, x: Array, low: Any, high: Any) -> Array:
        return _like(self._cupy.clip(x, low, high), x, low, high)

    def matmul(self, x: Array, y: Array, **options: Any) -> Array:
        if max(x.ndim, y.ndim) <= 2:
            return self._cupy.matmul(x, y, **options)
        return _like(self._cupy.matmul(_widened(x), _widened(y), **options), x, y)

    def sort(self, x: Array, axis: int = -1, kind: str | None = None) -> Array:
        return _like(self._cupy.sort(_widened(x), axis, kind), x)

    def argsort(self, x: Array, axis: int = -1, kind: str | None = None) -> Array:
        return self._cupy.argsort(_widened(x), axis, kind)

    def argpartition(self, x: Array, kth: Any, axis: int = -1) -> Array:
        return self.argsort(x, axis)  # for long rows CuPy has a kernel of its own, which does not order NaN

    def _modulo(self, x: Any, y: Any) -> tuple[Array, Array]:
        """The exact remainder with the sign of `x`, and where that is not the sign of `y`."""
        rest = self._cupy.fmod(x, y)
        return rest, (rest != 0) & ((rest < 0) != (y < 0))

    def fmod(self, x: Any, y: Any) -> Array:
        """CuPy's takes integers through float64, which has too few digits."""
        if _has_floats(x, y):
            return self._cupy.fmod(x, y)
        rest = self._cupy.remainder(x, y)
        return self.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)

    def remainder(self, x: Any, y: Any) -> Array:
        """CuPy's is `x - floor(x / y) * y`, which is far off for a large quotient, and NaN for inf."""
        if not _has_floats(x, y):
            return self._cupy.remainder(x, y)
        rest, crosses = self._modulo(x, y)
        return self._cupy.copysign(self.where(crosses, rest + y, rest), y)

    def floor_divide(self, x: Any, y: Any) -> Array:
        """CuPy's rounds the quotient before it floors it, so that `1.0 // 0.1` is 10."""
        cupy = self._cupy
        if not _has_floats(x, y):
            return cupy.floor_divide(x, y)
        (rest, crosses), rough = self._modulo(x, y), cupy.divide(x, y)
        whole = cupy.copysign(cupy.rint((x - rest) / y) - crosses, rough)
        return self.where(cupy.equal(y, 0), rough, whole)

    def convolve(self, x: Array, y: Array, mode: str) -> Array:
        """In the mode "full" or "valid". CuPy's takes an FFT, which spreads NaN and drowns small terms."""
        cupy, (y, x) = self._cupy, sorted((x, y), key=len)
        margin = len(y) - 1 if mode == "full" else 0
        length, taps = len(x) + 2 * margin - len(y) + 1, y[::-1]
        width = max(_MOST_TERMS // length, 1)

        def windows(row: Array) -> Array:
            row = cupy.concatenate([zeros := cupy.zeros(margin, row.dtype), row, zeros])
            return cupy.lib.stride_tricks.as_strided(row, (length, len(y)), row.strides * 2)

        values, is_inside = windows(x), windows(cupy.ones(len(x), bool))  # a margin times inf is no term
        groups = (slice(i, i + width) for i in range(0, len(y), width))
        terms = (cupy.where(is_inside[:, at], values[:, at] * taps[at], x.dtype.type(0)) for at in groups)
        return reduce(add, (part.sum(axis=1, dtype=x.dtype) for part in terms))

    def asarray(self, data: Any, *args: Any, **options: Any) -> Array:
        array = self._cupy.asarray(data, *args, **options)
        if not isinstance(data, self._cupy.ndarray):
            report(CPU, device_of(array), array.nbytes)
        return array

    def flatnonzero(self, x: Array) -> Array:
        report(device_of(x))  # the host needs the length of the result
        return self._cupy.flatnonzero(x)
