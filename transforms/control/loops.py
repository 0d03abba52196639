"""`scan` and `while_loop`, and the one op behind them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradmaker.autograd import Op, Program, Tensor
from gradmaker.autograd.foreign import OpaqueMaker, own_tensor
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.tracer import is_tracing
from gradmaker.autograd.var import Var
from gradmaker.devices import Array, backend, device_of, dtypes
from gradmaker.ops.batching import all_mapped
from gradmaker.ops.creation import asarray, zeros_like
from gradmaker.ops.movement import stack, swapaxes
from gradmaker.transforms.arguments import Nest
from gradmaker.transforms.control import bodies
from gradmaker.transforms.control.bodies import Body, Source, as_flag, example, program_of, reached
from gradmaker.transforms.vectorising import Shared

Step = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""From what is carried, and a row of each scanned tensor, to what is carried next, and what is stacked."""


class Loop(NamedTuple):
    """The body takes what is carried, then rows, then constants. It gives what is carried, then rows."""

    body: Program
    carries: int
    scanned: int
    length: int | None  # None: for as long as the first carried value is true
    reverse: bool
    has_history: bool  # whether the last rows that it gives are what was carried into each step

    def split(self, values: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """One item for each operand, as those of the three kinds."""
        rows = self.carries + self.scanned
        return list(values[: self.carries]), list(values[self.carries : rows]), list(values[rows:])


def _loop_rule(*_: Any, of: Loop) -> Any:
    outputs = of.body.outputs
    return [((of.length, *y.shape) if i >= of.carries else y.shape, y.dtype) for i, y in enumerate(outputs)]


@bodies.control(_loop_rule)
def loop(xp: Any, *operands: Array, of: Loop) -> tuple[Array, ...]:
    """What is carried out of the last step, then the rows that the steps gave, stacked."""
    carry, xs, constants = of.split(operands)
    stacked = [
        backend(y.device).xp.empty((of.length, *y.shape), y.dtype) for y in of.body.outputs[of.carries :]
    ]
    with using(False, raw=True):
        while of.length is None and carry[0]:
            carry = of.body.evaluate([*carry, *constants])
        for t in range(of.length or 0)[:: -1 if of.reverse else 1]:
            outputs = of.body.evaluate([*carry, *(x[t, ...] for x in xs), *constants])
            carry = outputs[: of.carries]
            for rows, row in zip(stacked, outputs[of.carries :]):
                rows[t] = row
    return (*carry, *stacked)


@loop.grad_maker
def loop_grad(grad: Any, out: Any, *inputs: Tensor, wanted: Sequence[bool], of: Loop) -> list[Any]:
    if of.length is None:
        raise OpaqueMaker("a traced gm.while_loop has no reverse mode; use gm.scan with gm.cond, or gm.jvp")
    carry, xs, constants = of.split(inputs)
    flags = [f and x.dtype in dtypes.INEXACT for f, x in zip(reached(of.body, wanted, of.carries)[0], inputs)]
    of_carry, _, of_constants = of.split(flags)

    def step(state: Any, rows: Any) -> Any:
        (carry_grads, totals), (carry, xs, row_grads) = state, rows
        made = of.split(bodies.pulled(of.body, [*carry, *xs, *constants], flags, [*carry_grads, *row_grads]))
        return (made[0], [None if g is None else total + g for total, g in zip(totals, made[2])]), made[1]

    if of.has_history:
        history = out[len(out) - of.carries :]
    else:
        history = scan(
            lambda c, x: (of.body.evaluate([*c, *x, *constants])[: of.carries], c),
            carry,
            xs,
            of.length,
            of.reverse,
        )[1]
    last = [(zeros_like(x) if g is None else g) if f else None for x, g, f in zip(carry, grad, of_carry)]
    totals = [
        zeros_like(x, dtypes.compute_dtype(x.dtype)) if f else None for x, f in zip(constants, of_constants)
    ]
    (first, totals), rows = scan(
        step, (last, totals), (history, xs, grad[of.carries :]), of.length, not of.reverse
    )
    return [*first, *rows, *totals]


@loop.forward_rule
def loop_forward(inputs: Sequence[Tensor], tangents: Sequence[Any], *, of: Loop) -> Any:
    flags = reached(of.body, [t is not None for t in tangents], of.carries)[0]
    tangents = [
        zeros_like(x) if t is None and f and x.dtype in dtypes.INEXACT else t
        for x, t, f in zip(inputs, tangents, flags)
    ]
    carry, xs, constants = zip(of.split(inputs), of.split(tangents))

    def step(carry: Any, rows: Any) -> Any:
        values, slopes = bodies.pushed(of.body, *[[*a, *b, *c] for a, b, c in zip(carry, rows, constants)])
        kept = [None if old is None else new for old, new in zip(carry[1], slopes)]
        return (values[: of.carries], kept), (values[of.carries :], slopes[of.carries :])

    if of.length is None:
        return while_loop(lambda carry: carry[0][0], lambda carry: step(carry, xs)[0], carry)
    return [a + b for a, b in zip(*scan(step, carry, xs, of.length, of.reverse))]


@loop.batch_rule
def loop_batch(op: Op, mapped: Sequence[bool], *operands: Tensor, of: Loop) -> Any:
    inputs, outputs = reached(of.body, mapped, of.carries)
    ends_vary = of.length is None and inputs[0]
    if ends_vary:
        inputs[: of.carries] = outputs = [True] * of.carries
    spread = [y if flag else x for x, y, flag in zip(operands, all_mapped(mapped, operands), inputs)]
    carry, xs, constants = of.split(spread)

    def step(carry: list[Tensor], rows: list[Tensor]) -> Any:
        made = bodies.batched(
            of.body, [*carry, *rows, *constants], inputs, outputs, carry[0] if ends_vary else None
        )
        if ends_vary:  # an example that has finished stays as it is
            made = [bodies.chosen(carry[0], new, old) for new, old in zip(made, carry)]
        return made[: of.carries], made[of.carries :]

    def flipped(tensors: Sequence[Tensor], flags: Sequence[bool]) -> list[Tensor]:
        return [swapaxes(x, 0, 1) if flag else x for x, flag in zip(tensors, flags)]

    if of.length is None:
        results = while_loop(lambda carry: carry[0].any(), lambda carry: step(carry, [])[0], carry)
    else:
        last, rows = scan(step, carry, flipped(xs, of.split(inputs)[1]), of.length, of.reverse)
        results = [*last, *flipped(rows, outputs[of.carries :])]
    return tuple(y if varies else Shared(y) for y, varies in zip(results, outputs))


def _traced(
    source: Source, step: Step, carry: list[Tensor], xs: list[Tensor], length: int | None, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The loop as one op."""
    count = len(carry)
    while True:
        like = [*map(example, carry), *(example(x, 1) for x in xs)]
        body = Body(
            source, lambda values: operator.add(*step(values[:count], values[count:])), like, bool(length)
        )
        if all(x.dtype == y.dtype for x, y in zip(carry, body.results)):
            break
        carry = [x.astype(y.dtype) for x, y in zip(carry, body.results)]  # which can only widen
    before = [*body.arguments[:count], *(state.before for state in body.state)]
    after = [*body.results[:count], *(state.after for state in body.state)]
    history = before if length is not None and current_mode().recording else []
    program = program_of(
        [*before, *body.arguments[count:], *body.closure], body.ops, [*after, *body.results[count:], *history]
    )
    operands = [*carry, *(state.initial for state in body.state), *xs, *body.closure.values()]
    out: Any = loop(*operands, of=Loop(program, len(before), len(xs), length, reverse, bool(history)))
    body.write_back(body.state, out[count : len(before)])
    return list(out[:count]), list(out[len(before) : len(out) - len(history)])


def _carried(
    name: str, init: Any, beside: Sequence[Tensor] = ()
) -> tuple[Nest, list[Tensor], Callable[[Any, Any], list[Tensor]]]:
    """The nesting of what is carried, its first value, and a check of the next against the last."""
    nest = Nest(init)
    known = [x.dtype for x in (*nest.leaves, *beside) if hasattr(x, "dtype") and x.dtype in dtypes.INEXACT]
    real = dtypes.real_dtype(dtypes.common_dtype(known, [0.0]))
    device = next((device_of(x).runner for x in (*nest.leaves, *beside) if isinstance(x, Tensor)), None)
    first = [
        asarray(x, real if x.__class__ is float else None, None if isinstance(x, Tensor) else device)
        for x in nest.leaves
    ]

    def following(tree: Any, carry: Sequence[Tensor]) -> list[Tensor]:
        made = []
        for new, old in zip(nest.matching(tree, f"what gm.{name} carries on"), carry):
            is_number = new.__class__ in dtypes.SCALAR_TYPES  # true also of one that `jit` follows
            new = (
                asarray(new, dtypes.common_dtype([old.dtype], [new.__class__()]), old.device)
                if is_number
                else asarray(new)
            )
            if new.shape != old.shape or dtypes.promote(old.dtype, new.dtype) != new.dtype:
                raise TypeError(
                    f"gm.{name} carries a {Var.like(old)}, and a step gave a {Var.like(new)} in its place; "
                    "start with a value of the type that the steps give"
                )
            made.append(own_tensor(new))
        return made

    return nest, list(map(own_tensor, first)), following


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = function(carry, x)` over the rows of `xs`; give the last `carry`, and the `y` stacked.

    Under `jit` the function is traced once, whatever the length. All three may be nested, or None, and what
    is carried keeps its shapes. Without `xs`, give a `length`. With `reverse`, the last row comes first.

    >>> total, sums = gm.scan(lambda total, x: (total + x, total + x), 0, gm.tensor([1, 2, 3]))
    >>> total.item(), sums.tolist()
    (6, [1, 3, 6])
    """
    scanned = Nest(xs)
    tensors = [own_tensor(asarray(x)) for x in scanned.leaves]
    lengths = {x.shape[0] if x.ndim else -1 for x in tensors} | (
        {operator.index(length)} if length is not None else set()
    )
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(
            f"scan needs one length, from the first axis of each of xs or from length=; got shapes "
            f"{[x.shape for x in tensors][:8]} and length={length}. Give a list of numbers as a tensor"
        )
    (length,), (nest, carry, following), given = lengths, _carried("scan", init, tensors), [Nest(None)]

    def step(carry: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = function(nest.rebuild(carry), scanned.rebuild(rows))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("the function given to gm.scan must return a pair (carry, y); y may be None")
        given[0] = Nest(result[1])
        return following(result[0], carry), [own_tensor(asarray(y)) for y in given[0].leaves]

    if is_tracing() or length == 0:
        carry, stacked = _traced(Source("scan", function), step, carry, tensors, length, reverse)
        return nest.rebuild(carry), given[0].rebuild(stacked)
    rows, order = [], -1 if reverse else 1
    for t in range(length)[::order]:
        carry, ys = step(carry, [own_tensor(x[t]) for x in tensors])
        rows.append(ys)
    if len(set(map(len, rows))) > 1:
        raise TypeError("the function given to gm.scan must give y nested alike at every step")
    return nest.rebuild(carry), given[0].rebuild(map(stack, zip(*rows[::order])))


def while_loop(condition: Callable[[Any], Any], function: Callable[[Any], Any], init: Any) -> Any:
    """Loop `carry = function(carry)` while `condition(carry)` holds, from `init`; give the last `carry`.

    What is carried may be nested, and keeps its shapes. Traced, the loop has forward mode but no reverse.

    >>> gm.while_loop(lambda x: x < 100, lambda x: 2 * x, 1).item()
    128
    """
    nest, carry, following = _carried("while_loop", init)

    def step(carry: list[Tensor], _: Any = None) -> tuple[list[Tensor], list[Tensor]]:
        carry = following(function(nest.rebuild(carry[1:])), carry[1:])
        return [as_flag("while_loop", condition(nest.rebuild(carry))), *carry], []

    carry.insert(0, as_flag("while_loop", condition(nest.rebuild(carry))))
    while goes_on := bodies.known(carry[0]):
        carry, _ = step(carry)
    if goes_on is None:
        carry, _ = _traced(Source("while_loop", (condition, function)), step, carry, [], None, False)
    return nest.rebuild(carry[1:])
