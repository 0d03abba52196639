"""Compares a layer with PyTorch's of the same name, in float64."""

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd.tree import flatten, map_tree


def normal(*shape):
    return gm.random.standard_normal(shape, gm.float64).numpy()


def twins(name, *args, **kwargs):
    """Our layer and PyTorch's, with the same random weights under the same keys."""
    torch = pytest.importorskip("torch")
    ours, theirs = getattr(gm.nn, name)(*args, **kwargs), getattr(torch.nn, name)(*args, **kwargs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    state = {key: 0.4 * normal(*x.shape) for key, x in theirs.state_dict().items()}
    ours.to(gm.float64).load_state_dict(state)
    theirs.double().load_state_dict({key: torch.tensor(x) for key, x in state.items()})
    return ours, theirs


def results(layer, call, args):
    """The outputs, and the gradients of a scrambled sum of them."""
    outputs = [y for y in flatten(call(layer, *args))[0] if y is not None]
    layer.zero_grad()
    sum((y * (y.cumsum(-1).cumsum(0) + 1)).sum() for y in outputs).backward()
    inputs = [x for x in flatten(args)[0] if getattr(x, "requires_grad", False)]
    return [*outputs, *(x.grad for x in (*inputs, *layer.parameters()))]


def assert_alike(layers, *args, call=lambda layer, *args: layer(*args), compiled=False):
    torch = pytest.importorskip("torch")

    def tensors(make):
        return map_tree(
            lambda x: make(x, requires_grad=x.dtype.kind == "f") if hasattr(x, "dtype") else x, args
        )

    ours = (gm.jit if compiled else lambda f: f)(lambda args: results(layers[0], call, args))(
        tensors(gm.tensor)
    )
    for got, expected in zip(ours, results(layers[1], call, tensors(torch.tensor)), strict=True):
        np.testing.assert_allclose(got.numpy(), expected.detach().numpy(), 1e-8, 1e-9, strict=True)
