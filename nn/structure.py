"""`Structure`: which attributes of a module are its parts, and the ways to list them."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from gradmaker.autograd import Tensor
from gradmaker.autograd.tree import flatten
from gradmaker.nn.parameter import Buffer, Parameter, written_in_place
from gradmaker.ops.porting import Missing

if TYPE_CHECKING:
    from gradmaker.nn.module import Module

T = TypeVar("T")


class Structure:
    """The half of `Module` that knows its parts: its attributes that are modules, parameters or buffers."""

    _buffer_is_saved: Mapping[str, bool] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{name} is a parameter, and this would stop it from being trained. Assign a "
                f"gm.nn.Parameter, or write {name}[...] = value under gm.no_grad()"
            )
        if name in self._buffer_is_saved:
            if isinstance(value, Parameter | Structure):
                _mark_buffer(self, name, None)
            elif not isinstance(value, Tensor | None):
                raise TypeError(
                    f"buffer {name!r} must be a tensor or None, not {type(value).__name__}; use gm.tensor"
                )
        if isinstance(value, Buffer) and value is not vars(self).get(name):
            _mark_buffer(self, name, value.persistent)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._buffer_is_saved:
            _mark_buffer(self, name, None)

    def add_module(self, name: str, module: Module | None) -> None:
        """Set an attribute to a module.

        >>> model = gm.nn.Sequential()
        >>> model.add_module("squash", gm.nn.Tanh())
        >>> model.squash
        Tanh()
        """
        check_part(self, name, module, Structure, "a module instance, such as gm.nn.ReLU(),")
        setattr(self, name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set an attribute to a parameter."""
        check_part(self, name, param, Parameter, "a gm.nn.Parameter")
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained, but follows `to` and, if `persistent`, is in `state_dict`.

        >>> model = gm.nn.Module()
        >>> model.register_buffer("count", gm.zeros(1))
        >>> list(model.state_dict()), list(model.parameters())
        (['count'], [])
        """
        check_part(self, name, tensor, Tensor, "a tensor (see gm.tensor)")
        if isinstance(tensor, Parameter):
            raise TypeError(f"buffer {name!r} cannot be a parameter; pass its .detach()")
        setattr(self, name, None if tensor is None else written_in_place(tensor))
        _mark_buffer(self, name, persistent)

    def get_submodule(self, target: str) -> Module:
        """The module with this dotted name.

        >>> gm.nn.Sequential(gm.nn.Sequential(gm.nn.ReLU())).get_submodule("0.0")
        ReLU()
        """
        found: Any = self
        for name in target.split(".") if target else ():
            parent, found = found, vars(found).get(name)
            if not isinstance(found, Structure):
                raise AttributeError(
                    f"there is no {target!r}: {type(parent).__name__} has no module {name!r}"
                )
        module: Module = found
        return module

    def set_submodule(self, target: str, module: Module) -> None:
        """Put a module at this dotted name, whose parent must exist."""
        parent, _, name = target.rpartition(".")
        self.get_submodule(parent).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        found: Parameter = _tensor_at(self, target, "parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        found: Tensor = _tensor_at(self, target, "buffer")
        return found

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one, each once."""
        return _unique(child_entries(self))

    def children(self) -> Iterator[Module]:
        """The modules that are attributes of this one, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it. A shared one comes once, unless `remove_duplicate` is False.

        >>> [name for name, _ in gm.nn.Sequential(gm.nn.Sequential(gm.nn.ReLU())).named_modules()]
        ['', '0', '0.0']
        """
        return walk(self, prefix, remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in walk(self))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters of this module and, with `recurse`, all below it. A shared one comes once.

        >>> [name for name, _ in gm.nn.Sequential(gm.nn.Linear(4, 3)).named_parameters()]
        ['0.weight', '0.bias']
        """
        return _named(self, "parameter", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters of this module and, with `recurse`, all below it. A shared one comes once.

        >>> sum(parameter.size for parameter in gm.nn.Linear(4, 3).parameters())
        15
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers of this module and, with `recurse`, all below it. A shared one comes once."""
        return _named(self, "buffer", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers of this module and, with `recurse`, all below it. A shared one comes once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))


# These are functions, not methods, so that a subclass can give its attributes any private name.


