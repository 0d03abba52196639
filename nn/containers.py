"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from gradmaker.nn.module import Module, child_entries


class ModuleList(Module):
    """A list of modules, whose parameters count as its own.

    >>> list(gm.nn.ModuleList([gm.nn.ReLU(), gm.nn.Linear(2, 2)]).state_dict())
    ['1.weight', '1.bias']
    """

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def _put(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(
                f"{type(self).__name__} holds module instances, such as gm.nn.ReLU(); got {module!r}"
            )
        setattr(self, name, module)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        self._put(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for index, module in enumerate(modules, len(self)):
            self._put(str(index), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return iter([value for value in vars(self).values() if isinstance(value, Module)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        picked = list(self)[index]
        return self._holding(picked) if isinstance(picked, list) else picked

    def __setitem__(self, index: int, module: Module) -> None:
        self._put([name for name, _ in child_entries(self)][index], module)

    def _holding(self, modules: list[Module]) -> ModuleList:
        return ModuleList(modules)


class Sequential(ModuleList):
    """Modules that are called one after another.

    >>> gm.nn.Sequential(gm.nn.Linear(4, 3), gm.nn.ReLU())(gm.ones((8, 4))).shape
    (8, 3)
    """

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def _holding(self, modules: list[Module]) -> ModuleList:
        return Sequential(*modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
