"""`gm.jacobian`, `gm.hessian` and `gm.hvp`."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.transforms import jacobians

X = np.array([1.0, 2.0])
SHAPES = [((2, 3), (2,)), ((2,), (3, 2)), ((), (2,)), ((2,), ()), ((), ()), ((0, 2), (3,)), ((3,), (0,))]


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("chunk", [jacobians.CHUNK, 1])
@pytest.mark.parametrize(("inner", "outer"), SHAPES)
def test_the_axes_of_the_result_come_first(inner, outer, chunk, monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK", chunk)
    w, x = normal(*outer, *inner), normal(*inner)
    found = gm.jacobian(lambda x: gm.tensordot(w, gm.sin(x), len(inner)))(x)
    assert (found.shape, found.requires_grad) == (w.shape, False)
    np.testing.assert_allclose(found.numpy(), w * np.cos(x))


@pytest.mark.parametrize("rows", [1, 9])
def test_blocks_are_nested_as_results_and_then_as_arguments(rows):
    def f(d, n, c):
        return {"y": d["a"][0] * c * gm.ones(rows), "rest": (None, d["a"].sum() ** n, gm.ones(1))}

    found = gm.jacobian(f, (2, 0))({"a": X.astype("float32"), "none": None}, 2, 3.0)
    by_c, by_d = found["y"]
    assert (by_c.tolist(), by_d["a"].tolist(), by_d["none"]) == ([1] * rows, [[3, 0]] * rows, None)
    assert (by_c.dtype, by_d["a"].dtype) == (gm.float64, gm.float32)
    nothing, square, constant = found["rest"]
    assert (nothing, square[0].item(), square[1]["a"].tolist()) == (None, 0, [6, 6])
    assert constant[1]["a"].tolist() == [[0, 0]]


def test_has_aux_and_one_call():
    calls = []

    def f(x, *, power):
        calls.append(None)
        return (x**power).sum(), {"x": x + 1, "note": "text"}

    for transform, expected in (gm.jacobian, [3, 12]), (gm.hessian, [[6, 0], [0, 12]]):
        found, aux = transform(f, has_aux=True)(X, power=3)
        assert (found.tolist(), np.asarray(aux["x"]).tolist(), aux["note"]) == (expected, [2, 3], "text")
    assert len(calls) == 2


@pytest.mark.parametrize("rows", [1, 5])
def test_complex(rows):
    z, w = X + 1j, normal(rows, 2) * (1 - 2j)
    np.testing.assert_allclose(gm.jacobian(lambda z: w @ z**2, holomorphic=True)(z).numpy(), 2 * w * z)
    np.testing.assert_allclose(gm.jacobian(lambda x: w @ x**2)(X).numpy(), 2 * w * X)
    np.testing.assert_allclose(gm.jacobian(lambda z: w.real @ abs(z) ** 2)(z).numpy(), 2 * w.real * z)
    with pytest.raises(TypeError, match="holomorphic=True"):
        gm.jacobian(lambda z: w @ z)(z)


def test_whole_numbers_are_refused():
    with pytest.raises(TypeError, match=r"int64; see has_aux"):
        gm.jacobian(gm.argmax)(X)


@pytest.mark.parametrize("rows", [1, 3])
def test_an_infinite_slope_stays_in_its_place(rows, run):
    with np.errstate(all="ignore"):
        found = run(gm.jacobian(lambda x: gm.sqrt(x) * gm.ones((rows, 1))))(gm.tensor([0.0, 4.0]))
    assert found.tolist() == [[[np.inf, 0], [0, 0.25]]] * rows


@pytest.mark.parametrize("rows", [1, 3])
def test_every_row_has_the_same_dropout_mask(rows):
    def f(x):
        y = F.dropout(x)
        return y * gm.ones((rows, 1)), y

    found, y = gm.jacobian(f, has_aux=True)(gm.ones(20))
    assert found.tolist() == [np.diag(y.numpy()).tolist()] * rows


@pytest.mark.parametrize("rows", [1, 3])
def test_hooks_are_heard(rows):
    def f(x):
        h = x * x
        h.register_hook(lambda grad: -grad)
        return h * gm.ones((rows, 1))

    assert gm.jacobian(f)(X).tolist() == [[[-2, 0], [0, -4]]] * rows


def test_a_long_thin_jacobian_forms_no_square():
    t = np.linspace(0, 1, 200_000)
    np.testing.assert_allclose(gm.jacobian(lambda p: p[0] * t + p[1])(X).numpy()[:, 0], t)
    np.testing.assert_allclose(gm.jacobian(lambda t: gm.stack([t.sum(), t @ t]))(t).numpy()[1], 2 * t)


def test_hessians_of_several_arguments_and_results():
    (aa, ab), (ba, bb) = gm.hessian(lambda a, b: (a**2).sum() * b**3, (0, 1))(X, 2.0)
    assert (aa.tolist(), ab.tolist(), ba.tolist(), bb.item()) == ([[16, 0], [0, 16]], [24, 48], [24, 48], 60)
    assert gm.hessian(lambda x: x * x[0])(X).tolist() == [[[2, 0], [0, 0]], [[0, 1], [1, 0]]]


def test_the_hessian_of_what_is_linear_or_masked():
    assert gm.hessian(gm.sum)(X).tolist() == [[0, 0], [0, 0]]
    assert gm.hvp(gm.sum)(X, X).tolist() == [0, 0]
    with np.errstate(all="ignore"):
        found = gm.hessian(lambda x: gm.where(x > 0, gm.sqrt(x), x * x).sum())(np.array([-1.0, 0.0, 4.0]))
    assert found.tolist() == np.diag([2, 2, -1 / 32]).tolist()


def test_hvp_with_trees_and_more_arguments():
    def f(d, power, *, scale):
        return scale * (d["a"] ** power).sum() * d["b"]

    found = gm.hvp(f)({"a": X, "b": 3.0}, {"b": 1.0, "a": np.array([1.0, 0.0])}, 2, scale=10)
    assert (found["a"].tolist(), found["b"].item()) == ([80, 40], 20)


def test_a_module(run):
    model, x = gm.nn.Linear(2, 1).to(gm.float64), gm.tensor(X)

    def loss(model):
        return (model(x) ** 2).sum() / 2

    def derivatives(v):
        return gm.jacobian(lambda m: m(x))(model), gm.hessian(loss)(model), gm.hvp(loss)(model, v)

    jacobian, hessian, product = run(derivatives)({"bias": gm.ones(1), "weight": gm.ones((1, 2))})
    assert (jacobian["weight"].tolist(), jacobian["bias"].tolist()) == ([[[1, 2]]], [[1]])
    assert hessian["weight"]["weight"].reshape(2, 2).tolist() == [[1, 2], [2, 4]]
    assert hessian["bias"]["weight"].tolist() == [[[1, 2]]]
    assert (product["weight"].tolist(), product["bias"].tolist()) == ([[4, 8]], [4])
    assert model.weight.grad is None


def test_a_loss_on_derivatives_trains_the_model_that_it_closes_over():
    model = gm.nn.Sequential(gm.nn.Linear(2, 3), gm.nn.Tanh(), gm.nn.Linear(3, 1))

    def residual(model):
        return gm.vmap(gm.hessian(lambda x: model(x)[0]))(normal(4, 2))[:, [0, 1], [0, 1]].sum(1)

    assert gm.gradcheck(residual, model, forward=True, fast=True, second_order=False)
