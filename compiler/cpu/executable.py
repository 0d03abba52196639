"""`Executable`: a program of primitives as machine code."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from gradmaker.autograd import Program
from gradmaker.autograd.mode import current_mode
from gradmaker.compiler.arrays import aligned_empty
from gradmaker.compiler.cpu import runtime, scalar
from gradmaker.compiler.cpu.calls import LibraryCall, NativeCall, function_of
from gradmaker.compiler.cpu.ir import Module
from gradmaker.compiler.cpu.lapack import CpuLowering
from gradmaker.compiler.cpu.linking import SharingModule
from gradmaker.compiler.cpu.machine import host
from gradmaker.compiler.cpu.plan import Chunked, Plan
from gradmaker.compiler.cpu.schedule import stages_of
from gradmaker.compiler.fusion import Policy
from gradmaker.compiler.kernels import Explanation, Run, kernels_of
from gradmaker.compiler.lowering import Lowering
from gradmaker.compiler.memory import ALIGNMENT
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.passes.narrow import narrow
from gradmaker.compiler.passes.split import split
from gradmaker.compiler.products import gains_by_pairs
from gradmaker.devices import Array
from gradmaker.devices.dtypes import HALVES, float16, uint8

POLICY = Policy(tasks=256, streams=12, small=4096)

_workspaces: list[Array] = []
"""Those not in use. Nothing in one outlives a call, so all executables share them."""


def _planned(
    program: Program, state: Mapping[int, int | None], any_layout: bool
) -> tuple[Lowering, list[Dims], Plan]:
    """The tasks, the order of each output's axes, and the plan."""
    program = split(program)
    if "avx512bf16" in host().features:
        program = narrow(program, HALVES - {float16}, gains_by_pairs)
    lowering = CpuLowering(program, scalar.is_generated, host().vector_bytes)
    layouts, kernels = kernels_of(lowering, state, any_layout, POLICY)
    arrays, vector_bytes = 1 + len(lowering.inputs) + len(layouts), lowering.vector_bytes
    header = -(-8 * (runtime.HEADER_WORDS + arrays) // ALIGNMENT) * ALIGNMENT
    return lowering, layouts, Plan(stages_of(kernels, vector_bytes), vector_bytes, header)


class Executable:
    """Call it with a list: a place for the workspace, then contiguous arrays for the inputs and the outputs.

    `state` names the outputs that the caller can already see, each with the input whose memory it shares,
    or None. With `any_layout`, an output's axes are stored in the order that `layouts` gives.
    """

    def __init__(self, program: Program, state: Mapping[int, int | None], any_layout: bool = False) -> None:
        self._request = program, state, any_layout
        module = SharingModule(host())
        _, self.layouts, plan = _planned(program, state, any_layout)
        arrays = 1 + len(program.inputs) + len(program.outputs)
        self._bytes, self._thread_bytes = plan.shared_bytes, plan.thread_bytes
        self._stretch = 1 + 50_000_000 // (plan.cycles + 100)
        self._calls = _calls_of(plan, module, arrays)
        module.link()
        for call in self._calls:
            if isinstance(call, NativeCall):
                call.link(module.functions)
        weakref.finalize(self, _workspaces.clear)

    def explained(self) -> Explanation:
        """Its kernels and their LLVM IR, worked out again, since keeping them would take much memory."""
        lowering, _, plan = _planned(*self._request)
        module, remarks = Module(host()), {}
        for stage, jobs in enumerate(plan.stages, 1):
            for one in jobs:
                for cut in one.job.cuts:
                    name = (
                        "NumPy"
                        if one.job.is_library
                        else function_of(module, cut.kernel, one.dims(cut, 0))[0]
                    )
                    remarks[cut.kernel] = f"{name}, stage {stage}" + f", in {one.count} chunks" * (
                        one.count > 1
                    )
        return Explanation(lowering, remarks, str(module))

    def _workspace(self, threads: int) -> Array:
        size = self._bytes + threads * self._thread_bytes
        try:
            workspace = _workspaces.pop()
        except IndexError:
            workspace = b""
        return workspace if len(workspace) >= size else aligned_empty((size,), uint8)

    def __call__(self, arrays: list[Any], runs: list[Run] | None = None) -> bool:
        """Run, and return whether every index was in range. If not, no state has been changed.

        Each call of a kernel is timed and added to `runs`, if that is given.
        """
        if (timer := current_mode().timer) is not None:
            return bool(timer(self, self, arrays, []))
        pool = runtime.pool()
        arrays[0] = workspace = self._workspace(pool.threads)
        failed: list[int | None] = []
        try:
            for call in self._calls:
                if runs is not None:
                    failed.append(call.timed(arrays, runs))
                elif isinstance(call, LibraryCall):
                    failed.append(call(arrays))
                else:  # noted from C, before Python can raise for a Ctrl-C that came during the call
                    failed += itertools.starmap(pool.run, [(call.address, arrays, pool.address)])
                if failed[-1]:
                    return False
            return True
        except BaseException as error:
            vars(error)["came_after_the_step"] = len(failed) == len(self._calls) and not any(failed)
            raise
        finally:
            _workspaces.append(workspace)

    def repeat(self, arrays: list[Array], moves: list[bool], length: int | None, reverse: bool) -> bool:
        """Run `length` times, or while the first array is true. One that `moves` gives a row each time."""
        turns = range(sys.maxsize if length is None else length)[:: -1 if reverse else 1]
        if not (len(self._calls) == 1 and isinstance(call := self._calls[0], NativeCall)):
            for t in itertools.takewhile(lambda _: length is not None or arrays[0], turns):
                if not self([None, *[x[t, ...] if moving else x for x, moving in zip(arrays, moves)]]):
                    return False
            return True
        pool = runtime.pool()
        workspace = self._workspace(pool.threads)
        rows = np.array(
            [0, *[x.nbytes // max(len(x), 1) if moving else 0 for x, moving in zip(arrays, moves)]], np.int64
        )
        everything, address = [workspace, *arrays], rows.ctypes.data
        try:
            # A stretch at a time, so that Ctrl-C is heard.
            for start in range(0, len(turns), self._stretch):
                part = turns[start : start + self._stretch]
                if length is None and not arrays[0]:
                    break
                if pool.repeat(
                    call.address, everything, pool.address, address, part.start, part.stop, length is None
                ):
                    return False
            return True
        finally:
            _workspaces.append(workspace)


def _calls_of(plan: Plan, module: Module, arrays: int) -> list[NativeCall | LibraryCall]:
    """One native call for each run of stages between library calls."""
    calls: list[NativeCall | LibraryCall] = []
    run: list[list[Chunked]] = []
    for stage in plan.stages:
        library = [LibraryCall(plan, one) for one in stage if one.job.is_library]
        if len(library) < len(stage):
            run.append([one for one in stage if not one.job.is_library])
        if run and (library or stage is plan.stages[-1]):
            calls.append(NativeCall(plan, module, run, arrays))
            run = []
        calls += library
    return calls
