"""The tape: nodes that point to the nodes of their inputs, never to tensors."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from gradmaker.devices import DType

if TYPE_CHECKING:
    from gradmaker.autograd.op import Op
    from gradmaker.autograd.tensor import Tensor

_countdown = itertools.count(0, -1).__next__


class Node:
    """One op call on the tape, as `grad_fn` shows it, or a leaf.

    A call with several results is one node without a dtype, and a node for each result
    that has no op, has the call as its only input, and has the result's position as its `attrs`.
    """

    __slots__ = ("attrs", "dtype", "hooks", "inputs", "op", "order", "owner", "saved", "shape")

    def __init__(
        self,
        op: Op | None,
        attrs: Any,
        inputs: tuple[Node | None, ...],
        saved: tuple[Any, ...],
        shape: tuple[int, ...],
        dtype: DType | None,
    ) -> None:
        self.op = op
        self.attrs = attrs
        self.inputs = inputs  # None for an input that needs no gradient
        # What the maker asked for; None once it is freed; under `checkpoint`, a way to compute it again.
        self.saved: Any = saved
        self.shape = shape
        self.dtype = dtype
        self.order = _countdown()  # newer nodes sort first, which is an order that backward can follow
        self.hooks: tuple[Callable[[Tensor], Tensor | None], ...] = ()
        self.owner: weakref.ref[Tensor] | None = None  # whose `.grad` to fill; weak, so there is no cycle

    @property
    def call(self) -> Node:
        """The node that holds the op."""
        if self.op is None and self.inputs:
            assert self.inputs[0] is not None
            return self.inputs[0]
        return self

    @property
    def name(self) -> str:
        """The name of the op, or "leaf"."""
        op = self.call.op
        return "leaf" if op is None else op.name

    @property
    def maker(self) -> Callable[..., Any] | None:
        """The grad maker that backward will call."""
        op = self.call.op
        return op.maker.function if op is not None and op.maker is not None else None

    def __repr__(self) -> str:
        if self.maker is None:
            return "<leaf>"
        inputs = ", ".join("constant" if node is None else node.name for node in self.call.inputs)
        return f"<{self.name}({inputs}), maker {self.maker.__name__}>"


class Rest(partial[Sequence[Any]]):
    """What is left to do of a call's backward pass, from one bare gradient to those of the inputs.

    If a node has saved one, after all else, it stands for the maker and its guard in a pass on bare arrays.
    """


class Finisher:
    """A hook for many leaves, which acts once in each `backward()` that reaches any of them."""

    def __init__(self) -> None:
        self.order = _countdown()

    def __call__(self, grad: Tensor) -> None:
        pass

    def finish(self, grads: dict[Tensor, Tensor]) -> None:
        """Change or add to `grads`, which says what each tensor's `.grad` is about to be."""
        raise NotImplementedError


finishers: dict[int, Finisher] = {}
"""Those that are in use, by the identity of each leaf."""


def leaf_node(owner: Tensor) -> Node:
    """The node that collects the gradient of `owner`.

    It outlasts freezing, so that the hooks and the graphs from before count again after a thaw.
    """
    node: Node | None = getattr(owner, "_leaf", None)
    if node is None or node.dtype != owner.dtype:  # `gradcheck` lends float64 values
        hooks, node = leaf_hooks(owner), Node(None, None, (), (), owner.shape, owner.dtype)
        node.owner, node.hooks, owner._leaf = weakref.ref(owner), hooks, node
    return node


def leaf_hooks(owner: Tensor) -> tuple[Callable[[Tensor], Tensor | None], ...]:
    """The hooks of a leaf, even while it is frozen."""
    return owner._leaf.hooks if hasattr(owner, "_leaf") else ()


def unrounded(grad: Tensor) -> None:
    """Among the hooks of a 16-bit leaf, which traces copy and watch: its gradient stays in float32."""


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, node: Node, hook: Callable[[Tensor], Tensor | None]) -> None:
        self._node = node
        self.hook = lambda grad: hook(grad)  # a wrapper, to tell repeats apart
        node.hooks += (self.hook,)
        self.others: list[HookHandle] = []  # the same hook, on the tape outside a transform

    def remove(self) -> None:
        """Stop calling the hook.

        >>> gm.ones(2, requires_grad=True).register_hook(print).remove()
        """
        self._node.hooks = tuple(hook for hook in self._node.hooks if hook is not self.hook)
        for other in self.others:
            other.remove()
