"""Transposes a linear function, such as a grad maker, by calling it on symbols that have no elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from gradmaker.autograd import Composite, Op, Tensor, primitive
from gradmaker.autograd.foreign import OpaqueMaker
from gradmaker.autograd.gradients import from_tensors
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.running import made_up
from gradmaker.autograd.tensor import local, wrap
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.autograd.var import Var
from gradmaker.autograd.watcher import Block
from gradmaker.devices import Array, dtypes, is_array
from gradmaker.ops.creation import zeros_like
from gradmaker.ops.families import elementwise
from gradmaker.ops.logic import keep_zeros
from gradmaker.transforms.tracing import programs_in
from gradmaker.transforms.vectorising import mapped_kernel

_LINEAR = {"add", "subtract", "negative", "multiply", "divide", "where", "conj", "imag", "zeroed"}
"""Our elementwise ops that can be linear. Others, such as `floor`, only have a constant slope."""


@primitive(elementwise)
def masking_multiply(xp: Any, x: Array, factor: Array) -> Array:
    """A product in which a zero factor drops an entry. Forward mode then agrees with reverse on masks."""
    return xp.multiply(x, factor)


@masking_multiply.grad_maker_with(x="factor", factor="")
def masking_multiply_grad(grad: Tensor, factor: Tensor) -> Any:
    return keep_zeros(grad * factor, factor), None


def added_operands(op: Op, chosen: tuple[bool, ...], operands: Sequence[Any]) -> list[int] | None:
    """Which other operands must be zero for `op` to be linear in the chosen ones. None if it never is.

    The maker tells: slopes that read neither the chosen operands nor the result are constants.
    """
    if op.maker is None or op.constant or (op.is_builtin and op.family.pointwise and op.name not in _LINEAR):
        return None
    read = set(op.maker.save(range(len(operands)), Tensor, chosen))  # positions, and `Tensor` for the result
    if Tensor in read or any(chosen[i] for i in read if type(i) is int):
        return None
    unread = [(i, x) for i, x in enumerate(operands) if not chosen[i] and i not in read and x is not None]
    return [i for i, x in unread if not isinstance(x, Tensor) or x.dtype in dtypes.INEXACT]


def _passes_trial(op: Op, chosen: Sequence[bool], operands: Sequence[Any], attrs: Attrs) -> bool:
    """Whether a user's kernel adds up on made-up values. Its maker cannot tell: it may be a surrogate."""
    draws = [made_up(operands, seed) for seed in range(2)]
    first, second = (
        [x * scale if c else y for x, y, c in zip(d, draws[0], chosen)] for d, scale in zip(draws, (97, -41))
    )
    both = [a + b if c else a for a, b, c in zip(first, second, chosen)]
    with using(False), np.errstate(all="ignore"):
        results = [flatten(op.run(arrays, attrs))[0] for arrays in (first, second, both)]
    for a, b, total in zip(*results):
        slack = float(dtypes.float_info(total.dtype).eps) ** 0.5 * (abs(a) + abs(b)).max(initial=0)
        if not (abs(a + b - total) <= slack).all():
            return False
    return True


