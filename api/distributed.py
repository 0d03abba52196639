"""Training in several processes: `mpiexec -n 2 python train.py`."""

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

_porting.explain_missing_from(__name__)
