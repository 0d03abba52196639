"""Shares machine code between programs, so that a new shape compiles only the kernels that are new."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradmaker.compiler.cpu.ir import Module, Target, Type
from gradmaker.compiler.cpu.machine import MachineCode


@dataclass(eq=False)
class Linked:
    """A function. It keeps alive its own code and the functions that it calls."""

    key: Hashable
    calls: list[Linked] = field(default_factory=list)
    address: int = 0
    code: MachineCode | None = None


_existing: weakref.WeakValueDictionary[Hashable, Linked] = weakref.WeakValueDictionary()


class SharingModule(Module):
    """A module that defines only those functions which no living program has."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.functions: dict[str, Linked] = {}
        self._found: dict[Hashable, str] = {}
        self._unfinished: list[Linked] = []

    def function(
        self,
        key: Hashable,
        parameters: Sequence[Type],
        body: Callable[..., Any],
        label: str = "f",
        attributes: str = "",
    ) -> str:
        name = self._found.get(key)
        if name is None:
            linked = _existing.get((self.target, key))
            if linked is not None:
                name = f"existing{len(self._found)}"
            else:
                self._unfinished.append(linked := Linked((self.target, key)))
                name = super().function(key, parameters, body, label, attributes)
                self._unfinished.pop()
            self._found[key], self.functions[name] = name, linked
        if self._unfinished:
            self._unfinished[-1].calls.append(self.functions[name])
        return name

    def callee(self, name: str) -> str:
        address = self.functions[name].address if name in self.functions else 0
        return f"inttoptr (i64 {address} to ptr)" if address else super().callee(name)

    def link(self) -> None:
        """Compile what is new, and give every function its address."""
        new = {name: linked for name, linked in self.functions.items() if not linked.address}
        code = MachineCode(self) if new else None
        for name, linked in new.items():
            assert code is not None
            linked.address, linked.code = code.address(name), code
        _existing.update((linked.key, linked) for linked in new.values())
