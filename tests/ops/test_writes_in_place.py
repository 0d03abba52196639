"""A loop of small writes is linear, and nobody can tell that they happen in place."""

import copy
import tracemalloc

import numpy as np
import pytest

import gradmaker as gm


def assigned(x, w, i):
    x[i] = w * x[i - 1]


def added(x, w, i):
    x[i] += w * x[i - 1]


def chained(x, w, i):
    x[i][1:] = w[1:] * x[i - 1][:-1]


def recurrence(w, step, length):
    x = gm.ones((length, w.size), w.dtype)
    for i in range(1, length):
        step(x, w, i)
    return x


STEPS = pytest.mark.parametrize("step", [assigned, added, chained])


@STEPS
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_recurrence_makes_few_whole_arrays(step, dtype, monkeypatch):
    w, length, made = gm.full(512, 0.25, dtype, requires_grad=True), 80, []
    recurrence(w, step, length).sum().backward()  # so that the compiler, which large casts use, is loaded
    for op in (gm.ops.set_slice, gm.ops.assemble, gm.ops.cast):

        def counted(*args, kernel=op.kernel, **attrs):
            out = kernel(*args, **attrs)
            made.append(out.size > w.size)
            return out

        monkeypatch.setattr(op, "kernel", counted)
    tracemalloc.start()
    try:
        recurrence(w, step, length).sum().backward()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(made) <= 2
    assert peak < 10 * length * w.size * 4


@STEPS
def test_gradients_match_finite_differences_and_the_maker(step):
    rng = np.random.default_rng(0)
    w, direction, weights = rng.normal(size=3), rng.normal(size=3), gm.tensor(rng.normal(size=(8, 3)))

    def loss(w):
        return (recurrence(w, step, 8) * weights).sum()

    leaf = gm.tensor(w, requires_grad=True)
    out = loss(leaf)
    (by_maker,) = gm.autograd.grad(out, leaf, create_graph=True)
    for _ in range(2):
        np.testing.assert_allclose(
            gm.autograd.grad(out, leaf, retain_graph=True)[0].numpy(), by_maker.numpy()
        )
    ahead, behind = (loss(gm.tensor(w + h * direction)).item() for h in (1e-6, -1e-6))
    assert by_maker.numpy() @ direction == pytest.approx((ahead - behind) / 2e-6)


def as_grad(x):
    owner = gm.zeros(8, requires_grad=True)
    owner.backward(x)
    return owner.grad


HOLDERS = {
    "small slice": lambda x: x[:2],
    "large slice": lambda x: x[:7],
    "reshape": lambda x: x.reshape(2, 4)[0],
    "broadcast": lambda x: gm.broadcast_to(x, (2, 8)),
    "detach": lambda x: x.detach(),
    "copy": copy.copy,
    "numpy": lambda x: np.asarray(x, copy=False),
    "parameter": gm.nn.Parameter,
    "grad": as_grad,
    "jit": gm.jit(lambda x: x.clone()),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_write_changes_nothing_taken_earlier(name):
    x = gm.ones(8)
    x[7] = 2
    held = HOLDERS[name](x)
    before = held.tolist()
    x[0] = 5
    x[1:2] += 5
    assert held.tolist() == before
    assert x.tolist()[:2] == [5, 6]


def test_a_write_spares_the_tape_and_a_state_dict():
    model, x = gm.nn.Linear(8, 1), gm.ones(8)
    out, state = model(x).sum(), model.state_dict()
    x[0] = 5
    with gm.no_grad():
        model.bias[0] = 9
    out.backward()
    assert model.weight.grad.tolist() == [[1] * 8]
    assert state["bias"].item() != 9


def test_a_refused_write_changes_nothing():
    x = gm.ones(8, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        x[0] = 5
    assert x.tolist() == [1] * 8


def test_a_tensor_may_be_written_to_itself():
    w = gm.tensor([1.0, 2.0, 3.0], requires_grad=True)
    x = w * 1
    x[::-1] = x
    x.backward([1, 10, 100])
    assert (x.tolist(), w.grad.tolist()) == ([3, 2, 1], [100, 10, 1])


def test_backward_spares_the_seed_and_gradients_that_were_handed_out():
    w, seed, seen = gm.ones(4, requires_grad=True), gm.ones(4), []
    x = w * 1
    x[0] = 0
    x[1] = 0
    x.register_hook(seen.append)
    x[2] = 0
    x.backward(seed)
    assert (seed.tolist(), seen[0].tolist(), w.grad.tolist()) == ([1] * 4, [1, 1, 0, 1], [0, 0, 0, 1])
    with pytest.raises(RuntimeError, match="retain_graph"):
        x.backward(seed)


@pytest.mark.parametrize("seed", range(40))
def test_random_writes_match_a_program_which_always_copies(seed):
    def function(w):
        rng, xs, kept = np.random.default_rng(seed), [w * 1, w * 2], []
        for _ in range(25):
            x, y = (xs[i] for i in rng.integers(2, size=2))
            i, j, kind = rng.integers(6, size=3)
            if kind == 0:
                x[i] = gm.sin(y[j]) * x[j]
            elif kind == 1:
                x[:, i] += y[j]
            elif kind == 2:
                x[i][j] = y[j, i] * y[i, i]
            elif kind == 3:
                x[::-1] = y
            elif kind == 4:
                x.T[i] = gm.cos(y[j])
            else:
                kept.append(y[i:])
        return sum((x * gm.tensor(rng.normal(size=x.shape))).sum() for x in xs + kept)

    w = gm.tensor(np.random.default_rng(seed).normal(size=(6, 6)))
    both = gm.value_and_grad(function)
    for eager, traced in zip(both(w), gm.trace(both, w)(w), strict=True):
        np.testing.assert_allclose(eager.numpy(), traced.numpy())


def test_jit_sees_a_write_and_its_tape_does_not():
    x, w = gm.ones(8), gm.ones(8, requires_grad=True)
    total, product = gm.jit(lambda: x.sum()), gm.jit(lambda w, x: (w * x).sum())
    assert total().item() == 8
    x[0] = 2
    assert total().item() == 9
    out = product(w, x)
    x[0] = 3
    out.backward()
    assert (total().item(), w.grad[0].item()) == (10, 2)
