"""`gm.jvp`."""

import math
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

Pair = namedtuple("Pair", "first second")
X, V = np.array([1.0, 2.0]), np.array([1.0, 10.0])


def test_numbers_and_arrays():
    y, t = gm.jvp(lambda a, b: a**b, (2, X), (1, [0, 0]))
    assert (y.tolist(), t.tolist(), t.dtype, t.requires_grad) == ([2, 4], [1, 4], gm.float64, False)
    assert gm.jvp(gm.sin, (X.astype("float32"),), (V,))[1].dtype == gm.float32


def test_trees():
    def f(d, unused):
        return Pair({"y": d["a"] * d["b"][0]}, (None, d["a"].argmax(), 2.0))

    y, t = gm.jvp(f, ({"a": X, "b": (3.0, None)}, [X, X]), ({"b": [1.0, None], "a": V}, None))
    assert (type(t), t.first["y"].tolist(), t.second[0]) == (Pair, [4, 32], None)
    assert [x.item() for x in (*y.second[1:], *t.second[1:])] == [1, 2, 0, 0]


def test_an_argument_without_a_tangent_may_be_anything():
    _, t = gm.jvp(lambda x, i, note: x[i], (X, np.array([1]), "text"), (V, None, None))
    assert t.tolist() == [10]


def test_has_aux():
    _, t, aux = gm.jvp(lambda x: (x * x, {"x": x + 1, "note": "text"}), (3.0,), (1.0,), has_aux=True)
    assert (t.item(), float(aux["x"]), aux["note"]) == (6, 4, "text")


def test_a_tangent_is_broadcast_as_its_value_is():
    assert gm.jvp(lambda x: x + gm.ones(3), (1.0,), (2.0,))[1].tolist() == [2, 2, 2]


def test_no_elements():
    y, t = gm.jvp(lambda x: (gm.exp(x), x.sum(0)), (np.zeros((0, 2)),), (np.zeros((0, 2)),))
    assert (y[0].shape, t[0].shape, t[1].tolist()) == ((0, 2), (0, 2), [0, 0])


def test_complex():
    z, v = 1 + 2j, 3 - 1j
    _, t = gm.jvp(lambda z: [z * z, gm.conj(z), abs(z) ** 2, z.imag], (z,), (v,))
    assert [x.item() for x in t] == pytest.approx([2 * z * v, 3 + 1j, 2, -1])
    assert gm.jvp(lambda x: gm.exp(1j * x), (0.0,), (2.0,))[1].item() == 2j


def test_any_order():
    def derivative(f):
        return lambda x: gm.jvp(f, (x,), (1.0,))[1]

    f = gm.sin
    for order in range(1, 5):
        f = derivative(f)
        assert f(0.5).item() == pytest.approx(math.sin(0.5 + order * math.pi / 2), 1e-14)


def test_python_control_flow_on_values():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x if x.item() > 0 else -x

    assert gm.jvp(root, (4.0,), (1.0,))[1].item() == pytest.approx(0.25)
    assert gm.jvp(lambda x: x[x > 1] ** 2, (X,), (V,))[1].tolist() == [40]


def test_arguments_and_tangents_are_not_changed():
    def f(x):
        x[0] = x[1]
        x *= x
        return x

    x, v = gm.tensor(X), gm.tensor(V)
    assert gm.jvp(f, (x,), (v,))[1].tolist() == [40, 40]
    for result in gm.jvp(lambda x: x, (x,), (v,)):
        result[0] = 7
    assert (x.tolist(), v.tolist()) == ([1, 2], [1, 10])


def test_a_write_to_an_outside_tensor_keeps_its_value():
    total = gm.zeros(2, gm.float64)

    def f(x):
        total[...] += x
        return total * x

    assert gm.jvp(f, (X,), (V,))[1].tolist() == [2, 40]
    assert total.tolist() == [1, 2]
    with pytest.raises(ZeroDivisionError):
        gm.jvp(lambda x: (f(x), 1 / 0), (X,), (V,))
    assert total.tolist() == [1, 2]


def test_backward_reaches_primals_tangents_and_closures():
    x, v, w = (gm.tensor(value, requires_grad=True) for value in (2.0, 3.0, 5.0))
    gm.jvp(lambda x: w * x * x, (x,), (v,))[1].backward()
    assert (x.grad.item(), v.grad.item(), w.grad.item()) == (30, 20, 12)


@pytest.mark.parametrize("tied", [False, True])
def test_a_module(tied, run):
    model = gm.nn.Sequential(gm.nn.Linear(2, 2), gm.nn.Tanh(), gm.nn.Linear(2, 2)).to(gm.float64)
    model[0].bias.requires_grad_(False)
    if tied:
        model[2].weight = model[0].weight
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    tangents = {name: gm.random.normal(size=p.shape, dtype=p.dtype) for name, p in parameters.items()}
    grads = gm.autograd.grad(model(gm.tensor(X)) @ V, list(parameters.values()))
    found = run(lambda t: gm.jvp(lambda m, x: m(x) @ V, (model, X), (t, None))[1])(tangents)
    assert found.item() == pytest.approx(sum((g * t).sum().item() for g, t in zip(grads, tangents.values())))
    assert all(p.grad is None and p.is_leaf for p in model.parameters())
    assert (
        gm.jvp(lambda m, x: m(x), (model, X), (None, V))[1].tolist() == gm.jvp(model, (X,), (V,))[1].tolist()
    )


def test_the_tangent_has_the_dropout_mask_of_the_value(run):
    y, t = run(lambda x: gm.jvp(F.dropout, (x,), (x,)))(gm.ones(50))
    assert y.tolist() == t.tolist()
    assert set(y.tolist()) == {0, 2}


def test_memory_does_not_grow_with_the_length_of_the_function(no_collector):
    def peak(steps):
        def f(x):
            for _ in range(steps):
                x = gm.sin(x) * x
                x[0] = x[1]
            return x

        tracemalloc.start()
        gm.jvp(f, (np.ones(10_000),), (np.ones(10_000),))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(5) * 1.5 > peak(60)


def test_a_tangent_is_not_lost_silently():
    for f in math.sin, np.asarray:
        with pytest.raises(TypeError, match="would lose this tensor's gradient"):
            gm.jvp(f, (1.0,), (1.0,))


def test_a_tensor_that_is_stored_says_how_to_get_it_out():
    kept = []
    gm.jvp(lambda x: kept.append(x * 2) or x, (X,), (V,))
    with pytest.raises(gm.autograd.TraceError, match="Return it from that function"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("primals", "tangents", "error", "message"),
    [
        (X, V, TypeError, r"gm.jvp\(f, \(x,\), \(v,\)\)"),
        ((X,), (V, V), ValueError, "tangent"),
        (([X],), ([V, V],), ValueError, "tangents is not nested"),
        ((X,), (1.0,), ValueError, r"shape \(\).*\(2,\)"),
        ((X,), (V * 1j,), TypeError, r"pass its \.real"),
        ((np.arange(2),), (V,), TypeError, "int64"),
    ],
)
def test_mistakes(primals, tangents, error, message):
    with pytest.raises(error, match=message):
        gm.jvp(gm.sin, primals, tangents)
