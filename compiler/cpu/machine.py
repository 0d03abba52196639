"""Turns IR into machine code. This is the only file that uses llvmlite."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from gradmaker.compiler.cpu.ir import Module, Target

_lock = threading.RLock()
"""Held while a thread is inside LLVM, which must not be copied into a child or torn down under it."""

atexit.register(_lock.acquire)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_unused: list[tuple[Any, Any]] = []


@contextlib.contextmanager
def _inside_llvm() -> Iterator[None]:
    """Take the lock, and put Ctrl-C off until afterwards: llvmlite, interrupted, frees things twice."""
    handler, pressed = None, []
    with _lock:
        try:
            if callable(signal.getsignal(signal.SIGINT)):
                with contextlib.suppress(ValueError):  # only the main thread hears signals
                    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
            yield
        finally:
            if handler:
                signal.signal(signal.SIGINT, handler)
            if pressed:
                signal.raise_signal(signal.SIGINT)


@cache
def host() -> Target:
    """The processor that this process runs on."""
    with _inside_llvm():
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
    """The collector may call this with any lock held, so instead of waiting it leaves work for later."""
    _unused.append((engine, context))
    if _lock.acquire(blocking=False):
        try:
            while _unused:
                for thing in _unused.pop():  # in this order: the engine's module lives in the context
                    thing.close()
        finally:
            _lock.release()


class MachineCode:
    """A compiled module. Its code is freed with this object."""

    def __init__(self, module: Module) -> None:
        text = str(module)
        with _inside_llvm():
            np.empty((32 << 20) + 100 * len(text), np.uint8)  # a MemoryError, where LLVM would abort
            # A context of its own, because a context never gives back the constants made in it.
            context = llvm.create_context()
            parsed = llvm.parse_assembly(text, context)
            parsed.triple = module.target.triple
            self._engine = llvm.create_mcjit_compiler(parsed, target_machine(module.target))
            weakref.finalize(self, _free, self._engine, context).atexit = False
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Where the function `name` starts."""
        with _inside_llvm():
            return int(self._engine.get_function_address(name))
