"""Prints a `Program` as Python."""

from __future__ import annotations

import cmath
from typing import TYPE_CHECKING, Any

import numpy as np

from gradmaker.autograd.op import Op
from gradmaker.autograd.tensor import Tensor
from gradmaker.autograd.var import Var
from gradmaker.devices import Device

if TYPE_CHECKING:
    from gradmaker.autograd.program import Program

SPELLED_OUT = 64
"""A captured tensor of up to this many elements is printed; a larger one becomes a parameter."""


def _spell(value: Any, names: dict[Var, str]) -> str:
    """An expression for `value`. Anything unknown goes through `repr`, so strings stay strings."""
    if type(value) is Var:
        return names[value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.dtype):
        return f"gm.{value.name}"
    if isinstance(value, Op):
        return f"gm.ops.{value.name}" if value.name.isidentifier() else f"getattr(gm.ops, {value.name!r})"
    if isinstance(value, Device):
        return f"gm.device({str(value)!r})"
    if isinstance(value, float | complex) and not cmath.isfinite(value):
        return f"{type(value).__name__}({str(value)!r})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spell(k, names)}: {_spell(v, names)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_spell(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)


def python_source(program: Program) -> str:
    """Source that ends by defining a function from the program's inputs to its results and new state."""
    boundary = program.boundary
    names = {var: f"x{i}" for i, var in enumerate(program.inputs)}
    head, parameters = ["import gradmaker as gm", ""], []
    for i, var in enumerate(program.inputs):
        holder: Any
        holder, field = boundary.reads[i] if boundary else (None, None)
        if field == "live":
            holder, field = holder(), "data"
        if isinstance(holder, Tensor) and field == "data" and var.size <= SPELLED_OUT:
            values, options = _spell(holder.tolist(), names), _spell(var.dtype, names)
            head.append(
                f"{names[var]} = gm.tensor({values}, {options}, {str(var.device)!r}).reshape({var.shape})"
            )
        else:
            parameters.append(var)
    body = [f"# {names[var]}: {var}" for var in parameters]
    recorded = True
    for step in program.ops:
        if recorded and not step.recorded:
            body.append("with gm.no_grad():")
        recorded = step.recorded
        for var in step.outputs:
            names[var] = f"v{len(names) - len(program.inputs)}"
        operands = [_spell(x, names) for x in step.inputs]
        operands += [f"{name}={_spell(value, names)}" for name, value in step.attrs.items()]
        targets = ", ".join(names[var] for var in step.outputs)
        types = ", ".join(map(repr, step.outputs))
        call = f"{_spell(step.op, names)}({', '.join(operands)})"
        body.append(f"{'' if recorded else '    '}{targets} = {call}  # {types}")
    result: Any = program.outputs
    if boundary is not None:
        result = boundary.result(result)
        if boundary.writes:
            result = (result, *program.outputs[-len(boundary.writes) :])
    body.append(f"return {_spell(result, names)}")
    signature = f"def program({', '.join(names[var] for var in parameters)}):"
    return "\n".join([*head, "", signature, *("    " + line for line in body)]) + "\n"
