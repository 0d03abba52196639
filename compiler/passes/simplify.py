"""Removes repeated, dead and trivial work. No rule changes a result by more than rounding."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.passes.rewriting import Rewriter, rewrite
from gradmaker.devices.dtypes import COMPLEXES, FLOATS, float32, float64
from gradmaker.ops.contraction import labels_of
from gradmaker.transforms.tracing import programs_in, without_dead_ops

_EXACT = {"add", "subtract", "multiply", "divide", "negative", "cast"}
"""Ops that NumPy and generated code round alike, so that either may compute a constant."""


INDEXING = ("gather", "scatter_add")
"""Ops whose indices are checked even if the result is not used."""


def _constant(new: Rewriter, value: Any) -> Any:
    """The number that every element of `value` is known to be, or None."""
    if type(value) is not Var:
        return value
    made = new.made_by(value, "full")
    return made and made.attrs["value"]


def _full(new: Rewriter, like: Var, value: Any) -> Var:
    return new.call("full", shape=like.shape, value=value, dtype=like.dtype, device=like.device)


def copies(new: Rewriter, step: Instruction) -> Var | None:
    """Gradients have been taken and values never change, so a copy is its original."""
    if step.name in ("identity", "detach", "cast", "reshape", "broadcast", "conj"):
        x, out = step.inputs[0], step.outputs[0]
        if (x.shape, x.dtype) == (out.shape, out.dtype) and not (
            step.name == "conj" and x.dtype in COMPLEXES
        ):
            original: Var = x
            return original
    return None


def constants(new: Rewriter, step: Instruction) -> Var | None:
    """Moving a constant, or doing exact arithmetic on constants, gives a constant."""
    if step.name in ("reshape", "broadcast", "permute", "get_slice", "rotate"):
        value = _constant(new, step.inputs[0])
        return None if value is None else _full(new, step.outputs[0], value)
    if step.name not in _EXACT or step.outputs[0].dtype not in (float32, float64):
        return None
    values = [_constant(new, x) for x in step.inputs]
    if None in values:
        return None
    with np.errstate(all="ignore"):
        arrays = [np.array(v, x.dtype) if type(x) is Var else x for x, v in zip(step.inputs, values)]
        return _full(new, step.outputs[0], step.op.run(arrays, step.attrs).item())


def neutral_operands(new: Rewriter, step: Instruction) -> Var | None:
    """`x * 1` and `x / 1` are `x`, and a gradient that is a constant other than 0 has no zeros to keep."""
    if step.name not in ("multiply", "divide", "keep_zeros"):
        return None
    out = step.outputs[0]
    for x, other in (step.inputs, step.inputs[::-1])[: 1 + (step.name == "multiply")]:
        value = _constant(new, other)
        if type(x) is Var and out.dtype in FLOATS and (value if step.name == "keep_zeros" else value == 1):
            return x if x.shape == out.shape else new.call("broadcast", x, shape=out.shape)
    return None


def small_powers(new: Rewriter, step: Instruction) -> Var | None:
    """Small whole powers are products, and a power of one half is a root."""
    if step.name != "pow" or type(step.inputs[0]) is not Var or type(step.inputs[1]) is Var:
        return None
    x, power = step.inputs
    if power == 0:
        return _full(new, x, 1)
    if power in (1, 2, 3, 4):
        product: Var = functools.reduce(functools.partial(new.call, "multiply"), [x] * int(power))
        return product
    if x.dtype in FLOATS and power in (0.5, -1):
        return new.call("sqrt", x) if power == 0.5 else new.call("divide", 1.0, x)
    return None


def small_sums(new: Rewriter, step: Instruction) -> Var | None:
    """`sum(a) + sum(b)` is `sum(a + b)`: a loop's gradient for a scalar then crosses vector lanes once."""
    if step.name != "add":
        return None
    first, second = (new.made_by(x, "sum") for x in step.inputs)
    if not first or not second or first.attrs != second.attrs:
        return None
    a, b = first.inputs[0], second.inputs[0]
    if a.shape != b.shape or a.size > 256:
        return None
    return new.call("sum", new.call("add", a, b), **first.attrs)


def transposed_products(new: Rewriter, step: Instruction) -> Var | None:
    """A transposed product, such as the gradient of `w` in `x @ w.T`, is made that way round at once."""
    if step.name != "permute" or step.attrs["axes"] != (1, 0):
        return None
    cast = new.made_by(step.inputs[0], "cast")
    if (product := new.made_by((cast or step).inputs[0], "contract")) is None:
        return None
    x, y, out = labels_of(product.attrs["spec"])
    turned = new.call("contract", *product.inputs, spec=f"{x},{y}->{out[::-1]}")
    return new.call("cast", turned, **cast.attrs) if cast else turned


def _without_idle_operands(program: Program) -> Program:
    """`program`, where a gather or scatter that stays only to check its indices does so on zeros."""
    needed, idle = set(program.outputs), set()
    for step in reversed(program.ops):
        is_used = not needed.isdisjoint(step.outputs)
        if step.name in INDEXING and not is_used:
            idle.add(step.outputs[0])
            needed.update(step.inputs[1:])
        elif is_used or step.op.checks or programs_in(step):
            needed.update(x for x in step.inputs if type(x) is Var)

    def on_zeros(new: Rewriter, step: Instruction) -> Instruction | None:
        if step.outputs[0] not in idle:
            return None
        return step._replace(inputs=(_full(new, step.inputs[0], 0), *step.inputs[1:]))

    return without_dead_ops(rewrite(program, [on_zeros])) if idle else program


def simplify(program: Program) -> Program:
    """`program` with each distinct op once, the rules above applied, and dead ops gone."""
    rules = (copies, constants, neutral_operands, small_powers, small_sums, transposed_products)
    return _without_idle_operands(without_dead_ops(rewrite(program, rules)))
