"""Reads and writes through arrays and masks cost what they touch, and agree however they are run."""

import tracemalloc

import numpy as np
import pytest

import gradmaker as gm


def random_key(rng, shape):
    items, axis = [], 0
    while axis < len(shape):
        n, kind = shape[axis], rng.integers(7)
        span = 2 if kind == 6 and axis + 1 < len(shape) else 1
        mask = rng.permutation(np.arange(np.prod(shape[axis : axis + span])) < 2).reshape(
            shape[axis : axis + span]
        )
        arrays = rng.integers(-n, n, 2), rng.integers(n, size=(3, 2))[::-1], np.array(rng.integers(n))
        items += [None] * (rng.random() < 0.15)
        items.append([int(rng.integers(-n, n)), slice(None, None, -2), *arrays, mask, mask][kind])
        axis += span
    at = rng.integers(len(items) + 1)
    return (*items[:at], ..., *items[at + 1 :]) if rng.random() < 0.4 else tuple(items)


@pytest.mark.parametrize("seed", range(60))
def test_every_way_agrees_with_numpy_and_with_differences(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 4, 2))
    key = random_key(rng, x.shape)
    values = rng.normal(size=x[key].shape)

    def function(x, values):
        y = x * 2
        y[key] = values * x[key]
        return y * y

    np.testing.assert_allclose(function(gm.tensor(x), gm.tensor(values)).numpy(), function(x, values))
    assert gm.gradcheck(function, (x, values))
    slopes = gm.grad(lambda x, values: function(x, values).sum(), (0, 1))
    for eager, traced in zip(slopes(x, values), gm.trace(slopes, x, values)(x, values)):
        np.testing.assert_allclose(traced.numpy(), eager.numpy())


MASK = np.array([[True, False, True], [False, False, True]])


@pytest.mark.parametrize(
    ("key", "mask", "shape"),
    [
        (lambda m: m, MASK, (4,)),
        (lambda m: (slice(None), m), MASK[0], ()),
        (lambda m: (1, m, slice(1, 3)), MASK[0], ()),
        (lambda m: (..., m, slice(None)), MASK[0], (4,)),
        (lambda m: (m, None, ..., slice(2)), MASK[:, 0], (3, 1)),
    ],
)
def test_a_traced_mask_can_be_written_through(run, key, mask, shape):
    def function(x, mask, value):
        y = x * 1
        y[key(mask)] = value
        return (y**3).sum()

    rng = np.random.default_rng(0)
    args = rng.normal(size=(2, 3, 4)), mask, rng.normal(size=shape)
    both = gm.value_and_grad(function, (0, 2))
    value, slopes = run(both)(*map(gm.tensor, args))
    assert value.item() == pytest.approx(function(*args))
    for found, expected in zip(slopes, both(*args)[1]):
        np.testing.assert_allclose(found.numpy(), expected.numpy())


def test_a_write_through_an_array_happens_in_place():
    w, x = gm.tensor(2.0, requires_grad=True), gm.ones((50, 4))
    address = x.data_ptr()
    for t in range(1, 5):
        x[t, [0, 3]] = w * x[[t - 1], [0, 3]]
    assert x.data_ptr() == address
    x[4].sum().backward()
    assert w.grad.item() == 2 * 4 * 2**3


def test_a_bad_index_changes_nothing():
    x = gm.zeros(3)
    with pytest.raises(IndexError):
        x[[0, 3]] = 1
    assert x.tolist() == [0, 0, 0]


def test_an_index_that_changes_later_does_not_move_the_gradient():
    x, array, tensor = gm.ones(3, requires_grad=True), np.array([0]), gm.tensor([1])
    total = x[array].sum() + 2 * x[tensor].sum()
    array[0] = tensor[0] = 2
    total.backward()
    assert x.grad.tolist() == [1, 2, 0]


def test_backward_of_many_reads_through_arrays_makes_one_gradient():
    x = gm.ones((1000, 500), requires_grad=True)
    total = sum(x[t].sum() + x[:, [t.item(), 0]].sum() for t in gm.arange(20))
    tracemalloc.start()
    total.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 4 * x.size
    assert (x.grad[0, 0].item(), x.grad[25, 1].item(), x.grad[25, 30].item()) == (22, 1, 0)
