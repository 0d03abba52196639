"""The kinds of tensor that a module holds."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.autograd.tensor import local, wrap
from gradmaker.ops.casting import detach
from gradmaker.ops.creation import asarray


def _start(tensor: Tensor, data: Any) -> None:
    tensor._data = detach(asarray(data))._data
    tensor._node = tensor._grad = tensor._origin = None
    tensor._version = 0


class Parameter(Tensor):
    """A tensor that a module trains: assign one to an attribute, and `parameters()` finds it.

    >>> gm.nn.Parameter(gm.zeros(3)).requires_grad
    True
    """

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        _start(self, data)
        self.requires_grad_(requires_grad)


class Buffer(Tensor):
    """A tensor that is not trained: assigning one to an attribute of a module is `register_buffer`.

    >>> model = gm.nn.Module()
    >>> model.count = gm.nn.Buffer(gm.zeros(1))
    >>> list(model.state_dict())
    ['count']
    """

    __slots__ = ("persistent",)

    def __init__(self, data: Any, *, persistent: bool = True) -> None:
        _start(self, data)
        self.persistent = persistent

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__()[:2], (None, {"persistent": self.persistent})


class Scalar(Tensor):
    """A 0-d tensor that `+=` writes to. A plain one is replaced instead, as NumPy's scalars are."""

    __slots__ = ()


def written_in_place(tensor: Tensor) -> Tensor:
    """`tensor` itself, from now on changed by `+=` even if it is 0-d, as state has to be."""
    if type(tensor) is Tensor and not tensor.shape:
        tensor.__class__ = Scalar
    return tensor


def _refuse_write(_: Tensor) -> None:
    raise RuntimeError(
        "a state_dict() entry is a copy, so writing to it would not change the module. Write to the "
        "parameter under gm.no_grad(), or replace the entry and call load_state_dict"
    )


def snapshot(tensor: Tensor) -> Tensor:
    """The values of `tensor` as they are now, in a tensor that refuses writes."""
    copy = wrap(local(tensor)._data)
    copy._origin = _refuse_write
    return written_in_place(copy)
