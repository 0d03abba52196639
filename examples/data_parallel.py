"""Train one classifier in several processes. Any number that divides the batch gives the same losses.

python examples/data_parallel.py
mpiexec -n 2 python examples/data_parallel.py
"""

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F

rank, ranks = gm.distributed.rank(), gm.distributed.world_size()

gm.random.seed(0)
network = gm.nn.Sequential(gm.nn.Linear(64, 128), gm.nn.ReLU(), gm.nn.Linear(128, 10))
model = gm.distributed.DataParallel(network)
opt = gm.optim.Adam(model.parameters(), lr=1e-3)


@gm.jit
def step(x: gm.Tensor, y: gm.Tensor) -> gm.Tensor:
    opt.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()  # each .grad is now the mean over the ranks
    opt.step()
    return gm.distributed.all_reduce(loss, "mean")


# Every rank makes up the same batches, and takes its own rows of each.
rng = np.random.default_rng(0)
centres = rng.normal(size=(10, 64))

for i in range(51):
    labels = rng.integers(10, size=48)
    points = rng.normal(centres[labels])
    loss = step(gm.tensor(points[rank::ranks], dtype=gm.float32), gm.tensor(labels[rank::ranks]))
    if rank == 0 and i % 10 == 0:
        print(f"step {i:2}: loss {loss:.3f}")
