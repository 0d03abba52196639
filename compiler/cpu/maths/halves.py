"""Between float32 and float16, by the processor's own instructions where it has them."""

from __future__ import annotations

from gradmaker.compiler import halves
from gradmaker.compiler.cpu.ir import Value


def _native_half(x: Value) -> str | None:
    """LLVM's float16 type with the lanes of `x`, unless converting it would call a run-time library."""
    target = x.builder.module.target
    if target.is_x86 and "f16c" not in target.features:
        return None
    return "half" if x.type.lanes == 1 else f"<{x.type.lanes} x half>"


def from_float16(stored: Value) -> Value:
    """The float32 that these float16 bits stand for."""
    builder, single = stored.builder, stored.type.of("f", 32)
    if half := _native_half(stored):
        cast = builder.pure(stored.type, f"bitcast {stored} to {half}")
        return builder.pure(single, f"fpext {half} {cast.name} to {single}")
    widened: Value = halves.from_float16(stored)
    return widened


def to_float16(x: Value) -> Value:
    """The bits of the float16 nearest to the float32 `x`."""
    builder, stored = x.builder, x.type.of("u", 16)
    if half := _native_half(x):
        rounded = builder.pure(stored, f"fptrunc {x} to {half}")
        return builder.pure(stored, f"bitcast {half} {rounded.name} to {stored}")
    bits: Value = halves.to_float16(x)
    return bits
