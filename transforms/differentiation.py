"""`grad` and `value_and_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.autograd import Tensor, enable_grad
from gradmaker.autograd.gradients import gradients, watch
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.node import Node
from gradmaker.autograd.tape import between
from gradmaker.autograd.tensor import local, wrap
from gradmaker.autograd.tree import flatten, map_tree, unflatten
from gradmaker.devices import dtypes
from gradmaker.ops.casting import detach
from gradmaker.ops.creation import tensor, zeros_like

_NUMBER_DTYPES = {int: dtypes.float64, float: dtypes.float64, complex: dtypes.complex128}


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    """`argnums`, counted from the start."""
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    positions = [i % count for i in chosen if -count <= i < count]
    if len(set(positions)) < len(chosen):
        raise TypeError(f"argnums={argnums} does not name different ones of the {count} positional arguments")
    return positions


def _differentiable(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        x = tensor(x, _NUMBER_DTYPES.get(type(x)))
    if x.dtype not in dtypes.INEXACT:
        raise TypeError(
            f"grad needs float or complex arguments, and got {x.dtype}; convert with astype, or set argnums"
        )
    return watch(x)


def _one_real_number(value: Any) -> Tensor:
    if not (isinstance(value, int | float) or hasattr(value, "dtype")):
        raise TypeError(f"grad needs one number, and the function gave {type(value).__name__}; see has_aux")
    number = value if isinstance(value, Tensor) else tensor(value)
    if number.size != 1 or number.dtype not in dtypes.FLOATS:
        raise TypeError(
            f"grad needs one real float, and the function gave {number.dtype} of shape {number.shape}; sum it"
        )
    return number


def _released(x: Any, targets: Sequence[Node]) -> Any:
    """`x`, off the tape unless it depends on something recorded other than `targets`."""
    node = local(x)._node if isinstance(x, Tensor) else None
    if node is None:
        return x
    if not current_mode().recording:
        return detach(x)
    if any(target.inputs for target in targets) or between([node], targets)[1]:
        return x
    return wrap(local(x)._data)  # with no detach op, which would stop a program from being differentiated


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the value of `function`, which is one real number, and its gradient.

    The gradient is with respect to the arguments at `argnums`, and is nested as they are.
    With `has_aux`, `function` gives `(value, anything)`, and the result is `((value, anything), gradient)`.

    >>> [y.item() for y in gm.value_and_grad(lambda x: x * x)(3.0)]
    [9.0, 6.0]
    """

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(argnums, len(args))
        leaves, structure = flatten([args[i] for i in positions])
        with enable_grad():
            watched = list(map(_differentiable, leaves))
            targets = [x._tracked_node("grad") for x in watched]
            # Through `identity`, so that the function may write to its arguments.
            given = dict(zip(positions, unflatten(structure, map(watch, watched))))
            result = function(*[given.get(i, arg) for i, arg in enumerate(args)], **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair (value, anything)")
        value = _one_real_number(result[0] if has_aux else result)
        # What comes with the value may share its graph, and be differentiated later.
        found = gradients([value], [None], targets, current_mode().recording, retain=has_aux)
        grads = unflatten(structure, [zeros_like(x) if g is None else g for x, g in zip(watched, found)])
        result = (value, result[1]) if has_aux else value
        result, grads = map_tree(lambda x: _released(x, targets), (result, grads))
        return result, grads[0] if isinstance(argnums, int) else tuple(grads)

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `function`, or `(gradient, anything)` with `has_aux`.

    It takes tensors, arrays and Python numbers; a number that is differentiated becomes float64.

    >>> gm.grad(gm.grad(lambda x: x**3))(2.0).item()
    12.0
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient
