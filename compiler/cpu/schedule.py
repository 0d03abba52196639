"""Shares kernels among threads.

A kernel is a serial function. Threads share it by cutting one of its loops into chunks, and calling it
with its pointers moved on. Kernels in which each chunk needs only the same chunk of the others form a
job, which runs chunk by chunk without a barrier, on data that is still in cache: usually, most of a
forward and backward pass, a few samples at a time. Jobs that do not depend on each other form a stage.
How work is cut depends on shapes and on the machine, never on the number of threads in use.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from gradmaker.compiler.cpu.scalar import cost_of
from gradmaker.compiler.kernels import Kernel
from gradmaker.compiler.products import is_wide
from gradmaker.compiler.tasks import Buffer, View

CORES = os.cpu_count() or 1

WORTH_SHARING = 8_000
"""Work of fewer cycles than this takes longer to hand to another thread than to do."""

WORTH_WAKING = 12
"""A whole program stays on one core, with its data, unless it is this many times `WORTH_SHARING`."""

CHUNK_BYTES = 128 << 10
"""How much data a chunk of one kernel should touch, so that the next kernel finds it in cache."""


PARTS_BYTES = 8 << 20
"""The chunks' parts of shared sums may take this much memory in any case."""


def _shares_evenly(length: int, use: float = 0.85) -> bool:
    return length >= max(CORES, 2) and length >= use * CORES * math.ceil(length / CORES)


class Cut:
    """A kernel, the loop along which it is cut, and what it costs."""

    def __init__(self, kernel: Kernel, vector_bytes: int) -> None:
        self.kernel = kernel
        self.strides = (
            {} if kernel.kind == "library" else {view: kernel.strides(view) for view in kernel.views}
        )
        self.is_wide = kernel.kind == "contract" and is_wide(*kernel.views)
        self.axis = self._choose_axis()
        self.length = 1 if self.axis is None else kernel.dims[self.axis]
        lanes = vector_bytes // max(4, *(view.buffer.dtype.itemsize for view in kernel.views))
        if kernel.kind == "contract":
            width = kernel.dims[self.strides[kernel.writes[0]].index(1)]
            per_vector = 1
        elif kernel.kind == "lapack":
            _, n, k = kernel.tasks[0].attrs
            width, per_vector = 1, 500 + n * n * (n + k)
        else:
            width = kernel.dims[-1]
            per_vector = sum(map(cost_of, kernel.tasks)) + 3 * sum(
                view.buffer.size > 1 for view in kernel.views
            )
        self.cycles = math.prod(kernel.dims) // width * math.ceil(width / lanes) * per_vector + 50

    def _choose_axis(self) -> int | None:
        kernel, dims = self.kernel, self.kernel.dims
        if kernel.may_fail or kernel.kind in ("scatter", "lapack"):  # OpenBLAS takes a lock in each call
            return None
        loops = list(range(len(dims)))
        if kernel.kind == "contract":
            loops = self._loops_of_product()
        for task in kernel.tasks:
            if task.kind == "reduce" and (
                task.is_whole or set(task.output.buffer.readers) & set(kernel.tasks)
            ):
                loops = [loop for loop in loops if kernel.strides(task.output)[loop]]
        best = max(loops, key=lambda loop: dims[loop], default=None)
        return next((loop for loop in loops if _shares_evenly(dims[loop])), best)

    def _loops_of_product(self) -> list[int]:
        """The loops of a matrix product that are good to cut."""
        dims, (_, b, c) = self.kernel.dims, self.kernel.views
        summed = self.strides[c].index(1) + 1
        if self.is_wide:
            # A thread keeps to the rows of a weight that it also updates, whichever way round they are used.
            is_by_rows = self.strides[b][summed] * dims[summed] == b.buffer.size
            if is_by_rows and CORES * c.distinct <= b.distinct and _shares_evenly(dims[summed]):
                return [summed]
            columns = [loop for loop in range(summed) if self.strides[b][loop]]
            if math.prod(dims[loop] for loop in columns) >= 48 * CORES:
                return columns
        if self._sums_in_parts(summed):
            return [summed]
        return list(range(summed > 1 and dims[0] < 8 * CORES and self._is_mostly_shared(0), summed))

    def _sums_in_parts(self, summed: int) -> bool:
        """Whether to cut a small product's sum, because it goes over the batch or is the only long loop."""
        kernel, length = self.kernel, self.kernel.dims[summed]
        if not _shares_evenly(length) or 8 * kernel.writes[0].buffer.size > min(
            v.distinct for v in kernel.reads
        ):
            return False
        over_batch = all(self.strides[view][summed] * length == view.buffer.size for view in kernel.reads)
        return over_batch or max(kernel.dims[:summed]) < 4 * CORES

    def _is_mostly_shared(self, loop: int) -> bool:
        """Whether every chunk of this loop would have to read an operand that no core's own cache holds."""
        return any(not self.strides[v][loop] and v.distinct > 2 * CHUNK_BYTES for v in self.kernel.reads)

    def step(self, view: View) -> int:
        """How many elements a view moves for each turn of the loop that is cut."""
        return 0 if self.axis is None else self.strides[view][self.axis]

    def is_partial(self, view: View) -> bool:
        """Whether each chunk gives only a part of this reduction, to be combined afterwards."""
        return self.length > 1 and view in self.kernel.writes and self.step(view) == 0

    def stays_in_chunk(self, buffer: Buffer) -> bool:
        """Whether each fraction of the loop touches only the same fraction of `buffer`."""
        for task in self.kernel.tasks:
            moves = task.op == "gather" or (task.table and self.step(task.inputs[1]))
            if moves and task.inputs[0].buffer is buffer:
                return False
        for view in self.kernel.views:
            if view.buffer is buffer:
                step = self.step(view)
                if step * self.length != buffer.size:
                    return False
                reach = [
                    (n - 1) * s
                    for i, (n, s) in enumerate(zip(self.kernel.dims, self.strides[view]))
                    if i != self.axis
                ]
                if (
                    view.offset + sum(r for r in reach if r < 0) < 0
                    or view.offset + sum(r for r in reach if r > 0) >= step
                ):
                    return False
        return True


