"""`Kernel`, and an order of kernels in which a step can overwrite its own state."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gradmaker.compiler.caching import cached_property
from gradmaker.compiler.fusion import Policy, fuse
from gradmaker.compiler.graph import Graph
from gradmaker.compiler.lowering import Lowering
from gradmaker.compiler.modes import Dims, common_loops, strides_in
from gradmaker.compiler.tasks import Buffer, Task, View


class Work(NamedTuple):
    """What one call of a kernel does, which may be a chunk of the whole."""

    kernel: str
    share: float
    bytes: int  # that the whole kernel writes
    flops: int  # of the whole kernel


class Run(NamedTuple):
    """A call of a kernel that was timed, in the nanoseconds of `time.time_ns`."""

    work: Work
    thread: int
    start: int
    end: int


class Kernel:
    """Fused tasks, their loop nest, and the views that go to or from memory."""

    def __init__(self, tasks: Sequence[Task], results: Collection[Buffer] = ()) -> None:
        self.tasks, self.kind = tasks, tasks[0].kind if len(tasks) == 1 else "map"
        self.may_fail = tasks[0].may_fail
        inside = set(tasks)
        made = {task.output.buffer for task in tasks if len(task.output.buffer.writers) == 1}
        reads = [
            v for task in tasks for v in task.inputs if v.buffer not in made and v.buffer.kind != "constant"
        ]
        self.reads = list(dict.fromkeys(reads)) if self.kind in ("map", "reduce") else reads
        self.writes = [
            view
            for task in tasks
            for view in task.outputs
            if view.buffer in results
            or view.buffer not in made
            or not view.buffer.readers
            or not inside.issuperset(view.buffer.readers)
        ]
        walks = {view.modes for task in tasks for view in (*task.inputs, *task.outputs)}
        self.dims: Dims = (self.kind != "library" and common_loops(walks)) or (1,)
        self.needs: dict[Kernel, None] = {}  # those whose results it reads
        self.waits_for: list[Kernel] = []  # those that must be over before it changes state

    @property
    def views(self) -> list[View]:
        """The kernel's arguments."""
        return self.reads + self.writes

    @cached_property
    def title(self) -> str:
        """Its ops and the lengths of its loops."""
        names = {"contract": "matmul", "transpose": "transpose", "scatter": "scatter"}
        sums = {"add": "sum", "maximum": "max", "minimum": "min"}
        ops = [sums[t.op] if t.kind == "reduce" else names.get(t.kind, t.op) for t in self.tasks]
        first, *others = dict.fromkeys(ops)
        return ", ".join([first, *others[:3], *["..."] * bool(others[3:])]) + (
            "" if self.kind == "library" else f" {list(self.dims)}"
        )

    def work(self, dims: Dims) -> Work:
        """What a call does that takes these lengths for its loops."""
        steps, written = math.prod(self.dims), sum(v.distinct * v.buffer.dtype.itemsize for v in self.writes)
        ops = [t for t in self.tasks if t.kind != "library" and t.op not in ("copy", "gather", "rotate")]
        flops = sum((t.output.buffer.size if t.per_row else steps) << (t.kind == "contract") for t in ops)
        return Work(self.title, math.prod(dims) / steps, written, flops)

    def strides(self, view: View) -> Dims:
        """The stride of a view along each loop."""
        return strides_in(view.modes, self.dims)


class Explanation(NamedTuple):
    """What an executable is made of."""

    lowering: Lowering
    remarks: dict[Kernel, str]  # on each kernel, in the order in which they run
    code: str


def _topological(kernels: Sequence[Kernel], late: Collection[Buffer]) -> list[Kernel]:
    """The kernels in the program's order, except that those that write to `late` wait as long as they can."""
    priority = {k: (any(v.buffer in late for v in k.writes), k.tasks[-1].index) for k in kernels}
    missing = {kernel: len(kernel.needs) for kernel in kernels}
    needed_by: dict[Kernel, list[Kernel]] = {kernel: [] for kernel in kernels}
    for kernel in kernels:
        for needed in kernel.needs:
            needed_by[needed].append(kernel)
    ready, order = sorted((priority[k], k) for k in kernels if not k.needs), []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for kernel in needed_by[order[-1]]:
            missing[kernel] -= 1
            if not missing[kernel]:
                heapq.heappush(ready, (priority[kernel], kernel))
    assert len(order) == len(kernels), "fusion made a cycle"
    return order


def _reads_in_step(kernel: Kernel, old: Buffer, written: View) -> bool:
    """Whether a kernel reads each element of `old` only at the step at which it writes the new one."""
    tables = [task.table.buffer for task in kernel.tasks if task.table]
    plain = all(task.kind == "map" for task in kernel.tasks) and len(written.buffer.writers) == 1
    return plain and old not in tables and all(v[1:] == written[1:] for v in kernel.reads if v.buffer is old)


def _arranged(
    graph: Graph,
    groups: Sequence[Sequence[Task]],
    results: Mapping[Buffer, int],
    state: Mapping[Buffer, Buffer | None],
) -> list[Kernel]:
    """Kernels in an order that can be run, with each of the `results` ending up in its slot.

    A result in `state` shares memory with that input, or with something else that the caller can see.
    It is written only after the input's last use and after everything that may fail: directly if the
    order allows, and by a last copy if not.
    """
    kernels = [Kernel(tasks, results) for tasks in groups]
    kernel_of = {task: kernel for kernel in kernels for task in kernel.tasks}
    for kernel in kernels:
        needed = (kernel_of[other] for task in kernel.tasks for other in task.needs())
        kernel.needs = {other: None for other in needed if other is not kernel}
    order = _topological(kernels, state)
    position = {kernel: i for i, kernel in enumerate(order)}
    fallible = [kernel for kernel in order if kernel.may_fail]
    for buffer, slot in results.items():
        if buffer in state and buffer.size:
            old = state[buffer]
            readers = dict.fromkeys(kernel_of[task] for task in old.readers) if old else {}
            writers = [
                (kernel_of[task], view)
                for task in buffer.writers
                for view in task.outputs
                if view.buffer is buffer
            ]
            first = min(position[kernel] for kernel, _ in writers)
            if old and _reads_in_step(writers[0][0], old, writers[0][1]):
                readers.pop(writers[0][0], None)
            if any(position[kernel] >= first for kernel in (*readers, *fallible[-1:])):
                copied = graph.copy(buffer.whole)
                last = Kernel(copied.buffer.writers)
                last.needs = {kernel: None for kernel, _ in writers}
                order.append(last)
                buffer, writers = copied.buffer, [(last, copied)]
            for kernel, _ in writers:
                kernel.waits_for += [*readers, *fallible]
        buffer.slot = slot
    return order


def kernels_of(
    lowering: Lowering, state: Mapping[int, int | None], any_layout: bool, policy: Policy
) -> tuple[list[Dims], list[Kernel]]:
    """Lower and fuse a program: the order of each output's axes, and the kernels. See `Executable`."""
    lowered = lowering.run(any_layout)
    results = {buffer: len(lowering.inputs) + i for i, (buffer, _) in enumerate(lowered)}
    shares = {lowered[i][0]: None if j is None else lowering.inputs[j] for i, j in state.items()}
    return [layout for _, layout in lowered], _arranged(
        lowering, fuse(lowering.tasks, policy), results, shares
    )
