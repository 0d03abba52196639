"""`Level`: a transform in progress, through which op calls pass on the way to their kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.tensor import Tensor, wrap

if TYPE_CHECKING:
    from gradmaker.autograd.composite import Composite
    from gradmaker.autograd.node import HookHandle
    from gradmaker.autograd.op import Attrs, Op
    from gradmaker.autograd.program import Place
    from gradmaker.autograd.watcher import Watcher
    from gradmaker.devices import Array


class Level:
    """Levels nest as transforms do. This one changes nothing: it hands everything to the one outside it.

    A level with values of its own keeps them in tensors that hold a `Var` marked with its `token`.
    """

    def __init__(self, outer: Level | None) -> None:
        self.outer = outer
        self.token = object()  # marks its variables without keeping the level alive
        # Whether results may be differentiated although no tensor seems to require a gradient.
        self.differentiates: bool = outer is not None and outer.differentiates
        # Whether a write to part of a tensor may reuse its memory; see `spare` in `ops/views.py`.
        self.overwrites: bool = outer is None or outer.overwrites

    def owns(self, value: Any) -> bool:
        """Whether `value` is a tensor that holds one of this level's variables."""
        return isinstance(value, Tensor) and getattr(value._data, "level", None) is self.token

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The tensor to use for `tensor` here."""
        return tensor if self.outer is None or self.owns(tensor) else self.outer.stand_in(tensor)

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        """The result of a call whose tensors are stand-ins already."""
        with using(recording, self.outer):
            return op.apply(operands, attrs, current_mode())

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        """Whether a composite without a maker of its own is one call, or those of its decomposition."""
        return op.is_large(operands) if self.outer is None else self.outer.keeps_whole(op, operands)

    def values(self, tensor: Tensor, action: str) -> Array:
        """The elements of a stand-in, which `action` needs."""
        return tensor._data if self.outer is None else self.outer.values(tensor, action)

    def read(self, place: Place, like: Array) -> Tensor:
        """What is at a place outside the function, where it is `like` now."""
        return wrap(like) if self.outer is None else self.outer.read(place, like)

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        """The `.grad` of a stand-in."""
        return tensor._grad if self.outer is None else self.outer.grad_of(tensor)

    def before_write(self, target: Tensor, value: Tensor) -> None:
        """Hear that `target` is about to hold `value`."""
        if self.outer is not None:
            self.outer.before_write(target, value)

    def after_hook(self, tensor: Tensor, handle: HookHandle) -> None:
        """Hear that `tensor` has a new hook."""
        if self.outer is not None:
            self.outer.after_hook(tensor, handle)

    def before_backward(self) -> None:
        """Hear that `backward` is about to fill `.grad`."""
        if self.outer is not None:
            self.outer.before_backward()

    def after_call(self, effect: Callable[[], object]) -> None:
        """Call `effect` once the work so far has really been done."""
        if self.outer is None:
            effect()
        else:
            self.outer.after_call(effect)

    def copies(self) -> tuple[int, Any]:
        """How many calls the running code stands for, and which of them this is."""
        return (1, 0) if self.outer is None else self.outer.copies()

    def is_transformed(self) -> bool:
        """Whether this level or one outside it does more than look on."""
        return True

    def watcher(self) -> Watcher | None:
        """The level that wants to hear how gradients are made, if there is one."""
        return None if self.outer is None else self.outer.watcher()


def levels(innermost: Level | None = None) -> list[Level]:
    """A level and those outside it; by default, all that are in progress."""
    found, level = [], innermost or current_mode().level
    while level is not None:
        found.append(level)
        level = level.outer
    return found
