"""Gives products back the 16-bit operands that `widen` cast, for hardware that sums those in float32."""

from __future__ import annotations

from collections.abc import Callable, Collection

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.passes.rewriting import Rewriter, rewrite
from gradmaker.devices import DType
from gradmaker.devices.dtypes import float32
from gradmaker.transforms.tracing import without_dead_ops

_MOVEMENTS = ("reshape", "permute", "broadcast", "get_slice", "windows", "assemble", "concat")


def narrow(
    program: Program, dtypes: Collection[DType], gains: Callable[[Instruction], bool] = lambda _: True
) -> Program:
    """`program`, where a `contract` that gives float32 may take two operands of one of `dtypes`.

    Only a product or a movement that `gains` by it is given them.
    """
    if not any(step.name == "cast" and step.inputs[0].dtype in dtypes for step in program.ops):
        return program
    before_cast: dict[Var, Var] = {}

    def on_narrow_operands(new: Rewriter, step: Instruction) -> Instruction | None:
        out = step.outputs[0]
        if step.name == "cast" and step.inputs[0].dtype in dtypes and out.dtype == float32 and out.size:
            before_cast[out] = step.inputs[0]
        if step.name not in ("contract", *_MOVEMENTS) or not out.size or not gains(step):
            return None
        inputs = tuple(before_cast[x] for x in step.inputs if x in before_cast)
        if len(inputs) < len(step.inputs) or len({x.dtype for x in inputs}) > 1:
            return None
        if step.name == "contract":
            return step._replace(inputs=inputs)
        before_cast[out] = new.call(step.name, *inputs, **step.attrs)
        return None

    return without_dead_ops(rewrite(program, [on_narrow_operands]))
