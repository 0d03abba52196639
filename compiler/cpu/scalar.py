"""The shared expressions for elementwise ops, on IR values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradmaker.compiler import scalar
from gradmaker.compiler.cpu import maths
from gradmaker.compiler.cpu.ir import Builder, Type, Value
from gradmaker.compiler.tasks import Task
from gradmaker.devices import DType
from gradmaker.devices.dtypes import FLOATS, compute_dtype

_OPS = scalar.operations(maths) | {
    "pair": (lambda low, high: (low.to("u", 32) | high.to("u", 32) << 16).view("f"), "", 2)
}


def memory_type(dtype: DType, lanes: int = 1) -> Type:
    """How a dtype is stored."""
    return Type(*scalar.stored_as(dtype), lanes)


def register_type(dtype: DType, lanes: int = 1) -> Type:
    """How a dtype is held while it is worked on."""
    return Type(*scalar.held_as(dtype), lanes)


def literal(builder: Builder, number: Any, dtype: DType, lanes: int) -> Value:
    """A constant of `dtype`."""
    return builder.constant(register_type(dtype, lanes), scalar.held_number(number, dtype))


def cast(x: Value, old: DType, new: DType) -> Value:
    """`x` in another dtype. A float that no integer can hold gives what NumPy gives on this processor."""
    if old in FLOATS and new.kind in "iu" and not x.builder.module.target.is_x86:
        x = cast(x, old, compute_dtype(old))
        type = x.type.of(new.kind, max(32, 8 * new.itemsize))
        name = f"llvm.fpto{'s' if new.kind == 'i' else 'u'}i.sat.{type.suffix}.{x.type.suffix}"
        return x.builder.external(name, type, x, pure=True).to(new.kind, 8 * new.itemsize)
    converted: Value = scalar.cast(maths, x, old, new)
    return converted


def is_generated(op: str, dtype: DType) -> bool:
    """Whether there is an expression for `op` on this dtype."""
    return op == "check_index" or (op in _OPS and dtype.kind in _OPS[op][1])


def expression(op: str) -> Callable[..., Value]:
    """The function that computes `op`."""
    return _OPS[op][0]


def cost_of(task: Task) -> int:
    """Roughly how many cycles a task takes for each vector."""
    return _OPS[task.op][2] if task.op in _OPS else 2
