"""Functions that are called round a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.ops.casting import identity
from gradmaker.ops.creation import zeros_like
from gradmaker.ops.views import view_of

if TYPE_CHECKING:
    from gradmaker.nn.module import Module

Grads = tuple[Tensor | None, ...]


class Hook(NamedTuple):
    """A registered function. It is a tuple, so that `jit` looks inside."""

    moment: str  # "before" or "after" forward, or "backward"
    function: Callable[..., Any]
    with_kwargs: bool


class RemovableHandle:
    """What registering a hook returns. As a `with` block, it removes the hook at the end."""

    def __init__(self, module: Module, hook: Hook, prepend: bool) -> None:
        if not callable(hook.function):
            raise TypeError(f"a hook must be a function, not {type(hook.function).__name__}")
        self._hooks: list[Hook] = vars(module).setdefault("_module_hooks", [])
        self._hook = hook
        self._hooks.insert(0 if prepend else len(self._hooks), hook)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks[:] = [hook for hook in self._hooks if hook is not self._hook]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`module.forward(*args, **kwargs)`, and its hooks."""

    def at(moment: str) -> list[Hook]:
        return [hook for hook in module._module_hooks if hook.moment == moment]

    for _, function, with_kwargs in at("before"):
        new = function(module, args, kwargs) if with_kwargs else function(module, args)
        if new is None:
            continue
        if not with_kwargs:
            args = new if isinstance(new, tuple) else (new,)
        elif isinstance(new, tuple) and len(new) == 2 and isinstance(new[1], dict):
            args, kwargs = new
        else:
            raise TypeError("a forward pre-hook with with_kwargs=True must return None or (args, kwargs)")
    backward = _BackwardHooks(module, at("backward")) if current_mode().recording and at("backward") else None
    if backward:
        args = backward.watch_inputs(args)
    result = module.forward(*args, **kwargs)
    for _, function, with_kwargs in at("after"):
        new = function(module, args, kwargs, result) if with_kwargs else function(module, args, result)
        result = result if new is None else new
    return backward.watch_outputs(result) if backward else result


class _BackwardHooks:
    """The backward hooks of one call. The tape holds this, so it holds no tensor of the forward pass."""

    def __init__(self, module: Module, hooks: Sequence[Hook]) -> None:
        self._module, self._hooks = module, hooks
        self._of_outputs: Grads | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._count, self._waits_for_inputs = len(args), any(map(_is_recorded, args))
        return tuple(_Junction(self._inputs_done).watch(args))

    def watch_outputs(self, result: Any) -> Any:
        leaves, structure = flatten(result)
        return unflatten(structure, _Junction(self._outputs_done).watch(leaves))

    def _outputs_done(self, grads: Grads) -> Grads:
        self._of_outputs = grads
        if not self._waits_for_inputs:
            self._inputs_done((None,) * self._count)
        return grads

    def _inputs_done(self, grads: Grads) -> Grads:
        of_outputs, self._of_outputs = self._of_outputs, None
        for hook in self._hooks if of_outputs else ():  # a second derivative may come by the inputs alone
            new = hook.function(self._module, grads, of_outputs)
            if new is not None and not (isinstance(new, tuple | list) and len(new) == len(grads)):
                raise TypeError(
                    f"a backward hook must return None, or a tuple with {len(grads)} gradient(s), "
                    "one for each positional argument"
                )
            grads = grads if new is None else tuple(new)
        return grads


def _is_recorded(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


class _Junction:
    """One hook on several tensors, called when all their gradients are complete.

    Each tensor passes through two nodes. Backward visits newer nodes first, so it has collected at all
    the second ones before it delivers at any of the first.
    """

    def __init__(self, hook: Callable[[Grads], Grads]) -> None:
        self._hook = hook
        self._collected: dict[int, Tensor] = {}
        self._ready: dict[int, Tensor | None] = {}

    def watch(self, values: Sequence[Any]) -> list[Any]:
        self._count, watched = len(values), list(values)
        recorded = [i for i, x in enumerate(values) if _is_recorded(x)]
        for step in (self._deliver, self._collect):
            for i in recorded:
                # As a view, it passes a write, such as that of `inplace=True`, on to the caller's tensor.
                watched[i] = view_of(watched[i], identity, {}, lambda old, new: new)
                watched[i].register_hook(partial(step, i))
        return watched

    def _collect(self, position: int, grad: Tensor) -> None:
        self._collected[position] = grad

    def _deliver(self, position: int, grad: Tensor) -> Tensor:
        if self._collected:
            collected, self._collected = self._collected, {}
            grads = self._hook(tuple(map(collected.get, range(self._count))))
            self._ready = {i: grads[i] for i in collected}
        new = self._ready.pop(position, grad)
        return zeros_like(grad) if new is None else new
