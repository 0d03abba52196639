"""The ways to ask the tape for gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.node import Finisher, Node, finishers
from gradmaker.autograd.op import Attrs, Op, registry
from gradmaker.autograd.tape import Backward, between, conjugate
from gradmaker.autograd.tensor import Tensor, local, wrap
from gradmaker.devices import to_array
from gradmaker.devices.dtypes import COMPLEXES, FLOATS


def _seed(output: Tensor, grad: Any) -> Tensor:
    """The gradient that `output` starts with."""
    data, mode = output._data, current_mode()
    if type(data) is np.ndarray and mode.direct:  # the usual cases, which need no op
        if grad is None and data.size == 1 and data.dtype in FLOATS:
            return wrap(np.array(1, data.dtype, ndmin=data.ndim))
        if (
            isinstance(grad, Tensor)
            and type(given := grad._data) is np.ndarray
            and given.dtype is data.dtype
            and given.shape == data.shape
        ):
            return grad
    if grad is None:
        if output.size != 1 or output.dtype in COMPLEXES:
            raise RuntimeError(
                f"a gradient needs one real number to start from, and this is {output.dtype} of shape "
                f"{output.shape}. Reduce it first (sum, mean), or pass the gradient of each element"
            )
        return registry["full"](shape=output.shape, value=1, dtype=output.dtype, device=output.device.runner)
    seed = grad if isinstance(grad, Tensor) else wrap(to_array(grad, output.dtype, output.device))
    if seed.shape != output.shape or seed.device.runner != output.device.runner:
        raise ValueError(
            f"the gradient has shape {seed.shape} on {seed.device}, "
            f"and the tensor shape {output.shape} on {output.device}"
        )
    return local(seed).astype(output.dtype)


def backward(output: Tensor, grad: Any, retain_graph: bool | None, create_graph: bool) -> None:
    """`Tensor.backward`."""
    level = current_mode().level
    if level is not None:
        level.before_backward()
    seeds = [(output._tracked_node("backward"), _seed(output, grad))]
    retain = create_graph if retain_graph is None else retain_graph
    found = Backward(None, retain, create_graph).run(seeds, None)
    grads = {}
    with using(create_graph, level):
        for node, made in found.items():
            owner = None if node.owner is None else node.owner()
            if owner is not None and owner._node is node:
                earlier = owner.grad
                grads[owner] = made if earlier is None else earlier + made
        if finishers:
            reached = {hook for node in found for hook in node.hooks if isinstance(hook, Finisher)}
            for finisher in sorted(reached, key=lambda hook: hook.order):
                finisher.finish(grads)
    for owner, total in grads.items():  # only now, so that a pass that fails changes no `.grad`
        owner._grad = total


def _tensors(value: Tensor | Sequence[Tensor], role: str) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    tensors = list(value)
    if not tensors or not all(map(isinstance, tensors, repeat(Tensor))):
        raise TypeError(f"{role} must be a tensor or a sequence of tensors")
    return tensors


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to each of `inputs`, as a tuple. `.grad` is left alone.

    An input that the outputs do not depend on is an error, or gets None with `allow_unused`.

    >>> x = gm.tensor([1.0, 2.0], requires_grad=True)
    >>> gm.autograd.grad((x * x).sum(), x)[0].tolist()
    [2.0, 4.0]
    """
    results = _tensors(outputs, "outputs")
    if grad_outputs is None:
        grad_outputs = [None] * len(results)
    elif not isinstance(grad_outputs, (list, tuple)):
        grad_outputs = [grad_outputs]
    if len(grad_outputs) != len(results):
        raise ValueError(f"got {len(grad_outputs)} grad_outputs for {len(results)} outputs")
    roots, seeds, targets = [], [], []
    for y, given in zip(results, grad_outputs):
        roots.append(y._tracked_node("gm.autograd.grad"))
        seeds.append((roots[-1], _seed(y, given)))
    for x in _tensors(inputs, "inputs"):
        targets.append(x._tracked_node("each input of gm.autograd.grad"))
    useful, _ = between(roots, targets)
    retain = create_graph if retain_graph is None else retain_graph
    found = Backward(useful, retain, create_graph).run(seeds, set(targets))
    for position, target in enumerate(targets):
        if target not in found and not allow_unused:
            raise RuntimeError(
                f"the outputs do not depend on input {position}; pass allow_unused=True to get None"
            )
    return tuple(map(found.get, targets))


def watch(x: Tensor) -> Tensor:
    """A tensor equal to `x` with a node of its own, so that a gradient can be taken for it alone."""
    x = local(x)
    return wrap(x._data).requires_grad_() if x._node is None else registry["identity"](x)


def gradients(
    seeds: Sequence[tuple[Node, Tensor]], targets: Sequence[Node], differentiable: bool, retain: bool = False
) -> list[Tensor | None]:
    """The gradients at `targets`, the nodes of watched tensors, and None where there is none.

    If `differentiable`, they stay on the tape for whatever else is being recorded.
    """
    level = current_mode().level
    useful, has_other_leaves = between([node for node, _ in seeds], targets)
    nested = has_other_leaves or any(node.inputs for node in targets) or any(g._node for _, g in seeds)
    create_graph = differentiable and (nested or (level is not None and level.differentiates))
    found = Backward(useful, retain or create_graph, create_graph).run(seeds, set(targets))
    return list(map(found.get, targets))


def one_step(op: Op, grad: Any, saved: Sequence[Any], attrs: Attrs, inputs: Sequence[Any]) -> list[Any]:
    """What the engine makes of one call of a maker on tensors: a gradient like each of `inputs`, or None."""
    ends = [None if x is None else Node(None, None, (), (), x.shape, x.dtype) for x in inputs]
    if type(grad) is tuple:
        call = Node(op, attrs, tuple(ends), tuple(saved), (len(grad),), None)
        seeds = [
            (Node(None, i, (call,), (), g.shape, g.dtype), g) for i, g in enumerate(grad) if g is not None
        ]
    else:
        seeds = [(Node(op, attrs, tuple(ends), tuple(saved), grad.shape, grad.dtype), grad)]
    return from_tensors(seeds, ends)


def from_tensors(seeds: Sequence[tuple[Node, Tensor]], ends: Sequence[Node | None]) -> list[Any]:
    """The gradients at `ends`, over a private tape whose nodes have saved tensors instead of arrays.

    Complex gradients go in and come out as makers see them.
    """
    backward = Backward(None, True, current_mode().recording)
    backward.raw, backward.shown = False, lambda grad: grad
    found: dict[Any, Tensor] = backward.run(seeds, {end for end in ends if end})
    return list(map(found.get, ends))


def pull_back(
    function: Callable[..., Any], inputs: Sequence[Any], wanted: Sequence[bool], grad: Any
) -> list[Any]:
    """Act as the grad maker of `function`, by running it again on the tape."""
    mode = current_mode()

    def as_tensor(value: Any) -> Any:
        if not (mode.raw and hasattr(value, "dtype")):
            return value
        return wrap(np.asarray(value) if isinstance(value, np.generic) else value)

    with using(True, mode.level):
        watched = [watch(x) if want else x for x, want in zip(map(as_tensor, inputs), wanted)]
        targets = [x._tracked_node("a grad maker") for x, want in zip(watched, wanted) if want]
        outputs = function(*watched)
        pairs = zip(outputs, grad) if type(grad) is tuple else [(outputs, grad)]
        reached = [(local(y), conjugate(as_tensor(g))) for y, g in pairs if g is not None]
        seeds = [(y._node, _seed(y, g)) for y, g in reached if y._node is not None]
        found = iter(gradients(seeds, targets, mode.recording))
    made = [next(found) if want else None for want in wanted]
    return [g if g is None else conjugate(g._data if mode.raw else g) for g in made]