class _Symbolic(Level):
    """Its variables are linear in the symbols. The `value` of each is its node on a private tape."""

    def __init__(self) -> None:
        super().__init__(current_mode().level)
        self.overwrites = False
        self._zeros: dict[int, Any] = {}

    def symbol(self, like: Tensor | Var) -> Tensor:
        var = Var.like(like, self.token)
        var.value = Node(None, None, (), (), like.shape, like.dtype)
        return wrap(var)

    def is_zero(self, x: Any) -> bool:
        """Whether a number or a tensor is known to be all zeros."""
        if not isinstance(x, Tensor):
            return bool(x == 0)
        return id(x._data) in self._zeros or (is_array(x._data) and not x._data.any())

    def values(self, tensor: Tensor, action: str) -> Array:
        if self.owns(tensor):
            raise OpaqueMaker(f"it needs the gradient's elements, for {action}")
        return super().values(tensor, action)

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        return not any(map(self.owns, operands)) and op.is_builtin and super().keeps_whole(op, operands)

    def _is_linear(self, op: Op, chosen: tuple[bool, ...], operands: Sequence[Any]) -> bool:
        added = added_operands(op, chosen, operands)
        return added is not None and all(self.is_zero(operands[i]) for i in added)

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        owned = tuple(map(self.owns, operands))
        if not any(owned):
            out = super().apply(op, operands, attrs, recording)
            zeros = tuple(isinstance(x, Tensor) and id(x._data) in self._zeros for x in operands)
            is_zero = attrs["value"] == 0 if op.name == "full" else any(zeros) and op.is_builtin
            if is_zero and type(out) is not tuple and (not operands or self._is_linear(op, zeros, operands)):
                self._zeros[id(out._data)] = out._data
            return out
        if op is keep_zeros:  # the engine guards the transposed products in turn
            return operands[0]
        if isinstance(op, Composite) and op.name not in _LINEAR:
            return op.expand(operands, attrs)
        return op.call(
            lambda arrays, _: self._linear(op, owned, operands, arrays, attrs), operands, attrs, recording
        )

    def _has_linear_body(self, step: Instruction, owned: tuple[bool, ...]) -> bool:
        """Try the programs of a loop or a branch on symbols. What is carried starts as one, or as zero."""
        carries, operands = getattr(step.attrs["of"], "carries", 0), step.inputs
        if not all(is_owned or self.is_zero(x) for x, is_owned in zip(operands[:carries], owned)):
            return False
        for body in programs_in(step):
            trial = []
            for i, var in enumerate(body.inputs, len(operands) - len(body.inputs)):
                if owned[i] or i < carries:
                    trial.append(self.symbol(var))
                else:  # a scanned operand stands for one of its rows
                    trial.append(
                        operands[i] if var.shape == operands[i].shape else operands[i].sum(0, var.dtype)
                    )
            if not all(self.owns(y) or self.is_zero(y) for y in body.evaluate(trial)):
                return False
        return True

    def _linear(
        self, op: Op, owned: tuple[bool, ...], operands: Sequence[Any], arrays: Sequence[Any], attrs: Attrs
    ) -> Any:
        inner, inner_attrs = op, attrs
        while inner is mapped_kernel:
            inner, inner_attrs = inner_attrs["op"], inner_attrs["attrs"]
        if inner.name == "opaque_maker":
            raise OpaqueMaker("it calls NumPy")
        out = op.variables(arrays, attrs, self.token)
        results = out if type(out) is tuple else (out,)
        if op.name == "detach":  # as the engine does to a gradient that a maker takes by `autograd.grad`
            out.value = arrays[0].value
            return out
        if op.forward is not None:
            is_linear = self._has_linear_body(Instruction(op, tuple(operands), attrs, results), owned)
            attrs = {"of": attrs["of"]._replace(has_history=False)} if op.name == "loop" else attrs
        else:
            is_linear = self._is_linear(inner, owned, operands) and (
                op.is_builtin or _passes_trial(op, owned, operands, attrs)
            )
        if not (is_linear and all(y.dtype in dtypes.INEXACT for y in results)):
            raise OpaqueMaker(f"its call of {inner.name} is not linear in the gradient")
        nodes = tuple(x.value if is_owned else None for x, is_owned in zip(arrays, owned))
        kept = [wrap(x._data, x._node) if isinstance(x, Tensor) else x for x in operands]
        if op.name == "multiply" and all(isinstance(x, Tensor) for x in kept):
            order = 1 if owned[0] else -1
            op, kept, nodes = masking_multiply, kept[::order], nodes[::order]
        recorded = op.record(kept, attrs, nodes, out)
        for var, tensor in zip(results, recorded if type(out) is tuple else (recorded,)):
            var.value = tensor._node
        call = results[0].value.call
        if (watcher := self.watcher()) is not None:
            watcher.after_record(call, (), ())
        if not op.is_builtin:  # its maker may ask for everything, but a linear op has the same slopes at zero
            with using(False, self.outer):
                call.saved = map_tree(
                    lambda x: zeros_like(x) if type(x) is Var or self.owns(x) else x, call.saved
                )
        return out


def _announced() -> Block:
    level = current_mode().level
    return watcher.in_transpose() if level and (watcher := level.watcher()) else nullcontext()


def transposed(
    pull: Callable[[list[Any]], Sequence[Tensor | None]], outputs: Sequence[Tensor]
) -> Callable[[Sequence[Any]], list[Tensor | None]]:
    """From the tangents of some inputs to those of `outputs`, given `pull`, which takes gradients back.

    If `pull` is not linear, this raises an `OpaqueMaker` that says why.
    """
    level = _Symbolic()
    symbols = [level.symbol(y) if y.dtype in dtypes.INEXACT else None for y in outputs]
    ends = [None if symbol is None else symbol._data.value for symbol in symbols]
    with using(current_mode().recording, level), _announced():
        made = [None if g is None else local(g) for g in pull(symbols)]
    if not all(g is None or level.owns(g) or level.is_zero(g) for g in made):
        raise OpaqueMaker("what it gives does not depend on the gradient")
    starts = [g._data.value if g is not None and level.owns(g) else None for g in made]

    def push(tangents: Sequence[Any]) -> list[Tensor | None]:
        with _announced():
            return from_tensors(
                [(node, t) for node, t in zip(starts, tangents) if node and t is not None], ends
            )

    return push
