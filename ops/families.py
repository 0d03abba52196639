"""Families: what ops of one kind share, namely how operands are prepared, the shape rule and batching.

This module is public, as `gm.ops.families`. The families are at its end, and docs/adding-an-op.md says
which to choose.

>>> gm.ops.sin.family is gm.ops.families.floating
True
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from gradmaker.autograd.family import BatchRule, Rule
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Op, registry
from gradmaker.autograd.tensor import Tensor
from gradmaker.autograd.tracer import Varying, constant
from gradmaker.autograd.tree import flatten
from gradmaker.devices import Device, DType, as_device, device_of, dtypes, is_array, to_array
from gradmaker.devices.conversion import RAGGED
from gradmaker.devices.dtypes import INEXACT, INTEGERS, SCALAR_TYPES
from gradmaker.ops import batching
from gradmaker.ops.mistakes import refuse_none

Shape = tuple[int, ...]
COMPILE_FROM = 1 << 14
"""From this many elements, a light composite repays its compile time within a short training run."""

_FLOATS = frozenset({dtypes.float16, dtypes.float32, dtypes.float64})
_USUAL = _FLOATS | {dtypes.int32, dtypes.int64, dtypes.bool_}


def operand(x: Any) -> Tensor:
    """`x` as a tensor. Inside a maker that runs on bare arrays, as an array."""
    if isinstance(x, Tensor):
        return x
    if current_mode().raw and hasattr(x, "dtype"):
        bare: Tensor = x
        return bare
    if holds_tensors(x):
        return stacked(x)
    if isinstance(x, Varying):
        dtype = (
            x.dtype if hasattr(x, "dtype") else dtypes.scalar_dtype(float if isinstance(x, float) else int)
        )
        return x.as_input().to(None if is_array(x) else as_device(None), dtype)
    if x is None:
        refuse_none()
    made: Tensor = constant(to_array(x, None, device_of(x) if is_array(x) else as_device(None)))
    return made


def with_precise_lists(args: Sequence[Any]) -> Sequence[Any]:
    """`args`, where lists beside a double-precision array do not pass through the default dtype.

    Those beside a tensor on a GPU go there.
    """
    if {list, tuple}.isdisjoint(map(type, args)):
        return args
    is_wide = not {dtypes.float64, dtypes.complex128}.isdisjoint(x.dtype for x in args if hasattr(x, "dtype"))
    gpu = next((x.device for x in args if isinstance(x, Tensor) and x.device.type == "cuda"), None)

    def converted(x: Any) -> Any:
        x = np.asarray(x) if is_wide else x
        return x if gpu is None else constant(to_array(x, None, gpu))

    return [converted(x) if isinstance(x, list | tuple) and not holds_tensors(x) else x for x in args]


def plain_number(x: Any) -> Any:
    """A NumPy scalar, or an instance of a subclass of int, as a Python number. Anything else as it is."""
    if isinstance(x, Varying) and not is_array(x):
        x = x.as_constant()
    if isinstance(x, np.generic):
        return x.item()
    return int(x) if isinstance(x, int) and type(x) is not bool else x


def holds_tensors(data: Any) -> bool:
    """Whether there is a tensor somewhere in nested lists and tuples."""
    if not isinstance(data, list | tuple):
        return False
    kinds = set(map(type, data))
    return not kinds <= SCALAR_TYPES and any(isinstance(x, Tensor) or holds_tensors(x) for x in data)


def stacked(data: Any, dtype: DType | None = None) -> Tensor:
    """Nested lists that hold tensors, as one tensor. Numbers among them are weak."""
    leaves = list(map(plain_number, flatten(data)[0]))
    device = next(x.device.runner for x in leaves if isinstance(x, Tensor))
    if dtype is None:
        numbers = [x for x in leaves if type(x) in SCALAR_TYPES]
        dtype = dtypes.common_dtype(
            {dtypes.as_dtype(x.dtype) for x in leaves if hasattr(x, "dtype")}, numbers
        )
    return _stacked_on(device, data, dtype)


def _stacked_on(device: Device, item: Any, dtype: DType) -> Tensor:
    if holds_tensors(item):
        parts = [_stacked_on(device, part, dtype) for part in item]
        if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
            raise ValueError(f"{RAGGED}. Their shapes are {', '.join(map(str, list(shapes)[:4]))}")
        return registry["stack"](*parts, axis=0)
    made: Tensor = (
        in_dtype(item, dtype) if isinstance(item, Tensor) else constant(to_array(item, dtype, device))
    )
    return made


def in_dtype(x: Any, dtype: DType) -> Any:
    """An operand in `dtype`: itself if it is already."""
    return x if x.dtype == dtype else registry["cast"](x, in_dtype=x.dtype, out_dtype=dtype)


def filled(shape: Shape, value: Any, like: Any) -> Tensor:
    """A constant in the dtype and on the device of `like`."""
    return registry["full"](shape=shape, value=value, dtype=like.dtype, device=device_of(like).runner)


def _refuse_dtype(op: Op, dtype: DType) -> NoReturn:
    cure = "pass x.real or abs(x)" if dtype in dtypes.COMPLEXES else "convert with astype first"
    raise TypeError(f"{op.name} does not take {dtype}; {cure}")


@dataclass(frozen=True)
class Plain:
    """Ops that take tensors as they come, or None."""

    rule: Rule | None = None
    computes: bool = False
    pointwise: bool = False
    batch: BatchRule | None = None

    @property
    def usual(self) -> Collection[DType]:
        return _USUAL

    @property
    def takes_indices(self) -> bool:
        """Whether integers need no preparing beside an operand of another dtype."""
        return type(self) is Plain

    def prepare(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        for arg in args:
            if not isinstance(arg, Tensor):
                return [None if arg is None else operand(arg) for arg in args]
        return args


@dataclass(frozen=True)
class Promoting(Plain):
    """Ops whose operands meet in one dtype, apart from those named in `keeps`, such as labels."""

    floating: bool = False  # whether integers become the default float
    keeps: tuple[int, ...] = ()
    accepts: dtypes.DTypes = dtypes.ALL

    @property
    def usual(self) -> Collection[DType]:
        return (_FLOATS if self.floating else _USUAL) & self.accepts

    def prepare(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        for arg in args:
            if not isinstance(arg, Tensor):
                args = super().prepare(op, with_precise_lists(args))
                break
        found = {x.dtype for i, x in enumerate(args) if x is not None and i not in self.keeps}
        if len(found) == 1 and found <= self.accepts and (not self.floating or found <= INEXACT):
            return args
        dtype = dtypes.common_dtype(found, [0.0] if self.floating else [])
        if dtype not in self.accepts:
            _refuse_dtype(op, dtype)
        return [x if x is None or i in self.keeps else in_dtype(x, dtype) for i, x in enumerate(args)]


def broadcast_shape(*operands: Any) -> Shape:
    """The shape that operands broadcast to."""
    shapes = {x.shape for x in operands if hasattr(x, "shape")}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            "the shapes do not broadcast: from the last axis back, lengths must match or be 1"
        ) from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` can be broadcast to `target`, which stays as it is."""
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1]))


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    """`shape` with another length along one axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def count_along(shape: Shape, axis: Shape) -> int:
    """How many elements a reduction over these axes combines."""
    return math.prod([shape[i] for i in axis])


@dataclass(frozen=True)
class Elementwise:
    """Ops applied element by element, with broadcasting. Python and NumPy scalars are weak."""

    accepts: dtypes.DTypes = dtypes.ALL
    floating: bool = False  # whether integers become the default float
    result: Callable[[DType], DType] | None = None  # from the operands' dtype to the result's
    conditions: int = 0  # how many leading operands are booleans
    computes: bool = True
    pointwise = True
    batch = staticmethod(batching.pointwise)

    @property
    def usual(self) -> Collection[DType]:
        return (_FLOATS if self.floating else _USUAL) & self.accepts

    def rule(self, *operands: Any, **_: Any) -> tuple[Shape, DType]:
        dtype = next(x.dtype for x in operands[self.conditions :] if hasattr(x, "dtype"))
        return broadcast_shape(*operands), dtype if self.result is None else self.result(dtype)

    def prepare(self, op: Op, args: Sequence[Any], beside: Any = None) -> Sequence[Any]:
        if self.conditions and beside is None:
            conditions = [in_dtype(operand(x), dtypes.bool_) for x in args[: self.conditions]]
            return (*conditions, *self.prepare(op, args[self.conditions :], conditions[0]))
        dtype = None
        for arg in args:  # the usual case: one float dtype and real numbers
            if isinstance(arg, Tensor):
                arg = arg._data
            elif type(arg) is float or type(arg) is int:
                continue
            elif not (hasattr(arg, "dtype") and current_mode().raw):
                break
            if dtype is not None and arg.dtype is not dtype:
                break
            dtype = arg.dtype
        else:
            usual = dtype in INEXACT and dtype in self.accepts
            if usual and (self.result is not _boolean or dtype not in dtypes.HALVES):
                return args
        return self._promote(op, args, beside)

    def _promote(self, op: Op, args: Sequence[Any], beside: Any) -> Sequence[Any]:
        if any(isinstance(x, Varying) and not is_array(x) for x in args):
            return self._promote_varying(op, args, beside)
        weak = args if current_mode().raw else list(map(plain_number, args))
        given = [x if type(x) in SCALAR_TYPES else operand(x) for x in with_precise_lists(weak)]
        numbers = [x for x in given if type(x) in SCALAR_TYPES]
        arrays = [x for x in given if type(x) not in SCALAR_TYPES]
        dtype = self._common_dtype(op, arrays, numbers)
        if dtype not in self.accepts:
            _refuse_dtype(op, dtype)
        if not arrays:
            device: Device = as_device(None) if beside is None else device_of(beside).runner
            given[0] = registry["full"](shape=(), value=given[0], dtype=dtype, device=device)
        if self.result is _boolean and dtype in dtypes.HALVES:  # the kernel compares in float32
            given = [as_held(x, dtype) for x in given]
        return [in_dtype(x, dtype) if hasattr(x, "dtype") else _number_for(x, dtype) for x in given]

    def _promote_varying(self, op: Op, args: Sequence[Any], beside: Any) -> Sequence[Any]:
        """A number that changes becomes an input, in dtypes where that is the same as a weak number."""
        varies = [isinstance(x, Varying) and not is_array(x) for x in args]
        examples = [
            (0.0 if isinstance(x, float | np.floating) else 0) if v else x for x, v in zip(args, varies)
        ]
        operands = self._promote(op, examples, beside)
        like = next(x for x in operands if isinstance(x, Tensor))
        if like.dtype in dtypes.HALVES or (like.dtype in INTEGERS and like.dtype != dtypes.int64):
            return self._promote(op, list(map(plain_number, args)), beside)
        return [
            x.as_input().to(like.device.runner, like.dtype) if v else y
            for x, y, v in zip(args, operands, varies)
        ]

    def _common_dtype(self, op: Op, arrays: list[Any], numbers: list[Any]) -> DType:
        dtype = dtypes.common_dtype([x.dtype for x in arrays], [*numbers, 0.0] if self.floating else numbers)
        if dtype in INTEGERS:
            low, high = dtypes.limits(dtype)
            for number in numbers:
                if low <= number <= high:
                    continue
                if self.result is not _boolean:
                    raise OverflowError(
                        f"{op.name}: {number} is outside the range of {dtype}; use astype first"
                    )
                # A comparison has an answer all the same, in a dtype that holds the number.
                dtype = dtypes.int64 if dtype.itemsize < 8 and abs(number) < 2**63 else dtypes.float64
        return dtype


def _number_for(number: Any, dtype: DType) -> Any:
    """A Python number of a type with which NumPy keeps an array in `dtype`."""
    if dtype in INTEGERS:
        return int(number)
    return float(number) if type(number) is bool and dtype in INEXACT else number


def as_held(x: Any, dtype: DType) -> Any:
    """A number as the nearest that a boolean or 16-bit float holds, if in range. Anything else as it is."""
    if type(x) in SCALAR_TYPES and dtype in dtypes.HALVES and abs(x) <= dtypes.limits(dtype)[1]:
        return float(dtype.type(float(x)))
    return bool(x) if type(x) is int and dtype == dtypes.bool_ else x


def _boolean(_: DType) -> DType:
    return dtypes.bool_


def reduced(x: Any, *, axis: Shape, keepdims: bool) -> tuple[Shape, DType]:
    """The rule of a reduction."""
    shape = [1 if i in axis else n for i, n in enumerate(x.shape) if keepdims or i not in axis]
    return tuple(shape), x.dtype


def same(x: Any, *_: Any, **__: Any) -> tuple[Shape, DType]:
    """The rule of an op whose result is like its first operand."""
    return x.shape, x.dtype


elementwise = Elementwise()
numeric = Elementwise(dtypes.NUMBERS)
real_numeric = Elementwise(dtypes.REAL_NUMBERS)
ordered = Elementwise(dtypes.REALS)
floating = Elementwise(floating=True)
real_floating = Elementwise(dtypes.FLOATS, floating=True)
bitwise = Elementwise(dtypes.BITS)
predicate = Elementwise(result=_boolean)
ordering = Elementwise(dtypes.REALS, result=_boolean)

reduction = Plain(reduced, computes=True, batch=batching.along_axis)
ordered_reduction = Promoting(reduced, computes=True, batch=batching.along_axis, accepts=dtypes.REALS)
movement = Plain()
joining = Promoting()
rowwise = Promoting(computes=True, batch=batching.leading)
"""Ops on the last axes, such as sorting or a matrix's inverse. Their operands have the same leading axes."""
contraction = Promoting(computes=True)
layer = Promoting(computes=True, floating=True)
"""Composites that compute in floats, such as the mean or convolution."""
real_layer = replace(layer, accepts=dtypes.FLOATS)
"""Those that have no meaning for complex numbers, such as softmax."""
