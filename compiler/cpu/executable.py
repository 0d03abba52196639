"""`Executable`: a program of primitives as machine code."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.arrays import aligned_empty
from gradmaker.compiler.cpu import loops, matmul, runtime, scalar, transpose
from gradmaker.compiler.cpu.ir import POINTER, Builder, Module, Target, Value
from gradmaker.compiler.cpu.machine import MachineCode, host
from gradmaker.compiler.cpu.plan import Chunked, Plan, Pointer
from gradmaker.compiler.cpu.schedule import WORTH_SHARING, stages_of
from gradmaker.compiler.fusion import Policy, fuse
from gradmaker.compiler.kernels import Kernel, arrange
from gradmaker.compiler.lowering import Lowering
from gradmaker.compiler.memory import ALIGNMENT
from gradmaker.compiler.modes import Dims
from gradmaker.devices import Array

POLICY = Policy(tasks=256, streams=12, small=4096)

_workspaces: list[Array] = []
"""Those not in use. Nothing in one outlives a call, so all executables share them."""


def _function(module: Module, kernel: Kernel, dims: Dims) -> str:
    """The name of the function that runs a kernel with these loop lengths."""
    tiled = {"contract": matmul.emit, "transpose": transpose.emit}.get(kernel.kind)
    itemsize = kernel.writes[0].buffer.dtype.itemsize if tiled else 0
    shape: Any = tuple(map(kernel.strides, kernel.views)) if tiled else loops.describe(kernel)

    def body(builder: Builder, table: Value, failed: Value) -> None:
        if tiled:
            tiled(builder, table, itemsize, dims, *shape)  # type: ignore[operator]
        else:
            loops.emit(builder, table, failed, shape, dims)

    return module.function((kernel.kind, itemsize, dims, shape), [POINTER, POINTER], body, kernel.kind)


class _LibraryCall(NamedTuple):
    """An op without generated code, run by its NumPy kernel between two native calls."""

    step: Instruction
    pointers: list[Pointer]

    def __call__(self, arrays: Sequence[Array]) -> None:
        pointers = iter(self.pointers)

        def view(x: Var) -> Array:
            slot, offset, _, _ = next(pointers)
            memory = arrays[slot - 1].reshape(-1).view(np.uint8) if x.size else None
            return np.ndarray(x.shape, x.dtype, memory, offset * bool(x.size))

        inputs = [view(x) if type(x) is Var else x for x in self.step.inputs]
        for array in inputs:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        with np.errstate(all="ignore"):
            results = self.step.op.run(inputs, self.step.attrs)
        for x, result in zip(
            self.step.outputs, results if type(results) is tuple else [results], strict=True
        ):
            if (result.shape, result.dtype) != (x.shape, x.dtype):
                raise TypeError(
                    f"the kernel of {self.step.name} gave {Var.like(result)}, and its rule says {x}"
                )
            view(x)[...] = result


class _Native:
    """Stages that one native call runs, written out as `runtime` reads them."""

    def __init__(self, arrays: int) -> None:
        self._arrays = arrays
        self._stages: list[tuple[bool, list[tuple[int, int, int]]]] = []
        self._calls: list[Any] = []  # words, with names in place of the kernels' addresses

    def add_stage(self, jobs: Sequence[Chunked], plan: Plan, module: Module) -> None:
        items, bundle, bundled = [], None, 0
        for place, one in enumerate(sorted(jobs, key=lambda one: one.count)):
            starts: dict[Dims, int] = {}
            for chunk in range(one.count):
                dims = one.dims(one.job.cuts[0], chunk)
                if dims not in starts:
                    starts[dims] = len(self._calls)
                    self._add_calls(one, chunk, plan, module)
                if one.count == 1 and bundle is not None and bundled + one.job.cycles < WORTH_SHARING:
                    bundle[2] += len(one.job.cuts)  # small jobs are handed out together
                else:
                    share = (chunk + 0.5) / one.count if one.count > 1 else (len(items) * 0.618) % 1
                    bundle, bundled = [share, chunk, len(one.job.cuts), starts[dims]], 0
                    items.append(bundle)
                bundled += one.job.cycles
        shared = plan.is_shared and len(items) > 1 and sum(one.job.cycles for one in jobs) >= WORTH_SHARING
        self._stages.append((shared, [tuple(item[1:]) for item in sorted(items)]))

    def _add_calls(self, one: Chunked, chunk: int, plan: Plan, module: Module) -> None:
        for cut in one.job.cuts:
            views = cut.kernel.views
            assert len(views) <= runtime.MOST_ARGUMENTS
            self._calls += _function(module, cut.kernel, one.dims(cut, chunk)), len(views)
            for view in views:
                self._calls += plan.pointer(one, cut, view)

    def link(self, code: MachineCode) -> None:
        addresses = {name: code.address(name) for name in set(self._calls) if type(name) is str}
        calls = np.array([addresses.get(word, word) for word in self._calls], np.int64)
        start = calls.ctypes.data
        items = [
            np.array([(chunk, n, start + 8 * at) for chunk, n, at in one], np.int64)
            for _, one in self._stages
        ]
        heads = [(len(table), shared, table.ctypes.data) for (shared, _), table in zip(self._stages, items)]
        plan = np.array([len(heads), self._arrays, *(word for head in heads for word in head)], np.int64)
        self.address, self._tables = plan.ctypes.data, (plan, items, calls, code)
        del self._calls, self._stages


class Executable:
    """Call it with a list: a place for the workspace, then contiguous arrays for the inputs and the outputs.

    `state` names the outputs that the caller can already see, each with the input whose memory it shares,
    or None. With `any_layout`, an output's axes are stored in the order that `layouts` gives.
    """

    def __init__(
        self,
        program: Program,
        state: Mapping[int, int | None],
        any_layout: bool = False,
        target: Target | None = None,
    ) -> None:
        target = target or host()
        lowering = Lowering(program, scalar.is_generated, target.vector_bytes)
        lowered = lowering.run(any_layout)
        self.layouts = [layout for _, layout in lowered]
        results = {buffer: len(program.inputs) + i for i, (buffer, _) in enumerate(lowered)}
        shares = {lowered[i][0]: None if j is None else lowering.inputs[j] for i, j in state.items()}
        kernels = arrange(lowering, fuse(lowering.tasks, POLICY), results, shares)
        arrays = 1 + len(program.inputs) + len(results)
        header = -(-8 * (runtime.HEADER_WORDS + arrays) // ALIGNMENT) * ALIGNMENT
        plan = Plan(stages_of(kernels, target.vector_bytes), target.vector_bytes, header)
        self._bytes, self._thread_bytes = plan.shared_bytes, plan.thread_bytes
        module = Module(target)
        self._parts: list[_Native | _LibraryCall] = []
        for stage in plan.stages:
            if native := [one for one in stage if not one.job.is_library]:
                last = self._parts[-1] if self._parts else None
                if not isinstance(last, _Native):
                    self._parts.append(last := _Native(arrays))
                last.add_stage(native, plan, module)
            for one in stage:
                if one.job.is_library:
                    (cut,) = one.job.cuts
                    self._parts.append(
                        _LibraryCall(
                            cut.kernel.tasks[0].attrs, [plan.pointer(one, cut, v) for v in cut.kernel.views]
                        )
                    )
        code = MachineCode(module)
        for part in self._parts:
            if isinstance(part, _Native):
                part.link(code)
        weakref.finalize(self, _workspaces.clear)

    def __call__(self, arrays: list[Any]) -> bool:
        """Run, and return whether every index was in range. If not, no state has been changed."""
        pool = runtime.pool()
        size = self._bytes + pool.threads * self._thread_bytes
        try:
            workspace = _workspaces.pop()
        except IndexError:
            workspace = b""
        arrays[0] = workspace = (
            workspace if len(workspace) >= size else aligned_empty((size,), np.dtype(np.uint8))
        )
        try:
            for part in self._parts:
                if isinstance(part, _LibraryCall):
                    part(arrays)
                elif pool.run(part.address, arrays, pool.address):
                    return False
            return True
        finally:
            _workspaces.append(workspace)
