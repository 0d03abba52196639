"""Fusion: groups tasks into kernels, inside which values stay in registers.

Two tasks can share a kernel if one loop nest fits both, and each reads what the other wrote only at the
same step. A kernel may reduce along one set of loops and use the results, as softmax does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradmaker.compiler.modes import Modes, by_axis, cuts, loops_at
from gradmaker.compiler.tasks import Task, View


class Policy(NamedTuple):
    """A back end's limits on one kernel."""

    tasks: int  # bounds compile time, which grows faster than a kernel's length
    streams: int  # how many large arrays it may read
    small: int  # a kernel of up to this many steps costs little even if it is not fused


def sums_columns(task: Task) -> bool:
    """Whether a task reduces the outermost loop and keeps a long innermost one, like a bias's gradient.

    It then adds to its output in memory at each step, which fits into any kernel.
    """
    if task.kind != "reduce" or task.is_whole:
        return False
    modes = task.output.modes
    return modes[0][1] == 0 and modes[-1][1] != 0 and task.output.buffer.size > 16


def _is_fusable(task: Task) -> bool:
    return task.kind in ("map", "reduce") and not task.may_fail


class _Group:
    """Tasks that will be one kernel. Each group's level is above those of the groups that it needs."""

    def __init__(self, task: Task) -> None:
        self.tasks = [task]
        self.rows: Modes | None = None  # the walk of its reductions' results
        if task.kind == "reduce" and not sums_columns(task):
            self.rows = task.output.modes
        self.needs: dict[_Group, None] = {}  # dicts, not sets, so that the order never depends on addresses
        self.needed_by: dict[_Group, None] = {}
        self.level = 0
        self.measure(task)

    def measure(self, task: Task) -> None:
        """Take the loops and the large inputs from the only task."""
        self.size = task.size
        self.cuts = set().union(*[cuts(view.modes) for view in (*task.inputs, task.output)])
        self.streams = {v for v in task.inputs if v.buffer.kind == "memory" and v.buffer.size > 256}


