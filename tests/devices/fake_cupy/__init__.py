"""A strict stand-in for CuPy, which keeps its arrays in host memory.

It has a part of CuPy's names and keywords and no others, refuses host operands and work on a GPU that is not
the current one, and differs from NumPy where CuPy does. `machine.log` lists the transfers and waits.
"""

import contextlib
import importlib
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.devices.fake_cupy import names, nccl
from tests.devices.fake_cupy.arrays import (
    Device,
    MemoryPointer,
    PinnedMemoryPointer,
    Stream,
    array,
    elementwise,
    floor_divide,
    inside,
    kernel,
    limited,
    machine,
    matmul,
    ndarray,
    remainder,
    wrapped,
)


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__({35: "cudaErrorInsufficientDriver", 100: "cudaErrorNoDevice"}[status])
        self.status = status


def _fmod(x, y):
    rest = np.fmod(x, y)
    through_doubles = np.where(y == 0, 0, np.fmod(np.float64(x), np.float64(y)))
    return through_doubles.astype(rest.dtype) if rest.dtype.kind in "iu" else rest


def _ufunc(name):
    odd = {"floor_divide": floor_divide, "fmod": _fmod, "remainder": remainder}
    function = odd.get(name) or getattr(np, name)
    call = limited(elementwise(function), name, "* out dtype casting")

    def at(target, key, values):
        if target.dtype.name not in names.AT_DTYPES[name].split():
            raise TypeError(f"cupy.{name}.at only supports {names.AT_DTYPES[name]}")
        values = inside(values)
        if name != "add" and target.dtype == np.float64:
            values = np.float32(values)
        function.at(inside(target), wrapped(target.shape, key)[0], values)

    if name in names.AT_DTYPES:
        call.at = at
    return call


def _special(name):
    def function(*args):
        dtype = np.result_type(*args)
        if dtype.kind == "c" and name not in names.SPECIAL_TAKES_COMPLEX:
            raise TypeError(f"Wrong type ({dtype}) of arguments for cupyx_scipy_special_{name}")
        if dtype.itemsize < 4:
            dtype = np.dtype("float64" if name in names.SPECIAL_WIDENS_HALVES else "float32")
        wide = [x.astype(dtype) if isinstance(x, np.ndarray) else x for x in args]
        special = importlib.import_module("scipy.special")
        if name in ("i0e", "i1e"):
            return np.exp(-abs(*wide)) * getattr(special, name[:2])(*wide)
        return getattr(special, name)(*wide)

    return elementwise(function)


def _linalg(name):
    function = getattr(np.linalg, name)

    def ignoring_failure(a, *args, **kwargs):
        if name == "solve" and args[0].ndim > 1 and a.shape[:-1] != args[0].shape[:-1]:
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        if machine.linalg == "raise":
            machine.log.append("wait")
        try:
            out = function(a, *args, **kwargs)
        except np.linalg.LinAlgError:
            if machine.linalg == "raise":
                raise
            out = function(np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape), *args, **kwargs)
            return tuple(x * np.nan for x in out) if isinstance(out, tuple) else out * np.nan
        if name == "eig":  # always complex
            return tuple(x.astype(np.result_type(a.dtype, np.complex64)) for x in out)
        return tuple(out) if isinstance(out, tuple) else out

    return limited(kernel(ignoring_failure), name, names.LINALG[name])


@contextlib.contextmanager
def _errstate(*, linalg):
    before, machine.linalg = machine.linalg, linalg
    try:
        yield
    finally:
        machine.linalg = before


def _waiting(function):
    def call(*args):
        machine.log.append("wait")
        return kernel(function)(*args)

    return call


def _along(shape, indices, axis):
    grids = np.ix_(*map(np.arange, shape))
    return tuple(indices if i == axis % len(shape) else ndarray.of(grid) for i, grid in enumerate(grids))


def _from_dlpack(array):
    if array.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    with Device(array.__dlpack_device__()[1]):
        capsule = array.__dlpack__(stream=1, max_version=(1, 0))
        return ndarray.of(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)))


