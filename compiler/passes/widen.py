"""Makes arithmetic on 16-bit floats explicit: widen to float32, compute, and round."""

from __future__ import annotations

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.passes.rewriting import Rewriter, rewrite
from gradmaker.devices.dtypes import HALVES, float32


def _in_float32(new: Rewriter, step: Instruction) -> Var | None:
    is_half = [type(x) is Var and x.dtype in HALVES for x in step.inputs]
    if not (any(is_half) and step.op.family.computes and len(step.outputs) == 1):
        return None
    inputs = tuple(
        new.call("cast", x, in_dtype=x.dtype, out_dtype=float32) if half else x
        for x, half in zip(step.inputs, is_half)
    )
    out = step.outputs[0]
    if out.dtype not in HALVES:
        return new.keep(step._replace(inputs=inputs))[0]
    (wide,) = new.keep(step._replace(inputs=inputs, outputs=(Var(out.shape, float32, out.device),)))
    return new.call("cast", wide, in_dtype=float32, out_dtype=out.dtype)


def widen(program: Program) -> Program:
    """`program` with 16-bit floats only in casts and movements."""
    halves = any(type(x) is Var and x.dtype in HALVES for step in program.ops for x in step.inputs)
    return rewrite(program, [_in_float32]) if halves else program
