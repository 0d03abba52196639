"""Training in several processes: `mpiexec -n 2 python train.py`."""

from gradmaker.training.distributed.world import rank, world_size

__all__ = ["rank", "world_size"]
