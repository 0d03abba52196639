"""A small model to train, plainly and compiled."""

import numpy as np
from numpy.testing import assert_allclose

import gradmaker as gm
import gradmaker.nn.functional as F


def network():
    gm.random.seed(0)
    return gm.nn.Sequential(gm.nn.Linear(5, 9), gm.nn.Tanh(), gm.nn.Dropout(0.2), gm.nn.Linear(9, 3))


def batch(i, size=8):
    rng = np.random.default_rng(i)
    return gm.tensor(rng.standard_normal((size, 5), np.float32)), gm.tensor(rng.integers(3, size=size))


def stepper(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def same_as_eager(scenario):
    """Run `scenario(transform, model)` plain and compiled, and compare what it gives and the weights."""
    results = []
    for transform in (lambda f: f, gm.jit):
        model = network()
        results.append([*scenario(transform, model), *model.parameters()])
    for plain, compiled in zip(*results, strict=True):
        assert_allclose(compiled.numpy(), plain.numpy(), rtol=2e-5, atol=1e-6)
