"""Eager calls on large arrays, as machine code: composites for each shape, elementwise ops for any."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Program, running
from gradmaker.compiler.arrays import aligned_empty
from gradmaker.compiler.cpu import scalar
from gradmaker.compiler.functions import Function, traced
from gradmaker.compiler.lowering import Lowering
from gradmaker.compiler.pipeline import Recent
from gradmaker.devices import Array, device_of
from gradmaker.devices.dtypes import FLOATS, bool_, compute_dtype
from gradmaker.ops.families import in_dtype
from gradmaker.ops.movement import broadcast, inverse_order, permute

_SHORTEST = 4096
_WRITTEN = frozenset({-1, 0, 0.5, 1, 2, 3, 4})
"""The numbers that go into the code, since a power of one is cheaper. All others are inputs."""

_CHEAP = frozenset({"add", "subtract", "multiply", "divide", "negative", "abs", "maximum", "minimum"})
"""NumPy does these on a strided array in about the time that it takes to copy one."""

_kernels: Recent[Function] = Recent(256)
_loops: Recent[tuple[Function | None]] = Recent(1024)


def _stride_order(array: Array) -> tuple[int, ...] | None:
    """The axes from the longest stride to the shortest, or None if the array is contiguous or broadcast."""
    if array.flags.c_contiguous or any(n > 1 and not step for n, step in zip(array.shape, array.strides)):
        return None
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def _memory_order(array: Array) -> tuple[int, ...] | None:
    """The order of axes in which a transposed array is contiguous, or None if it is not such an array."""
    order = _stride_order(array)
    return order if order and array.transpose(order).flags.c_contiguous else None


def _inputs(program: Program, operands: Sequence[Any]) -> list[Array]:
    assert program.boundary is not None
    reads = program.boundary.reads
    return [operands[x.holder] if type(x.holder) is int else x.get(operands)._data for x in reads]


def _result(program: Program, outputs: Sequence[Array]) -> Any:
    assert program.boundary is not None
    return program.boundary.result(outputs) if program.boundary.structure else outputs[0]


def run_as_kernel(
    name: Hashable,
    function: Callable[..., Any],
    operands: Sequence[Any],
    elementwise: bool = False,
    may_spread: bool = False,
) -> Any:
    """`function` on bare arrays. Layouts pass through, so that a chain of convolutions never transposes."""
    if elementwise:
        return _run_as_loop(name, function, operands, may_spread)
    key, orders, stored = [name, running.revision], [], []
    for x in operands:
        order = _memory_order(x) if (is_array := hasattr(x, "dtype")) else None
        key.append((x.shape, x.dtype, order, type(x) is np.ndarray or device_of(x)) if is_array else repr(x))
        orders.append(order)
        stored.append(x if order is None else x.transpose(order))
    kernel = _kernels.get(tuple(key))
    if kernel is None:

        def from_stored(*xs: Any) -> Any:
            return function(*[permute(x, axes=inverse_order(a)) if a else x for x, a in zip(xs, orders)])

        program = traced(from_stored, stored, recording=False)
        kernel = _kernels.put(tuple(key), Function(program, any_layout=True))
    return _result(kernel.program, kernel(_inputs(kernel.program, stored)))


def _spans(size: int) -> list[slice]:
    """One or two runs that cover `size` elements. Their lengths have three binary digits, and then zeros."""
    unit = 1 << max(size.bit_length() - 3, 0)
    head = size // unit * unit
    unit = max(1 << max((size - head).bit_length() - 3, 0), min(_SHORTEST, unit))
    tail = -((head - size) // unit) * unit
    return [slice(0, head), slice(size - tail, size)] if tail else [slice(0, head)]


def _run_as_loop(
    name: Hashable, function: Callable[..., Any], operands: Sequence[Any], may_spread: bool
) -> Any:
    """An elementwise function, or NotImplemented where NumPy is better.

    It sees the arrays as flat runs of a few lengths, so that ever new shapes compile nothing new, and 16-bit
    floats as float32. Operands that broadcast are copied out in full if they `may_spread`.
    """
    arrays = [x for x in operands if hasattr(x, "dtype")]
    floats = {x.dtype for x in arrays} - {bool_}
    if len(floats) != 1 or not floats <= FLOATS or not all(x.size for x in arrays):
        return NotImplemented
    (dtype,), shape = floats, max(arrays, key=lambda x: (x.size, x.ndim)).shape
    moving = [x for x in arrays if x.size > 1 and any(x.strides)]
    if not moving or any(x.shape != shape and (x.size > 1 or x.ndim > len(shape)) for x in arrays):
        if not (moving and may_spread and _is_broadcastable(arrays)):
            return NotImplemented
        shape = np.broadcast_shapes(*[x.shape for x in arrays])
    order = _stride_order(moving[0]) if moving[0].shape == shape else None
    is_cheap = isinstance(name, Op) and name.name in _CHEAP
    flat = []
    for x in operands:
        if type(x) in (int, float) and x not in _WRITTEN:
            with np.errstate(over="ignore"):
                x = np.array(x, compute_dtype(dtype))
        elif hasattr(x, "dtype") and (x.size == 1 or not any(x.strides)):
            x = np.array(x.flat[0])
        elif hasattr(x, "dtype"):
            x = (x if x.shape == shape else np.broadcast_to(x, shape)).transpose(order or range(len(shape)))
            if is_cheap and not (x.flags.c_contiguous or may_spread):
                return NotImplemented
            stored, x = x.shape, np.ascontiguousarray(x).reshape(-1)
            size = x.size
        flat.append(x)
    kinds = name, dtype, *[(x.ndim, x.dtype) if hasattr(x, "dtype") else repr(x) for x in flat]
    outputs: list[Array] = []
    for span in _spans(size):
        piece, length = [x[span] if getattr(x, "ndim", 0) else x for x in flat], span.stop - span.start
        (loop,) = _loops.get((length, kinds)) or _loops.put((length, kinds), (_loop(function, piece, dtype),))
        if loop is None:
            return NotImplemented
        program = loop.program
        outputs = outputs or [aligned_empty(stored, y.dtype) for y in program.outputs]
        loop.fill([y.reshape(-1)[span] for y in outputs], _inputs(program, piece))
    return _result(program, [y.transpose(inverse_order(order)) for y in outputs] if order else outputs)


def _is_broadcastable(arrays: Sequence[Array]) -> bool:
    try:
        np.broadcast_shapes(*[x.shape for x in arrays])
    except ValueError:
        return False
    return True


def _loop(function: Callable[..., Any], operands: Sequence[Any], dtype: Any) -> Function | None:
    """`function` on these runs and numbers, if all its ops have generated code."""
    (shape,), wide = {x.shape for x in operands if getattr(x, "ndim", 0)}, compute_dtype(dtype)

    def prepared(x: Any) -> Any:
        if not hasattr(x, "dtype"):
            return x
        return broadcast(x if x.dtype == bool_ else in_dtype(x, wide), shape=shape)

    program = traced(lambda *xs: function(*map(prepared, xs)), operands, recording=False)
    primitives = program.decompose()
    lowering = Lowering(primitives, scalar.is_generated, 0)
    fits = all(map(lowering.is_generated, primitives.ops)) and all(y.shape == shape for y in program.outputs)
    return Function(program) if fits else None
