"""What `vmap` and `jvp` share: a level whose tensors stand for others outside it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gradmaker.autograd import Composite, Op, Tensor, TraceError, registry
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode, under, using
from gradmaker.autograd.node import HookHandle, Node
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.var import Var, user_line


class Lifting(Level):
    """A level that owns only what depends on the function's arguments. Everything else stays real.

    There are two tapes. The inner one, of the level's own tensors, serves gradients taken inside the
    function. The outer one, of the tensors that they stand for, serves those taken outside.
    """

    name: str

    def __init__(self, recording: bool) -> None:
        super().__init__(current_mode().level)
        self.recording = recording  # whether the outer tape is kept
        self._overwritten: list[tuple[weakref.ref[Tensor], Any, Node | None]] = []

    def lifted(self, op: Op, owned: tuple[bool, ...], operands: Sequence[Any], attrs: Attrs) -> Any:
        """Make a call outside this level, and give the `_data` of its result or results."""
        raise NotImplementedError

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        owned = tuple(map(self.owns, operands))
        if not any(owned):
            return super().apply(op, operands, attrs, recording)
        with using(recording and self.recording, self.outer):
            data = self.lifted(op, owned, operands, attrs)
        out = op.call(lambda *_: data, operands, attrs, recording)
        if self.outer is not None and (watcher := self.outer.watcher()) is not None:
            results = out if type(out) is tuple else (out,)
            for call in {y._node.call for y in results if y._node}:
                watcher.after_record(call, operands, results)
        return out

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        return not any(self.owns(self.stand_in(x)) for x in operands if isinstance(x, Tensor)) and (
            op.is_builtin and super().keeps_whole(op, operands)
        )

    @staticmethod
    def argument(var: Var, *parts: Tensor) -> Tensor:
        """A tensor for the function, which is on the inner tape if what it stands for is on the outer."""
        on_tape = any(part._node for part in parts)
        return wrap(
            var, Node(registry["identity"], {}, (None,), (), var.shape, var.dtype) if on_tape else None
        )

    @staticmethod
    def outside(tensor: Tensor, part: Tensor) -> Tensor:
        """`part`, which `tensor` stands for. What has left the inner tape leaves the outer too."""
        return part if tensor._node or not part._node else wrap(part._data)

    def outer_hook(self, hook: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        """A hook for what a tensor stands for, given one for that tensor."""
        raise NotImplementedError

    def after_hook(self, tensor: Tensor, handle: HookHandle) -> None:
        if not self.owns(tensor):
            super().after_hook(tensor, handle)
        elif tensor._data.value._node is not None:
            with using(True, self.outer):
                handle.others.append(tensor._data.value.register_hook(self.outer_hook(handle.hook)))

    def before_backward(self) -> None:
        raise TraceError(
            f"{user_line()}: backward() cannot fill .grad inside gm.{self.name}; "
            "use gm.grad or gm.autograd.grad, and return the gradient"
        )

    def before_write(self, target: Tensor, value: Tensor) -> None:
        if self.owns(value) and not self.owns(target):
            self._overwritten.append((weakref.ref(target), target._data, target._node))
        super().before_write(target, value)

    def overwritten(self) -> list[tuple[Tensor, Any, Node | None]]:
        """The real tensors that now hold one of this level's values, each with what it held first."""
        found = [(target(), data, node) for target, data, node in reversed(self._overwritten)]
        return list(
            {id(x): (x, data, node) for x, data, node in found if x is not None and self.owns(x)}.values()
        )

    @contextmanager
    def entered(self, recording: bool) -> Iterator[None]:
        """A block under this level. If it fails, no real tensor is left without its elements."""
        try:
            with under(self, recording):
                yield
        except BaseException:
            self.restore()
            raise

    def restore(self) -> None:
        """Undo the writes of this level's values to real tensors."""
        for tensor, data, node in self.overwritten():
            tensor._data, tensor._node = data, node
