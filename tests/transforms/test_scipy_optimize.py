"""SciPy's optimizers take the transforms as they are."""

import numpy as np
import pytest
from scipy import optimize

import gradmaker as gm

START = np.array([0.5, 0.8, 1.3])
SECOND_ORDER = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"]
CASES = [
    *((method, None) for method in ["BFGS", "L-BFGS-B", "CG", "SLSQP", "TNC"]),
    *((method, "hessp") for method in SECOND_ORDER),
    *((method, "hess") for method in [*SECOND_ORDER, "trust-exact"]),
]


def valley(x, steepness, shift):
    x = x - shift
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


PLAIN = {"fun": gm.value_and_grad(valley), "hessp": gm.hvp(valley), "hess": gm.hessian(valley)}
JITTED = {name: gm.jit(function) for name, function in PLAIN.items()}


@pytest.mark.parametrize("functions", [PLAIN, JITTED], ids=["eager", "jit"])
@pytest.mark.parametrize(("method", "second"), CASES)
def test_minimize(method, second, functions):
    shift, options = np.array([0.1, 0.0, -0.1]), {second: functions[second]} if second else {}
    found = optimize.minimize(functions["fun"], START, (5.0, shift), method, jac=True, **options)
    assert found.success
    np.testing.assert_allclose(found.x, 1 + shift, atol=5e-3)
    assert float(found.fun) < 1e-5


def test_the_derivatives_are_those_that_scipy_has_in_closed_form():
    arguments, v = (100, 0.0), np.array([1.0, -2.0, 3.0])
    np.testing.assert_allclose(PLAIN["fun"](START, *arguments)[1], optimize.rosen_der(START))
    np.testing.assert_allclose(PLAIN["hess"](START, *arguments), optimize.rosen_hess(START))
    np.testing.assert_allclose(PLAIN["hessp"](START, v, *arguments), optimize.rosen_hess_prod(START, v))


@pytest.mark.filterwarnings("ignore:Constraint options")  # SLSQP has no use for a Hessian
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_a_separate_gradient_and_a_constraint(method):
    def height(x):
        return x[0] + x[1]

    def radius(x):
        return x @ x

    circle = optimize.NonlinearConstraint(
        radius, 2, 2, gm.grad(radius), gm.hessian(lambda x, v: v[0] * radius(x))
    )
    hess = {"hess": gm.hessian(height)} if method == "trust-constr" else {}
    found = optimize.minimize(height, [-1, 0], (), method, gm.grad(height), constraints=circle, **hess)
    np.testing.assert_allclose(found.x, [-1, -1], atol=1e-4)


def test_a_loss_that_closes_over_a_model():
    model = gm.nn.Linear(3, 1).to(gm.float64)
    with gm.no_grad():  # or the results would be on the tape, for the model's sake
        found = optimize.minimize(gm.value_and_grad(lambda x: ((model(x) - 1) ** 2).sum()), START, jac=True)
    assert model(gm.tensor(found.x)).item() == pytest.approx(1, abs=1e-4)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return gm.jit if request.param == "jit" else lambda function: function


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares(method, run):
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) + p[2] - y

    t = np.linspace(0, 4, 20)
    data = t, 2 * np.exp(-1.5 * t) + 0.5
    found = optimize.least_squares(
        run(residuals), START, run(gm.jacobian(residuals)), method=method, args=data
    )
    np.testing.assert_allclose(found.x, [2, 1.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root(method, run):
    def equations(x, total):
        return [x[0] + x[1] + x[2] - total, x[0] * x[1] - 2, np.sin(x[2] - 3)]

    def stacked(x, total):
        return np.stack(equations(x, total))

    for f in equations, stacked:
        found = optimize.root(f, [0.8, 2.3, 2.8], (6,), method, run(gm.jacobian(f)))
        np.testing.assert_allclose(found.x, [1, 2, 3], rtol=1e-6)
