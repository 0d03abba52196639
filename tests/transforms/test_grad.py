"""`gm.grad` and `gm.value_and_grad`."""

import math
from collections import namedtuple

import numpy as np
import pytest

import gradmaker as gm


@pytest.mark.parametrize(
    ("x", "dtype"),
    [(3, "float64"), (3.0, "float64"), (np.float32(3), "float32"), (np.array([3], "float16"), "float16")],
)
def test_numbers_and_arrays(x, dtype):
    value, slope = gm.value_and_grad(lambda x: x * x)(x)
    assert (value.item(), slope.item(), slope.dtype) == (9, 6, dtype)
    assert not value.requires_grad and not slope.requires_grad


def test_a_complex_argument():
    assert gm.grad(lambda z: abs(z) ** 2)(3 + 4j).item() == pytest.approx(6 + 8j)


def test_argnums_and_keywords():
    def f(a, n, b, *, scale):
        return scale * a**n * b

    assert gm.grad(f, 2)(2.0, 3, 5.0, scale=2).item() == 16
    assert [g.item() for g in gm.grad(f, (-1, 0))(2.0, 3, 5.0, scale=2)] == [16, 120]


def test_gradients_are_nested_like_the_arguments():
    Layer = namedtuple("Layer", "w b")
    shared = gm.tensor(2.0)
    params = {"layers": [Layer(shared, shared)], "unused": (gm.ones(2),)}
    grads = gm.grad(lambda p: p["layers"][0].w ** 3 + p["layers"][0].b)(params)
    assert (grads["layers"][0].w.item(), grads["layers"][0].b.item()) == (12, 1)
    assert grads["unused"][0].tolist() == [0, 0]


@pytest.mark.parametrize("f", [lambda x: 1.0, lambda x: x.detach().sum(), lambda x: gm.ones_like(x).sum()])
def test_a_constant_has_zero_gradient(f):
    assert gm.grad(f)(gm.ones(2)).tolist() == [0, 0]


def test_has_aux():
    def f(x):
        return x * x, {"half": x / 2, "note": "text"}

    slope, aux = gm.grad(f, has_aux=True)(3.0)
    assert (slope.item(), float(aux["half"]), aux["note"]) == (6, 1.5, "text")
    (value, _), slope = gm.value_and_grad(f, has_aux=True)(3.0)
    assert (value.item(), slope.item()) == (9, 6)


def test_aux_that_shares_the_graph_can_be_differentiated():
    w = gm.tensor(2.0, requires_grad=True)

    def f(x):
        square = x * x
        return square, square * w

    gm.grad(f, has_aux=True)(3.0)[1].backward()
    assert w.grad.item() == 9


def test_any_order():
    f = gm.sin
    for order in range(1, 7):
        f = gm.grad(f)
        assert f(0.5).item() == pytest.approx(math.sin(0.5 + order * math.pi / 2), 1e-14)


def test_nested_derivatives_are_not_confused():
    assert gm.grad(lambda x: gm.grad(lambda y: x * y**2)(x))(3.0).item() == 12
    assert gm.grad(lambda x: x * gm.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert gm.grad(lambda x: gm.grad(lambda y: x * y)(2.0))(5.0).item() == 1


def test_the_gradient_stays_on_the_tape_for_what_else_is_recorded():
    w, x = gm.tensor(3.0, requires_grad=True), gm.tensor(2.0, requires_grad=True)
    slope = gm.grad(lambda x: w * x * x)(x)
    assert x.grad is w.grad is None
    slope.backward()
    assert (w.grad.item(), x.grad.item()) == (4, 6)


def test_under_no_grad():
    w = gm.tensor(3.0, requires_grad=True)
    with gm.no_grad():
        value, slope = gm.value_and_grad(lambda x: w * x)(w)
    assert (slope.item(), slope.requires_grad, value.requires_grad) == (3, False, False)


def test_arguments_are_not_changed():
    def f(x):
        x[0] = 0
        x *= x
        return x.sum()

    for x in (np.array([1.0, 2.0]), gm.tensor([1.0, 2.0]), gm.tensor([1.0, 2.0], requires_grad=True)):
        assert (gm.grad(f)(x).tolist(), x.tolist()) == ([0, 4], [1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gm.grad(gm.sin)(gm.ones(2)), r"shape \(2,\); sum it"),
        (lambda: gm.grad(lambda x: x * 1j)(1.0), r"return its \.real"),
        (lambda: gm.grad(lambda x: x if x > 0 else 0)(-1.0), r"write a constant as 0\.0"),
        (lambda: gm.grad(lambda x: x * 1j)(1.0), "complex128"),
        (lambda: gm.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: gm.grad(gm.sin, has_aux=True)(1.0), "a pair"),
        (lambda: gm.grad(gm.sum)(gm.arange(2)), "int64.*astype"),
        (lambda: gm.grad(gm.sin, 1)(1.0), "argnums=1"),
        (lambda: gm.grad(gm.add, (0, -2))(1.0, 1.0), "different"),
        (lambda: gm.grad(gm.sin)(), "0 positional"),
        (lambda: gm.grad(math.sin)(1.0), r"gm\.sin"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(TypeError, match=message):
        call()


LEAVING = {
    "item": lambda x: (x * x).item(),
    "arithmetic": lambda x: x.item() ** 2,
    "numpy": lambda x: np.sin(x.numpy()),
    "tolist": lambda x: sum(x.reshape(1).tolist()),
    "inside another": lambda x: gm.grad(lambda y: y * x.item())(1.0).item(),
}


@pytest.mark.parametrize("name", LEAVING)
@pytest.mark.parametrize("transform", [gm.grad, gm.jacobian, lambda f: lambda x: gm.jvp(f, (x,), (1.0,))])
def test_a_number_taken_out_of_the_argument_is_refused(name, transform):
    with pytest.raises(TypeError, match="Return the tensor itself"):
        transform(LEAVING[name])(2.0)


def test_a_number_that_is_a_constant_has_no_slope():
    w, seen = gm.tensor(3.0, requires_grad=True), []
    for function in (
        lambda x: len(seen) + 0.5,
        lambda x: x if x.item() > 5 else 0.0,
        lambda x: (w * w).item(),
        lambda x: x.detach().item(),
        lambda x: gm.tensor(x.item()),
    ):
        assert gm.grad(function)(2.0).item() == gm.jvp(function, (2.0,), (1.0,))[1].item() == 0
    slope, aux = gm.grad(lambda x: (x * x, x.item()), has_aux=True)(2.0)
    assert (slope.item(), aux) == (4, 2)
