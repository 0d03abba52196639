"""What the tape keeps alive, and for how long."""

import gc
import weakref

import numpy as np
import pytest

import gradmaker as gm

pytestmark = pytest.mark.usefixtures("no_collector")


def memory_of(x):
    return weakref.ref(x._data)


@pytest.mark.parametrize(
    ("function", "keeps_input", "keeps_output"),
    [
        (lambda h: h + 1, False, False),
        (lambda h: h * gm.ones(3), False, False),
        (lambda h: h / gm.ones(3), False, False),
        (lambda h: h @ gm.ones((3, 3)), False, False),
        (lambda h: h.sum(keepdims=True), False, False),
        (gm.exp, False, True),
        (gm.nn.functional.relu, False, True),
        (gm.sin, True, False),
    ],
)
def test_only_what_a_maker_needs_is_kept_and_only_until_backward(function, keeps_input, keeps_output):
    h = gm.ones(3, requires_grad=True) + 1
    y = function(h)
    memories, loss = (memory_of(h), memory_of(y)), y.sum()
    del h, y
    assert [memory() is not None for memory in memories] == [keeps_input, keeps_output]
    loss.backward()
    assert [memory() for memory in memories] == [None, None]


def test_the_tape_does_not_keep_a_leaf():
    x = gm.ones(3, requires_grad=True)
    y, gone = (x + 1).sum(), weakref.ref(x)
    del x
    assert gone() is None
    y.backward()


def test_nothing_is_left_for_the_cycle_collector():
    @gm.no_grad()
    def batches():
        yield from gm.ones((2, 3))

    def work():
        x = gm.ones(3, requires_grad=True)
        h = gm.exp(x) * next(batches())
        h[1:][0] = x[0]
        h.retain_grad()
        h.register_hook(lambda g: g * 2)
        gm.nn.functional.gelu(h).sum().backward(create_graph=True)
        gm.grad(gm.grad(gm.tanh))(1.0)
        gm.trace(gm.grad(lambda y: (x * y).mean()), x).decompose()(x)
        gm.optim.Adam([x]).step()
        with pytest.raises(ValueError):
            x + gm.ones(2)
        return weakref.ref(x), memory_of(x.grad)

    work()  # which fills caches
    gc.collect()
    assert [ref() for ref in work()] == [None, None]
    assert gc.collect() == 0


def test_a_long_chain_needs_no_recursion():
    x = y = gm.tensor(0.0, gm.float64, requires_grad=True)
    for _ in range(100_000):
        y = y + x
    assert gm.autograd.grad(y, x)[0].item() == 100_001
    del y


def test_a_long_chain_of_views_needs_no_recursion():
    x = view = gm.zeros(2)
    for _ in range(3000):
        view = view[::-1]
    view[0] = 1
    assert x.tolist() == [1, 0]


def test_sharing_does_not_multiply_the_work():
    x = y = gm.tensor(1.0, gm.float64, requires_grad=True)
    for _ in range(200):
        y = y + y
    np.testing.assert_equal(gm.autograd.grad(y, x)[0].item(), 2.0**200)
