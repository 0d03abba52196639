"""Views: a slice, transpose or reshape assigns a write back to the tensor that it came from."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from sys import getrefcount
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Attrs, Op, registry
from gradmaker.autograd.tensor import Tensor, assign, local, wrap
from gradmaker.autograd.var import Var

spare: set[int] = set()
"""The identities of arrays that are about to be dropped, so that `set_slice` need not copy them.

That is how a write reaches memory through transforms, which see an ordinary op call.
"""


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
        for step in steps[:-1]:
            value = step.undo(olds.pop(), value, **step.attrs)
        if steps[-1].op.name == "get_slice":
            assign_slice(source, value, **steps[-1].attrs)
        else:
            assign(source, steps[-1].undo(source, value, **steps[-1].attrs))
        origin = steps.pop()._replace(version=source._version, earlier=source._origin)
        for step in reversed(steps):
            origin = step._replace(earlier=origin)
        return origin


def sources_of(view: Tensor) -> Iterator[Tensor]:
    """The tensors that a write to `view` would be assigned back to."""
    origin: Any = view._origin
    while type(origin) is Origin:
        source = origin.source()
        if source is not None:
            yield source
        origin = origin.earlier if source is None else source._origin


def view_of(x: Any, op: Op, attrs: Attrs, undo: Callable[..., Tensor]) -> Tensor:
    """`op(x, **attrs)`, remembering `x` weakly."""
    mode = current_mode()
    view: Tensor = op.on((x,), attrs) if mode.direct else op.apply((x,), attrs, mode)
    if not mode.raw:
        x = x if mode.plain else local(x)
        earlier: Any = x._origin
        if type(earlier) is Origin and earlier.earlier is None and earlier.source() is None:
            earlier = None  # so that `x = x[1:]` in a loop builds no chain
        origin: Any = tuple.__new__(Origin, (weakref.ref(x), x._version, earlier, op, attrs, undo))  # quicker
        view._origin = origin
    return view


def _owns_memory(x: Tensor) -> bool:
    return type(x._data) is np.ndarray and x._data.base is None and x._data.flags.owndata


@contextmanager
def giving_up(arrays: Collection[int]) -> Iterator[None]:
    """A block in which the arrays with these identities are `spare`."""
    try:
        spare.update(arrays)
        yield
    finally:
        spare.difference_update(arrays)


def _held_only_by(x: Tensor) -> list[int]:
    """The identities of the arrays that `x` holds or stands for, and that nothing else can reach."""
    if getrefcount(x._data) != 2:
        return []
    if type(x._data) is not Var:
        return [id(x._data)] if _owns_memory(x) and x._data.flags.writeable else []
    parts = [name for name in ("value", "tangent") if getrefcount(getattr(x._data, name)) == 2]
    return [array for name in parts for array in _held_only_by(getattr(x._data, name))]


def _spare_in_write(x: Tensor, values: Tensor) -> list[int]:
    """What a write may reuse: nothing if `assign` may yet refuse, or a level must keep the old `x`."""
    keeps_owner = type(values._data) is not Var or values._data.level is getattr(x._data, "level", None)
    is_refused = x._origin is not None or (x._node is not None and x.is_leaf)
    return _held_only_by(x) if keeps_owner and not is_refused else []


def assign_slice(x: Tensor, values: Tensor, key: tuple[Any, ...], op: Op | None = None) -> None:
    """`assign(x, set_slice(x, values, key=key))`, without the copy if nothing else holds the array of `x`."""
    set_slice, mode = op or registry["set_slice"], current_mode()
    # Whatever shares the memory refers to its owner. Two references are the tensor's and getrefcount's.
    alone = mode.plain and x._origin is None and _owns_memory(x) and getrefcount(x._data) == 2
    if not (alone and x._data.flags.writeable and type(values._data) is np.ndarray):
        overwrites = mode.level is not None and mode.level.overwrites
        with giving_up(_spare_in_write(local(x), local(values)) if overwrites else ()):
            written = set_slice(x, values, key=key)
        assign(x, written)
        return
    arrays, nodes = (x._data, values._data), (x._node, values._node)
    recorded = mode.recording and any(nodes)
    assign(x, set_slice.record(arrays, {"key": key}, nodes, x._data) if recorded else wrap(x._data))
    x._data[key] = values._data  # last, because `assign` may refuse


def released(view: Tensor, x: Tensor) -> Tensor:
    """A small slice of `x` in memory of its own, so that keeping it does not make a write copy all of `x`."""
    mode = current_mode()
    if mode.plain or (mode.level is not None and mode.level.overwrites):
        _release(view, x)
    return view


def _release(view: Tensor, x: Tensor) -> None:
    if type(x._data) is Var:
        for name in ("value", "tangent"):
            if isinstance(part := getattr(view._data, name, None), Tensor):
                _release(part, getattr(x._data, name))
    elif _owns_memory(x) and 4 * view._data.size <= x._data.size and type(view._data) is np.ndarray:
        view._data = view._data.copy("K")


def read_only(view: Tensor, what: str) -> Tensor:
    """`view`, made to refuse writes. It is for what NumPy users expect to write through, and we cannot."""

    def refuse(_: Tensor) -> NoReturn:
        raise ValueError(f"a write to {what} cannot be assigned back; write to its clone() instead")

    if not current_mode().raw:
        view._origin = refuse
    return view
