"""Training in several processes: `mpiexec -n 2 python train.py`."""

import typing as _typing

from gradmaker.ops import porting as _porting
from gradmaker.training.distributed.collectives import all_gather, all_reduce, barrier, broadcast
from gradmaker.training.distributed.parallel import DataParallel
from gradmaker.training.distributed.world import local_rank, rank, world_size

__all__ = [
    "DataParallel",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "local_rank",
    "rank",
    "world_size",
]

if not _typing.TYPE_CHECKING:
    __path__ = []  # so that `from ... import` asks the finder of `porting` for a name that is missing

    def __getattr__(name: str) -> object:
        _porting.missing_from(__name__, name)
