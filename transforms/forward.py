"""Forward mode. No op has a rule for it: a maker is linear in the gradient, and this is its transpose."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.foreign import OpaqueMaker
from gradmaker.autograd.gradients import one_step
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.tensor import local, wrap
from gradmaker.autograd.tree import map_tree
from gradmaker.autograd.var import Var
from gradmaker.devices import Array, dtypes
from gradmaker.ops.casting import detach, identity
from gradmaker.ops.creation import zeros_like
from gradmaker.ops.movement import broadcast
from gradmaker.transforms.arguments import Arguments, Nest, as_result, refuse_numbers, shaped_like, split_aux
from gradmaker.transforms.lifting import Lifting
from gradmaker.transforms.linear import added_operands, transposed

_USUAL = (dtypes.float32, dtypes.float64)


def _by_linearity(op: Op, inputs: Sequence[Any], attrs: Attrs, tangents: Sequence[Any]) -> Tensor | None:
    """The transpose of a transpose is the op itself, on all the tangents or, for a product, on each."""
    left, calls = [i for i, t in enumerate(tangents) if t is not None], []
    while left:
        # All that are left, or all but the second (one factor and the bias), or the first.
        for group in (set(left), {*left[:1], *left[2:]}, {left[0]}):
            added = added_operands(op, tuple(i in group for i in range(len(inputs))), inputs)
            if added is not None:
                break
        else:
            return None
        zeros = {i: zeros_like(inputs[i]) for i in added}
        calls.append([tangents[i] if i in group else zeros.get(i, x) for i, x in enumerate(inputs)])
        left = [i for i in left if i not in group]
    total: Tensor = functools.reduce(operator.add, [op.apply(call, attrs, current_mode()) for call in calls])
    return total


def _by_symmetry(
    op: Op, inputs: Sequence[Any], out: Tensor, attrs: Attrs, tangents: Sequence[Any]
) -> Tensor | None:
    """A real elementwise maker is its own transpose. This leaves out the guards, so it needs a finite sum."""
    given = {i: t for i, t in enumerate(tangents) if t is not None}
    for x in (out, *given.values()):
        if type(x._data) is not np.ndarray or x.dtype != out.dtype or x.dtype not in _USUAL:
            return None
    saved, total = op.save(inputs, out, tuple(t is not None for t in tangents)), None
    with np.errstate(all="ignore"):
        for i, tangent in given.items():
            term = op.pullback(tangent, saved, attrs, [j == i for j in range(len(inputs))])[i]
            total = term if total is None else total if term is None else total + term
        is_usable = total is not None and type(total._data) is np.ndarray and total.dtype == out.dtype
        if total is None or not (is_usable and math.isfinite(total._data.sum())):
            return None
    return total if total.shape == out.shape else broadcast(total, shape=out.shape)


def _pushed(op: Op, inputs: Sequence[Any], out: Any, attrs: Attrs, tangents: Sequence[Any]) -> Sequence[Any]:
    """The tangent of each result of a call, or None, given that of each input."""
    several = type(out) is tuple
    if op.is_builtin and not several:  # two shortcuts, which give what transposing would
        if not op.family.pointwise:
            quick = _by_linearity(op, inputs, attrs, tangents)
        else:
            quick = _by_symmetry(op, inputs, out, attrs, tangents)
        if quick is not None:
            return [quick]
    saved = op.save(inputs, out, tuple(t is not None for t in tangents))

    def pull(grads: list[Any]) -> list[Any]:
        return one_step(op, tuple(grads) if several else grads[0], saved, attrs, tangents)

    try:
        push = transposed(pull, out if several else [out])
    except OpaqueMaker as error:
        raise OpaqueMaker(
            f"forward mode cannot transpose the grad maker of {op.name}: {error}. Use reverse mode "
            "(gm.grad, gm.vjp, gm.jacobian), or write the maker in ops that are linear in the gradient"
        ) from None
    return push(tangents)


class _Forward(Lifting):
    """Each of its variables has a `value` and a `tangent`."""

    name = "jvp"

    def __init__(self) -> None:
        super().__init__(current_mode().recording)
        self.differentiates = True

    def dual(self, value: Tensor, tangent: Tensor | None) -> Any:
        if value.dtype not in dtypes.INEXACT:
            return value._data
        var = Var.like(value, self.token)
        var.value, var.tangent = value, zeros_like(value) if tangent is None else tangent
        return var

    def value_of(self, x: Any) -> Any:
        return self.outside(x, x._data.value) if self.owns(x) else x

    def tangent_of(self, x: Any) -> Any:
        return self.outside(x, x._data.tangent) if self.owns(x) else None

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        if op.constant or not recording:  # as in reverse mode, the result is a constant
            operands = list(map(self.value_of, operands))
        return super().apply(op, operands, attrs, recording)

    def lifted(self, op: Op, owned: tuple[bool, ...], operands: Sequence[Any], attrs: Attrs) -> Any:
        inputs = list(map(self.value_of, operands))
        if op.forward is not None:
            return tuple(map(self.dual, *op.forward(inputs, list(map(self.tangent_of, operands)), **attrs)))
        out = op.apply(inputs, attrs, current_mode())
        if type(out) is not tuple and out.dtype not in dtypes.INEXACT:
            return out._data
        given = list(map(self.tangent_of, operands))
        if self.outer is None or (watcher := self.outer.watcher()) is None:
            tangents = _pushed(op, inputs, out, attrs, given)
        else:
            with watcher.in_tangent(op, inputs, out):
                tangents = _pushed(op, inputs, out, attrs, given)
        return tuple(map(self.dual, out, tangents)) if type(out) is tuple else self.dual(out, tangents[0])

    def values(self, tensor: Tensor, action: str) -> Array:
        return super().values(self.value_of(tensor), action)

    def outer_hook(self, hook: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        return hook

    def returned(self, x: Any) -> Any:
        """A tensor for the caller, which shares its identity with no other."""
        if not isinstance(x, Tensor):
            return x
        x = local(x)
        return wrap(x._data) if x._node is None else identity(x) if self.recording else detach(x)


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative along `tangents`, which are nested as `primals` are.

    It needs no more memory for a long function than for a short one. The tangent of a module is a dict,
    by the names of its trainable parameters. With `has_aux`, whatever else `function` gave comes third.

    >>> [y.item() for y in gm.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))]
    [6.0, 3.0]
    """
    if not (isinstance(primals, list | tuple) and isinstance(tangents, list | tuple)):
        raise TypeError("jvp takes a tuple of arguments and a tuple of their tangents: gm.jvp(f, (x,), (v,))")
    if len(primals) != len(tangents):
        raise ValueError(
            f"jvp got {len(primals)} argument(s) and {len(tangents)} tangent(s); None stands for zero"
        )
    arguments, level = Arguments(primals, [i for i, t in enumerate(tangents) if t is not None]), _Forward()
    tangents = [t for t in tangents if t is not None]
    duals = []
    for x, t in zip(arguments.tensors(level.returned), arguments.matching(tangents, "tangents")):
        if t is not None:
            t = level.returned(shaped_like(t, x, "tangent"))
        duals.append(x if t is None else level.argument(level.dual(x, t), x, t))
    with level.entered(recording=True):
        value, aux = split_aux(arguments.call(function, duals, {}), has_aux)
        results = Nest(value)
        if level.token in arguments.taken_out:
            refuse_numbers(function, results.leaves)
        outputs = list(map(as_result, results.leaves))
        aux = map_tree(lambda x: level.value_of(local(x)) if isinstance(x, Tensor) else x, aux)
    slopes = [level.tangent_of(y) if level.owns(y) else zeros_like(y) for y in outputs]
    if (watcher := level.watcher()) is not None:
        watcher.after_jvp(slopes)
    made = results.rebuild(map(level.value_of, outputs)), results.rebuild(slopes), aux
    for tensor, data, node in level.overwritten():  # a write to an outside tensor keeps its value
        kept = level.value_of(tensor)
        tensor._data, tensor._node = data, node
        if level.outer is not None:
            level.outer.before_write(tensor, kept)
        tensor._data, tensor._node = kept._data, kept._node
    return tuple(map_tree(level.returned, made[: 2 + has_aux]))
