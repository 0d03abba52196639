"""Tensors are values: writes, the ways out to Python, copying and printing."""

import copy
import math
import pickle

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd import printing


def leaf(data, dtype=None):
    return gm.tensor(data, dtype, requires_grad=True)


def test_grad_fn_shows_the_op_its_inputs_and_its_maker():
    x = leaf([1.0])
    y = gm.exp(x) * 2
    assert (x.is_leaf, x.grad_fn, y.is_leaf) == (True, None, False)
    assert repr(y.grad_fn) == "<multiply(exp, constant), maker multiply_grad>"
    assert y.grad_fn.op is gm.ops.multiply


def test_what_can_require_or_be_a_gradient():
    x = leaf([1.0])
    with pytest.raises(TypeError, match="int64"):
        leaf([1])
    with pytest.raises(RuntimeError, match="detach"):
        (x * 2).requires_grad_(False)
    with pytest.raises(ValueError, match=r"float32\[1\].*float32\[2\]"):
        x.grad = gm.ones(2)
    with pytest.raises(TypeError, match=r"gm\.tensor"):
        x.grad = np.ones(1)


def test_gradients_share_nothing():
    a, b = leaf([1.0] * 4), leaf([1.0] * 4)
    ((a.reshape(2, 2) + b.reshape(2, 2)) * gm.tensor([[1, 2], [3, 4]])).sum().backward()
    (10 * a).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([11, 12, 13, 14], [1, 2, 3, 4])
    seed, a.grad, b.grad = gm.ones(4), None, None
    (a + b).backward(seed)
    a.grad[0] = 5
    a.grad *= 2
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([10, 2, 2, 2], [1] * 4, [1] * 4)


def test_writes_do_not_reach_what_was_saved_or_taken():
    w, data = leaf([1.0, 1.0]), np.array([2, 3], "float32")
    y = (w * data + w * w).sum()
    taken = [w.detach(), w[:], w.numpy()]
    data[...] = 0
    with gm.no_grad():
        w -= 0.25
    y.backward()
    assert (w.grad.tolist(), w.tolist(), w.is_leaf) == ([4, 5], [0.75, 0.75], True)
    assert [x.tolist() for x in taken] == [[1, 1]] * 3


def test_writes_are_differentiable():
    w, x = leaf(2.0), gm.ones(4)
    for i in range(1, 4):
        x[i] = w * x[i - 1]
    x.sum().backward()
    assert (x.tolist(), w.grad.item()) == ([1, 2, 4, 8], 17)


def test_a_write_to_a_view_is_assigned_back_or_refused():
    v, x = leaf(3.0), gm.zeros((2, 2))
    stale = x[1]
    x.T[0][1] = v * v
    with pytest.raises(RuntimeError, match="changed since"):
        stale[0] = 1
    assert (x.tolist(), stale.tolist()) == ([[0, 0], [9, 0]], [0, 0])
    assert gm.autograd.grad(x.sum(), v)[0].item() == 6


def test_a_trained_leaf_refuses_writes_while_recording():
    w = leaf([[1.0]])
    for write in (lambda: w.__isub__(1), lambda: w[0].__setitem__(0, 2)):
        with pytest.raises(RuntimeError, match="no_grad"):
            write()
    assert w.item() == 1


def test_a_running_total_is_replaced_like_a_scalar():
    total, path = gm.ones(2).sum(), []
    for _ in range(3):
        path.append(total)
        total += 1
    assert [x.item() for x in path] == [2, 3, 4]


@pytest.mark.parametrize("way_out", [np.asarray, float, complex, math.sin, np.spacing, copy.deepcopy])
def test_a_gradient_is_not_lost_silently(way_out):
    y = leaf(2.0) * 2
    with pytest.raises(TypeError, match=r"x\.(item|numpy|detach)\(\)"):
        way_out(y)
    with gm.no_grad():
        inside = way_out(y)
    assert inside == way_out(y.detach())
    y.backward()
    assert way_out(y) == inside


def test_numpy_cannot_write_to_a_tensor():
    x = gm.ones(2)
    np.asarray(x)[0] = x.numpy()[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x, copy=False)[0] = 5
    assert x.tolist() == [1, 1]


def test_python_protocols():
    x = gm.tensor([-1e6], gm.bfloat16)
    assert type(x.item()) is type(x.tolist()[0]) is float
    assert (int(x), bool(x), len(x), f"{x:.1f}", "abc"[gm.tensor(1)]) == (-999424, True, 1, "-999424.0", "b")
    assert len({x, x, x.clone()}) == 2
    with pytest.raises(ValueError, match=r"shape \(2,\).*any"):
        bool(gm.ones(2))
    with pytest.raises(TypeError):
        len(gm.tensor(1))
    with pytest.raises(TypeError):
        range(gm.tensor(1.0))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16], ids=str)
def test_a_copy_is_an_independent_leaf(duplicate, dtype):
    x = gm.nn.Parameter(gm.tensor([1.0, 2.0], dtype))
    x.sum().backward()
    twin = duplicate(x)
    assert type(twin) is gm.nn.Parameter and twin.dtype is dtype
    twin.grad *= 2
    (twin * twin).sum().backward()
    assert (x.grad.tolist(), twin.grad.tolist()) == ([1, 1], [4, 6])
    assert duplicate(gm.tanh) is gm.tanh


def test_printing(monkeypatch):
    monkeypatch.setattr(printing, "_options", dict(printing._options))
    assert repr(leaf([1.5], gm.bfloat16)) == "tensor([1.5], dtype=bfloat16, device='cpu', requires_grad=True)"
    assert str(gm.eye(2)).startswith("tensor([[1., 0.],\n        [0., 1.]], ")
    assert "shape=(0, 3)" in repr(gm.zeros((0, 3)))
    gm.set_printoptions(precision=2, threshold=4, edgeitems=1)
    with pytest.raises(ValueError, match="negative"):
        gm.set_printoptions(precision=5, threshold=-1)
    assert f"{gm.arange(1, 9) / 3}".startswith("tensor([0.33, ..., 2.67], ")