def _asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out, blocking) if isinstance(a, ndarray) else np.asarray(a)


def _as_strided(x, shape=None, strides=None):
    return ndarray(x.shape if shape is None else shape, x.dtype, x.data, strides or x.strides)


def _empty_pinned(shape, dtype=float, order="C"):
    size = np.empty(shape, dtype).nbytes
    return np.ndarray(shape, dtype, PinnedMemoryPointer(size) if size else None, order=order)


def _without_bfloat16(function):
    """It has no loop for bfloat16, and so gives float32."""
    return elementwise(
        lambda *xs: function(
            *[x.astype("f") if str(getattr(x, "dtype", "")) == "bfloat16" else x for x in xs]
        )
    )


def _sorting(function):
    def call(a, axis=-1, kind=None):
        if a.dtype.name == "bfloat16":
            raise NotImplementedError("Sorting arrays with dtype 'bfloat16' is not supported")
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return function(a, axis, "stable")

    return kernel(call)


_UNLIKE_NUMPY = {
    "argsort": _sorting(np.argsort),
    "clip": _without_bfloat16(np.clip),
    "sort": _sorting(np.sort),
    "array": array,
    "asarray": lambda a, dtype=None, order=None, *, copy=None, blocking=False: array(
        a, dtype, copy, order or "K"
    ),
    "ascontiguousarray": lambda a, dtype=None: a.astype(dtype or a.dtype, "C", copy=False),
    "asnumpy": _asnumpy,
    "empty": lambda shape, dtype=float, order="C": ndarray(shape, dtype, order=order),
    "empty_like": lambda prototype, dtype=None, order="K": ndarray(prototype.shape, dtype or prototype.dtype),
    "flatnonzero": _waiting(np.flatnonzero),
    "from_dlpack": _from_dlpack,
    "matmul": kernel(matmul),
    "nonzero": _waiting(np.nonzero),
    "put_along_axis": lambda arr, indices, values, axis: arr.__setitem__(
        _along(arr.shape, indices, axis), values
    ),
    "take": kernel(lambda a, indices, axis=None: np.take(a, indices, axis, mode="wrap")),
    "take_along_axis": lambda a, indices, axis: a[_along(a.shape, indices, axis)],
    "where": lambda condition, x, y: _without_bfloat16(np.where)(condition.astype(bool, copy=False), x, y),
}


def _module(name, **contents):
    module = ModuleType(name)
    vars(module).update(contents)
    return module


def make(count, driver=True):
    """The modules, by name, of a new machine with `count` GPUs."""
    machine.reset(count)

    def device_count():
        if not (count and driver):
            raise CUDARuntimeError(100 if driver else 35)
        return count

    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        is_hip=True,  # so that nothing is compiled until `fake_driver` completes it
        getDeviceCount=device_count,
        getDevice=lambda: machine.entered[-1],
        driverGetVersion=lambda: 13000 if driver else 0,
    )
    cuda = _module(
        "cupy.cuda",
        Device=Device,
        MemoryPointer=MemoryPointer,
        runtime=runtime,
        get_current_stream=Stream,
    )
    cupy = _module(
        "cupy",
        __version__="14.2.0",
        ndarray=ndarray,
        cuda=cuda,
        linalg=SimpleNamespace(**{name: _linalg(name) for name in names.LINALG}),
        fft=SimpleNamespace(**{k: limited(kernel(getattr(np.fft, k)), k, x) for k, x in names.FFT.items()}),
        lib=SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided)),
        **{name: _ufunc(name) for name in names.UFUNCS},
        **{
            name: limited(_UNLIKE_NUMPY.get(name) or kernel(getattr(np, name)), name, parameters)
            for name, parameters in names.FUNCTIONS.items()
        },
    )
    special = _module("cupyx.scipy.special", **{name: _special(name) for name in names.SPECIAL})
    cupyx = _module("cupyx", errstate=_errstate, empty_pinned=_empty_pinned)
    return {module.__name__: module for module in (cupy, cuda, cupyx, special)} | {"cupy.cuda.nccl": nccl}
