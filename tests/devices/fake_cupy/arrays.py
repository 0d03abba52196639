"""The stand-in's arrays, whose elements are in real host memory, and the machine that they are on."""

import functools
import operator
import threading
from types import SimpleNamespace

import numpy as np

from tests.devices.fake_cupy import names


class Machine:
    """The GPUs, and a log of every copy between memories and of every wait."""

    def __init__(self):
        self.reset(0)

    def reset(self, count):
        self.count, self.log, self.linalg, self._thread = count, [], "ignore", threading.local()

    @property
    def entered(self):
        """The GPUs that this thread has made current, innermost last."""
        return vars(self._thread).setdefault("entered", [0])


machine = Machine()


class Device:
    def __init__(self, device=None):
        self.id = machine.entered[-1] if device is None else device

    @property
    def pci_bus_id(self):
        return f"0000:{self.id:02x}:00.0"

    def __enter__(self):
        assert self.id < machine.count, "cudaErrorInvalidDevice"
        machine.entered.append(self.id)
        return self

    def __exit__(self, *_):
        machine.entered.pop()

    def __eq__(self, other):
        return self.id == other.id

    def synchronize(self):
        machine.log.append(f"wait {self.id}")


class Stream:
    """The current GPU's. An event is the number of the GPU that recorded it."""

    ptr = 0

    def record(self):
        return Device().id

    def wait_event(self, event):
        machine.log.append(f"{Device().id} follows {event}")


class PinnedMemoryPointer(bytearray):
    """What owns the memory of a pinned array."""


