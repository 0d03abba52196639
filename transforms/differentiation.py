"""`grad` and `value_and_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.autograd import Tensor, enable_grad
from gradmaker.autograd.gradients import gradients, watch
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tape import between
from gradmaker.autograd.tensor import local
from gradmaker.autograd.tree import flatten, map_tree, unflatten
from gradmaker.devices import dtypes, is_array
from gradmaker.ops.casting import detach
from gradmaker.ops.creation import tensor, zeros_like


def _differentiable(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        x = tensor(x, {int: dtypes.float64, float: dtypes.float64, complex: dtypes.complex128}.get(type(x)))
    if x.dtype not in dtypes.INEXACT:
        raise TypeError(
            f"grad needs float or complex arguments, and got {x.dtype}; convert with astype, or set argnums"
        )
    return watch(x)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the value of `function`, which is one real number, and its gradient.

    The gradient is with respect to the arguments at `argnums`, and is nested as they are.
    With `has_aux`, `function` gives `(value, anything)`, and the result is `((value, anything), gradient)`.
    """

    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        chosen = [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= i < len(args) for i in chosen) or len({i % len(args) for i in chosen}) < len(
            chosen
        ):
            raise TypeError(
                f"argnums={argnums} does not name different ones of the {len(args)} positional arguments"
            )
        recording = current_mode().recording
        leaves, structure = flatten([args[i] for i in chosen])
        with enable_grad():
            watched = list(map(_differentiable, leaves))
            targets = [x._tracked_node("grad") for x in watched]
            # Through `identity`, so that the function may write to its arguments.
            given = dict(zip((i % len(args) for i in chosen), unflatten(structure, map(watch, watched))))
            result = function(*[given.get(i, arg) for i, arg in enumerate(args)], **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair (value, anything)")
        value = result[0] if has_aux else result
        if not isinstance(value, Tensor):
            if not (is_array(value) or isinstance(value, int | float) or hasattr(value, "dtype")):
                raise TypeError(
                    f"grad needs one number, and the function gave {type(value).__name__}; see has_aux"
                )
            value = tensor(value)
        if value.size != 1 or value.dtype not in dtypes.FLOATS:
            raise TypeError(
                f"grad needs one real float, and the function gave {value.dtype} of shape {value.shape}; sum it"
            )

        def released(x: Any) -> Any:
            """`x`, off the tape unless something other than this call is recording it."""
            node = local(x)._node if isinstance(x, Tensor) else None
            if node is None or (
                recording and (any(t.inputs for t in targets) or between([node], targets)[1])
            ):
                return x
            return detach(x)

        found = gradients([value], [None], targets, recording)
        grads = unflatten(
            structure, [zeros_like(x) if g is None else released(g) for x, g in zip(watched, found)]
        )
        result = (released(value), map_tree(released, result[1])) if has_aux else released(value)
        return result, grads[0] if isinstance(argnums, int) else tuple(grads)

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `function`, or `(gradient, anything)` with `has_aux`.

    It takes tensors, arrays and Python numbers; a number that is differentiated becomes float64.
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient
