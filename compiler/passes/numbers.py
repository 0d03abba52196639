"""Finds the numbers written into a program, and turns those that keep changing into inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.passes.rewriting import Rewriter, fingerprint, rewrite
from gradmaker.devices import DType
from gradmaker.devices.dtypes import FLOATS
from gradmaker.transforms.tracing import programs_in

Site = tuple[Var, int]
"""Where a number is: the result of its instruction, and its position among the operands."""


def _numbers_of(step: Instruction) -> Iterator[tuple[int, Any, DType]]:
    if step.name == "full" and step.attrs["dtype"] in FLOATS:
        yield 0, step.attrs["value"], step.attrs["dtype"]
    elif step.op.family.pointwise:
        dtype = next((x.dtype for x in step.inputs if type(x) is Var and x.dtype in FLOATS), None)
        yield from ((i, x, dtype) for i, x in enumerate(step.inputs) if dtype and type(x) in (int, float))


def numbers(program: Program) -> dict[Site, tuple[Any, DType]]:
    """Each number that float arithmetic uses, in order, with the dtype that it takes."""
    return {(step.outputs[0], i): (x, dtype) for step in program.ops for i, x, dtype in _numbers_of(step)}


def _attributes(step: Instruction) -> Any:
    if programs_in(step):
        return [structure(x, ()) if type(x) is Program else x for x in step.attrs["of"]]
    return fingerprint(step.attrs)


def structure(program: Program, sites: Collection[Site]) -> bytes:
    """A digest that two programs share if they differ only in the numbers at these sites."""
    names = {var: i for i, var in enumerate(program.inputs)}
    parts: list[Any] = [program.inputs]
    for step in program.ops:
        out = step.outputs[0]
        inputs = [
            names[x] if type(x) is Var else [x] * ((out, i) not in sites) for i, x in enumerate(step.inputs)
        ]
        parts += (
            id(step.op),
            inputs,
            out if step.name == "full" and (out, 0) in sites else _attributes(step),
        )
        names.update((var, len(names)) for var in step.outputs)
    parts.append([names[var] for var in program.outputs])
    return hashlib.sha256(repr(parts).encode()).digest()


def lift(program: Program, sites: dict[Site, tuple[Any, DType]]) -> Program:
    """`program` with a new 0-d input, after the others, for the number at each site."""
    inputs = {site: Var((), dtype, site[0].device) for site, (_, dtype) in sites.items()}

    def from_input(new: Rewriter, step: Instruction) -> Var | Instruction:
        out = step.outputs[0]
        if step.name == "full" and (out, 0) in inputs:
            return new.call("broadcast", inputs[out, 0], shape=out.shape)
        return step._replace(inputs=tuple(inputs.get((out, i), x) for i, x in enumerate(step.inputs)))

    return replace(rewrite(program, [from_input]), inputs=(*program.inputs, *inputs.values()))
