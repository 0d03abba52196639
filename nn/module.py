"""`Module` and `Parameter`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from gradmaker.autograd import Tensor, no_grad
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tensor import assign, local, wrap
from gradmaker.devices import DeviceLike, DTypeLike, dtypes
from gradmaker.ops.casting import detach, device_and_dtype
from gradmaker.ops.creation import asarray


class Parameter(Tensor):
    """A tensor that a module trains: assign one to an attribute, and `parameters()` finds it."""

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
    """A part of a model. Its parameters and submodules are its attributes, and calling it calls `forward`."""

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
        """Add a tensor that is not trained, but follows `to` and, if `persistent`, is in `state_dict`."""
        if not isinstance(tensor, Tensor | None):
            raise TypeError(
                f"buffer {name!r} must be a tensor or None, not {type(tensor).__name__}; use gm.tensor"
            )
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one."""
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield name, value
            elif isinstance(value, list | tuple | dict):
                self._refuse_hidden(name, value.values() if isinstance(value, dict) else value)

    def _refuse_hidden(self, name: str, items: Iterable[Any]) -> None:
        hidden = [item for item in items if isinstance(item, Module | Parameter)]
        if hidden and not name.startswith("_"):
            raise TypeError(
                f"{type(self).__name__}.{name} is a plain container of modules or parameters, which would not "
                "be trained or saved. Use gm.nn.ModuleList, or start the name with _ if that is intended"
            )

    def children(self) -> Iterator[Module]:
        """The modules that are attributes of this one."""
        return (child for _, child in self.named_children())

    def _walk(self, prefix: str = "", above: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Each module under every name that it has, with a dot after the name."""
        yield prefix, self
        for name, child in self.named_children():
            if child is not self and not any(child is module for module in above):
                yield from child._walk(f"{prefix}{name}.", (*above, self))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each once."""
        return _unique((prefix.removesuffix("."), module) for prefix, module in self._walk())

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def _tensors(self, wanted: Callable[[Module, str, Tensor], bool]) -> Iterator[tuple[str, Any]]:
        for prefix, module in self._walk():
            for name, value in vars(module).items():
                if isinstance(value, Tensor) and wanted(module, name, value):
                    yield prefix + name, value

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """The parameters of this module and all below it. A shared one comes once."""
        return _unique(self._tensors(lambda module, name, value: isinstance(value, Parameter)))

    def parameters(self) -> Iterator[Parameter]:
        """The parameters of this module and all below it. A shared one comes once."""
        return (parameter for _, parameter in self.named_parameters())

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """The buffers of this module and all below it."""
        return _unique(self._tensors(lambda module, name, value: name in module._buffers))

    def buffers(self) -> Iterator[Tensor]:
        """The buffers of this module and all below it."""
        return (buffer for _, buffer in self.named_buffers())

    def _state(self) -> dict[str, Tensor]:
        return dict(
            self._tensors(
                lambda module, name, value: isinstance(value, Parameter) or module._buffers.get(name, False)
            )
        )

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the parameters and buffers, by PyTorch's keys. Further training leaves it as it is."""
        return {key: snapshot(tensor) for key, tensor in self._state().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Take values from tensors or arrays. If any does not fit, nothing changes."""
        own = self._state()
        unmatched = UnmatchedKeys(
            [k for k in own if k not in state_dict], [k for k in state_dict if k not in own]
        )
        with no_grad():
            new = {
                k: detach(asarray(state_dict[k], x.dtype, x.device))
                for k, x in own.items()
                if k in state_dict
            }
            faults = [
                f"{k} has shape {x.shape}, not {own[k].shape}"
                for k, x in new.items()
                if x.shape != own[k].shape
            ]
            if strict:
                faults += [f"{key} is missing" for key in unmatched.missing_keys]
                faults += [f"{key} is unexpected" for key in unmatched.unexpected_keys]
            if faults:
                raise ValueError(f"this state does not fit {type(self).__name__}: " + "; ".join(faults))
            for key, value in new.items():
                assign(own[key], value)
        return unmatched

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all below it to training, or to evaluation."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to None."""
        for parameter in self.parameters():
            parameter.grad = None

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on each module below this one, and then on this one."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def to(self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None) -> Self:
        """Move the parameters and buffers, and convert the float ones. They stay the same objects."""
        device, dtype = device_and_dtype(device, dtype)
        if dtype is not None and dtype not in dtypes.INEXACT:
            raise TypeError(f"a module's dtype must be float or complex, not {dtype}")
        if current_mode().tracer is not None:
            raise RuntimeError("a module cannot be moved or converted while tracing; call .to() outside")

        def moved(x: Tensor) -> Tensor:
            return detach(x).to(device, dtype if x.dtype in dtypes.INEXACT else None)

        tensors = [*self.parameters(), *self.buffers()]
        for tensor, new, grad in [(x, moved(x), None if x.grad is None else moved(x.grad)) for x in tensors]:
            tensor._data, tensor._grad = new._data, grad
            tensor._version += 1
            if (old := tensor._node) is not None and old.dtype != new.dtype:
                tensor._node = None
                tensor.requires_grad_()._tracked_node("to").hooks = old.hooks
        return self

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"({name}): {child!r}\n" for name, child in self.named_children())
        return f"{type(self).__name__}({self.extra_repr()}{lines and chr(10) + textwrap.indent(lines, '  ')})"


def _unique(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in pairs:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item
