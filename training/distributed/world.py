"""The processes of a job, and this one's place among them."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

_LAUNCHED = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
"""A launcher sets one of these: MPICH's, Intel's, Open MPI's or Slurm's."""


@cache
def _communicator() -> Any:
    if not any(name in os.environ for name in _LAUNCHED):
        return None
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError(
            "this process was started by an MPI launcher, and needs mpi4py to find the others: "
            "pip install 'gradmaker[mpi]'"
        ) from error
    return MPI.COMM_WORLD


def rank() -> int:
    """This process's number in the job, from 0. It is 0 when the script runs alone.

    >>> gm.distributed.rank()
    0
    """
    return 0 if _communicator() is None else int(_communicator().rank)


def world_size() -> int:
    """The number of processes in the job. It is 1 when the script runs alone.

    >>> gm.distributed.world_size()
    1
    """
    return 1 if _communicator() is None else int(_communicator().size)
