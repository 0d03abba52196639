"""The two kinds of call that an executable makes: into generated code, and to an op's NumPy kernel."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradmaker.autograd.var import Var
from gradmaker.compiler.body import describe
from gradmaker.compiler.cpu import lapack, loops, matmul, runtime, schedule, transpose
from gradmaker.compiler.cpu.ir import POINTER, Module
from gradmaker.compiler.cpu.linking import Linked
from gradmaker.compiler.cpu.plan import Chunked, Plan, Pointer
from gradmaker.compiler.kernels import Kernel, Run, Work
from gradmaker.compiler.modes import Dims
from gradmaker.devices import Array

_TILED: dict[str, Any] = {"contract": matmul.emit, "transpose": transpose.emit, "lapack": lapack.emit}


def function_of(module: Module, kernel: Kernel, dims: Dims) -> tuple[str, int]:
    """The name of the function `(arguments, failure flag)` that runs a kernel with these loop lengths.

    If the number that comes with it is not 0, it is one more argument: the length of the outermost loop.
    """
    emit, length = _TILED.get(kernel.kind, loops.emit), 0
    if kernel.kind in _TILED:
        shape: list[Any] = [kernel.writes[0].buffer.dtype.itemsize, *map(kernel.strides, kernel.views)]
        shape += kernel.tasks[0].attrs or ()
    else:
        dims, body = loops.turned(dims, describe(kernel))
        dims, length = loops.opened(dims, body, module.target.vector_bytes)
        shape = [body, bool(length)]
    key = kernel.kind, dims, *shape
    return module.function(
        key, [POINTER, POINTER], lambda *args: emit(*args, dims, *shape), kernel.kind
    ), length


@dataclass(order=True)
class _Item:
    """What one thread does at a time. Its `share`, from 0 to 1, decides which thread gets it first."""

    share: float
    chunk: int
    calls: int
    start: int  # the first word of its calls


class NativeCall:
    """Stages that one call of the runtime runs, written out as it reads them."""

    def __init__(self, plan: Plan, module: Module, stages: Sequence[Sequence[Chunked]], arrays: int) -> None:
        self._words: list[Any] = []  # with names in place of the kernels' addresses
        self._arrays = arrays
        self._stages = []
        self._work: dict[int, Work] = {}  # by the first word of each call
        for jobs in stages:
            items = sorted(self._items(plan, module, jobs))
            is_long = sum(one.job.cycles for one in jobs) >= schedule.WORTH_SHARING
            self._stages.append((plan.is_shared and is_long and len(items) > 1, items))

    def _items(self, plan: Plan, module: Module, jobs: Sequence[Chunked]) -> list[_Item]:
        items: list[_Item] = []
        bundled = schedule.WORTH_SHARING
        for one in (one for one in jobs if one.count == 1):
            start = self._write(plan, module, one, 0)
            if bundled + one.job.cycles >= schedule.WORTH_SHARING:  # small jobs are handed out together
                items.append(_Item(len(items) * 0.618 % 1, 0, 0, start))
                bundled = 0
            items[-1].calls += len(one.job.cuts)
            bundled += one.job.cycles
        for one in (one for one in jobs if one.count > 1):
            starts = [self._write(plan, module, one, 0)] * one.count
            if one.job.units % one.size:
                starts[-1] = self._write(plan, module, one, one.count - 1)
            items += [_Item((i + 0.5) / one.count, i, len(one.job.cuts), at) for i, at in enumerate(starts)]
        return items

    def _write(self, plan: Plan, module: Module, one: Chunked, chunk: int) -> int:
        start = len(self._words)
        for cut in one.job.cuts:
            views = cut.kernel.views
            assert len(views) < runtime.MOST_ARGUMENTS
            name, length = function_of(module, cut.kernel, one.dims(cut, chunk))
            self._work[len(self._words)] = cut.kernel.work(one.dims(cut, chunk))
            self._words += name, len(views) + bool(length)
            for view in views:
                self._words += plan.pointer(one, cut, view)
            self._words += Pointer(0, length) if length else ()
        return start

    def link(self, functions: Mapping[str, Linked]) -> None:
        """Put in the kernels' addresses, and set `address` to that of the finished plan."""
        addresses = {name: functions[name].address for name in set(self._words) if type(name) is str}
        calls = np.array([addresses.get(word, word) for word in self._words], np.int64)
        self._kept: list[Any] = [functions, calls]
        head, first = [len(self._stages), self._arrays, 0], calls.ctypes.data
        for is_shared, items in self._stages:
            self._kept.append(np.array([(x.chunk, x.calls, first + 8 * x.start) for x in items], np.int64))
            head += len(items), is_shared, self._kept[-1].ctypes.data
        self._kept.append(np.array(head, np.int64))
        self.address: int = self._kept[-1].ctypes.data
        self._count = sum(item.calls for _, items in self._stages for item in items)
        del self._words, self._stages

    def timed(self, arrays: list[Any], runs: list[Run]) -> int:
        """Run, and note each call of a kernel in `runs`. Return whether it failed."""
        plan, log, pool = self._kept[-1].copy(), runtime.new_log(self._count), runtime.pool()
        plan[2], first = log.ctypes.data, self._kept[1].ctypes.data
        failed: int = pool.run(plan.ctypes.data, arrays, pool.address)
        entries = log[2:].view(runtime.ENTRY)[: log[1]]
        times = entries["times"]["f0"] * 10**9 + entries["times"]["f1"]
        work = map(self._work.__getitem__, ((entries["call"] - first) // 8).tolist())
        runs += map(Run, work, entries["thread"].tolist(), *times.T.tolist())
        return failed


class LibraryCall:
    """An op without generated code, run by its NumPy kernel between two native calls."""

    def __init__(self, plan: Plan, one: Chunked) -> None:
        (cut,) = one.job.cuts
        self._step = cut.kernel.tasks[0].attrs
        self._pointers = [plan.pointer(one, cut, view) for view in cut.kernel.views]
        self._work = cut.kernel.work(cut.kernel.dims)

    def timed(self, arrays: Sequence[Array], runs: list[Run]) -> None:
        """Run, and note it in `runs`."""
        start = time.time_ns()
        self(arrays)
        runs.append(Run(self._work, 0, start, time.time_ns()))

    @np.errstate(all="ignore")
    def __call__(self, arrays: Sequence[Array]) -> None:
        step, pointers = self._step, iter(self._pointers)

        def view(x: Var, writeable: bool) -> Array:
            slot, offset, _, _ = next(pointers)
            if x.size == 0:
                return np.empty(x.shape, x.dtype)
            memory = arrays[0] if slot == 1 else arrays[slot - 1].reshape(-1).view(np.uint8)
            array = np.ndarray(x.shape, x.dtype, memory, offset)
            array.flags.writeable = writeable
            return array

        operands = [view(x, False) if type(x) is Var else x for x in step.inputs]
        if step.name == "compiled_control" and hasattr(loop := step.attrs["run"], "fill"):  # with no copy
            loop.fill([view(x, True) for x in step.outputs], operands)
            return
        results = step.op.run(operands, step.attrs)
        for x, result in zip(step.outputs, results if type(results) is tuple else [results], strict=True):
            if (result.shape, result.dtype) != (x.shape, x.dtype):
                raise TypeError(f"the kernel of {step.name} gave {Var.like(result)}, and its rule says {x}")
            view(x, True)[...] = result
