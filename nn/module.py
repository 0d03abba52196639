"""`Module`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import is_transformed
from gradmaker.devices import DeviceLike, DTypeLike, dtypes
from gradmaker.nn.hooks import Hook, RemovableHandle, call_with_hooks
from gradmaker.nn.parameter import Parameter
from gradmaker.nn.printing import describe
from gradmaker.nn.state import UnmatchedKeys, load, state_of
from gradmaker.nn.structure import Structure, walk
from gradmaker.ops.casting import detach, device_and_dtype
from gradmaker.ops.creation import zeros_like
from gradmaker.ops.porting import explain_missing

__all__ = ["Module", "Parameter"]


def _add_cure(error: Exception, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Say what one of our layers was given in place of a tensor. Checking beforehand would cost each call."""
    name, first = type(module).__name__, args[0] if args else ...
    if not type(module).forward.__module__.startswith("gradmaker.") or hasattr(error, "__notes__"):
        return
    if "input" in kwargs:
        error.add_note(f"{name} takes its input by position; leave out `input=`")
    elif any(isinstance(part, Module) for part in vars(module).values()):
        return  # one of its parts may well take such an input
    elif first is None:
        error.add_note(f"{name} got None; add the missing `return` to the forward method before it")
    elif type(first) is tuple:
        error.add_note(
            f"{name} got a tuple. Recurrent and attention layers give a pair: write y, _ = layer(x)"
        )


class Module(Structure):
    """A part of a model. Its parameters and submodules are its attributes, and calling it calls `forward`.

    >>> class Scale(gm.nn.Module):
    ...     def __init__(self):
    ...         self.factor = gm.nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(gm.ones(2)).tolist()
    [2.0, 2.0]
    """

    training = True
    _module_hooks: Sequence[Hook] = ()
    _may_be_missing: tuple[str, ...] = ()  # tensors that `load_state_dict` can do without

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method: def forward(self, x)")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._module_hooks:
            return call_with_hooks(self, args, kwargs)
        try:
            return self.forward(*args, **kwargs)
        except (TypeError, ValueError, AttributeError) as error:
            _add_cure(error, self, args, kwargs)
            raise

    def __traced_state__(self) -> Iterable[tuple[dict[Any, Any], Iterable[Any] | None]]:
        # `jit` finds what a user's code reads, and has to be told what ours does.
        bases = [base for base in type(self).__mro__ if base not in (Module, Structure)]
        is_layer = any(base.__module__.startswith("gradmaker.") for base in bases)
        read = {"training", "forward", "_module_hooks", "_buffer_is_saved", *self._buffer_is_saved}
        parts = [k for k, v in vars(self).items() if k in read or isinstance(v, Module | Parameter)]
        yield vars(self), None if is_layer else parts

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and returns None or `(args, kwargs)`.

        >>> layer = gm.nn.ReLU()
        >>> with layer.register_forward_pre_hook(lambda module, args: -args[0]):
        ...     layer(gm.tensor([-2.0])).tolist()
        [2.0]
        """
        return RemovableHandle(self, Hook("before", hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. What it returns, unless None, is the result.

        With `with_kwargs`, it is `hook(module, args, kwargs, result)`.

        >>> layer = gm.nn.ReLU()
        >>> handle = layer.register_forward_hook(lambda module, args, result: result + 1)
        >>> layer(gm.ones(1)).tolist()
        [2.0]
        """
        return RemovableHandle(self, Hook("after", hook, with_kwargs), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when backward has passed through a call.

        Those are tuples, with a gradient or None for each positional argument and for each result.
        A tuple that it returns replaces `grad_input`.

        >>> layer, x = gm.nn.ReLU(), gm.ones(1, requires_grad=True)
        >>> handle = layer.register_full_backward_hook(lambda module, grads, _: (-grads[0],))
        >>> layer(x).backward()
        >>> x.grad.tolist()
        [-1.0]
        """
        return RemovableHandle(self, Hook("backward", hook, False), prepend)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the parameters and buffers, by PyTorch's keys. Further training leaves it as it is.

        >>> gm.nn.LayerNorm(2).state_dict()["weight"].tolist()
        [1.0, 1.0]
        """
        return state_of(self)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Take values from tensors or arrays. If any does not fit, the error lists all and nothing changes.

        Of the names of a tied tensor, one is enough; if there are more, their values must be equal.

        >>> gm.nn.Linear(2, 1).load_state_dict({"weight": np.ones((1, 2))}, strict=False)
        UnmatchedKeys(missing_keys=['bias'], unexpected_keys=[])
        """
        return load(self, state_dict, strict)

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all below it to training, or to evaluation.

        >>> gm.nn.Sequential(gm.nn.Dropout()).train(False)[0].training
        False
        """
        if not isinstance(mode, bool):
            raise TypeError(f"train takes True or False, not {type(mode).__name__}; it only sets the mode")
        waiting: list[Module] = [self]
        unseen = set(map(id, self.modules()))
        while waiting:
            module = waiting.pop()
            if id(module) not in unseen:
                continue
            unseen.remove(id(module))
            if module is self or type(module).train is Module.train:
                module.training = mode
                waiting += reversed(list(module.children()))
            else:  # it has its own idea, such as keeping a frozen part in evaluation
                module.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter.

        >>> gm.nn.Linear(4, 3).requires_grad_(False).weight.requires_grad
        False
        """
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the gradient of every parameter to None, or those that exist to zeros."""
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else zeros_like(parameter.grad)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` once on each module below this one, and then on this one.

        >>> _ = gm.nn.Sequential(gm.nn.ReLU()).apply(lambda module: print(type(module).__name__))
        ReLU
        Sequential
        """
        for _, module in list(walk(self, children_first=True)):
            fn(module)
        return self

    def to(
        self,
        device: DeviceLike | DTypeLike | None = None,
        dtype: DTypeLike | None = None,
        non_blocking: bool = False,
    ) -> Self:
        """Move the parameters and buffers, and convert the float ones. They stay the same objects.

        It waits for the copies, whatever `non_blocking` says.

        >>> gm.nn.Linear(4, 3).to(gm.float64).weight.dtype
        dtype('float64')
        """
        device, dtype = device_and_dtype(device, dtype)
        if dtype is not None and dtype not in dtypes.INEXACT:
            raise TypeError(f"a module's dtype must be float or complex, not {dtype}")
        if is_transformed():
            raise RuntimeError("a module cannot be moved or converted while tracing; call .to() outside")

        def moved(x: Tensor, stays_wide: bool = False) -> Tensor:
            kind = dtypes.compute_dtype(dtype) if stays_wide and dtype is not None else dtype
            return detach(x).to(device, kind if x.dtype in dtypes.INEXACT else None)

        tensors = [*self.parameters(), *self.buffers()]
        # All copies are made first, so that running out of memory changes nothing.
        copies = [
            (moved(x), None if x.grad is None else moved(x.grad, x.grad_dtype != x.dtype)) for x in tensors
        ]
        for tensor, (new, grad) in zip(tensors, copies):
            old = tensor._node if tensor.is_leaf else None
            tensor._data, tensor._grad, tensor._node, tensor._origin = new._data, grad, old, None
            tensor._version += 1
            if hasattr(tensor, "_leaf"):  # the handles of its hooks know this node, so it has to stay
                tensor._leaf.dtype = new.dtype
        return self

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        return describe(self, Module.__repr__)


explain_missing(Module, "model.")
