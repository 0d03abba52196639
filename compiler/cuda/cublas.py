"""cuBLAS, called directly, because CuPy refuses to make its own calls while a graph is being captured."""

from __future__ import annotations

import ctypes
import importlib
from ctypes import POINTER, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from gradmaker.compiler.cuda.products import Product
from gradmaker.devices import Array, DType

WORKSPACE_BYTES = 32 << 20
"""What cuBLAS's manual recommends for Hopper, which is the most for any GPU."""

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70  # in the default mode, the first never uses TF32
_DEFAULT_ALGORITHM = -1

_HEAD = [c_void_p, c_int, c_int, c_int, c_int, c_int, c_void_p]  # handle, two transpositions, m, n, k, alpha
_MATRIX = [c_void_p, c_int, c_int]  # address, data type, leading dimension
_MATRICES = [*_MATRIX, c_longlong]  # and the stride of the batch

SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [POINTER(c_void_p)],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int],
    "cublasGemmStridedBatchedEx": [*_HEAD, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES, c_int, c_int, c_int],
}


def load() -> Any:
    """The library, found as CuPy finds it."""
    return ctypes.CDLL(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)


class Cublas:
    """A handle on the current GPU that always works on one stream, and in `workspace`."""

    def __init__(self, stream: int, workspace: Array) -> None:
        self._library, self._workspace, self._handle = load(), workspace, c_void_p()
        for name, types in SIGNATURES.items():
            getattr(self._library, name).argtypes = types
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, stream)  # first, because it forgets the workspace
        self._call("cublasSetWorkspace_v2", self._handle, workspace.data.ptr, workspace.nbytes)

    def _call(self, name: str, *args: Any) -> None:
        if status := getattr(self._library, name)(*args):
            raise RuntimeError(f"{name} failed with cuBLAS's status {status}")

    def multiply(self, product: Product, a: int, b: int, c: int, operands: DType, result: DType) -> None:
        """Store at the address `c` the product of the matrices at `a` and `b`."""
        number, compute = (c_double, _COMPUTE_64F) if result.itemsize == 8 else (c_float, _COMPUTE_32F)
        one, zero, (batches, m, n, k, left, right) = number(1), number(0), product
        matrices = [
            (a, _DATA_TYPES[operands.name], left.leading, left.batch_stride),
            (b, _DATA_TYPES[operands.name], right.leading, right.batch_stride),
            (c, _DATA_TYPES[result.name], m, m * n),
        ]
        first, second, out = (matrix if batches > 1 else matrix[:-1] for matrix in matrices)
        self._call(
            "cublasGemmStridedBatchedEx" if batches > 1 else "cublasGemmEx",
            *(self._handle, left.is_transposed, right.is_transposed, m, n, k),
            *(ctypes.byref(one), *first, *second, ctypes.byref(zero), *out),
            *([batches] if batches > 1 else []),
            *(compute, _DEFAULT_ALGORITHM),
        )
