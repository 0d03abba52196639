"""Turns IR into machine code. This is the only file that uses llvmlite."""

from __future__ import annotations

import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from gradmaker.compiler.cpu.ir import Module, Target


@cache
def host() -> Target:
    """The processor that this process runs on."""
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def target_machine(target: Target) -> Any:
    """LLVM's code generator for `target`, limited to the features that it lists."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    known = llvm.get_host_cpu_features() if target.triple == host().triple else target.features
    features = ",".join(sorted(("+" if name in target.features else "-") + name for name in known))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, jit=True
    )


def _free(engine: Any, context: Any) -> None:
    """In this order, which the garbage collector would not keep: the engine's module lives in the context."""
    engine.close()
    context.close()


class MachineCode:
    """A compiled module. Its code is freed with this object."""

    def __init__(self, module: Module) -> None:
        # A context of its own, because a context never gives back the constants made in it.
        context = llvm.create_context()
        parsed = llvm.parse_assembly(str(module), context)
        parsed.triple = module.target.triple
        self._engine = llvm.create_mcjit_compiler(parsed, target_machine(module.target))
        self._engine.finalize_object()
        weakref.finalize(self, _free, self._engine, context).atexit = False

    def address(self, name: str) -> int:
        """Where the function `name` starts."""
        return int(self._engine.get_function_address(name))
