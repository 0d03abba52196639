"""`gm.vjp`, and what every transform that differentiates has in common with it."""

import gc
import weakref
from collections import namedtuple

import numpy as np
import pytest

import gradmaker as gm

Pair = namedtuple("Pair", "first second")
X = np.array([1.0, 2.0])

# Each gives the gradient of a function from a vector to a number.
GRADIENTS = {
    "vjp": lambda f, x: gm.vjp(f, x)[1](1.0)[0],
    "jvp": lambda f, x: gm.stack([gm.jvp(f, (x,), (unit,))[1] for unit in np.eye(len(x))]),
    "wide jacobian": lambda f, x: gm.jacobian(f)(x),
    "tall jacobian": lambda f, x: gm.jacobian(lambda x: f(x) * gm.ones(9, x.dtype))(x)[0],
    "vmap of grad": lambda f, x: gm.vmap(gm.grad(f))(x[None])[0],
    "grad of vmap": lambda f, x: gm.grad(lambda x: gm.vmap(f)(x).sum())(x[None])[0],
    "grad of checkpoint": lambda f, x: gm.grad(gm.checkpoint(f))(x),
}


@pytest.fixture(params=GRADIENTS)
def gradient(request):
    return GRADIENTS[request.param]


def test_the_pullback_can_be_called_many_times():
    y, pull = gm.vjp(lambda a, b: a * b, X, 3.0)
    assert (y.tolist(), y.requires_grad) == ([3, 6], False)
    for u in [1.0, 0.0], [0.5, 2.0]:
        assert [g.tolist() for g in pull(np.array(u))] == [[3 * u[0], 3 * u[1]], X @ u]


def test_the_pullback_is_of_the_values_at_the_call():
    x, w = X.copy(), gm.tensor([3.0, 4.0])
    y, pull = gm.vjp(lambda x: gm.exp(x * 0) * x * x * w, x)
    x[:], w[:], y[:] = 0, 0, 0
    assert pull(np.ones(2))[0].tolist() == [6, 16]


def test_trees():
    def f(d):
        return {"sum": d["a"] + d["b"].first, "rest": (None, d["a"] ** 2, d["a"].argmax())}

    y, pull = gm.vjp(f, {"a": X, "b": Pair(3.0, None)})
    assert y["rest"][0] is None
    (g,) = pull({"rest": [None, X, None], "sum": np.ones(2)})
    assert (list(g), type(g["b"]), g["b"].second) == (["a", "b"], Pair, None)
    assert (g["a"].tolist(), g["b"].first.item()) == ([3, 9], 2)
    assert pull({"sum": X, "rest": None})[0]["a"].tolist() == [1, 2]


def test_a_result_given_twice_or_unchanged():
    y, pull = gm.vjp(lambda x: (x, x, 5.0), X)
    y[0][0] = 9
    assert (y[1].tolist(), pull((X, X, 1.0))[0].tolist()) == ([1, 2], [2, 4])


def test_has_aux():
    _, pull, aux = gm.vjp(lambda x: (x * x, {"x": x + 1, "note": "text"}), 3.0, has_aux=True)
    assert (pull(1.0)[0].item(), float(aux["x"]), aux["note"]) == (6, 4, "text")


def test_the_pullback_under_other_transforms():
    _, pull = gm.vjp(lambda x: x * x * x[0], X)
    jacobian = [[3, 0], [4, 4]]
    assert gm.vmap(pull)(np.eye(2))[0].tolist() == jacobian
    assert gm.jit(pull)(np.array([0.0, 1.0]))[0].tolist() == jacobian[1]
    assert gm.jvp(pull, (X,), (np.array([0.0, 1.0]),))[1][0].tolist() == jacobian[1]
    assert gm.jacobian(pull)(X)[0].T.tolist() == jacobian


def test_complex_cotangents_are_as_for_backward():
    z, u = gm.tensor(1 + 2j, requires_grad=True), 3 - 1j
    (z * z).backward(gm.tensor(u))
    assert gm.vjp(lambda z: z * z, 1 + 2j)[1](u)[0].item() == z.grad.item() == u * (2 - 4j)


def test_dropping_the_pullback_frees_what_it_saved(no_collector):
    saved = []

    def f(x):
        saved.append(weakref.ref((h := gm.exp(x))._data))
        return h.sum()

    _, pull = gm.vjp(f, X)
    pull(1.0)
    assert saved[0]() is not None
    del pull
    assert saved[0]() is None


