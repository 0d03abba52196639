"""A stand-in for `cupy.cuda.nccl`, on MPI. It knows only addresses, and needs a GPU for each rank."""

import ctypes
import os

import numpy as np

from tests.devices.fake_cupy.arrays import machine

available = True
NCCL_SUM, NCCL_UINT8, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 1, 4, 7, 8
_DTYPES = {NCCL_UINT8: "uint8", NCCL_INT64: "int64", NCCL_FLOAT32: "float32", NCCL_FLOAT64: "float64"}


def get_unique_id():
    return os.urandom(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._mpi, self._gpu = MPI.COMM_WORLD.Dup(), machine.entered[-1]
        assert (ndev, rank) == (self._mpi.size, self._mpi.rank)
        assert type(commId) is bytes and set(self._mpi.allgather(commId)) == {commId}
        assert len(set(self._mpi.allgather(self._gpu))) == ndev, "Duplicate GPU detected"

    def _exchange(self, sendbuf, recvbuf, count, datatype, combine):
        assert machine.entered[-1] == self._gpu
        dtype = np.dtype(_DTYPES[datatype])
        rows = self._mpi.allgather(ctypes.string_at(sendbuf, count * dtype.itemsize))
        result = combine([np.frombuffer(row, dtype) for row in rows]).tobytes()
        ctypes.memmove(recvbuf, result, len(result))

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM
        self._exchange(sendbuf, recvbuf, count, datatype, sum)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._exchange(sendbuf, recvbuf, count, datatype, np.concatenate)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        self._exchange(sendbuff, recvbuff, count, datatype, lambda rows: rows[root])
