"""What the Array API has beyond our own functions: its other defaults, and its inspection object."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import CPU, Device, DeviceLike, DType, DTypeLike, as_device, backends, dtypes
from gradmaker.ops import casting
from gradmaker.ops.inspection import isdtype

_DTYPES = (
    dtypes.bool_,
    dtypes.int8,
    dtypes.int16,
    dtypes.int32,
    dtypes.int64,
    dtypes.uint8,
    dtypes.uint16,
    dtypes.uint32,
    dtypes.uint64,
    dtypes.float32,
    dtypes.float64,
    dtypes.complex64,
    dtypes.complex128,
)


def astype(x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None) -> Tensor:
    """`x` in another dtype. Unlike `gm.astype`, it copies by default.

    >>> x = gm.ones(2)
    >>> gm.array_api.astype(x, x.dtype) is x
    False
    """
    return casting.astype(x, dtype, copy, device=device)


class Info:
    """What `__array_namespace_info__()` gives.

    >>> gm.array_api.__array_namespace_info__().default_device()
    device('cpu')
    """

    def capabilities(self) -> dict[str, Any]:
        """What tensors can do outside `jit` and `vmap`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Where new tensors are made."""
        return as_device(None)

    def devices(self) -> tuple[Device, ...]:
        """The CPU, and every GPU that CuPy finds."""
        return (CPU, *(Device("cuda", index) for index in range(backends.device_count())))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The dtypes that Python's numbers take, on every device."""
        as_device(device)
        kinds = {"real floating": float, "complex floating": complex, "integral": int, "indexing": int}
        return {name: dtypes.scalar_dtype(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name, or those of one kind. Every device has them all."""
        as_device(device)
        return {dtype.name: dtype for dtype in _DTYPES if kind is None or isdtype(dtype, kind)}
