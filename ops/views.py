"""Views: a slice, transpose or reshape assigns a write back to the tensor that it came from."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Attrs, Op
from gradmaker.autograd.tensor import Tensor, assign, local


class Origin(NamedTuple):
    """How a view was taken. `undo(old, new, **attrs)` gives `old` with `new` where `op` looked."""

    source: weakref.ref[Tensor]
    version: int  # of the source, when the view was taken
    earlier: Any  # the source's own origin, which takes over once the source is gone
    op: Op
    attrs: Attrs
    undo: Callable[..., Tensor]

    def __call__(self, value: Tensor) -> Origin | None:
        """Assign the view's new value to the nearest tensor that is left, and give its next origin."""
        steps = [self]
        while (source := steps[-1].source()) is None:
            earlier = steps[-1].earlier
            if not isinstance(earlier, Origin):
                if earlier is not None:
                    earlier(value)  # the source refused writes, so this raises
                return None
            steps.append(earlier)
        if source._version != steps[-1].version:
            raise RuntimeError(
                "this tensor is a view of one that has changed since, so a write to it cannot be assigned "
                "back. Take the view again, or write to view.clone()"
            )
        olds = [source]
        for step in reversed(steps[1:]):
            olds.append(step.op(olds[-1], **step.attrs))
        for step, old in zip(steps, reversed(olds)):
            value = step.undo(old, value, **step.attrs)
        assign(source, value)
        origin = steps.pop()._replace(version=source._version, earlier=source._origin)
        for step in reversed(steps):
            origin = step._replace(earlier=origin)
        return origin


def view_of(x: Any, op: Op, attrs: Attrs, undo: Callable[..., Tensor]) -> Tensor:
    """`op(x, **attrs)`, remembering `x` weakly."""
    mode = current_mode()
    view: Tensor = op.apply((x,), attrs, mode)
    if not mode.raw:
        x = local(x)
        earlier: Any = x._origin
        if type(earlier) is Origin and earlier.earlier is None and earlier.source() is None:
            earlier = None  # so that `x = x[1:]` in a loop builds no chain
        origin: Any = Origin(weakref.ref(x), x._version, earlier, op, attrs, undo)
        view._origin = origin
    return view


def read_only(view: Tensor, what: str) -> Tensor:
    """`view`, made to refuse writes. It is for what NumPy users expect to write through, and we cannot."""

    def refuse(_: Tensor) -> NoReturn:
        raise ValueError(f"a write to {what} cannot be assigned back; write to its clone() instead")

    if not current_mode().raw:
        view._origin = refuse
    return view
