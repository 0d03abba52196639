"""Reverse mode: `grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradmaker.autograd import Tensor, enable_grad
from gradmaker.autograd.gradients import gradients, watch
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.node import Node
from gradmaker.autograd.tape import ancestors, between
from gradmaker.autograd.tensor import local, wrap
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.devices import dtypes
from gradmaker.ops.casting import detach
from gradmaker.ops.creation import ones_like, zeros_like
from gradmaker.transforms.arguments import (
    Argnums,
    Arguments,
    Nest,
    as_result,
    keeps_compiled,
    refuse_numbers,
    shaped_like,
    split_aux,
)


class Taped:
    """One call of a function, on the tape."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, kwargs: Mapping[str, Any], has_aux: bool
    ) -> None:
        with enable_grad():
            self.inputs = arguments.tensors(watch)
            self.targets = [x._tracked_node("grad") for x in self.inputs]
            # Through `identity`, so that the function may write to its arguments.
            result = arguments.call(function, list(map(watch, self.inputs)), kwargs)
        value, self.aux = split_aux(result, has_aux)
        self.results = Nest(value)
        if arguments.taken_out and not all(isinstance(y, Tensor) for y in self.results.leaves):
            nodes = [mark for mark in arguments.taken_out if type(mark) is Node]
            if not between(nodes, self.targets)[0].isdisjoint(nodes):
                refuse_numbers(function, self.results.leaves)
        # Tensors of our own, which a later write to a result leaves alone.
        self.outputs = [wrap(y._data, y._node) for y in map(as_result, self.results.leaves)]

    def pull(self, cotangents: Sequence[Tensor | None], retain: bool = True) -> list[Tensor]:
        """The gradient of each input, given that of each output."""
        seeds = [(y._node, g) for y, g in zip(self.outputs, cotangents) if y._node and g is not None]
        found = gradients(seeds, self.targets, current_mode().recording, retain)
        return [zeros_like(x) if g is None else g for x, g in zip(self.inputs, found)]

    def value(self) -> Any:
        """What the function gave, for the caller."""
        return self.results.rebuild(wrap(y._data, y._node) for y in self.outputs)

    def released(self, tree: Any) -> Any:
        """`tree`, with each tensor off the tape unless it depends on something else that is recorded."""
        leaves, structure = flatten(tree)
        nodes = [local(x)._node if isinstance(x, Tensor) else None for x in leaves]
        if not any(nodes):
            return tree
        if not current_mode().recording:
            return unflatten(structure, [detach(x) if node else x for x, node in zip(leaves, nodes)])
        if any(target.inputs for target in self.targets):
            return tree
        ours = set(self.targets)
        for node in ancestors(filter(None, nodes), self.targets):
            if any(node.inputs) and ours.issuperset(filter(None, node.inputs)):
                ours.add(node)
        # With no detach op, which would stop a program from being differentiated.
        return unflatten(structure, [wrap(local(x)._data) if n in ours else x for x, n in zip(leaves, nodes)])


def _seed(call: Taped) -> Tensor:
    if len(call.outputs) != 1 or isinstance(call.value(), (list, tuple, dict)):
        cure = "add the missing `return`" if call.value() is None else "see has_aux"
        raise TypeError(f"grad needs one number, and the function gave {type(call.value()).__name__}; {cure}")
    (value,) = call.outputs
    if value.size != 1 or value.dtype not in dtypes.FLOATS:
        if value.size != 1:
            cure = "sum it, or use gm.jacobian"
        elif value.dtype in dtypes.COMPLEXES:
            cure = "return its .real or abs, or use gm.jacobian"
        else:
            cure = "integers and bools have no slope, so write a constant as 0.0, and avoid argmax and =="
        raise TypeError(
            f"grad needs one real float, and the function gave {value.dtype} of shape {value.shape}; {cure}"
        )
    return ones_like(value)


def _differentiate(
    function: Callable[..., Any], arguments: Arguments, kwargs: Mapping[str, Any], has_aux: bool
) -> tuple[Taped, Any]:
    call = Taped(function, arguments, kwargs, has_aux)
    # What comes with the value may share its graph, and be differentiated later.
    return call, arguments.rebuild(call.pull([_seed(call)], retain=has_aux))


@keeps_compiled
def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the value of `function`, which is one real number, and its gradient.

    The gradient is with respect to the arguments at `argnums`, and is nested as they are.
    With `has_aux`, `function` gives `(value, anything)`, and the result is `((value, anything), gradient)`.

    >>> [y.item() for y in gm.value_and_grad(lambda x: x * x)(3.0)]
    [9.0, 6.0]
    """

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call, grads = _differentiate(function, Arguments(args, argnums), kwargs, has_aux)
        return call.released(((call.value(), call.aux) if has_aux else call.value(), grads))

    return differentiated


@keeps_compiled
def grad(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of `function`, or `(gradient, anything)` with `has_aux`.

    It takes tensors, arrays and Python numbers; a number that is differentiated becomes float64.
    The gradient for a module is a dict, by the names of its trainable parameters.

    >>> gm.grad(gm.grad(lambda x: x**3))(2.0).item()
    12.0
    >>> gm.grad(lambda model: model(gm.ones(2)).sum())(gm.nn.Linear(2, 1))["weight"].tolist()
    [[1.0, 1.0]]
    """

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call, grads = _differentiate(function, Arguments(args, argnums), kwargs, has_aux)
        return call.released((grads, call.aux) if has_aux else grads)

    return gradient


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from a gradient of that to a tuple with one for each primal.

    The second can be called many times. With `has_aux`, whatever else `function` gave comes third.

    >>> y, pull = gm.vjp(lambda x: x * x, gm.tensor([1.0, 2.0]))
    >>> pull(gm.tensor([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    arguments = Arguments(primals, range(len(primals)))
    call = Taped(function, arguments, {}, has_aux)

    def pull(cotangent: Any) -> Any:
        given = zip(call.results.matching(cotangent, "the cotangent"), call.outputs)
        cotangents = [None if g is None else shaped_like(g, y, "cotangent") for g, y in given]
        return call.released(arguments.rebuild(call.pull(cotangents)))

    value, aux = call.released((call.value(), call.aux))
    return (value, pull, aux) if has_aux else (value, pull)