def check_part(module: Structure, name: str, value: Any, kind: type, wanted: str) -> None:
    """Raise unless `value` is None or of this kind, and `name` can be given to it."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a module's part must be a string, not {name!r}")
    if not name or "." in name:
        raise KeyError(f"{name!r} cannot name a part of a module: it must be a word without dots")
    if not isinstance(getattr(type(module), name, None), Missing | None):
        raise KeyError(f"{type(module).__name__} has an attribute {name!r} already; choose another name")
    if not (value is None or isinstance(value, kind)):
        raise TypeError(f"{name!r} must be {wanted} or None, not {type(value).__name__}")


def _mark_buffer(module: Structure, name: str, is_saved: bool | None) -> None:
    """Note that an attribute is a buffer or, with None, that it is one no longer."""
    marks = dict(module._buffer_is_saved)  # which the class, or a shallow copy, may share
    if is_saved is None:
        del marks[name]
    else:
        marks[name] = is_saved
    vars(module)["_buffer_is_saved"] = marks


def dotted(prefix: str, name: str) -> str:
    """The name of a part of the module that is called `prefix`."""
    return f"{prefix}.{name}" if prefix else name


def child_entries(module: Structure) -> list[tuple[str, Module]]:
    """Each attribute that is a module, under every name that it has."""
    space = vars(module)
    entries: list[Any] = []
    for name, value in space.items():
        if isinstance(value, Structure):
            entries.append((name, value))
        elif callable(value) and isinstance(inner := inspect.unwrap(value), Structure):
            if not (name.startswith("_") or any(x is inner for x in space.values())):
                raise TypeError(
                    f"{type(module).__name__}.{name} is a transformed module, whose parameters would not be "
                    "trained or saved. Keep the module itself as an attribute, and transform it in forward, "
                    "as in gm.checkpoint(self.block)(x)"
                )
        elif isinstance(value, list | tuple | dict | set) and not name.startswith("_"):
            items, _ = flatten(list(value.values() if isinstance(value, dict) else value))
            parts = {id(item) for item in items if isinstance(item, Structure | Parameter)}
            if parts and not parts.issubset(map(id, space.values())):
                raise TypeError(
                    f"{type(module).__name__}.{name} is a plain container of modules or parameters, which "
                    "would not be trained or saved. Use gm.nn.ModuleList, ModuleDict, ParameterList or "
                    "ParameterDict, or start the name with _ if that is intended"
                )
    return entries


def walk(
    root: Any, prefix: str = "", once: bool = True, children_first: bool = False
) -> Iterator[tuple[str, Module]]:
    """Each module with its first name or, unless `once`, with every name that it has."""
    stack = [(prefix, root, False)]
    seen: dict[int, Module] = {}  # it keeps each, so that a replacement cannot take over its id
    above: set[int] = set()
    while stack:
        name, module, is_done = stack.pop()
        if is_done:
            above.remove(id(module))
        elif id(module) in above:
            raise ValueError(
                f"{name} makes {type(module).__name__} a part of itself. To refer to a parent, keep it in "
                "a list whose name starts with _"
            )
        elif once and id(module) in seen:
            continue
        if is_done == children_first:
            yield name, module
        if not is_done:
            seen[id(module)] = module
            above.add(id(module))
            stack.append((name, module, True))
            stack += [(dotted(name, key), child, False) for key, child in reversed(child_entries(module))]


def own_tensors(module: Structure, kind: str) -> list[tuple[str, Any]]:
    """The attributes of one module that are of this kind, "parameter" or "buffer"."""
    space = vars(module)
    if kind == "parameter":
        return [(name, value) for name, value in space.items() if isinstance(value, Parameter)]
    return [(name, space[name]) for name in module._buffer_is_saved if space[name] is not None]


def places(root: Structure) -> Iterator[tuple[str, Module, str]]:
    """Each name of each parameter and buffer, in PyTorch's order, with its module and attribute."""
    for prefix, module in walk(root, once=False):
        for name, _ in own_tensors(module, "parameter") + own_tensors(module, "buffer"):
            yield dotted(prefix, name), module, name


def _named(root: Structure, kind: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
    modules: Iterable[tuple[str, Structure]] = walk(root, prefix, once) if recurse else [(prefix, root)]
    pairs = ((dotted(path, name), x) for path, module in modules for name, x in own_tensors(module, kind))
    return _unique(pairs) if once else pairs


def _tensor_at(root: Structure, target: str, kind: str) -> Any:
    path, _, name = target.rpartition(".")
    found = dict(own_tensors(root.get_submodule(path), kind))
    if name not in found:
        raise AttributeError(f"there is no {kind} {target!r}; that module has {list(found)}")
    return found[name]


def _unique(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen = {}
    for name, item in pairs:
        if id(item) not in seen:
            seen[id(item)] = item
            yield name, item
