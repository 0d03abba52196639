"""Train a small classifier on synthetic data, with the whole step compiled."""

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F

gm.random.seed(0)
model = gm.nn.Sequential(gm.nn.Linear(64, 128), gm.nn.ReLU(), gm.nn.Linear(128, 10))
opt = gm.optim.Adam(model.parameters(), lr=1e-3)


@gm.jit  # optional: the same results, several times faster
def step(x: gm.Tensor, y: gm.Tensor) -> gm.Tensor:
    opt.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
    return loss


# Each class is a cloud of points around a centre of its own.
rng = np.random.default_rng(0)
centres = rng.normal(size=(10, 64))

losses = []
for i in range(51):
    labels = rng.integers(10, size=32)
    points = rng.normal(centres[labels])
    losses.append(step(gm.tensor(points, dtype=gm.float32), gm.tensor(labels)).item())
    if i % 10 == 0:
        print(f"step {i:2}: loss {losses[-1]:.3f}")
