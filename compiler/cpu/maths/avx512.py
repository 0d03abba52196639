"""AVX-512 instructions that portable IR cannot ask for, at any lane count."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradmaker.compiler.cpu.ir import I32, Type, Value

_CURRENT_ROUNDING = 4


def available(x: Value) -> bool:
    """Whether the target that `x` is compiled for has these instructions."""
    return {"avx512f", "avx512vl"} <= x.builder.module.target.features


def _by_register(function: Callable[..., Value], operands: Sequence[Value], narrowest: int) -> Value:
    """`function(*operands)`, split or padded to registers of between `narrowest` and 512 bits."""
    _, bits, lanes = operands[0].type
    if bits * lanes > 512:
        low, high = (
            _by_register(function, [x.shuffle(half) for x in operands], narrowest)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)
    if bits * lanes < narrowest:
        wide = narrowest // bits
        padded = [
            x.splat(wide) if lanes == 1 else x.shuffle([*range(lanes)] * (wide // lanes)) for x in operands
        ]
        return function(*padded).shuffle(range(lanes))
    return function(*operands)


def instruction(name: str, *operands: Value, immediate: int | None = None) -> Value:
    """The float instruction `scalef`, `getexp` or `getmant`, with no lane masked off."""

    def call(x: Value, *others: Value) -> Value:
        _, bits, lanes = x.type
        constant = x.builder.constant
        arguments = [x, *others] if immediate is None else [x, constant(I32, immediate)]
        arguments += [x.like(0), constant(Type("i", max(lanes, 8)), -1)]
        if bits * lanes == 512:
            arguments.append(constant(I32, _CURRENT_ROUNDING))
        intrinsic = f"llvm.x86.avx512.mask.{name}.p{'s' if bits == 32 else 'd'}.{bits * lanes}"
        return x.builder.external(intrinsic, x.type, *arguments, pure=True)

    return _by_register(call, operands, 128)


def add_pairs(x: Value, y: Value, total: Value) -> Value:
    """`total` plus two products in each lane, where a lane of `x` or `y` holds two bfloat16 numbers."""

    def call(total: Value, *factors: Value) -> Value:
        _, bits, lanes = total.type
        builder, halves = total.builder, Type("f", 16, 2 * lanes)
        pairs = [builder.pure(halves, f"bitcast {z} to {halves}") for z in factors]
        intrinsic = f"llvm.x86.avx512bf16.dpbf16ps.{bits * lanes}"
        return builder.external(intrinsic, total.type, total, *pairs, pure=True)

    return _by_register(call, [total, x, y], 128)


def look_up(numbers: Sequence[float], index: Value) -> Value:
    """One of 16 float32 numbers for each lane, chosen by the low four bits of `index`."""
    table = index.builder.vector(Type("f", 32), numbers)

    def permute(picks: Value) -> Value:
        return index.builder.external("llvm.x86.avx512.permvar.sf.512", table.type, table, picks, pure=True)

    return _by_register(permute, [index], 512)
