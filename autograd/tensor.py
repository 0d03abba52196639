"""`Tensor`: an array and its place on the tape. Methods that are ops are bound by `ops/methods.py`."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gradmaker.autograd.mode import current_mode, is_transformed
from gradmaker.autograd.node import HookHandle, Node, leaf_hooks, leaf_node, unrounded
from gradmaker.autograd.printing import describe
from gradmaker.autograd.var import Var, refuse_leaked
from gradmaker.devices import Array, Device, DType, as_dtype, backend_of, device_of, transfer
from gradmaker.devices.dtypes import INEXACT, compute_dtype

if TYPE_CHECKING:
    from gradmaker.ops.methods import Methods
else:
    Methods = object


next_version = itertools.count(1).__next__

taken_out: ContextVar[set[object] | None] = ContextVar("gradmaker.taken_out", default=None)
"""While a function is being differentiated: the nodes and levels of what it has handed to Python or NumPy."""


class GradientLost(TypeError):
    """A tensor that is being recorded was asked for its bare elements."""


class Tensor(Methods):
    """An n-dimensional array that can have a gradient. Make one with `gm.tensor`.

    Tensors are values: writing to one never changes another, nor anything that the tape saved.

    >>> gm.tensor([1.0, 2.0]) * 2
    tensor([2., 4.], dtype=float32, device='cpu', requires_grad=False)
    """

    __slots__ = ("__weakref__", "_data", "_grad", "_leaf", "_node", "_origin", "_version")
    _data: Array  # a `Var` while a level owns it
    _node: Node | None
    _grad: Tensor | None
    _origin: Callable[[Tensor], Any] | None  # for a view: assigns a write back, and gives the next origin
    _leaf: Node  # set by `leaf_node` alone
    _version: int  # 0 until it is written to, and then different after each write

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make a tensor with gm.tensor(data), gm.zeros(shape) and the like")

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        shape: tuple[int, ...] = self._data.shape
        return shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._data.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = self._data.dtype
        return dtype

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return device_of(self._data)

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor.

        >>> x = gm.tensor([1.0, 2.0], requires_grad=True)
        >>> x.is_leaf, (x * 2).is_leaf
        (True, False)
        """
        return self.grad_fn is None

    @property
    def grad_fn(self) -> Node | None:
        """The recorded call that made this tensor: its op, its inputs and its grad maker.

        >>> gm.exp(gm.ones(2, requires_grad=True)).grad_fn
        <exp(leaf), maker exp_grad>
        """
        node = local(self)._node
        return node if node is not None and (node.inputs or node.op) else None

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return local(self)._node is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.requires_grad_(required)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop recording ops on this leaf, and return it. It keeps its hooks and its `.grad`.

        >>> gm.ones(2).requires_grad_().requires_grad
        True
        """
        tensor = local(self)
        if bool(requires_grad) == (tensor._node is not None):
            return self
        if not tensor.is_leaf:
            raise RuntimeError("only a leaf can stop requiring a gradient; use x.detach()")
        if tensor.dtype not in INEXACT:
            raise TypeError(
                f"only float and complex tensors can require a gradient, and this is {self.dtype}"
            )
        tensor._node = leaf_node(tensor) if requires_grad else None
        tensor._origin = None
        return self

    @property
    def grad(self) -> Tensor | None:
        """The sum of what `backward` has found for this tensor. Set it to None to start again."""
        level = current_mode().level
        return self._grad if level is None else level.grad_of(level.stand_in(self))

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f".grad must be a tensor or None, not {type(grad).__name__}; use gm.tensor")
            fits = grad.dtype == self.dtype or grad.dtype == compute_dtype(self.dtype)
            if not fits or (grad.shape, grad.device.runner) != (self.shape, self.device.runner):
                raise ValueError(f"a {Var.like(self)} tensor cannot have a {Var.like(grad)} gradient")
        local(self)._grad = grad

    @property
    def grad_dtype(self) -> DType:
        """The dtype in which `backward` sums `.grad`. A 16-bit leaf's can be set to float32.

        >>> x = gm.ones(1, gm.bfloat16, requires_grad=True)
        >>> x.grad_dtype = gm.float32
        >>> for weight in (256, 1):
        ...     (weight * x).backward()
        >>> x.grad.item()
        257.0
        """
        return compute_dtype(self.dtype) if unrounded in leaf_hooks(self) else self.dtype

    @grad_dtype.setter
    def grad_dtype(self, dtype: DType) -> None:
        if is_transformed() or not self.is_leaf:
            raise RuntimeError("set grad_dtype on a leaf, outside gm.jit and the other transforms")
        if as_dtype(dtype) not in (self.dtype, compute_dtype(self.dtype)):
            raise ValueError(f"a {self.dtype} tensor cannot have a {as_dtype(dtype)} gradient")
        others = tuple(hook for hook in leaf_hooks(self) if hook is not unrounded)
        leaf_node(self).hooks = others if as_dtype(dtype) == self.dtype else (unrounded, *others)

    def _tracked_node(self, action: str) -> Node:
        node = local(self)._node
        if node is None:
            raise RuntimeError(
                f"{action} needs a tensor that requires a gradient: make the inputs with "
                "requires_grad=True, and compute it outside no_grad"
            )
        return node

    def backward(
        self, grad: Any = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add the gradient of this tensor to the `.grad` of every leaf that it depends on.

        A tensor with several elements needs `grad`, the weight of each. The graph is freed unless
        `retain_graph` is set. With `create_graph`, the gradients can be differentiated in turn.

        >>> x = gm.tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
        """
        from gradmaker.autograd.gradients import backward

        backward(self, grad, retain_graph, create_graph)

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad` although this is not a leaf.

        >>> h = gm.ones(1, requires_grad=True) * 2
        >>> h.retain_grad()
        >>> (h * h).backward()
        >>> h.grad.item()
        4.0
        """
        self._tracked_node("retain_grad").owner = weakref.ref(local(self))

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Call `hook(grad)` when the gradient is complete. A tensor that it returns replaces the gradient.

        >>> x = gm.tensor([1.0, 2.0], requires_grad=True)
        >>> handle = x.register_hook(lambda grad: -grad)
        >>> x.sum().backward()
        >>> x.grad.tolist()
        [-1.0, -1.0]
        """
        handle, level = HookHandle(self._tracked_node("register_hook"), hook), current_mode().level
        if level is not None:
            level.after_hook(local(self), handle)
        return handle

    def _values(self, action: str) -> Array:
        """The elements on the host, for Python to look at."""
        level = current_mode().level
        data = self._data if level is None else level.values(level.stand_in(self), action)
        if type(data) is Var:
            refuse_leaked()
        return data if type(data) is np.ndarray else backend_of(data).to_host(data)

    def _refuse_if_recorded(self, action: str, cure: str) -> None:
        tensor = local(self)
        on_tape = tensor._node is not None and tensor._node.call.saved is not None
        if (on_tape or getattr(tensor._data, "tangent", None) is not None) and current_mode().recording:
            raise GradientLost(
                f"{action} would lose this tensor's gradient. Use gradmaker's functions (gm.sin, gm.stack, "
                f"gm.zeros for an array to assign into) to keep it, or {cure} to leave it behind"
            )

    def _number(self, action: str) -> Any:
        values = self._values(action)
        if values.size != 1:
            raise ValueError(
                f"{action} needs a tensor with one element, and this has shape {self.shape}; "
                "reduce it first, with sum, mean, any or all"
            )
        return values.item()

    def _taken_out(self) -> Self:
        if (marks := taken_out.get()) is not None and current_mode().recording:
            tensor = local(self)
            marks.update(filter(None, (tensor._node, getattr(tensor._data, "level", None))))
        return self

    def item(self) -> Any:
        """The only element, as a Python number.

        >>> gm.tensor([2.5]).item()
        2.5
        """
        return self._taken_out()._number(".item()")

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers.

        >>> gm.arange(3).tolist()
        [0, 1, 2]
        """
        return self._taken_out()._values(".tolist()").tolist()

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of the elements, as a NumPy array.

        >>> gm.ones(2).numpy()
        array([1., 1.], dtype=float32)
        """
        return np.array(self._taken_out()._values(".numpy()"), order="C")

    def data_ptr(self) -> int:
        """The address of the first element. While tracing, a number that identifies the value.

        >>> x = gm.ones(2)
        >>> x.astype(gm.float32).data_ptr() == x.data_ptr()
        True
        """
        data = local(self)._data
        return id(data) if type(data) is Var else backend_of(data).pointer(data)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        values = self._values("converting to a NumPy array (for array[x], write gm.asarray(array)[x])")
        self._refuse_if_recorded("Converting to a NumPy array", "x.numpy()")
        if copy is False:
            values = values.view()
            values.flags.writeable = False
        return np.array(values, dtype, copy=copy is not False)

    def __float__(self) -> float:
        number = self._number("float()")
        self._refuse_if_recorded("float()", "x.item()")
        return float(number)

    def __complex__(self) -> complex:
        number = self._number("complex()")
        self._refuse_if_recorded("complex()", "x.item()")
        return complex(number)

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number("round()"), ndigits)

    def __index__(self) -> int:
        return operator.index(self._values("use as a Python index"))

    def __bool__(self) -> bool:
        return bool(self._number("a Python condition"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return describe(local(self))

    def __format__(self, spec: str) -> str:
        return format(self._number("formatting"), spec) if spec else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_leaf:
            self._refuse_if_recorded("Copying or pickling", "x.detach() first")
        if type(self._data) is Var or is_transformed():
            values = self._values("copying or pickling")
            self._refuse_if_recorded("Copying or pickling inside a transform", "x.detach() first")
            return _restore, (type(self), transfer(values, self.device), False, None, self.device.runner)
        made = type(self), self._data, self.is_leaf and self.requires_grad, self._grad, self.device.runner
        return _restore, made, None if self.grad_dtype == self.dtype else (None, {"grad_dtype": "float32"})


def wrap(data: Array, node: Node | None = None, kind: type[Tensor] = Tensor) -> Tensor:
    """A tensor round an array that nobody else will write to."""
    tensor = object.__new__(kind)
    tensor._data = data
    tensor._node = node
    tensor._grad = tensor._origin = None
    tensor._version = 0
    return tensor


def _restore(
    kind: type[Tensor], data: Array, requires_grad: bool, grad: Tensor | None, device: Device
) -> Tensor:
    data = transfer(data, device)  # CuPy unpickles to whichever GPU is current
    dtype = as_dtype(data.dtype)  # pickle makes a new dtype object, and fast paths compare by identity
    tensor = wrap(data if data.dtype is dtype else data.view(dtype), None, kind).requires_grad_(requires_grad)
    tensor._grad = None if grad is None else wrap(grad._data)
    return tensor


def local(tensor: Tensor) -> Tensor:
    """`tensor` itself, or under a transform its stand-in: tracing, for one, must change nothing real."""
    level = current_mode().level
    return tensor if level is None else level.stand_in(tensor)


def assign(target: Tensor, value: Tensor) -> None:
    """Make `target` hold `value`, which has its shape and dtype. Every write to a tensor ends here."""
    target, value = local(target), local(value)
    recording, level = current_mode().recording, current_mode().level
    if recording and target._node is not None and target.is_leaf:
        raise RuntimeError(
            "this write would change a leaf that requires a gradient. Do it under `with gm.no_grad():`, "
            "or write to x.clone()"
        )
    if level is not None:
        level.before_write(target, value)
    if target._origin is not None:
        target._origin = target._origin(value)
    if recording:
        retains_grad = target._node is not None and target._node.owner is not None
        if value.requires_grad and value.is_leaf:  # its node is its own
            value = value.clone()
        target._node = value._node
        if retains_grad and value.requires_grad:
            target.retain_grad()
    target._data = value._data
    target._version = next_version()
