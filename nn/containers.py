"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from gradmaker.autograd import Tensor
from gradmaker.nn.module import Module, Parameter
from gradmaker.nn.structure import check_part

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

T = TypeVar("T")


class _Container(Module, Generic[T]):
    """Its items are its attributes of one kind. `_item_names` lists them, so that lookups are quick."""

    _item_kind: ClassVar[type] = Module
    _item_names: list[str]

    def __new__(cls, *_: Any, **__: Any) -> Self:
        container = super().__new__(cls)
        vars(container)["_item_names"] = []
        return container

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _item_names=list(state["_item_names"]))  # not shared with a shallow copy

    def _holds(self, name: object) -> bool:
        return isinstance(name, str) and isinstance(vars(self).get(name), self._item_kind)

    def __setattr__(self, name: str, value: Any) -> None:
        held = self._holds(name)
        super().__setattr__(name, value)
        if held and not self._holds(name):
            self._item_names.remove(name)
        elif self._holds(name) and not held:
            self._item_names.append(name)
            vars(self)[name] = vars(self).pop(name)  # last, even if the name was there as None

    def __delattr__(self, name: str) -> None:
        if self._holds(name):
            self._item_names.remove(name)
        super().__delattr__(name)

    def __len__(self) -> int:
        return len(self._item_names)

    def _item_list(self) -> list[T]:
        return list(map(vars(self).__getitem__, self._item_names))

    def _as_item(self, value: Any) -> Any:
        if self._item_kind is Parameter and isinstance(value, Tensor) and not isinstance(value, Parameter):
            return Parameter(value)
        if not isinstance(value, self._item_kind):
            wanted = "module instances, such as gm.nn.ReLU()" if self._item_kind is Module else "tensors"
            raise TypeError(f"{type(self).__name__} holds {wanted}; got {value!r}")
        return value

    def _put_items(self, pairs: Iterable[tuple[str, Any]]) -> None:
        """Set all of these or, if one is refused, none."""
        items = [(name, self._as_item(value)) for name, value in pairs]
        for name, item in items:
            check_part(self, name, item, self._item_kind, "an item")
        for name, item in items:
            setattr(self, name, item)

    def _drop_items(self) -> None:
        for name in self._item_names:
            del vars(self)[name]
        self._item_names.clear()

    def extra_repr(self) -> str:
        items = zip(self._item_names, self._item_list())
        return "".join(f"({name}): {x.dtype} {x.shape}\n" for name, x in items if isinstance(x, Parameter))


class _List(_Container[T]):
    def append(self, item: T) -> Self:
        """Add an item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[T]) -> Self:
        """Add items at the end."""
        number = len(self)
        for item in list(map(self._as_item, items)):
            while str(number) in vars(self):  # a slice of a Sequential keeps its numbers
                number += 1
            setattr(self, str(number), item)
        return self

    def insert(self, index: int, item: T) -> Self:
        """Add an item before `index`, and number them all afresh."""
        items = self._item_list()
        items.insert(index, self._as_item(item))
        self._drop_items()
        return self.extend(items)

    def pop(self, index: int | slice = -1) -> Any:
        """Remove an item and return it. The rest are numbered afresh."""
        removed = self[index]
        del self[index]
        return removed

    def __iter__(self) -> Iterator[T]:
        return iter(self._item_list())

    def _name_at(self, index: int) -> str:
        if isinstance(index, str):
            raise TypeError(f"{type(self).__name__} takes a position; for a name use getattr(x, {index!r})")
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(self)}")
        return self._item_names[index]

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like({name: vars(self)[name] for name in self._item_names[index]})
        return vars(self)[self._name_at(index)]

    def __setitem__(self, index: int, item: T) -> None:
        setattr(self, self._name_at(index), self._as_item(item))

    def __delitem__(self, index: int | slice) -> None:
        items = self._item_list()
        del items[index]
        self._drop_items()
        self.extend(items)

    def __iadd__(self, items: Iterable[T]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[T]) -> Any:
        return self._like({}).extend([*self, *items])

    def _like(self, items: dict[str, Any]) -> Any:
        """A plain container of this sort; a subclass may have any constructor."""
        return (ModuleList if self._item_kind is Module else ParameterList)(items.values())


class _Dict(_Container[T]):
    def update(self, items: Mapping[str, T] | Iterable[tuple[str, T]]) -> None:
        """Add or replace items, from a mapping or from pairs."""
        self._put_items(items.items() if isinstance(items, Mapping | _Dict) else items)

    def keys(self) -> list[str]:
        """The names, in the order in which they were added."""
        return list(self._item_names)

    def values(self) -> list[T]:
        """The items."""
        return self._item_list()

    def items(self) -> list[tuple[str, T]]:
        """The names with their items."""
        return list(zip(self._item_names, self._item_list()))

    def get(self, key: str, default: Any = None) -> Any:
        """An item, or `default` if there is none of this name."""
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str) -> T:
        """Remove an item and return it."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Remove all items."""
        self._drop_items()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: object) -> bool:
        return self._holds(key)

    def __getitem__(self, key: str) -> T:
        if key not in self:
            raise KeyError(key)
        item: T = vars(self)[key]
        return item

    def __setitem__(self, key: str, item: T) -> None:
        self._put_items([(key, item)])

    def __delitem__(self, key: str) -> None:
        self.pop(key)


class ModuleList(_List[Module]):
    """A list of modules, whose parameters count as its own.

    >>> list(gm.nn.ModuleList([gm.nn.ReLU(), gm.nn.Linear(2, 2)]).state_dict())
    ['1.weight', '1.bias']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)


class Sequential(_List[Module]):
    """Modules that are called one after another. One dict of modules gives them names.

    >>> gm.nn.Sequential(gm.nn.Linear(4, 3), gm.nn.ReLU())(gm.ones((8, 4))).shape
    (8, 3)
    >>> list(gm.nn.Sequential({"head": gm.nn.Linear(4, 3)}).state_dict())
    ['head.weight', 'head.bias']
    """

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            self._put_items(modules[0].items())
        elif len(modules) == 1 and isinstance(modules[0], list | tuple):
            raise TypeError("Sequential takes its modules one by one; write Sequential(*modules)")
        else:
            self.extend(modules)

    def _like(self, items: dict[str, Any]) -> Any:
        return Sequential(items)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class ModuleDict(_Dict[Module]):
    """A dict of modules, whose parameters count as its own.

    >>> list(gm.nn.ModuleDict({"head": gm.nn.Linear(2, 2)}).state_dict())
    ['head.weight', 'head.bias']
    """

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(() if modules is None else modules)


class ParameterList(_List[Tensor]):
    """A list of parameters. A plain tensor that is put in becomes a new parameter.

    >>> list(gm.nn.ParameterList([gm.ones(2), gm.ones(3)]).state_dict())
    ['0', '1']
    """

    _item_kind = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(() if values is None else values)


class ParameterDict(_Dict[Tensor]):
    """A dict of parameters. A plain tensor that is put in becomes a new parameter.

    The order is that of the dict that it is given, where PyTorch sorts a plain dict's keys.

    >>> gm.nn.ParameterDict({"scale": gm.ones(2)})["scale"].requires_grad
    True
    """

    _item_kind = Parameter

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        self.update(() if parameters is None else parameters)
