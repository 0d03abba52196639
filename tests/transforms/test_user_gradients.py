"""A kernel and one maker, or a function and one maker, under every transform."""

import numpy as np
import pytest
import scipy.special

import gradmaker as gm
from gradmaker.autograd import composite, primitive
from gradmaker.ops.families import floating

X = np.array([0.3, -0.6, 1.2])
BATCH = np.array([X, 2 * X])


def close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-9, atol=1e-12)


def check_reverse(f, jacobian):
    """`f` maps vectors to vectors, and `jacobian` is its derivative in NumPy."""
    u, rows = np.array([0.5, -0.25, 1.0]), np.array([jacobian(x) for x in BATCH])
    gradient = gm.grad(lambda x: f(x) @ u)
    x = gm.tensor(X, requires_grad=True)
    f(x).backward(u)
    for found in x.grad, gradient(X), gm.jit(gradient)(X), gm.grad(lambda x: gm.checkpoint(f)(x) @ u)(X):
        close(found, u @ rows[0])
    close(gm.grad(lambda x: gm.jit(f)(x) @ u)(X), u @ rows[0])
    close(gm.vmap(gradient)(BATCH), u @ rows)
    close(gm.grad(lambda x: (gm.vmap(f)(x) @ u).sum())(BATCH), u @ rows)
    close(gm.jacobian(f)(X), rows[0])
    close(gm.jacobian(lambda x: gm.stack([f(x), x]))(X)[0], rows[0])
    close(gm.jit(gm.vmap(gm.jacobian(f)))(BATCH), rows)


def check_forward(f, jacobian):
    v = np.array([1.0, -2.0, 0.5])

    def pushed(x):
        return gm.jvp(f, (x,), (v,))[1]

    for found in pushed(X), gm.jit(pushed)(X), gm.vmap(pushed)(BATCH)[0]:
        close(found, jacobian(X) @ v)
    close(gm.jvp(gm.vmap(f), (BATCH,), (BATCH,))[1], [jacobian(x) @ x for x in BATCH])


@pytest.mark.parametrize(
    "options",
    [{}, {"family": floating}, {"rule": lambda x, *, k: (x.shape, x.dtype)}],
    ids=["bare", "family", "rule"],
)
def test_a_kernel_and_a_maker_give_everything(options):
    @primitive(**options)
    def wave(xp, x, *, k):
        return np.sin(k * x)

    @wave.grad_maker
    def wave_grad(grad, x, *, k):
        return grad * k * gm.cos(k * x)

    def f(x):
        return wave(x, k=2)

    for check in check_reverse, check_forward:
        check(f, lambda x: np.diag(2 * np.cos(2 * x)))
    close(gm.hessian(lambda x: f(x).sum())(X), np.diag(-4 * np.sin(2 * X)))
    assert gm.gradcheck(gm.vmap(f), BATCH, forward=True, second_order=True)


def test_a_linear_kernel_that_is_its_own_maker():
    @primitive()
    def running(xp, x):
        assert x.ndim == 1
        return np.cumsum(x)

    running.grad_maker(lambda grad: running(grad[::-1])[::-1])
    for check in check_reverse, check_forward:
        check(running, lambda x: np.tri(3))
    assert gm.vmap(running)(np.zeros((0, 3))).shape == (0, 3)


def test_a_maker_that_calls_the_op_of_its_derivative():
    @primitive(floating)
    def bessel(xp, x, *, n):
        return scipy.special.jv(n, x)

    bessel.grad_maker(lambda grad, x, *, n: grad * (bessel(x, n=n - 1) - bessel(x, n=n + 1)) / 2)
    third = gm.grad(lambda x: gm.jvp(gm.grad(lambda x: bessel(x, n=1)), (x,), (1.0,))[1])
    close(gm.vmap(third)(X), scipy.special.jvp(1, X, 3))


def test_several_results_and_a_shared_input():
    @primitive()
    def polar(xp, radius, angle):
        return radius * np.cos(angle), radius * np.sin(angle), np.argmax(angle)

    @polar.grad_maker
    def polar_grad(grad, radius, out):
        (gx, gy), (x, y, _) = (0 if g is None else g for g in grad[:2]), out
        return (gx * x + gy * y) / radius, gy * x - gx * y

    for check in check_reverse, check_forward:
        check(lambda x: polar(gm.tensor(2.0, gm.float64), x)[1], lambda x: np.diag(2 * np.cos(x)))
    assert gm.vmap(polar, (None, 0))(np.array(2.0), BATCH)[2].tolist() == [2, 2]
    assert gm.gradcheck(gm.vmap(polar, (None, 0)), (np.array(2.0), BATCH), forward=True, second_order=True)


@pytest.mark.parametrize("family", [None, floating])
def test_a_straight_through_estimator(family):
    @composite(family)
    def quantised(x):
        return gm.round(x * 2) / 2

    quantised.grad_maker(lambda grad, x: gm.where(abs(x) < 1, grad, 0))
    for check in check_reverse, check_forward:
        check(lambda x: quantised(x) ** 2, lambda x: np.diag(np.round(2 * x) * (abs(x) < 1)))


def test_a_reversed_gradient():
    reverse = composite(name="reverse")(lambda x: x)
    reverse.grad_maker(lambda grad: -grad)
    for check in check_reverse, check_forward:
        check(lambda x: gm.sin(reverse(x)), lambda x: np.diag(-np.cos(x)))


def step(z, a):
    return gm.cos(z[::-1]) / 4 + a