class _Fusion:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.group_of: dict[Task, _Group] = {}

    def place(self, task: Task) -> None:
        group = self.group_of[task] = _Group(task)
        for needed in map(self.group_of.__getitem__, task.needs()):
            group.needs[needed] = needed.needed_by[group] = None
            group.level = max(group.level, needed.level + 1)
        if not _is_fusable(task) or task.stays_with_reader:
            return
        writers = [view.buffer.writers[0] for view in task.inputs if self._is_shareable(view)]
        if self._can_wait(task):
            writers = [writer for writer in writers if writer.output.buffer.size < task.size]
        for writer in sorted(writers, key=lambda writer: -self.group_of[writer].level):
            ours, theirs = self.group_of[task], self.group_of[writer]
            if ours.size == theirs.size:
                self._merge(ours, theirs)
            elif len(ours.tasks) == 1 and task.kind == "map" and (writer.per_row or writer.kind == "reduce"):
                self._merge_per_row(task, theirs)

    def _is_shareable(self, view: View) -> bool:
        """Whether the buffer's elements can go from their maker to a reader in a register."""
        writers = view.buffer.writers
        if len(writers) != 1 or not _is_fusable(writers[0]) or sums_columns(writers[0]):
            return False
        # Threads share a reduction of the outermost loop, so its result is known only afterwards.
        return writers[0].kind == "map" or writers[0].output.modes[0][1] != 0

    def _can_wait(self, task: Task) -> bool:
        """Whether a task reads one array, which is stored anyway. Beside its reader, it adds no store."""
        full = {v.buffer for v in task.inputs if v.buffer.kind == "memory" and v.buffer.size >= task.size}
        if task.kind != "map" or task.op == "copy" or len(full) != 1:
            return False
        (buffer,) = full
        homes = {
            self.group_of[other] for other in (*buffer.writers, *buffer.readers) if other.index < task.index
        }
        return len(homes) > 1

    def _merge_per_row(self, task: Task, group: _Group) -> None:
        """Move a task on the results of a kernel's reductions into that kernel, if it fits."""
        rows, alone, original = group.rows or (), self.group_of[task], (task.inputs, task.outputs)
        kept = [length for length, stride in rows if stride]
        if math.prod(kept) != task.size or task.table is not None:
            return
        views = []
        for view in (*task.inputs, task.output):
            if (axes := by_axis(view.modes, kept)) is None:
                return
            walk = iter(axes)
            views.append(
                view.along(mode for n, stride in rows for mode in (next(walk) if stride else [(n, 0)]))
            )
        task.inputs, task.outputs, task.per_row = views[:-1], views[-1:], True
        alone.measure(task)
        if not self._merge(alone, group):
            (task.inputs, task.outputs), task.per_row = original, False
            alone.measure(task)

    def _links(self, a: _Group, b: _Group) -> Iterator[tuple[Task, Task]]:
        """The pairs `(needed, needing)` with one task in each group."""
        for task in a.tasks:
            yield from ((other, task) for other in task.needs() if self.group_of[other] is b)
            buffer = task.output.buffer
            others = (*buffer.readers, *buffer.writers) if b in a.needed_by else ()
            yield from (
                (task, other) for other in others if self.group_of.get(other) is b and task in other.needs()
            )

    def _in_step(self, writer: Task, reader: Task) -> bool:
        written = writer.output
        reads = [view for view in reader.inputs if view.buffer is written.buffer]
        is_table = reader.table is not None and reader.table.buffer is written.buffer
        return self._is_shareable(written) and not is_table and all(view == written for view in reads)

    def _has_detour(self, low: _Group, high: _Group) -> bool:
        """Whether a third group lies between two. A long search counts as yes, to keep fusion linear."""
        stack = [group for group in low.needed_by if group is not high]
        seen = set(stack)
        while stack and len(seen) < 64:
            group = stack.pop()
            if group is high:
                return True
            if group.level < high.level:
                stack += [other for other in group.needed_by if other not in seen]
                seen.update(group.needed_by)
        return bool(stack)

    def _would_delay(self, low: _Group, high: _Group) -> bool:
        """Whether a small value that later tasks need, such as a loss's divisor, would be held up."""
        readers = (reader for task in low.tasks for reader in task.output.buffer.readers)
        return (
            low.size <= self.policy.small
            and high.level > low.level + 1
            and any(r not in self.group_of for r in readers)
        )

    def _merge(self, a: _Group, b: _Group) -> bool:
        if len(a.tasks) > len(b.tasks):
            a, b = b, a
        if (
            a is b
            or len(a.tasks) + len(b.tasks) > self.policy.tasks
            or (a.rows and b.rows and a.rows != b.rows)
        ):
            return False
        streams = {
            v
            for v in a.streams | b.streams
            if not any(self.group_of.get(w) in (a, b) for w in v.buffer.writers[:1])
        }
        if len(streams) > self.policy.streams or loops_at(a.cuts | b.cuts) is None:
            return False
        if not all(self._in_step(*link) for link in self._links(a, b)):
            return False
        low, high = sorted((a, b), key=lambda group: group.level)
        if self._has_detour(low, high) or self._would_delay(low, high):
            return False
        b.tasks += a.tasks
        b.cuts |= a.cuts
        b.rows, b.streams = b.rows or a.rows, streams
        self.group_of.update(dict.fromkeys(a.tasks, b))
        for other in a.needs:
            del other.needed_by[a]
            if other is not b:
                other.needed_by[b] = b.needs[other] = None
        for other in a.needed_by:
            del other.needs[a]
            if other is not b:
                other.needs[b] = b.needed_by[other] = None
        b.level = max([other.level + 1 for other in b.needs], default=0)
        raised = [b]
        while raised:
            group = raised.pop()
            for other in group.needed_by:
                if other.level <= group.level:
                    other.level = group.level + 1
                    raised.append(other)
        return True


def fuse(tasks: Sequence[Task], policy: Policy) -> list[list[Task]]:
    """The tasks of each kernel, in order."""
    fusion = _Fusion(policy)
    for task in tasks:
        fusion.place(task)
    groups = dict.fromkeys(fusion.group_of.values())
    return [sorted(group.tasks, key=lambda task: task.index) for group in groups]
