"""Views: a slice, transpose or reshape assigns a write back to the tensor that it came from."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Attrs, Op
from gradmaker.autograd.tensor import Tensor, assign, local


class Origin(NamedTuple):
    """How a view was taken. `undo(old, new, **attrs)` gives `old` with `new` where `op` looked."""

    root: weakref.ref[Tensor]
    version: int
    earlier: Origin | None  # how the operand was taken, if it was a view too
    op: Op
    attrs: Attrs
    undo: Callable[..., Tensor]

    def __call__(self, value: Tensor) -> Origin | None:
        """Assign the view's new value back, and give its origin from then on."""
        root = self.root()
        if root is None:
            return None
        if root._version != self.version:
            raise RuntimeError(
                "this tensor is a view of one that has changed since, so a write to it cannot be assigned "
                "back. Take the view again, or write to view.clone()"
            )
        steps = [self]
        while (earlier := steps[-1].earlier) is not None:
            steps.append(earlier)
        olds = [root]
        for step in steps[:0:-1]:
            olds.append(step.op(olds[-1], **step.attrs))
        for step in steps:
            value = step.undo(olds.pop(), value, **step.attrs)
        assign(root, value)
        return self._replace(version=root._version)


def view_of(x: Any, op: Op, attrs: Attrs, undo: Callable[..., Tensor]) -> Tensor:
    """`op(x, **attrs)`, remembering `x` weakly."""
    mode = current_mode()
    view: Tensor = op.apply((x,), attrs, mode)
    if not mode.raw:
        x = local(x)
        earlier = x._origin
        if isinstance(earlier, Origin) and earlier.root() is not None:
            view._origin = Origin(earlier.root, earlier.version, earlier, op, attrs, undo)
        else:
            view._origin = Origin(weakref.ref(x), x._version, None, op, attrs, undo)
    return view
