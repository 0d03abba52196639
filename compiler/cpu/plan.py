"""Turns stages of jobs into calls: cuts each job into chunks, and gives every buffer its place."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gradmaker.compiler import memory
from gradmaker.compiler.cpu import schedule
from gradmaker.compiler.cpu.schedule import Cut, Job
from gradmaker.compiler.graph import Graph
from gradmaker.compiler.kernels import Kernel
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.tasks import Buffer, View


class Pointer(NamedTuple):
    """An argument of a kernel, in bytes. Slot 0 is null, 1 the workspace, and the caller's arrays follow."""

    slot: int
    offset: int
    per_chunk: int = 0
    per_thread: int = 0


class Chunked:
    """A job, cut into chunks."""

    def __init__(self, job: Job, is_shared: bool = True) -> None:
        self.job, self.size = job, job.units_per_chunk() if is_shared else job.units
        self.count = math.ceil(job.units / self.size)
        self.parts: dict[View, Buffer] = {}  # where the chunks of a shared reduction leave their results
        if self.count > 1:
            partial = [view for cut in job.cuts for view in cut.kernel.writes if cut.is_partial(view)]
            self.parts = {view: Buffer(view.buffer.dtype, self.count * view.buffer.size) for view in partial}

    def dims(self, cut: Cut, chunk: int) -> Dims:
        """The loop nest of a kernel in one chunk."""
        units = min(self.size, self.job.units - chunk * self.size)
        return tuple(
            n // self.job.units * units if loop == cut.axis else n for loop, n in enumerate(cut.kernel.dims)
        )

    def buffer(self, view: View) -> Buffer:
        """The buffer that a kernel of this job really uses for a view."""
        return self.parts.get(view, view.buffer)

    def combining(self, vector_bytes: int) -> list[Chunked]:
        """The jobs that combine the parts of shared reductions."""
        jobs = []
        for view, parts in self.parts.items():
            size, graph = view.buffer.size, Graph()
            total = view.buffer.whole.along([(self.count, 0), (size, 1)])
            task = graph.add("reduce", view.buffer.writers[0].op, [parts.whole], [total])
            task.is_whole = True
            jobs.append(Job(Cut(Kernel([task]), vector_bytes)))
        return list(map(Chunked, jobs))


class Plan:
    """Stages of chunked jobs, and a workspace in which buffers that are not alive together share memory.

    A buffer that only one job uses exists for one chunk at a time, in memory that belongs to the thread:
    its kernels were joined only because each chunk stays within its own part of that buffer.
    """

    def __init__(self, stages: Sequence[Sequence[Job]], vector_bytes: int, start: int) -> None:
        self.stages: list[list[Chunked]] = []
        self.cycles = sum(job.cycles for jobs in stages for job in jobs)
        self.is_shared = self.cycles >= schedule.WORTH_WAKING * schedule.WORTH_SHARING
        for jobs in stages:
            chunked = [Chunked(job, self.is_shared) for job in jobs]
            self.stages += filter(
                None, [chunked, [after for one in chunked for after in one.combining(vector_bytes)]]
            )
        uses = [(when, one, self._lives(one)) for when, stage in enumerate(self.stages) for one in stage]
        users = Counter(buffer for _, _, lives in uses for buffer in lives)
        shared: dict[Buffer, tuple[int, int, int]] = {}
        self._private: dict[Buffer, int] = {}
        self.thread_bytes = 0
        for when, _, lives in uses:
            private = {
                buffer: life for buffer, life in lives.items() if users[buffer] == 1 and buffer.readers
            }
            offsets, size = memory.plan(private)
            self._private.update(offsets)
            self.thread_bytes = max(self.thread_bytes, size)
            for buffer in lives:
                if buffer not in private:
                    shared[buffer] = shared.get(buffer, (when,))[0], when, buffer.size * buffer.dtype.itemsize
        self._shared, size = memory.plan(shared)
        self._start = start
        self.shared_bytes = start + size

    @staticmethod
    def _lives(one: Chunked) -> dict[Buffer, tuple[int, int, int]]:
        """For each temporary buffer of a job: its first and last kernel, and the bytes of one chunk."""
        lives: dict[Buffer, tuple[int, int, int]] = {}
        for i, cut in enumerate(one.job.cuts):
            for buffer in map(one.buffer, cut.kernel.views):
                if buffer.slot is None and buffer.kind == "memory":
                    size = buffer.size * one.size // one.job.units * buffer.dtype.itemsize
                    lives[buffer] = lives.get(buffer, (i,))[0], i, size
        return lives

    def pointer(self, one: Chunked, cut: Cut, view: View) -> Pointer:
        """Where a view of a kernel starts."""
        buffer = one.buffer(view)
        itemsize = 1 if buffer.kind == "iota" else buffer.dtype.itemsize
        step = (
            view.buffer.size if view in one.parts else cut.step(view) * cut.length // one.job.units * one.size
        )
        offset, per_chunk = view.offset * itemsize, step * itemsize
        if buffer in self._private:
            return Pointer(1, self.shared_bytes + self._private[buffer] + offset, 0, self.thread_bytes)
        if buffer in self._shared:
            return Pointer(1, self._start + self._shared[buffer] + offset, per_chunk)
        return Pointer(0 if buffer.slot is None else buffer.slot + 2, offset, per_chunk)
