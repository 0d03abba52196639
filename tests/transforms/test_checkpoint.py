"""`gm.checkpoint`."""

import tracemalloc
import weakref

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

X = np.array([0.5, 2.0])


def plain(function):
    return function


def waves(x, count=3):
    for _ in range(count):
        x = gm.sin(x)
    return x


def test_closures_trees_and_keywords():
    def results(wrapper):
        w, x = gm.tensor(3.0, requires_grad=True), gm.tensor(X, requires_grad=True)

        def f(d, *, count):
            return {"y": waves(d["x"] * w, count), "rest": (None, "text", d["x"], gm.exp(d["x"]).argmax())}

        out = wrapper(f)({"x": x}, count=2)
        (out["y"] * out["rest"][2]).sum().backward()
        return out["y"].tolist(), out["rest"][:2], out["rest"][3].item(), w.grad.item(), x.grad.tolist()

    assert results(gm.checkpoint) == results(plain)


@pytest.mark.parametrize("dtype", [gm.bfloat16, gm.float16, gm.float32, gm.complex64])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (1 << 15,)])
def test_the_same_bits(shape, dtype):
    def f(x):
        return abs(F.gelu(abs(waves(x))) * x).sum() / 64

    x = gm.random.normal(size=shape).astype(dtype)
    found, expected = gm.grad(gm.checkpoint(f))(x), gm.grad(f)(x)
    assert (found.dtype, found.tolist()) == (dtype, expected.tolist())


def test_ops_with_several_results():
    def f(a):
        values, vectors = gm.linalg.eigh(gm.sin(a + a.T))
        return gm.sin(values) @ vectors**2

    assert gm.gradcheck(gm.checkpoint(f), np.array([X, X**2]), forward=True, second_order=True)


def test_the_function_runs_once_and_backward_is_of_that_run():
    x, w, data = gm.tensor(X, requires_grad=True), gm.tensor(2.0), X.copy()
    count, flags = gm.zeros(()), [True]

    def f(x):
        count[...] += 1
        return waves(x * w * data * count) if flags.pop() and x[0] > 0 else x

    y = gm.checkpoint(f)(x)
    w[...], data[:] = 0, 0
    with gm.no_grad():
        x += 1
    y.sum().backward()
    assert count.item() == 1
    assert x.grad.tolist() == gm.grad(lambda x: waves(x * 2 * X).sum())(X).tolist()


def test_writes_to_arguments_and_locals():
    def f(x):
        h = gm.exp(x)
        h[0] = gm.sin(h)[1]
        x *= gm.sin(h)
        with gm.no_grad():
            h += 1
        return gm.sin(h)

    def slope(wrapper):
        return gm.grad(lambda x: (wrapper(f)(x) * x).sum())(X).tolist()

    assert slope(gm.checkpoint) == slope(plain)


def test_dropout_is_repeated_and_the_generator_is_not_disturbed(run):
    def results(wrapper, run):
        gm.random.seed(3)
        step = run(gm.grad(lambda x: wrapper(lambda x: gm.sin(F.dropout(x) * gm.random.random(20)))(x).sum()))
        return gm.stack([step(gm.ones(20)), step(gm.ones(20)), gm.random.random(20)]).numpy()

    np.testing.assert_allclose(results(gm.checkpoint, run), results(plain, plain), atol=1e-6)


