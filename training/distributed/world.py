"""The processes of a job: how they meet, stay in step and end."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import hashlib
import io
import os
import sys
import time
from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from gradmaker.compiler.cpu import runtime

_RANKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
"""A launcher sets one of these: MPICH's, Intel's, Open MPI's or Slurm's."""

_ENDED = "has ended"

_PATIENCE = 0.02
"""After waiting for this many seconds, a rank sleeps between looks at the others."""


class World(NamedTuple):
    """This process's place in the job."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    communicator: Any = None


@cache
def world() -> World:
    """Join the job, if a launcher started this process. The first call waits for every rank's."""
    if not any(name in os.environ for name in _RANKS):
        return World()
    try:
        mpi, everyone = _wait_for_every_rank_to_start()
        import threadpoolctl
    except ImportError as error:
        raise ImportError(
            f"an MPI launcher started this process, but it cannot join the others ({error}). "
            "Install mpi4py and threadpoolctl: pip install 'gradmaker[mpi]'"
        ) from error
    launched = int(os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or everyone.size)
    if launched != everyone.size:
        raise RuntimeError(
            f"the launcher started {launched} processes, and MPI sees {everyone.size}. Use the mpiexec "
            f"of the library that mpi4py loads, which is {mpi.get_vendor()[0]}"
        )
    neighbours = everyone.Split_type(mpi.COMM_TYPE_SHARED)
    if everyone.size > 1:
        _end_together(mpi, everyone)
    if neighbours.size > 1:
        threads = _share_of_cores(neighbours)
        os.environ["OMP_NUM_THREADS"] = str(threads)  # for our kernels, and libraries not loaded yet
        runtime.pool.cache_clear()
        for library in threadpoolctl.ThreadpoolController().lib_controllers:
            library.set_num_threads(min(threads, library.num_threads))
    return World(everyone.rank, everyone.size, neighbours.rank, everyone)


def _wait_for_every_rank_to_start() -> tuple[Any, Any]:
    """MPI, and a communicator that the user's own messages cannot reach."""
    # A launcher may not notice a process that ends before it starts MPI, and MPI has no time limit.
    # This timer needs no interpreter lock, which MPI keeps while it waits.
    faulthandler.dump_traceback_later(float(os.environ.get("GRADMAKER_JOIN_TIMEOUT", 300)), file=2, exit=True)
    try:
        from mpi4py import MPI

        return MPI, MPI.COMM_WORLD.Dup()
    finally:
        faulthandler.cancel_dump_traceback_later()


def _share_of_cores(neighbours: Any) -> int:
    """How many threads to use, if each core is divided among the ranks that may run on it."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    users = Counter(core for cores in neighbours.allgather(own) for core in cores)
    return min(runtime.thread_count(), max(1, int(sum(Fraction(1, users[core]) for core in own))))


def _end_together(mpi: Any, everyone: Any) -> None:
    """See to it that no rank waits for one that has failed or ended."""
    report, process = sys.excepthook, os.getpid()

    def fail(*exception: Any) -> None:
        try:
            with contextlib.redirect_stderr(io.StringIO()) as text:  # so that two ranks' lines do not mix
                report(*exception)
            sys.stdout.flush()
            sys.stderr.write(f"rank {everyone.rank} of {everyone.size} failed:\n{text.getvalue()}")
            sys.stderr.flush()
            time.sleep(0.2)  # the launcher drops output that it has not passed on yet
        finally:
            mpi.COMM_WORLD.Abort(1)

    def leave() -> None:
        while os.getpid() == process and not mpi.Is_finalized() and _differences(everyone, _ENDED):
            pass

    sys.excepthook = fail
    atexit.register(leave)


def _differences(everyone: Any, intent: str) -> list[str]:
    """Wait for every rank to say what it does next. What each said, or nothing if all said the same."""
    digest = hashlib.blake2b(intent.encode(), digest_size=16).digest()
    digests = np.empty((everyone.size, len(digest)), np.uint8)
    request, start = everyone.Iallgather(digest, digests), time.monotonic()
    while not request.Test():
        if time.monotonic() - start > _PATIENCE:
            time.sleep(_PATIENCE / 100)
        elif hasattr(os, "sched_yield"):  # the awaited rank may need this core
            os.sched_yield()
    return [] if digests.tobytes() == digest * everyone.size else list(everyone.allgather(intent))


def agree(intent: str) -> None:
    """Wait for the other ranks, and raise on each unless all have the same `intent`.

    Every exchange starts with this, and so does a rank's exit, so a mismatch is never a hang.
    """
    intents = _differences(world().communicator, intent)
    if not intents:
        return
    if _ENDED in intents:
        raise RuntimeError(
            f"rank {intents.index(_ENDED)} has ended, while rank {rank()} {intent.splitlines()[0]}. "
            "Unless it failed, give every rank the same number of steps and collective calls"
        )
    other = next(i for i, theirs in enumerate(intents) if theirs != intents[0])
    lines = zip_longest(intents[0].splitlines(), intents[other].splitlines(), fillvalue="has nothing more")
    first, second = next(pair for pair in lines if pair[0] != pair[1])
    raise RuntimeError(
        f"the ranks differ: rank 0 {first}, while rank {other} {second}. Every rank must build the same "
        "model, and make the same collective calls in the same order; backward() outside no_sync() is one"
    )


def rank() -> int:
    """This process's number in the job, from 0. It is 0 when the script runs alone.

    >>> gm.distributed.rank()
    0
    """
    return world().rank


def world_size() -> int:
    """The number of processes in the job. It is 1 when the script runs alone.

    >>> gm.distributed.world_size()
    1
    """
    return world().size


def local_rank() -> int:
    """This process's number among those on its machine, which is the way to choose a GPU.

    >>> gm.distributed.local_rank()
    0
    """
    return world().local_rank
