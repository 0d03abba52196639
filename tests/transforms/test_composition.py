"""Transforms inside transforms. The functions are polynomials, so every nesting has an exact answer."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from numpy.polynomial import Polynomial

import gradmaker as gm
import gradmaker.nn.functional as F

X = Polynomial([0, 1])
MATRIX = np.array([[1.0, 2.0], [-1.0, 0.5]])


def base(x):
    v = gm.stack([x, x * x]) @ MATRIX
    v[1] *= v[0]
    return gm.where(v[0] > -9, v, 0).sum()


BASE = (X - X**2) * (1 + 2 * X + X**2 / 2)


def by_tape(f, x):
    with gm.enable_grad():
        y = x.clone() if x.requires_grad else x.clone().requires_grad_()
        return gm.autograd.grad(f(y), y, create_graph=True)[0]


def slope(g):
    return 2 * X * g.deriv() + g


def same(g):
    return 2 * X * g


# Each is applied at y = x to `g(y) * (x + y)`, which closes over the variable of the transform outside.
TRANSFORMS = {
    "grad": (lambda f, x: gm.grad(f)(x), slope),
    "vjp": (lambda f, x: gm.vjp(f, x)[1](x)[0], lambda g: X * slope(g)),
    "jvp": (lambda f, x: gm.jvp(f, (x,), (x,))[1], lambda g: X * slope(g)),
    "vmap": (lambda f, x: gm.vmap(f)(gm.stack([x, -x / 2])).sum(), lambda g: same(g) + X / 2 * g(-X / 2)),
    "jacobian": (lambda f, x: gm.jacobian(lambda v: f(v[1]))(gm.stack([x, x]))[1], slope),
    "tall jacobian": (lambda f, x: gm.jacobian(lambda y: gm.stack([y, f(y)]))(x)[1], slope),
    "hessian": (lambda f, x: gm.hessian(f)(x), lambda g: 2 * X * g.deriv(2) + 2 * g.deriv()),
    "checkpoint": (lambda f, x: gm.checkpoint(f)(x), same),
    "jit": (lambda f, x: gm.jit(f)(x), same),
    "trace": (lambda f, x: gm.trace(f, x)(x), same),
    "tape": (by_tape, slope),
}
PAIRS = list(itertools.product(TRANSFORMS, repeat=2))
TRIPLES = random.Random(0).sample(list(itertools.product(TRANSFORMS, repeat=3)), 40)


def nested(names):
    """The function that these transforms make, outermost first, and the polynomial that it equals."""
    if not names:
        return base, BASE
    (transform, exact), (g, polynomial) = TRANSFORMS[names[0]], nested(names[1:])
    return (lambda x: transform(lambda y: g(y) * (x + y), x)), exact(polynomial)


@pytest.mark.parametrize("names", PAIRS + TRIPLES, ids=" of ".join)
def test_nestings_and_backward_through_them(names):
    f, exact = nested(names)
    x = gm.tensor(0.7, gm.float64, requires_grad=True)
    y = f(x)
    assert y.item() == pytest.approx(exact(0.7), 1e-10)
    assert x.grad is None
    y.backward()
    assert x.grad.item() == pytest.approx(exact.deriv()(0.7), 1e-10)


# Compiling takes most of the time, so these have few pairs with `jit`.
EAGER_PAIRS = [pair for pair in PAIRS if "jit" not in pair or "jvp" in pair]


@pytest.mark.parametrize("names", EAGER_PAIRS, ids=" of ".join)
def test_pairs_with_nothing_to_record(names):
    f, exact = nested(names)
    y = f(gm.tensor(0.7, gm.float64))
    assert y.item() == pytest.approx(exact(0.7), 1e-10)
    assert not y.requires_grad or "tape" in names


@pytest.mark.parametrize("names", [pair for pair in EAGER_PAIRS if "tape" not in pair], ids=" of ".join)
def test_pairs_under_no_grad(names):
    f, exact = nested(names)
    with gm.no_grad():
        y = f(gm.tensor(0.7, gm.float64, requires_grad=True))
    assert (y.item(), y.requires_grad) == (pytest.approx(exact(0.7), 1e-10), False)


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if name != "tape"])
def test_a_module_under_a_transform_inside_and_outside_grad(name):
    transform, exact = TRANSFORMS[name]
    model, x = gm.nn.Linear(1, 1, bias=False).to(gm.float64), gm.tensor(0.7, gm.float64)

    def cube(model, y):
        return model(y[None])[0] ** 3

    inside = gm.grad(lambda model: transform(lambda y: cube(model, y) * (x + y), x))(model)["weight"]
    outside = transform(lambda y: gm.grad(cube)(model, y)["weight"][0, 0] * (x + y), x)
    expected = pytest.approx(3 * model.weight.item() ** 2 * exact(X**3)(0.7), 1e-10)
    assert (inside.item(), outside.item(), model.weight.grad) == (expected, expected, None)


def test_second_derivatives_of_modules_that_share_a_parameter():
    first, second = gm.nn.Linear(1, 1, bias=False), gm.nn.Linear(1, 1, bias=False)
    second.weight = first.weight
    w = first.weight.item()

    def loss(a, b):
        return (a(b(gm.ones(1))) ** 2).sum()

    grads = gm.grad(loss, (0, 1))(first, second)
    assert [g["weight"].item() for g in grads] == pytest.approx([4 * w**3] * 2)
    curvature = gm.grad(lambda a: gm.grad(loss, 1)(a, second)["weight"].sum())(first)
    assert curvature["weight"].item() == pytest.approx(12 * w**2)


def test_threads_in_different_transforms_of_one_model_do_not_meet():
    model, x = gm.nn.Linear(2, 2), gm.ones(2)

    def results(wait, map_over):
        def f(model, x):
            wait()
            y = F.gelu(model(x)).sum()
            wait()
            return y

        jobs = [
            lambda: gm.grad(f)(model, x)["bias"],
            lambda: gm.jvp(f, (model, x), ({"weight": gm.ones((2, 2)), "bias": None}, x))[1],
            lambda: gm.vmap(gm.grad(gm.checkpoint(f)), (None, 0))(model, gm.eye(2))["weight"],
            lambda: gm.hessian(f, 1)(model, x),
        ]
        return list(map_over(lambda job: job().tolist(), jobs))

    with ThreadPoolExecutor(4) as pool:
        assert results(Barrier(4, timeout=30).wait, pool.map) == results(lambda: None, map)