def test_a_training_step_of_a_module(run):
    def weights(wrapper, run):
        gm.random.seed(0)
        model = gm.nn.Sequential(gm.nn.Linear(2, 4), gm.nn.GELU(), gm.nn.LayerNorm(4), gm.nn.Linear(4, 1))
        optimizer = gm.optim.SGD(model.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            (wrapper(model)(x) ** 2).sum().backward()
            optimizer.step()

        for _ in range(2):
            run(step)(gm.tensor(X, gm.float32))
        return model[0].weight.numpy()

    np.testing.assert_allclose(weights(gm.checkpoint, run), weights(plain, plain), atol=1e-5)


def test_backward_twice_and_result_by_result():
    x = gm.tensor(X, requires_grad=True)
    a, b = gm.checkpoint(lambda x: (waves(x).sum(), waves(2 * x).sum()))(x)
    a.backward(retain_graph=True)
    a.backward()
    b.backward()
    expected = gm.grad(lambda x: (2 * waves(x) + waves(2 * x)).sum())(X)
    np.testing.assert_allclose(x.grad.numpy(), expected.numpy())
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        a.backward()


@pytest.mark.parametrize(
    "transform", [gm.vmap, lambda f: lambda x: gm.jvp(f, (x,), (x,))[1]], ids=["vmap", "jvp"]
)
def test_inside_a_transform_whose_variables_it_only_partly_uses(transform, run):
    def slopes(wrapper, run):
        def loss(w):
            f = wrapper(lambda x: waves(wrapper(waves)(x * waves(w))).sum())
            inner = gm.grad(lambda w, x: wrapper(lambda: waves(x * waves(w)).sum())())
            return transform(lambda x: f(x) * inner(w, x))(gm.tensor([X, X * X])).sum()

        return run(gm.grad(loss))(gm.tensor(X)).numpy()

    np.testing.assert_allclose(slopes(gm.checkpoint, run), slopes(plain, plain), rtol=1e-12)


def test_arrays_that_come_and_go_are_not_confused():
    def f(x):
        for i in range(30):
            x = gm.sin(x + 1 + gm.tensor(X * i))  # a new array, often where a freed one was
        return x.sum()

    assert gm.grad(gm.checkpoint(f))(X).tolist() == gm.grad(f)(X).tolist()


def test_hooks_inside_run_once():
    heard = []

    def f(x):
        h = gm.sin(x)
        h.register_hook(heard.append)
        return waves(h).sum()

    gm.grad(gm.checkpoint(f))(X)
    assert len(heard) == 1


def test_activations_are_freed_at_once_and_inputs_after_backward(no_collector):
    made = []

    def f(x):
        for _ in range(3):
            made.append(weakref.ref(x._data))
            x = gm.sin(x)
        return x.sum()

    y = gm.checkpoint(f)(gm.tensor(X, requires_grad=True) * 2)
    assert [array() is not None for array in made] == [True, False, False]
    y.backward()
    assert made[0]() is None


def memory(function, size=10_000):
    """How many arrays are held between the forward and the backward pass, and at most."""
    x = gm.ones(size, gm.float64, requires_grad=True)
    tracemalloc.start()
    y = function(x).sum()
    held = tracemalloc.get_traced_memory()[0]
    y.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return held / (8 * size), peak / (8 * size)


def repeated(f, count):
    def chain(x):
        for _ in range(count):
            x = f(x)
        return x

    return chain


@pytest.mark.parametrize(
    "around",
    [plain, lambda f: lambda x: gm.vmap(f)(x.reshape(10, -1))],
    ids=["plain", "vmap"],
)
def test_segments_bound_the_memory(around, no_collector):
    assert memory(around(repeated(gm.sin, 64)))[0] > 62
    held, peak = memory(around(repeated(gm.checkpoint(repeated(gm.sin, 8)), 8)))
    assert held < 10
    assert peak < 24


def test_nested_segments_bound_it_further(no_collector):
    inner = gm.checkpoint(repeated(gm.sin, 4))
    held, peak = memory(repeated(gm.checkpoint(repeated(inner, 4)), 4))
    assert held < 6
    assert peak < 16


def test_an_error_leaves_recording_as_it_was():
    with pytest.raises(ZeroDivisionError):
        gm.checkpoint(lambda x: (waves(x), 1 / 0))(gm.tensor(X, requires_grad=True))
    assert gm.grad(gm.sin)(0.0).item() == 1
    with gm.no_grad():
        assert not gm.checkpoint(waves)(gm.tensor(X, requires_grad=True)).requires_grad
