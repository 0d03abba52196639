"""Turns the steps of a script into a Python function that calls one NumPy kernel on each line."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.devices.dtypes import INEXACT
from gradmaker.devices.finite import is_surely_finite

Script = Callable[..., tuple[Any, ...]]

_MOVING = {"reshape", "permute", "broadcast", "get_slice", "concat", "windows", "gather", "where", "cast"}
_ADDING = {"add", "subtract", "negative", "sum", "assemble", "overlap_add", "scatter_add"}
_KEEP_NAN = frozenset({*_MOVING, *_ADDING, "multiply", "divide", "contract", "keep_zeros"})
"""Where these do not leave an element out altogether, a NaN in it makes a NaN of their result."""


def as_function(inputs: Sequence[Any], steps: Sequence[Instruction], outputs: Sequence[Any]) -> Script:
    """A function from the arrays of `inputs` to those of `outputs`.

    `keep_zeros` changes only NaN, which is rare. So the function first does without those whose NaN would
    show in an output, and starts again with them if an output is not finite.
    """
    guards = _needless_guards(steps)
    unguarded = set(guards)
    for step in steps:
        if not unguarded.isdisjoint(map(id, step.inputs)):
            unguarded.add(id(step.outputs[0]))
    watched = [i for i, x in enumerate(outputs) if id(x) in unguarded]
    if len(guards) <= len(watched):
        return _function(inputs, steps, outputs)
    hopeful = _function(inputs, steps, outputs, guards)
    careful = cache(partial(_function, inputs, steps, outputs))

    def run(*arrays: Any) -> tuple[Any, ...]:
        made = hopeful(*arrays)
        for i in watched:
            if not is_surely_finite(made[i]):
                return careful()(*arrays)
        return made

    return run


def _needless_guards(steps: Sequence[Instruction]) -> set[int]:
    """The identities of the results of `keep_zeros` that reach no step that could hide a NaN."""
    hidden: set[int] = set()
    for step in reversed(steps):
        (out,) = step.outputs
        if id(out) in hidden or step.name not in _KEEP_NAN or out.dtype not in INEXACT:
            hidden.update(map(id, step.inputs))
    return {id(step.outputs[0]) for step in steps if step.name == "keep_zeros"} - hidden


def _function(
    inputs: Sequence[Any], steps: Sequence[Instruction], outputs: Sequence[Any], skipped: Collection[int] = ()
) -> Script:
    """Its source has only names, for which it gets the values as globals, so it serves for other shapes."""
    names = {id(x): f"x{i}" for i, x in enumerate(inputs)}
    scope: dict[str, Any] = {"np": np}

    def name(x: Any) -> str:
        if type(x) is Var:
            return names[id(x)]
        scope[fresh := f"c{len(scope)}"] = x
        return fresh

    lines = [f"def script({', '.join(f'x{i}' for i in range(len(inputs)))}):"]
    for i, step in enumerate(steps):
        if id(out := step.outputs[0]) in skipped:
            names[id(out)] = name(step.inputs[0])
            continue
        attrs = [f"{key}={name(step.attrs[key])}" for key in step.op.attrs if key in step.attrs]
        lines.append(
            f" y{i} = {name(step.op.kernel)}({', '.join(['np', *map(name, _operands(step)), *attrs])})"
        )
        names[id(out)] = f"y{i}"
    lines.append(f" return {', '.join(map(name, outputs))},")
    return FunctionType(_code("\n".join(lines)), scope)


def _operands(step: Instruction) -> Sequence[Any]:
    """NumPy takes as long to convert a number as to add small arrays, so that is done here, once."""
    is_small = step.op.family.pointwise and step.outputs[0].size < 512
    has_numbers = not {int, float}.isdisjoint(map(type, step.inputs))
    if not (has_numbers and is_small) or step.name == "pow":  # which has short cuts for numbers
        return step.inputs
    dtype = [x.dtype for x in step.inputs if hasattr(x, "dtype")][-1]
    with np.errstate(over="ignore"):
        return [np.array(x, dtype) if type(x) in (int, float) else x for x in step.inputs]


@lru_cache(1024)
def _code(source: str) -> CodeType:
    code: CodeType = compile(source, "<script>", "exec").co_consts[0]
    return code
