"""Makers that users write. They get tensors of their own, and may leave our ops for NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

import numpy as np

from gradmaker.autograd.maker import Patch
from gradmaker.autograd.mode import current_mode, is_transformed, using
from gradmaker.autograd.op import Attrs, Op, primitive, registry
from gradmaker.autograd.tensor import GradientLost, Tensor, local, wrap
from gradmaker.autograd.tracer import constant
from gradmaker.autograd.tree import Structure, flatten, map_tree, unflatten
from gradmaker.autograd.var import TraceError, Var


class OpaqueMaker(TypeError):
    """A maker that serves reverse mode was asked for more: to be transposed, or differentiated."""


def own_tensor(value: Any) -> Any:
    """An array or a tensor as a new tensor, so that a write to it changes nothing else."""
    if isinstance(value, Tensor):
        value = local(value)
        return registry["identity"](value) if value.requires_grad else wrap(value._data)
    if not hasattr(value, "dtype"):
        return value
    return wrap(np.asarray(value) if isinstance(value, np.generic) else value)


def foreign_pullback(op: Op, grad: Any, saved: Sequence[Any], attrs: Attrs, wanted: Sequence[Any]) -> Any:
    """`op.pullback`. A maker that needs the elements runs as one opaque op where they are not to be had."""
    mode = current_mode()
    try:
        with using(mode.recording, mode.level):
            made = op.pullback(map_tree(own_tensor, grad), map_tree(own_tensor, saved), attrs, wanted)
    except (TraceError, GradientLost):
        if not (mode.recording or is_transformed()):
            raise
    else:
        values = [one.values if type(one) is Patch else one for one in made]
        for one in values:
            if one is not None and not hasattr(one, "dtype"):
                raise TypeError(f"a gradient must be a tensor, an array or None, not {type(one).__name__}")
        if not mode.recording or all(one is None or isinstance(one, Tensor) for one in values):
            return list(map(_for_engine, made))
    leaves, structure = flatten((grad, saved))
    others = tuple(Tensor if isinstance(x, Tensor) else x for x in leaves)
    inputs = tuple(x and Var(x.shape, x.dtype) for x in wanted)
    call = _MakerCall(op, attrs, structure, others, inputs)
    results: Any = _opaque_maker()(*[x for x in leaves if isinstance(x, Tensor)], call=call)
    results = iter(results)
    return [x and next(results) for x in inputs]


def _for_engine(made: Any) -> Any:
    if type(made) is Patch:
        return Patch(made.key, _for_engine(made.values))
    if isinstance(made, Tensor):
        return made._data if current_mode().raw else made
    return made if made is None else constant(np.array(made) if isinstance(made, np.generic) else made.copy())


@dataclass(frozen=True, eq=False)
class _MakerCall:
    """Everything about one call of a maker but the elements of its tensors."""

    op: Op
    attrs: Attrs
    structure: Structure  # of the gradient and what was saved
    leaves: tuple[Any, ...]  # with `Tensor` in place of each tensor
    inputs: tuple[Var | None, ...]  # the type of each gradient that is wanted


def _run_maker(xp: Any, *arrays: Any, call: _MakerCall) -> tuple[Any, ...]:
    """The gradients that a maker gives when it is called on tensors with these elements."""
    from gradmaker.autograd.gradients import one_step

    tensors = map(wrap, arrays)
    grad, saved = unflatten(call.structure, [next(tensors) if x is Tensor else x for x in call.leaves])
    with using(False):
        made = one_step(call.op, grad, saved, call.attrs, call.inputs)
    return tuple(xp.zeros(x.shape, x.dtype) if g is None else g._data for x, g in zip(call.inputs, made) if x)


def _no_gradient(grad: Any, *, call: _MakerCall) -> NoReturn:
    raise OpaqueMaker(
        f"the grad maker of {call.op.name} reads the elements of a tensor or calls NumPy, so it serves only "
        "first-order reverse mode; write it in gradmaker's ops"
    )


@cache
def _opaque_maker() -> Op:
    """The op that runs a maker on real elements, so that it works under `jit` and `vmap` too."""
    op = primitive(rule=lambda *_, call: [(x.shape, x.dtype) for x in call.inputs if x], name="opaque_maker")(
        _run_maker
    )
    op.grad_maker(_no_gradient)
    return op