@pytest.mark.parametrize(
    ("cotangent", "error", "message"),
    [
        ({"y": np.ones(3)}, ValueError, r"shape \(3,\).*\(2,\)"),
        ({"y": gm.tensor(X * 1j)}, TypeError, r"pass its \.real"),
        ({"y": X * 1j}, TypeError, r"pass its \.real"),
        ({"z": X}, ValueError, r"the cotangent is not nested.*\['y'\]"),
    ],
)
def test_a_cotangent_that_does_not_fit(cotangent, error, message):
    with pytest.raises(error, match=message):
        gm.vjp(lambda x: {"y": x}, X)[1](cotangent)


def test_what_cannot_be_differentiated():
    with pytest.raises(TypeError, match="a str cannot be differentiated"):
        gm.vjp(lambda x: x, "text")
    with pytest.raises(TypeError, match=r"gave a str.*has_aux"):
        gm.vjp(lambda x: (x, "text"), X)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: gm.where(x > 1, gm.sqrt(x), 3 * x).sum(), [-9, 0, 4], [3, 3, 0.25]),
        (lambda x: ((x - np.array([np.nan, 3])) ** 2)[1:].sum(), [1, 1], [0, -4]),
        (lambda x: (gm.sqrt(x) * np.array([0, 1.0])).sum(), [0, 4], [0, 0.25]),
        (lambda x: gm.log(x)[1], [0, 2], [0, 0.5]),
        (lambda x: gm.maximum(gm.log(x), 0).sum(), [0, 2], [0, 0.5]),
        (lambda x: gm.exp(x + np.array([-np.inf, 0])).sum(), [1, 0], [0, 1]),
        (lambda x: gm.sqrt(x).sum(), [0, 4], [np.inf, 0.25]),
        (lambda x: gm.sqrt(x[0] * x[1]), [-1, 1], [np.nan, np.nan]),
    ],
)
def test_what_is_masked_spreads_no_nan(gradient, f, x, expected):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(gradient(f, np.array(x, float)).numpy(), expected)


@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16, gm.float32])
def test_narrow_floats_keep_their_dtype_and_are_summed_wide(gradient, dtype):
    found = gradient(lambda x: (x[0] * gm.ones(1024, dtype)).sum() + x[1] ** 2, gm.tensor(X, dtype))
    assert (found.dtype, found.tolist()) == (dtype, [1024, 4])


def test_writes_to_locals_and_views(gradient):
    def f(x):
        path = gm.zeros((2, 2), gm.float64)
        row = path[0]
        row[1] = x[0] * x[1]
        path.T[0] = x
        path[1] *= path[0, 1]
        path[[0, 0], [0, 0]] = x**2
        return path.sum()  # y**2 + x*y + x*y**2

    assert gradient(f, X).tolist() == [6, 9]


def test_numpy_code(gradient):
    def f(x):
        y = np.zeros_like(x)
        y[1] = np.dot(x, x)
        return np.sum(np.concatenate([y, np.square(x)]) * np.arange(4))

    assert gradient(f, X).tolist() == [6, 16]


def test_detach_and_no_grad_stop_the_derivative(gradient):
    def f(x):
        with gm.no_grad():
            scale = x * 2
        return (x * x.detach() * scale).sum()

    assert gradient(f, X).tolist() == [2, 8]


def test_an_error_leaves_nothing_behind(gradient):
    w = gm.tensor([3.0, 4.0], requires_grad=True)
    with pytest.raises(ValueError, match=r"\b2\b.*\b3\b"):
        gradient(lambda x: (x * w) @ gm.ones(3), X)
    (w * w).sum().backward()
    assert w.grad.tolist() == [6, 8]


def test_nothing_is_kept_and_nothing_forms_a_cycle(gradient, no_collector):
    def f(x):
        return (gm.sin(x) * gm.exp(x)[::-1]).sum()

    gradient(f, X)
    while gc.collect():  # finalizers may leave more of earlier tests' garbage
        pass
    x = gm.tensor(X)
    data = weakref.ref(x._data)
    gradient(f, x)
    del x
    assert (data(), gc.collect()) == (None, 0)
