"""`Plan`: a program as CUDA C, a list of calls, and a place for every buffer. It needs no GPU."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.compiler import memory
from gradmaker.compiler.body import describe
from gradmaker.compiler.cuda import header, launches, loops, source
from gradmaker.compiler.cuda.launches import Joined, Piece
from gradmaker.compiler.cuda.lowering import GpuLowering
from gradmaker.compiler.cuda.points import THREADS, Code
from gradmaker.compiler.cuda.products import Product
from gradmaker.compiler.cuda.reductions import reduction
from gradmaker.compiler.fusion import Policy
from gradmaker.compiler.kernels import Kernel, kernels_of
from gradmaker.compiler.tasks import Buffer, View
from gradmaker.devices import DType

POLICY = Policy(tasks=160, streams=24, small=4096)

_SCALE = 256 // memory.ALIGNMENT  # buffers start where allocations would, as the fastest of cuBLAS needs


class Launch(NamedTuple):
    """A generated kernel, by name, and the size of its grid."""

    name: str
    blocks: int


class Call(NamedTuple):
    """A launch, a product for cuBLAS, or an op for its own CuPy kernel, and the arguments of that."""

    what: Launch | Product | Instruction
    views: list[View]


class Plan:
    """The arrays of a call are the program's inputs, then its outputs. `Executable` explains the options."""

    def __init__(self, program: Program, state: Mapping[int, int | None], any_layout: bool) -> None:
        lowering = GpuLowering(program)
        self.layouts, kernels = kernels_of(lowering, state, any_layout, POLICY)
        self.lowering, self.kernels = lowering, kernels
        self.has_checks = any(task.op == "check_index" for task in lowering.tasks)
        self._state = {len(program.inputs) + i for i in state}
        self._names: dict[str, str] = {}
        self._generated: dict[object, tuple[list[Code], list[tuple[DType, int]]]] = {}
        self.calls = self._calls(kernels)
        # Any 0-d input may come from the host.
        slots, numbers = len(program.inputs) + len(program.outputs), sum(not x.shape for x in program.inputs)
        self.words = math.ceil((header.FIRST_SLOT + slots + numbers) / header.CHUNK) * header.CHUNK
        lives: dict[Buffer, tuple[int, int, int]] = {}
        for when, call in enumerate(self.calls):
            for buffer in (view.buffer for view in call.views):
                if buffer.slot is None and buffer.kind == "memory":
                    size = math.ceil(buffer.size * buffer.dtype.itemsize / _SCALE)
                    lives[buffer] = lives.get(buffer, (when,))[0], when, size
        self._offsets, size = memory.plan(lives)
        self.bytes = 8 * self.words + _SCALE * size

    @property
    def source(self) -> str:
        """Each distinct kernel, once."""
        head = f'extern "C" __global__ void __launch_bounds__({THREADS})'
        kernels = [f"{head} {name}{text}\n" for text, name in self._names.items()]
        return "\n".join([source.PRELUDE, header.SOURCE, *kernels])

    def offset(self, view: View) -> int:
        """The bytes from the start of the workspace, or of the caller's array, to a view."""
        start = 8 * self.words + _SCALE * self._offsets[view.buffer] if view.buffer.slot is None else 0
        return start + view.offset * view.buffer.dtype.itemsize

    def place(self, view: View) -> int:
        """What a kernel is given for a view."""
        if view.buffer.kind == "iota":
            return view.offset
        slot = view.buffer.slot
        return self.offset(view) if slot is None else header.place_in_slot(slot, self.offset(view))

    def _calls(self, kernels: list[Kernel]) -> list[Call]:
        order: list[Joined | Call] = []
        positions: dict[Kernel, int] = {}
        last_check = -1  # checks keep their order, so that the first to fail is the one that is raised
        for kernel in kernels:
            earlier = [positions[other] for other in (*kernel.needs, *kernel.waits_for)]
            position = max([last_check if kernel.may_fail else -1, *earlier])
            for work in self._work(kernel):
                position = positions[kernel] = launches.place(order, work, position)
            last_check = position if kernel.may_fail else last_check
        return [self._launch(x) if isinstance(x, Joined) else x for x in order]

    def _launch(self, joined: Joined) -> Call:
        name = self._names.setdefault(joined.text, f"kernel{len(self._names)}")
        return Call(Launch(name, joined.blocks), joined.views)

    def _work(self, kernel: Kernel) -> list[Piece | Call]:
        if kernel.kind in ("library", "contract"):
            (task,) = kernel.tasks
            return [Call(task.attrs, [*task.inputs, *task.outputs])]
        written = enumerate(kernel.writes, len(kernel.reads))
        codes, parts = self._generate(
            kernel, tuple(i for i, view in written if view.buffer.slot in self._state)
        )
        views = kernel.views + [Buffer(dtype, size).whole for dtype, size in parts]
        return [Piece(code, views) for code in codes]

    def _generate(
        self, kernel: Kernel, guarded: Collection[int]
    ) -> tuple[list[Code], list[tuple[DType, int]]]:
        body = describe(kernel)
        key = body, kernel.dims, guarded
        if key not in self._generated:
            generate = loops.transpose if kernel.kind == "transpose" else loops.elementwise
            self._generated[key] = reduction(*key) if body.reduced else ([generate(*key)], [])
        return self._generated[key]