def inside(value, anywhere=False):
    """An operand as NumPy takes it. CuPy would compute across GPUs slowly, and in the wrong place."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray):
        here = machine.entered[-1]
        assert anywhere or value.device.id == here, f"an array of GPU {value.device.id} used on GPU {here}"
        return value._host
    if hasattr(value, "requires_grad"):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(inside(x, anywhere) for x in value) if type(value) in (list, tuple) else value


def outside(result, operands=()):
    """A result of NumPy's as CuPy gives it: never a scalar, and a view on the GPU of its base."""
    if isinstance(result, tuple | list):
        return tuple(outside(x, operands) for x in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for x in operands:
        if isinstance(x, ndarray):
            if result is x._host:
                return x
            if result.base is not None and (result.base is x._host or result.base is x._host.base):
                return ndarray.of(result, x if x.base is None else x.base)
    return ndarray.of(np.asarray(result))


def kernel(function, anywhere=False):
    """`function` of NumPy's arrays as one of the stand-in's. Like a GPU, it never warns."""

    def launch(*args, **kwargs):
        given = {key: inside(x) for key, x in kwargs.items()}
        with np.errstate(all="ignore"):
            return outside(function(*inside(args, anywhere), **given), (*args, *kwargs.values()))

    return launch


def limited(function, name, parameters):
    """`function`, taking only these parameters."""
    known = parameters.split()

    @functools.wraps(function)
    def checked(*args, **kwargs):
        if unknown := kwargs.keys() - known:
            raise TypeError(f"CuPy's {name} has no keyword {unknown.pop()}")
        if len(args) > len(known) and "*" not in known:
            raise TypeError(f"CuPy's {name} takes at most {parameters}")
        return function(*args, **kwargs)

    return checked


def elementwise(function):
    """A ufunc or an operator, which takes no lists."""
    launch = kernel(function)

    def call(*args, **kwargs):
        if any(isinstance(x, list | tuple) for x in args):
            raise TypeError("Unsupported type <class 'list'>")
        return launch(*args, **kwargs)

    return call


def matmul(a, b, out=None):
    is_bfloat16 = "bfloat16" in (a.dtype.name, b.dtype.name)
    if is_bfloat16 and max(a.ndim, b.ndim) > 2:
        raise TypeError("CuPy has no batched product of bfloat16")
    return np.matmul(a, b).astype(a.dtype) if is_bfloat16 else np.matmul(a, b, out=out)


def floor_divide(x, y):
    return np.floor_divide(x, y) if np.result_type(x, y).kind in "biu" else np.floor(np.divide(x, y))


def remainder(x, y):
    return np.remainder(x, y) if np.result_type(x, y).kind in "biu" else x - floor_divide(x, y) * y


def wrapped(shape, key):
    """An index whose arrays of integers wrap round, and whether it has any array."""
    key = list(key) if type(key) is tuple else [key]
    for i, part in enumerate(key):
        if isinstance(part, list | np.ndarray):
            machine.log.append("to gpu")
            key[i] = np.asarray(part)
        elif isinstance(part, ndarray):
            key[i] = inside(part)
    is_mask = [isinstance(part, np.ndarray) and part.dtype == bool for part in key]
    widths = [x.ndim if mask else int(x is not None and x is not ...) for x, mask in zip(key, is_mask)]
    axis = 0
    for i, part in enumerate(key):
        if is_mask[i]:
            machine.log.append("wait")
        elif isinstance(part, np.ndarray) and part.dtype.kind in "iu" and axis < len(shape) and shape[axis]:
            key[i] = np.asarray(part.astype(np.int64) % shape[axis])
        axis += len(shape) - sum(widths) if part is ... else widths[i]
    has_arrays = any(isinstance(part, np.ndarray) for part in key)
    return (*key, *([] if any(part is ... for part in key) else [...])), has_arrays


class ndarray:
    __array_ufunc__ = None  # so that NumPy's operators defer, and its functions refuse
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is None:
            host = np.empty(shape, dtype, order)
            host.reshape(-1, order=order).view(np.uint8)[...] = 0xFF  # NaN, so that reading it shows
            self._adopt(host, None)
        else:
            interface = {"data": (memptr.ptr, False), "shape": tuple(np.atleast_1d(shape).tolist())}
            interface |= {"typestr": f"|V{np.dtype(dtype).itemsize}", "strides": strides, "version": 3}
            lender = SimpleNamespace(__array_interface__=interface, keeps=memptr)
            self._adopt(np.asarray(lender).view(dtype), None)
            self.device = Device(memptr.device_id)

    def _adopt(self, host, base):
        self._host, self.base, self.device = host, base, Device() if base is None else base.device
        self.shape, self.ndim, self.size, self.strides = host.shape, host.ndim, host.size, host.strides
        self.dtype, self.itemsize, self.nbytes = host.dtype, host.itemsize, host.nbytes

    @classmethod
    def of(cls, host, base=None):
        """An array on this very memory. The real class has no such method."""
        array = object.__new__(cls)
        array._adopt(host, base)
        return array

    @property
    def data(self):
        return MemoryPointer(self._host, self._host.ctypes.data, self.device.id)

    @property
    def flags(self):
        return Flags(self._host.flags.c_contiguous, self._host.flags.f_contiguous, self.base is None)

    def _part(self, name):
        with self.device:
            return outside(getattr(self._host, name), [self])

    T, mT = property(lambda x: x._part("T")), property(lambda x: x._part("mT"))
    real = property(lambda x: x._part("real"), lambda x, value: x.real.__setitem__(..., value))
    imag = property(lambda x: x._part("imag"), lambda x, value: x.imag.__setitem__(..., value))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        key, has_arrays = wrapped(self.shape, key)
        return outside(np.asarray(inside(self, not has_arrays)[key]), [] if has_arrays else [self])

    def __setitem__(self, key, value):
        (key, has_arrays), host, value = wrapped(self.shape, key), inside(self), inside(value)
        if not has_arrays:
            is_zero = not isinstance(value, np.ndarray) and value == 0
            host[key] = 0 if is_zero else value  # CuPy clears the bytes, and so loses the sign of -0.0
            return
        # Any of several writers may win. In NumPy the last does, so here the first does.
        places = np.arange(host.size).reshape(host.shape)[key]
        values = np.broadcast_to(np.asarray(value).astype(host.dtype), places.shape)
        host.flat[places.ravel()[::-1]] = values.ravel()[::-1]

    def fill(self, value):
        self[...] = value

    def get(self, stream=None, order="C", out=None, blocking=True):
        machine.log.append("to host")
        if out is None:
            return np.array(self._host, order=order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = self._host
        return out

    def set(self, arr, stream=None):
        assert type(arr) is np.ndarray and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        assert self._host.flags.forc, "Cannot set to non-contiguous array"
        machine.log.append("to gpu")
        self._host[...] = arr

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting is not supported yet")
        return kernel(np.ndarray.astype)(self, dtype, order, copy=copy)

    def copy(self, order="C"):
        """A copy on the current GPU, from whichever."""
        if self.device != Device():
            machine.log.append("between gpus")
        return ndarray.of(self._host.copy(order))

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def __reduce__(self):
        return array, (self.get(),)

    def __repr__(self):
        return repr(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """A real capsule, which wrongly says that the memory is the host's."""
        assert self.device == Device(), "the order of streams would be kept on the wrong GPU"
        return self._host.__dlpack__(max_version=max_version)


class MemoryPointer:
    def __init__(self, mem, ptr, device_id):
        self.mem, self.ptr, self.device_id = mem, ptr, device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr + offset, self.device_id)


class Flags:
    def __init__(self, c_contiguous, f_contiguous, owndata):
        self.c_contiguous, self.f_contiguous, self.owndata = c_contiguous, f_contiguous, owndata
        self.forc = c_contiguous or f_contiguous


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if not isinstance(obj, ndarray):
        machine.log.append("to gpu")
        return ndarray.of(np.array(obj, dtype, order=order, ndmin=ndmin))
    if obj.device != Device():
        obj = obj.copy()
    return obj.astype(dtype or obj.dtype, order, copy=bool(copy))


def _operator(function, reflected=False):
    launch = elementwise(function)

    def method(self, *others):
        if any(getattr(x, "__array_priority__", 0) >= 100 for x in others):
            return NotImplemented
        return launch(*others, self) if reflected else launch(self, *others)

    return method


for _name in "add sub mul truediv pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(ndarray, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(ndarray, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))
for _name in "eq ne lt le gt ge neg pos abs invert".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, _name)))
for _name, _function in {"matmul": matmul, "floordiv": floor_divide, "mod": remainder}.items():
    setattr(ndarray, f"__{_name}__", _operator(_function))
    setattr(ndarray, f"__r{_name}__", _operator(_function, reflected=True))
for _name in "__bool__ __int__ __float__ __complex__ item tolist".split():  # noqa: SIM905
    setattr(ndarray, _name, lambda self, name=_name: getattr(self.get(), name)())


def _method(name, parameters):
    moves_nothing = name in ("transpose", "swapaxes", "squeeze", "diagonal", "view")
    launch = kernel(getattr(np.ndarray, name), anywhere=moves_nothing)
    return limited(launch, name, f"self {parameters}")


for _name, _parameters in names.METHODS.items():
    if _name not in vars(ndarray):
        setattr(ndarray, _name, _method(_name, _parameters))
