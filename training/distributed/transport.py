"""Moves arrays between ranks: by NCCL between GPUs, if it can, and otherwise by MPI on the host.

MPI only carries bytes, and NumPy does the sums: so every dtype works, and each element is summed once,
in the order of the ranks, which gives all of them the same bits.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from gradmaker.devices import CPU, Array, device_of, dtypes, transfer
from gradmaker.training.distributed import nccl
from gradmaker.training.distributed.world import agree, world


def exchange(x: Array, kind: str, root: int = 0) -> Array:
    """The "sum" or "mean" of every rank's `x`, a "gather" of them along a new axis, or root's "broadcast"."""
    action = f"broadcast from rank {root}" if kind == "broadcast" else kind
    device = device_of(x).runner
    agree(f"waits for the {action} of {x.dtype} of shape {x.shape}" + " on a GPU" * (device != CPU))
    if device != CPU and (group := nccl.communicator(device)) is not None:
        return nccl.exchange_by(group, x, kind, root)
    everyone, own = world().communicator, np.asarray(transfer(x, CPU), order="C")
    if kind == "gather":
        result = np.empty((everyone.size, *own.shape), own.dtype)
        everyone.Allgather(_bytes(own), _bytes(result))
    elif kind == "broadcast":
        result = own.copy()
        everyone.Bcast(_bytes(result), root)
    else:
        result = _sum(own, everyone.size if kind == "mean" else 1)
    return transfer(result, device)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _sum(own: Array, divisor: int) -> Array:
    """Each rank sums one part of the elements, and then they swap their results."""
    from mpi4py import MPI

    rank, size, _, everyone = world()
    edges = [own.size * i // size for i in range(size + 1)]
    counts = [(end - start) * own.itemsize for start, end in pairwise(edges)]
    result, mine = np.empty_like(own), slice(edges[rank], edges[rank + 1])
    part = result.reshape(-1)[mine]
    theirs = np.empty((size - 1, part.size), own.dtype)
    sent = [n * (i != rank) for i, n in enumerate(counts)], [start * own.itemsize for start in edges[:-1]]
    received = [part.nbytes * (i != rank) for i in range(size)]
    everyone.Alltoallv([_bytes(own), sent], [_bytes(theirs), received])
    terms = [*theirs[:rank], own.reshape(-1)[mine], *theirs[rank:]]
    wide = dtypes.compute_dtype(own.dtype)
    with np.errstate(all="ignore"):
        total = np.add(terms[0], terms[1], out=part if wide == own.dtype else None, dtype=wide)
        for term in terms[2:]:
            total += term
        if divisor > 1:
            total /= divisor
        part[...] = total
    everyone.Allgatherv(MPI.IN_PLACE, [_bytes(result), counts])
    return result