def fixed_point(solve_adjoint):
    @composite()
    def solver(a):
        z = gm.zeros_like(a)
        while abs((new := step(z, a)) - z).max() > 1e-14:
            z = new
        return z

    @solver.grad_maker
    def solver_grad(grad, a, out):
        _, pull = gm.vjp(step, out, a)
        return pull(solve_adjoint(lambda u: grad + pull(u)[0], grad))[1]

    return solver


def fixed_point_jacobian(a):
    z = a
    for _ in range(40):
        z = np.cos(z[::-1]) / 4 + a
    return np.linalg.inv(np.eye(3) + np.diag(np.sin(z))[::-1] / 4)


def test_an_implicit_solver():
    def iterate(update, u):
        for _ in range(20):
            u = update(u)
        return u

    solver, expected = fixed_point(iterate), fixed_point_jacobian(X)
    close(gm.jacobian(solver)(X), expected)
    close(gm.jvp(solver, (X,), (X,))[1], expected @ X)
    close(gm.vmap(gm.jacobian(solver))(BATCH), [fixed_point_jacobian(x) for x in BATCH])
    close(gm.grad(lambda x: gm.vmap(solver)(x).sum())(BATCH)[0], expected.sum(0))
    assert gm.gradcheck(solver, X, forward=True, second_order=True)
    with pytest.raises(gm.autograd.TraceError, match="a Python condition"):
        gm.jit(solver)(X)


def test_an_implicit_solver_whose_maker_loops_until_it_converges():
    def converge(update, u):
        while abs((new := update(u)) - u).max() > 1e-14:
            u = new
        return u

    solver, expected = fixed_point(converge), fixed_point_jacobian(X)
    close(gm.jacobian(solver)(X), expected)
    close(gm.vmap(gm.grad(lambda x: solver(x).sum()))(BATCH)[0], expected.sum(0))
    assert gm.gradcheck(solver, X)
    with pytest.raises(TypeError, match="cannot transpose the grad maker of solver"):
        gm.jvp(solver, (X,), (X,))


OPAQUE = {
    "clips": lambda grad, x: gm.clip(grad, -9, 9) * gm.cos(x),
    "calls NumPy": lambda grad, x: grad.numpy() * np.cos(x.numpy()),
    "calls SciPy": lambda grad, x: scipy.special.xlogy(np.asarray(grad), np.exp(np.cos(np.asarray(x)))),
    "branches": lambda grad, x: grad * gm.cos(x) if gm.any(grad != 0) else grad,
    "adds a constant": lambda grad, x: (grad + 1) * gm.cos(x) - gm.cos(x),
    "normalises": lambda grad, x: gm.sign(grad) * abs(grad) * gm.cos(x),
}


@pytest.mark.parametrize("name", OPAQUE)
def test_a_maker_that_cannot_be_transposed_serves_reverse_mode(name):
    sine = primitive(floating, name="sine")(lambda xp, x: np.sin(x))
    sine.grad_maker(OPAQUE[name])
    check_reverse(sine, lambda x: np.diag(np.cos(x)))
    for pushed in (lambda x: gm.jvp(sine, (x,), (x,)), lambda x: gm.jvp(gm.vmap(sine), (x,), (x,))):
        for call in pushed, gm.jit(pushed), gm.vmap(pushed):
            with pytest.raises(TypeError, match=r"cannot transpose the grad maker of sine.*Use reverse mode"):
                call(BATCH)


def test_a_maker_that_reads_only_its_input_in_numpy_is_still_linear():
    sine = primitive(floating, name="sine")(lambda xp, x: np.sin(x))
    sine.grad_maker(lambda grad, x: grad * np.cos(x.numpy()))
    check_reverse(sine, lambda x: np.diag(np.cos(x)))
    close(gm.jvp(sine, (X,), (X,))[1], np.cos(X) * X)


@pytest.mark.parametrize("name", ["calls NumPy", "calls SciPy"])
def test_a_maker_in_numpy_refuses_the_second_order(name):
    sine = primitive(floating, name="sine")(lambda xp, x: np.sin(x))
    sine.grad_maker(OPAQUE[name])
    for second in gm.hessian(sine), gm.grad(gm.grad(sine)), lambda x: gm.hvp(sine)(x, x):
        with pytest.raises(TypeError, match=r"sine .* serves only first-order reverse mode"):
            second(0.5)


@pytest.mark.parametrize("name", ["sin", "multiply", "detach", "full", "reshape", "sum"])
def test_an_op_with_a_built_in_name_changes_no_other(name):
    builtin = gm.autograd.registry[name]
    op = primitive(floating, name=name)(lambda xp, x: x**3)
    op.grad_maker(lambda grad, x: 3 * grad * x * x)
    assert gm.autograd.registry[name] is builtin
    check_forward(lambda x: gm.sin(op(x)), lambda x: np.diag(np.cos(x**3) * 3 * x**2))


def test_an_op_without_a_maker():
    rank = primitive(floating, name="rank")(lambda xp, x: np.floor(x))
    close(gm.vmap(rank)(X), np.floor(X))
    for call in gm.jacobian(rank), lambda x: gm.jvp(rank, (x,), (x,)):
        with pytest.raises(TypeError, match="rank has no grad maker"):
            call(X)


def test_an_op_that_closes_over_a_differentiated_tensor_says_so():
    def f(w):
        scaled = composite(name="scaled")(lambda x: x * w)
        scaled.grad_maker(lambda grad: grad * w)
        return scaled(w * 2).sum()

    for call in gm.grad(f), gm.vmap(f), gm.jit(f), lambda x: gm.jvp(f, (x,), (x,)):
        with pytest.raises(gm.autograd.TraceError, match="as an input"):
            call(X)
