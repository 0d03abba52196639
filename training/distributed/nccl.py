"""Moves arrays between the ranks' GPUs with NCCL, which neither goes through the host nor waits."""

from __future__ import annotations

import importlib
import socket
import warnings
from functools import cache
from typing import Any

from gradmaker.devices import Array, Device, device_of, dtypes
from gradmaker.devices.backends import gpus
from gradmaker.training.distributed.world import world

_communicators: dict[tuple[Any, ...], Any] = {}  # by the GPU of each rank


@cache
def _library() -> Any:
    """CuPy's NCCL module, or None if NCCL is not installed."""
    with warnings.catch_warnings(action="ignore"):
        try:
            nccl = importlib.import_module("cupy.cuda.nccl")
        except ImportError:
            return None
    return nccl if nccl.available else None


def communicator(device: Device) -> Any:
    """NCCL's communicator, or None if a rank lacks NCCL or two share a GPU. All ranks must ask together."""
    rank, size, _, everyone = world()
    nccl, gpu = _library(), gpus().on(device)
    places = tuple(everyone.allgather(nccl and (socket.gethostname(), gpu.pci_bus_id)))
    if None in places or len(set(places)) < size:
        return None
    if places not in _communicators:
        key = everyone.bcast(nccl.get_unique_id() if rank == 0 else None)
        with gpu:
            _communicators[places] = nccl.NcclCommunicator(size, key, rank)
    return _communicators[places]


def exchange_by(group: Any, x: Array, kind: str, root: int) -> Array:
    """`transport.exchange` by a communicator. Only sums need NCCL to know the dtype; the rest are bytes."""
    nccl, xp, device, size = _library(), gpus().xp, device_of(x), world().size
    with gpus().on(device):
        stream = xp.cuda.get_current_stream().ptr
        _share_failure(group, device, stream)
        if kind in ("sum", "mean"):
            total = _sum(group, x, stream)
            return (total / size if kind == "mean" else total).astype(x.dtype, copy=False)
        own = x.astype(x.dtype, "C", copy=False)
        out = xp.empty((size, *x.shape) if kind == "gather" else x.shape, x.dtype)
        if kind == "gather":
            group.allGather(own.data.ptr, out.data.ptr, own.nbytes, nccl.NCCL_UINT8, stream)
        else:
            group.broadcast(own.data.ptr, out.data.ptr, own.nbytes, nccl.NCCL_UINT8, root, stream)
        return out


def _sum(group: Any, x: Array, stream: int) -> Array:
    """The sum over the ranks, in 32 bits or more. A complex number travels as its two parts."""
    nccl = _library()
    wide = dtypes.compute_dtype(x.dtype) if x.dtype in dtypes.INEXACT else dtypes.int64
    part, own = dtypes.real_dtype(wide), x.astype(wide, "C", copy=False)
    datatype, out = getattr(nccl, f"NCCL_{part.name.upper()}"), gpus().xp.empty(x.shape, wide)
    group.allReduce(own.data.ptr, out.data.ptr, own.nbytes // part.itemsize, datatype, nccl.NCCL_SUM, stream)
    return out


def _share_failure(group: Any, device: Device, stream: int) -> None:
    """A rank whose check has failed sends nonsense, with which no other may change its parameters."""
    failures = _sum(group, gpus().flag(device).array, stream)
    gpus().fail_if(failures != 0, RuntimeError, "a check failed on another rank, whose error says which")
