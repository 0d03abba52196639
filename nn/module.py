"""`Module` and `Parameter`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from gradmaker.autograd import Tensor, no_grad
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tensor import assign, local, wrap
from gradmaker.autograd.tree import flatten
from gradmaker.devices import DeviceLike, DTypeLike, dtypes
from gradmaker.ops.casting import detach, device_and_dtype
from gradmaker.ops.creation import asarray
from gradmaker.ops.porting import explain_missing


class Parameter(Tensor):
    """A tensor that a module trains: assign one to an attribute, and `parameters()` finds it.

    >>> gm.nn.Parameter(gm.zeros(3)).requires_grad
    True
    """

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        self._data = detach(asarray(data))._data
        self._node = self._grad = self._origin = None
        self._version = 0
        self.requires_grad_(requires_grad)


class UnmatchedKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _refuse_write(_: Tensor) -> None:
    raise RuntimeError(
        "a state_dict() entry is a copy, so writing to it would not change the module. Write to the "
        "parameter under gm.no_grad(), or replace the entry and call load_state_dict"
    )


def snapshot(tensor: Tensor) -> Tensor:
    """The values of `tensor` as they are now, in a tensor that refuses writes."""
    copy = wrap(local(tensor)._data)
    copy._origin = _refuse_write
    return copy


class Module:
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
    _buffers: Mapping[str, bool] = {}  # name: whether `state_dict` has it

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{name} is a parameter, and this would stop it from being trained. Assign a "
                f"gm.nn.Parameter, or write {name}[...] = value under gm.no_grad()"
            )
        if isinstance(value, Module) and _holds(value, self):
            raise ValueError(
                f"{type(self).__name__}.{name} would make this module a part of itself. To refer to a "
                "parent, keep it in a list whose name starts with _"
            )
        super().__setattr__(name, value)

    def __traced_state__(self) -> Iterable[tuple[dict[Any, Any], Iterable[Any] | None]]:
        is_layer = any(
            base is not Module and base.__module__.startswith("gradmaker.") for base in type(self).__mro__
        )
        parts = [
            k
            for k, v in vars(self).items()
            if isinstance(v, Module | Parameter) or k in (*self._buffers, "training")
        ]
        yield vars(self), None if is_layer else parts

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained, but follows `to` and, if `persistent`, is in `state_dict`.

        >>> model = gm.nn.Module()
        >>> model.register_buffer("count", gm.zeros(1))
        >>> list(model.state_dict()), list(model.parameters())
        (['count'], [])
        """
        if not isinstance(tensor, Tensor | None):
            raise TypeError(
                f"buffer {name!r} must be a tensor or None, not {type(tensor).__name__}; use gm.tensor"
            )
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one, each once."""
        return _unique(child_entries(self))

    def children(self) -> Iterator[Module]:
        """The modules that are attributes of this one, each once."""
        return (child for _, child in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each once.

        >>> [name for name, _ in gm.nn.Sequential(gm.nn.Sequential(gm.nn.ReLU())).named_modules()]
        ['', '0', '0.0']
        """
        return _unique((prefix.removesuffix("."), module) for prefix, module in _walk(self))

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """The parameters of this module and all below it. A shared one comes once.

        >>> [name for name, _ in gm.nn.Sequential(gm.nn.Linear(4, 3)).named_parameters()]
        ['0.weight', '0.bias']
        """
        return _unique((key, x) for key, x, _ in _tensors(self) if isinstance(x, Parameter))

    def parameters(self) -> Iterator[Parameter]:
        """The parameters of this module and all below it. A shared one comes once.

        >>> sum(parameter.size for parameter in gm.nn.Linear(4, 3).parameters())
        15
        """
        return (parameter for _, parameter in self.named_parameters())

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """The buffers of this module and all below it."""
        return _unique((key, x) for key, x, _ in _tensors(self) if not isinstance(x, Parameter))

    def buffers(self) -> Iterator[Tensor]:
        """The buffers of this module and all below it."""
        return (buffer for _, buffer in self.named_buffers())

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the parameters and buffers, by PyTorch's keys. Further training leaves it as it is.

        >>> gm.nn.LayerNorm(2).state_dict()["weight"].tolist()
        [1.0, 1.0]
        """
        return {key: snapshot(tensor) for key, tensor in _state(self).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Take values from tensors or arrays. If any does not fit, nothing changes.

        >>> gm.nn.Linear(2, 1).load_state_dict({"weight": np.ones((1, 2))}, strict=False)
        UnmatchedKeys(missing_keys=['bias'], unexpected_keys=[])
        """
        own = _state(self)
        missing = [key for key in own if key not in state_dict]
        unexpected = [key for key in state_dict if key not in own]
        new, faults = {}, []
        for key, old in own.items():
            if key in state_dict:
                new[key] = detach(asarray(state_dict[key], old.dtype, old.device))
                if new[key].shape != old.shape:
                    faults.append(f"{key} has shape {new[key].shape}, not {old.shape}")
        if strict:
            faults += [f"{key} is missing" for key in missing]
            faults += [f"{key} is unexpected" for key in unexpected]
        if faults:
            raise ValueError(f"this state does not fit {type(self).__name__}: " + "; ".join(faults))
        with no_grad():
            for key, value in new.items():
                assign(own[key], value)
        return UnmatchedKeys(missing, unexpected)

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all below it to training, or to evaluation.

        >>> gm.nn.Sequential(gm.nn.Dropout()).train(False)[0].training
        False
        """
        self.training = mode
        for child in self.children():
            child.train(mode)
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

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to None."""
        for parameter in self.parameters():
            parameter.grad = None

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on each module below this one, and then on this one.

        >>> _ = gm.nn.Sequential(gm.nn.ReLU()).apply(lambda module: print(type(module).__name__))
        ReLU
        Sequential
        """
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def to(self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None) -> Self:
        """Move the parameters and buffers, and convert the float ones. They stay the same objects.

        >>> gm.nn.Linear(4, 3).to(gm.float64).weight.dtype
        dtype('float64')
        """
        device, dtype = device_and_dtype(device, dtype)
        if dtype is not None and dtype not in dtypes.INEXACT:
            raise TypeError(f"a module's dtype must be float or complex, not {dtype}")
        if current_mode().level is not None:
            raise RuntimeError("a module cannot be moved or converted while tracing; call .to() outside")

        def moved(x: Tensor) -> Tensor:
            return detach(x).to(device, dtype if x.dtype in dtypes.INEXACT else None)

        tensors = [*self.parameters(), *self.buffers()]
        # All copies are made first, so that running out of memory changes nothing.
        copies = [(moved(x), None if x.grad is None else moved(x.grad)) for x in tensors]
        for tensor, (new, grad) in zip(tensors, copies):
            old = tensor._node if tensor.is_leaf else None
            tensor._data, tensor._grad, tensor._node, tensor._origin = new._data, grad, old, None
            tensor._version += 1
            if old is not None and old.dtype != new.dtype:
                tensor._node = None
                tensor.requires_grad_()._tracked_node("to").hooks = old.hooks
        return self

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"({name}): {child!r}\n" for name, child in child_entries(self))
        body = "\n" + textwrap.indent(lines, "  ") if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{body})"


# These are functions, not methods, so that a subclass can give its attributes any private name.


explain_missing(Module, "model.")


def child_entries(module: Module) -> Iterator[tuple[str, Module]]:
    """Each attribute that is a module, under every name that it has."""
    for name, value in vars(module).items():
        if isinstance(value, Module):
            yield name, value
        elif isinstance(value, list | tuple | dict) and not name.startswith("_"):
            items, _ = flatten(list(value.values() if isinstance(value, dict) else value))
            if any(isinstance(item, Module | Parameter) for item in items):
                raise TypeError(
                    f"{type(module).__name__}.{name} is a plain container of modules or parameters, which "
                    "would not be trained or saved. Use gm.nn.ModuleList, or start the name with _ if that "
                    "is intended"
                )


def _holds(module: Module, part: Module) -> bool:
    return module is part or any(_holds(x, part) for x in vars(module).values() if isinstance(x, Module))


def _walk(module: Module, prefix: str = "") -> Iterator[tuple[str, Module]]:
    """Each module under every name that it has, with a dot after the name."""
    yield prefix, module
    for name, child in child_entries(module):
        yield from _walk(child, f"{prefix}{name}.")


def _tensors(root: Module) -> Iterator[tuple[str, Tensor, bool]]:
    """Each parameter and buffer under every name, in PyTorch's order, and whether `state_dict` has it."""
    for prefix, module in _walk(root):
        for name, value in vars(module).items():
            if isinstance(value, Parameter):
                yield prefix + name, value, True
        for name, persistent in module._buffers.items():
            if isinstance(value := vars(module).get(name), Tensor):
                yield prefix + name, value, persistent


def _state(module: Module) -> dict[str, Tensor]:
    return {key: x for key, x, saved in _tensors(module) if saved}


def _unique(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in pairs:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item