class Job:
    """Kernels that run one after another on each chunk. Every loop that is cut has `units` equal parts."""

    def __init__(self, cut: Cut) -> None:
        self.cuts, self.units, self.level = [cut], cut.length, 0
        self.is_needed = False  # by another job, so that it cannot move to a later stage
        self.is_library = cut.kernel.kind == "library"

    @property
    def cycles(self) -> int:
        """An estimate of the time on one core."""
        return sum(cut.cycles for cut in self.cuts)

    def _chunks_for_least_memory(self) -> int:
        """Each chunk keeps its part of every shared sum, and each thread one chunk of the other buffers."""
        written = [(view.buffer, cut.is_partial(view)) for cut in self.cuts for view in cut.kernel.writes]
        parts, rest = (
            sum(x.size * x.dtype.itemsize for x, is_part in written if is_part == kind)
            for kind in (True, False)
        )
        return max(math.isqrt(CORES * rest // max(parts, 1)), PARTS_BYTES // max(parts, 1))

    def units_per_chunk(self) -> int:
        """How many units each chunk has; the last may have fewer."""
        if self.units == 1 or self.cycles < WORTH_SHARING:
            return self.units
        cut = self.cuts[0]
        if len(self.cuts) == 1 and cut.is_wide and (step := cut.step(cut.kernel.writes[0])) <= 1:
            # Several panels of whole vectors each or, of a sum, as few parts as there can be.
            chunks = CORES * max(1, step * self.units // (CORES * 384))
            size = math.ceil(self.units / chunks)
            return size if size < 32 else math.ceil(size / 16) * 16
        wanted, repeated = 1, WORTH_SHARING // 50  # the cycles that each further chunk costs
        for cut in self.cuts:
            sizes = [
                (view.distinct * view.buffer.dtype.itemsize, cut.step(view)) for view in cut.kernel.views
            ]
            wanted = max(wanted, math.ceil(sum(size for size, step in sizes if step) / CHUNK_BYTES))
            shared = sum(size for size, step in sizes if not step)
            repeated += 20 + shared // (8 if shared < 32 * CHUNK_BYTES else 4)
        affordable = min(self.cycles // (25 * repeated), self._chunks_for_least_memory())
        for cut in self.cuts:  # which must not be left with less than a few whole tiles
            if cut.kernel.kind == "transpose" and 1 in map(cut.step, cut.kernel.views):
                affordable = min(affordable, cut.length // 32)
        chunks = min(CORES * max(1, min(math.ceil(wanted / CORES), affordable // CORES)), self.units)
        # Equal chunks need one version of each kernel, not two.
        for even in sorted(
            range(max(chunks * 2 // 3, 2), chunks * 3 // 2 + 1), key=lambda n: abs(n - chunks)
        ):
            if self.units % even == 0 and _shares_evenly(even, 0.95):
                return self.units // even
        size = math.ceil(self.units / chunks)
        return size if size < 64 else math.ceil(size / 16) * 16


def stages_of(kernels: Sequence[Kernel], vector_bytes: int) -> list[list[Job]]:
    """The jobs of each stage, for kernels in an order that can be run."""
    cut_of = {kernel: Cut(kernel, vector_bytes) for kernel in kernels}
    job_of: dict[Kernel, Job] = {}
    for kernel, cut in cut_of.items():
        job, buffers = Job(cut), {view.buffer for view in kernel.views}
        joins: dict[Job, bool] = {}
        for needed in kernel.needs:
            other, earlier = job_of[needed], cut_of[needed]
            shared = [view.buffer for view in needed.writes if view.buffer in buffers]
            in_step = all(earlier.stays_in_chunk(b) and cut.stays_in_chunk(b) for b in shared)
            serial = job.units == other.units == 1
            is_native = not (job.is_library or other.is_library)
            joins[other] = joins.get(other, True) and is_native and (serial or in_step)
        joins.update((job_of[needed], False) for needed in kernel.waits_for)
        units = job.units
        for other in sorted(joins, key=lambda other: -other.level):
            common = math.gcd(units, other.units)
            joins[other] = joins[other] and (common == units == other.units or _shares_evenly(common))
            units = common if joins[other] else units
        level = max([other.level + (not joins[other]) for other in joins], default=0)
        job_of[kernel] = job
        for other, can_join in joins.items():
            if can_join and (other.level == level or not other.is_needed):
                job = _merged(job, other, job_of)
            else:
                other.is_needed = True
        job.level = level
    position = {kernel: i for i, kernel in enumerate(kernels)}
    stages: dict[int, list[Job]] = {}
    for job in dict.fromkeys(job_of.values()):
        job.cuts.sort(key=lambda cut: position[cut.kernel])
        stages.setdefault(job.level, []).append(job)
    return [stages[level] for level in sorted(stages)]


def _merged(a: Job, b: Job, job_of: dict[Kernel, Job]) -> Job:
    a, b = sorted((a, b), key=lambda job: len(job.cuts))
    b.cuts += a.cuts
    b.units, b.is_needed = math.gcd(a.units, b.units), a.is_needed or b.is_needed
    job_of.update((cut.kernel, b) for cut in a.cuts)
    return b
