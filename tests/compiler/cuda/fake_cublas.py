"""cuBLAS's calls in NumPy, behind C functions with the parameters that its header declares."""

import ctypes
from ctypes import CFUNCTYPE, c_int, c_longlong, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

import gradmaker as gm

INVALID_VALUE, NOT_SUPPORTED = 7, 15
DATA_TYPES = {0: gm.float32, 1: gm.float64, 2: gm.float16, 14: gm.bfloat16}
SUPPORTED = {(68, 0, 0, 0), (68, 2, 2, 0), (68, 14, 14, 0), (70, 1, 1, 1)}  # compute type, then A, B and C

_P, _I, _L = c_void_p, c_int, c_longlong
PARAMETERS = {
    "cublasCreate_v2": [_P],
    "cublasSetStream_v2": [_P, _P],
    "cublasSetWorkspace_v2": [_P, _P, c_size_t],
    "cublasGemmEx": [_P, _I, _I, _I, _I, _I, _P, _P, _I, _I, _P, _I, _I, _P, _P, _I, _I, _I, _I],
    "cublasGemmStridedBatchedEx": [
        *[_P, _I, _I, _I, _I, _I, _P],
        *[_P, _I, _I, _L, _P, _I, _I, _L, _P, _P, _I, _I, _L, _I, _I, _I],
    ],
}


def _matrices(address, type, leading, stride, batches, rows, columns, is_transposed=False):
    """Column-major matrices, as an array of shape (batches, rows, columns) after any transposition."""
    if is_transposed:
        return _matrices(address, type, leading, stride, batches, columns, rows).swapaxes(1, 2)
    size = DATA_TYPES[type].itemsize
    span = (batches - 1) * stride + (columns - 1) * leading + rows
    memory = (ctypes.c_char * (span * size)).from_address(address)
    return np.ndarray(
        (batches, rows, columns), DATA_TYPES[type], memory, 0, (stride * size, size, leading * size)
    )


def library(streams, products):
    """`streams` finds a stream by its address. Each product that is asked for is added to `products`."""
    handles = []

    def create(handle):
        handles.append(SimpleNamespace(stream=0, workspace=None))
        c_void_p.from_address(handle).value = len(handles)
        return 0

    def set_stream(handle, stream):
        handles[handle - 1].stream, handles[handle - 1].workspace = stream, None
        return 0

    def set_workspace(handle, workspace, size):
        handles[handle - 1].workspace = workspace
        return 0

    def batched(handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batches, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        stream, workspace = streams[handles[handle - 1].stream], handles[handle - 1].workspace
        if a[2] < (k if flip_a else m) or b[2] < (n if flip_b else k) or c[2] < m or min(m, n, k) < 1:
            return INVALID_VALUE
        if (
            compute,
            a[1],
            b[1],
            c[1],
        ) not in SUPPORTED or workspace is None:  # it would allocate in a capture
            return NOT_SUPPORTED
        number = ctypes.c_double if compute == 70 else ctypes.c_float
        alpha, beta = number.from_address(alpha).value, number.from_address(beta).value
        products.append((batches, m, n, k, DATA_TYPES[a[1]]))

        def multiply():
            out = _matrices(*c, batches, m, n)
            left, right = _matrices(*a, batches, m, k, flip_a), _matrices(*b, batches, k, n, flip_b)
            with np.errstate(all="ignore"):
                out[...] = alpha * (left.astype(out.dtype) @ right.astype(out.dtype)) + (beta and beta * out)

        stream.submit(multiply)
        return 0

    def single(*args):
        return batched(*args[:10], 0, *args[10:13], 0, *args[13:17], 0, 1, *args[17:])

    def as_c_function(function, parameters):
        callback = CFUNCTYPE(c_int, *parameters)(function)
        # Through a bare address, so that it is the caller's `argtypes` that convert the arguments.
        bare = CFUNCTYPE(c_int)(ctypes.cast(callback, c_void_p).value)
        bare.callback = callback
        return bare

    functions = create, set_stream, set_workspace, single, batched
    return SimpleNamespace(
        **{name: as_c_function(f, PARAMETERS[name]) for name, f in zip(PARAMETERS, functions)}
    )
