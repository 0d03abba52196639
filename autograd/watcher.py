"""`Watcher`: a level that only looks on, and hears on whose behalf each op is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias

from gradmaker.autograd.level import Level

if TYPE_CHECKING:
    from gradmaker.autograd.node import Node
    from gradmaker.autograd.op import Op
    from gradmaker.autograd.tensor import Tensor

Block: TypeAlias = AbstractContextManager[object]


class Watcher(Level):
    """A level that has no values of its own, and changes no call. At most one is in progress.

    What is refused inside a transform is allowed under it.
    """

    def __init__(self, outer: Level | None) -> None:
        super().__init__(outer)
        self.overwrites = False  # it may want to look at an operand after the call

    def is_transformed(self) -> bool:
        return self.outer is not None and self.outer.is_transformed()

    def watcher(self) -> Watcher:
        return self

    def in_backward(self, seeds: Sequence[tuple[Node, Tensor]], found: Mapping[Node, Tensor]) -> Block:
        """A pass over a tape, which fills `found`. Nobody gets those gradients until the block has ended."""
        raise NotImplementedError

    def before_node(self, node: Node) -> None:
        """Hear that the pass is about to gather the gradient at `node`, round it, and show it to hooks."""
        raise NotImplementedError

    def in_maker(self, node: Node, grad: Any) -> Block:
        """The work of turning `grad`, the gradient at `node`, into those of its inputs."""
        raise NotImplementedError

    def in_tangent(self, op: Op, inputs: Sequence[Any], out: Any) -> Block:
        """The work of `jvp` for a call that gave `out`."""
        raise NotImplementedError

    def in_transpose(self) -> Block:
        """Makers run on symbols, or a pass goes over the private tape that they made."""
        raise NotImplementedError

    def after_record(self, call: Node, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        """Hear that a level further in has put a call on a tape of its own. Symbols are left out."""
        raise NotImplementedError

    def after_jvp(self, tangents: Sequence[Tensor]) -> None:
        """Hear the tangents that `jvp` is about to return."""
