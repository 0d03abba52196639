"""`cond`, and the ops behind it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Program, Tensor, composite
from gradmaker.autograd.foreign import own_tensor
from gradmaker.autograd.mode import using
from gradmaker.autograd.tree import map_tree
from gradmaker.autograd.var import Var
from gradmaker.devices import Array, dtypes
from gradmaker.ops.creation import asarray, zeros
from gradmaker.ops.logic import where
from gradmaker.transforms.arguments import Nest
from gradmaker.transforms.control import bodies
from gradmaker.transforms.control.bodies import Body, Source, as_flag, program_of, reached
from gradmaker.transforms.vectorising import Shared

Branches = tuple[Program, Program]

SMALL = 1 << 14
"""Branches that touch fewer elements than this, and cannot fail, are both computed: that fuses."""


@bodies.control(lambda *_, of: [(y.shape, y.dtype) for y in of[0].outputs])
def branch(xp: Any, flag: Array, *operands: Array, of: Branches) -> tuple[Array, ...]:
    """The outputs of the first program if the flag is set, and else of the second."""
    with using(False, raw=True):
        return tuple(of[0 if flag else 1].evaluate(operands))


@composite()
def small_branch(flag: Tensor, *operands: Tensor, of: Branches) -> tuple[Tensor, ...]:
    """`branch`, by computing both sides."""
    return tuple(where(flag, a, b) for a, b in zip(of[0].evaluate(operands), of[1].evaluate(operands)))


def _either(flag: Tensor, function: Callable[..., Any], of: Branches, *args: Any) -> Any:
    return cond(flag, *[functools.partial(function, program, *args) for program in of])


@branch.grad_maker
@small_branch.grad_maker
def branch_grad(grad: Any, *inputs: Tensor, wanted: Sequence[bool], of: Branches) -> list[Any]:
    return [None, *_either(inputs[0], bodies.pulled, of, inputs[1:], wanted[1:], grad)]


@branch.forward_rule
@small_branch.forward_rule
def branch_forward(inputs: Sequence[Tensor], tangents: Sequence[Any], *, of: Branches) -> Any:
    return _either(inputs[0], bodies.pushed, of, inputs[1:], tangents[1:])


@branch.batch_rule
@small_branch.batch_rule
def branch_batch(op: Op, mapped: Sequence[bool], flag: Tensor, *operands: Tensor, of: Branches) -> Any:
    if not mapped[0]:
        varies = [a or b for a, b in zip(*(reached(program, mapped[1:])[1] for program in of))]
        results = _either(flag, bodies.batched, of, operands, mapped[1:], varies)
        return tuple(y if one else Shared(y) for y, one in zip(results, varies))

    def side(program: Program, active: Tensor) -> Any:
        def run() -> list[Tensor]:
            # The flags come along, so that there is always something to map over.
            inputs = program_of([Var((), dtypes.bool_), *program.inputs], program.ops, program.outputs)
            return bodies.batched(inputs, [active, *operands], mapped, [True] * len(program.outputs), active)

        def skip() -> list[Tensor]:
            return [zeros((len(flag), *y.shape), y.dtype, y.device) for y in program.outputs]

        return run() if bodies.cannot_fail(program) else cond(active.any(), run, skip)

    return tuple(bodies.chosen(flag, a, b) for a, b in zip(side(of[0], flag), side(of[1], ~flag)))


def _elements(program: Program) -> int:
    steps = program.decompose().ops
    return sum(x.size for step in steps for x in (*step.inputs, *step.outputs) if type(x) is Var)


def _as_results(tree: Any) -> Any:
    return map_tree(lambda y: y if y is None else asarray(y), tree)


def _traced(flag: Tensor, functions: Sequence[Callable[[], Any]]) -> Any:
    """The choice as one op. Each side takes what either reads, and gives what either changes."""
    nests: dict[int, Nest] = {}
    types: list[dtypes.DType] = []

    def flat(side: int, _: Any) -> list[Tensor]:
        result = _as_results(functions[side]())
        nests[side] = Nest(result)
        leaves = nests[0].matching(result, "what the second function given to gm.cond returns")
        if len(leaves) != len(nests[side].leaves) or any(y is None for y in leaves):
            raise TypeError("the functions given to gm.cond must return None in the same places")
        return [y.astype(dtype) for y, dtype in zip(leaves, types)] if types else leaves

    sides = [Body(Source("cond", functions), functools.partial(flat, side), [], False) for side in range(2)]
    first, second = (side.results for side in sides)
    if [y.shape for y in first] != [y.shape for y in second]:
        raise TypeError(
            f"the functions given to gm.cond must agree in shape, and gave {list(first)} and {list(second)}"
        )
    if [y.dtype for y in first] != [y.dtype for y in second]:
        types += [dtypes.promote(a.dtype, b.dtype) for a, b in zip(first, second)]
        sides = [
            Body(Source("cond", functions), functools.partial(flat, side), [], False) for side in range(2)
        ]
    state = {one.key: one for side in sides for one in side.state}
    closure = sides[0].closure | sides[1].closure
    programs = []
    for side in sides:
        own = {one.key: one for one in side.state}
        before = [own[key].before if key in own else Var.like(one.before) for key, one in state.items()]
        after = [own[key].after if key in own else var for key, var in zip(state, before)]
        programs.append(program_of([*before, *closure], side.ops, [*side.results, *after]))
    if not programs[0].outputs:  # an op needs a result, and the sides may still raise
        extra = Var((), dtypes.bool_)
        closure[extra] = flag
        programs = [program_of([*one.inputs, extra], one.ops, [extra]) for one in programs]

    is_beside = all(
        x.device.runner == flag.device.runner for x in (*programs[0].inputs, *programs[0].outputs)
    )
    is_small = is_beside and all(bodies.cannot_fail(one) and _elements(one) < SMALL for one in programs)
    operands = [*(one.initial for one in state.values()), *closure.values()]
    out: Any = (small_branch if is_small else branch)(flag, *operands, of=tuple(programs))
    values = dict(zip(state, out[len(first) :]))
    for side in sides:
        side.write_back(side.state, [values[one.key] for one in side.state])
    return nests[0].rebuild(out)


def cond(condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` if the condition holds, and else `if_false(*operands)`, as tensors.

    Under `jit` the choice is made when the program runs, so both must give results of the same shapes.
    Nothing that happens on the side not taken, such as a NaN or a bad index, reaches a result or a gradient.

    >>> gm.cond(gm.tensor(-4.0) > 0, gm.sqrt, gm.negative, gm.tensor(-4.0)).item()
    4.0
    """

    def call(function: Callable[..., Any]) -> Any:
        return function(*map_tree(lambda x: own_tensor(x) if isinstance(x, Tensor) else x, operands))

    flag = (
        as_flag("cond", condition)
        if hasattr(condition, "shape") and not isinstance(condition, np.generic)
        else None
    )
    holds = bool(condition) if flag is None else bodies.known(flag)
    if flag is None or holds is not None:
        return _as_results(call(if_true if holds else if_false))
    return _traced(flag, [functools.partial(call, if_true), functools.partial(call, if_false)])
