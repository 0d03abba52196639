"""A stand-in for CuPy that keeps its arrays in NumPy, and is strict about where they are.

Like CuPy, it refuses host operands and silent conversion to NumPy. It also refuses work on a GPU that is
not the current one, which CuPy would do slowly and put in the wrong place.
"""

import types

import numpy as np


def make(count):
    """A `cupy` module for a machine with `count` GPUs. Its `copies` lists the transfers."""
    cupy = types.ModuleType("cupy")
    cupy.copies = []
    current = [0]

    class Device:
        def __init__(self, id):
            self.id = id

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *_):
            current.pop()

        def synchronize(self):
            cupy.copies.append(f"wait {self.id}")

    def inside(value):
        if isinstance(value, np.ndarray):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if isinstance(value, ndarray):
            assert value.device.id == current[-1], f"an array of GPU {value.device.id} used on {current[-1]}"
            return value._host
        return type(value)(map(inside, value)) if type(value) in (list, tuple) else value

    def on_gpu(function):
        def kernel(*args, **kwargs):
            out = function(*inside(args), **kwargs)
            return ndarray(np.asarray(out)) if isinstance(out, np.ndarray | np.generic) else out

        if isinstance(function, np.ufunc):
            kernel.at = on_gpu(function.at)
        return kernel

    class ndarray:
        __array_ufunc__ = None

        def __init__(self, host):
            self._host, self.device = host, Device(current[-1])
            self.shape, self.ndim, self.size = host.shape, host.ndim, host.size
            self.dtype, self.itemsize = host.dtype, host.itemsize
            self.data = types.SimpleNamespace(ptr=host.ctypes.data)

        def __array__(self, *_, **__):
            raise TypeError("Implicit conversion to a NumPy array is not allowed")

        def __bool__(self):
            cupy.copies.append("to host")
            return bool(self._host)

        real, imag = property(on_gpu(np.real)), property(on_gpu(np.imag))

    operators = "add radd iadd sub rsub mul rmul truediv rtruediv pow matmul neg invert and or"
    operators += " eq ne lt le gt ge getitem setitem"
    methods = ["astype", "reshape", "transpose", "swapaxes", "sum", "max", "min", "any", "copy"]
    for name in [*methods, *(f"__{operator}__" for operator in operators.split())]:
        setattr(ndarray, name, on_gpu(getattr(np.ndarray, name)))

    def asarray(array, blocking=False):
        if isinstance(array, ndarray):
            return array
        cupy.copies.append("to gpu")
        return ndarray(np.array(array))

    def asnumpy(array):
        cupy.copies.append("to host")
        return array._host.copy()

    def from_numpy(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return on_gpu(getattr(np, name))

    def device_count():
        if not count:
            raise RuntimeError("cudaErrorInsufficientDriver")
        return count

    cupy.cuda = types.SimpleNamespace(
        Device=Device, runtime=types.SimpleNamespace(getDeviceCount=device_count)
    )
    cupy.ndarray, cupy.asarray, cupy.asnumpy, cupy.__getattr__ = ndarray, asarray, asnumpy, from_numpy
    return cupy


class PinnedMemoryPointer(bytearray):
    """What owns the memory of a pinned array."""


def make_cupyx():
    """A `cupyx` module, for pinned memory."""
    cupyx = types.ModuleType("cupyx")
    cupyx.empty_pinned = lambda shape, dtype: np.ndarray(
        shape, dtype, PinnedMemoryPointer(np.empty(shape, dtype).nbytes)
    )
    return cupyx
