"""Linear algebra where it is hard: singular matrices, repeated values, extreme scales and failures."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import gradmaker as gm

la = gm.linalg
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def random(*shape, seed=0, dtype=float):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag if dtype is complex else real


def rotation(n, seed=0, dtype=float):
    return np.linalg.qr(random(n, n, seed=seed, dtype=dtype)).Q


def with_singular_values(values, m, n, dtype=float):
    k = len(values)
    return rotation(m, 1, dtype)[:, :k] * values @ rotation(n, 2, dtype)[:k]


def h(x):
    return x.conj().mT


def weighted(x):
    """A real number that depends on every entry of `x`."""
    return (x * random(*x.shape, seed=5, dtype=complex)).real.sum()


def differences(function, x, step=1e-6):
    """The gradient of a real function, entry by entry."""
    found = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if x.dtype == complex else (1,):
            move = np.zeros_like(x)
            move[index] = unit * step
            rise = function(gm.tensor(x + move)) - function(gm.tensor(x - move))
            found[index] += unit * rise.item() / (2 * step)
    return found


def assert_gradient(function, x, run=lambda function: function):
    assert_allclose(run(gm.grad(function))(gm.tensor(x)).numpy(), differences(function, x), 1e-6, 1e-7)


def slope(function):
    """The derivative of `function` in one direction, as a function."""
    return lambda x: weighted(gm.grad(function)(x))


FAILURES = {
    "inv": la.inv,
    "solve": lambda a: la.solve(a, a),
    "solve_triangular": lambda a: la.solve_triangular(a - 4, a),
    "cholesky": lambda a: la.cholesky(-a),
    "matrix_power": lambda a: la.matrix_power(a, -1),
    "svd": lambda a: la.svd(a * gm.nan).S,
    "svdvals": lambda a: la.svdvals(a * gm.nan),
    "pinv": lambda a: la.pinv(a * gm.nan),
    "eig": lambda a: la.eigvals(a * gm.nan),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_factorisation_raises_even_if_unused(run, name):
    def unused(a):
        FAILURES[name](a)
        return a + 1

    assert la.LinAlgError is np.linalg.LinAlgError
    with pytest.raises(la.LinAlgError):
        run(unused)(gm.tensor(SINGULAR))


@pytest.mark.parametrize("used", [True, False])
def test_a_compiled_step_that_fails_changes_nothing(used):
    def train(batches):
        w = gm.tensor([1.0, 2.0], requires_grad=True)
        optimizer = gm.optim.Adam([w], lr=0.1)

        @gm.jit
        def step(a):
            optimizer.zero_grad()
            (w @ (la.cholesky(a) if used else a) @ w).backward()
            optimizer.step()
            la.cholesky(a * w[0])

        for a in batches:
            if a[0, 0] > 0:
                step(a)
                continue
            before = w.tolist()
            with pytest.raises(la.LinAlgError, match="positive definite"):
                step(a)
            assert w.tolist() == before
        return w.tolist()

    good = gm.eye(2)
    assert train([-good, good, good, -good, 2 * good]) == train([good, good, 2 * good])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: la.inv(gm.ones((2, 3))), la.LinAlgError, r"inv needs .*n, n.*\(2, 3\)"),
        (lambda: la.svd(gm.ones(3)), la.LinAlgError, r"svd needs matrices.*\(3,\)"),
        (lambda: la.inv(SINGULAR), la.LinAlgError, "Singular matrix; use pinv"),
        (lambda: la.solve(gm.ones((5, 2, 2)), gm.ones((5, 2))), ValueError, r"b\[\.\.\., None\]"),
        (lambda: la.solve(gm.ones((5, 2, 2)), gm.ones((4, 2, 1))), ValueError, "broadcast"),
        (lambda: la.lstsq(gm.ones((3, 2)), 1.0), ValueError, r"lstsq got shapes \(3, 2\) and \(\)"),
        (lambda: la.solve_triangular(gm.eye(2), gm.ones(2), "X"), ValueError, "trans"),
        (lambda: la.cho_solve(gm.eye(2), gm.ones(2)), TypeError, "pair"),
        (lambda: la.qr(gm.eye(2), "raw"), ValueError, "mode"),
        (lambda: la.eigh(gm.eye(2), "X"), ValueError, "UPLO"),
        (lambda: la.pinv(gm.eye(2), 0.1, rtol=0.1), ValueError, "not both"),
        (lambda: la.norm(gm.ones(2), "fro"), ValueError, "matrix_norm"),
        (lambda: la.norm(gm.eye(2), 3), ValueError, "order"),
        (lambda: la.norm(gm.ones((2, 2, 2)), 2), ValueError, "vector_norm"),
        (lambda: la.norm(gm.eye(2), dim=0), TypeError, "axis="),
        (lambda: la.outer(gm.eye(2), gm.ones(2)), ValueError, "gm.outer"),
        (lambda: la.multi_dot([gm.eye(2)]), ValueError, "two or more"),
    ],
)
def test_errors_say_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("values", [[3, 2, 1, 0], [1, 1, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0]], ids=str)
def test_det_has_two_derivatives_at_singular_matrices(values, dtype):
    for a in (np.diag(values).astype(dtype), with_singular_values(values, 4, 4, dtype)):
        assert_gradient(lambda a: weighted(la.det(a)), a)
        assert_gradient(slope(lambda a: weighted(la.det(a))), a)


def test_the_gradient_of_det_in_a_mixed_batch(run):
    a = np.stack(
        [SINGULAR, np.diag([1e-200, 1e-200]), np.diag([1e200, 1e200]), [[1, 2], [3, 4]], SINGULAR * np.nan]
    )
    with np.errstate(all="ignore"):
        grad = run(gm.grad(lambda a: la.det(a)[:4].sum()))(gm.tensor(a))
    assert_allclose(
        grad.numpy(), [[[4, -2], [-2, 1]], a[1], a[2], [[4, -3], [-2, 1]], np.zeros((2, 2))], 1e-12
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_slogdet_of_a_singular_matrix_that_the_loss_leaves_out(run):
    a = gm.tensor(np.stack([SINGULAR, 2 * np.eye(2)]))
    assert [part[0].item() for part in la.slogdet(a)] == [0, -np.inf]
    grad = run(gm.grad(lambda a: la.slogdet(a).logabsdet[1]))(a)
    assert grad.tolist() == [[[0, 0], [0, 0]], [[0.5, 0], [0, 0.5]]]


def best_rank_one(a):
    u, s, vh = la.svd(a)
    return u[:, :1] * s[0] @ vh[:1]


def test_the_best_rank_one_approximation(run):
    grad = run(gm.grad(lambda a: best_rank_one(a).sum()))(gm.diag([3.0, 1.0, 1.0]))
    assert grad.tolist() == [[1, 1.5, 1.5], [1.5, 0, 0], [1.5, 0, 0]]


SVD_LOSSES = {
    "rank one": lambda a: weighted(best_rank_one(a)),
    "left span": lambda a: weighted((u := la.svd(a).U[:, 1:]) @ h(u)),
    "right span": lambda a: weighted(h(vh := la.svd(a).Vh[1:]) @ vh),
    "values": lambda a: (la.svdvals(a) ** 2).sum(),
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("loss", SVD_LOSSES)
def test_svd_with_repeated_and_zero_values(loss, dtype):
    for m, n in [(3, 3), (5, 3), (3, 4)]:
        for values in ([3, 1, 1], [3, 0, 0], [3, 1, 0]):
            assert_gradient(SVD_LOSSES[loss], with_singular_values(values, m, n, dtype))
            assert_gradient(SVD_LOSSES[loss], np.eye(m, 3) * values @ np.eye(3, n, dtype=dtype))


def test_the_polar_factor_of_an_orthogonal_matrix(run):
    def polar(a):
        u, _, vh = la.svd(a, full_matrices=False)
        return weighted(u @ vh)

    assert_gradient(polar, with_singular_values([1, 1, 1], 4, 3), run)
    assert_gradient(slope(lambda a: la.norm(a, "nuc")), np.eye(3), run)


def test_a_matrix_of_low_rank_is_put_together_again():
    def rebuilt(a):
        u, s, vh = la.svd(a, full_matrices=False)
        return weighted(u * s @ vh)

    assert_gradient(rebuilt, np.diag([3.0, 1.0, 0.0]))
    assert_gradient(rebuilt, with_singular_values([3, 1, 1e-17], 5, 3))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("columns", [slice(2), slice(2, 3)], ids=["repeated", "single"])
def test_eigh_with_repeated_values(columns, dtype):
    def loss(a):
        w, v = la.eigh(a)
        return weighted(v[:, columns] @ h(v[:, columns])) + (w**2).sum()

    assert_gradient(lambda a: loss((a + h(a)) / 2), np.diag([3, 1, 1]).astype(dtype))
    for seed in range(5):
        q = rotation(3, seed, dtype)
        a = q * [3, 1, 1] @ h(q)
        assert_gradient(loss, a)
        narrow = gm.tensor(a.astype(np.float32 if dtype is float else np.complex64))
        assert_allclose(gm.grad(loss)(narrow).numpy(), differences(loss, a), atol=1e-5)


def test_close_eigenvalues_are_not_taken_for_repeated_ones():
    grad = gm.grad(lambda a: la.eigh(a).eigenvectors[1, 0])(gm.tensor(np.diag([1, 1 + 2.0**-40])))
    assert grad.tolist() == [[0, -(2.0**39)], [-(2.0**39), 0]]


@pytest.mark.parametrize("name", ["cholesky", "eigvalsh"])
def test_the_triangle_that_is_read(name):
    ours, theirs = getattr(la, name), getattr(np.linalg, name)
    a = random(3, 3) @ random(3, 3).T + np.eye(3)
    nearly_diagonal = np.eye(3) + np.tril(a) * 1e-6
    for given in (a, np.tril(a), nearly_diagonal, np.where(np.tri(3), a, np.nan), a + np.triu(a, 1)):
        assert_array_equal(ours(given).numpy(), theirs(given))
    for given, mask in [(a, lambda grad: grad.T), (np.tril(a), np.tril)]:
        assert_gradient(lambda a: weighted(ours(a)), given)
        grad = gm.grad(lambda a: weighted(ours(a)))(gm.tensor(given)).numpy()
        assert_array_equal(grad, mask(grad))


@pytest.mark.parametrize("name", ["cholesky", "eigvalsh"])
def test_symmetric_gradients_are_those_of_pytorch(name):
    torch = pytest.importorskip("torch")
    root, weights = random(3, 3, dtype=complex), random(3, 3, seed=1)
    a = root @ h(root) + np.eye(3)
    theirs = torch.tensor(a, requires_grad=True)
    (getattr(torch.linalg, name)(theirs) * torch.tensor(weights)).real.sum().backward()
    ours = gm.grad(lambda a: (getattr(la, name)(a) * weights).real.sum())(gm.tensor(a))
    # For a complex Cholesky factor, PyTorch adds a part that no Hermitian change can show.
    assert_allclose(ours.numpy(), ((theirs.grad + theirs.grad.mH) / 2).numpy(), atol=1e-12)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("m", "n"), [(4, 3), (3, 4)])
def test_pinv_and_lstsq_at_constant_deficient_rank(m, n, dtype):
    right = rotation(n, dtype=dtype)[:2]
    for loss in (
        lambda left: weighted(la.pinv(left @ right)),
        lambda left: weighted(la.lstsq(left @ right, random(m)).solution),
        lambda left: weighted(la.pinv(h(left @ right), 1e-3)),
    ):
        left = rotation(m, 1, dtype)[:, :2]  # both singular values are 1
        assert_gradient(loss, left)
        assert_gradient(slope(loss), left)


def test_lstsq_is_stable_and_batched():
    a = np.vander(np.linspace(0, 1, 40), 16)
    b = a.sum(1)
    x, _, rank, _ = la.lstsq(a, b)
    assert rank.item() == 16
    assert_allclose(a @ x.numpy(), b, atol=1e-12)
    assert [part.shape for part in la.lstsq(random(5, 4, 3), random(4, 2))] == [
        (5, 3, 2),
        (5, 2),
        (5,),
        (5, 3),
    ]


def test_a_tolerance_for_each_matrix():
    a = np.stack([np.diag([4.0, 1.0])] * 2)
    assert (
        la.matrix_rank(a, rtol=[0.1, 0.5]).tolist()
        == la.matrix_rank(a, gm.tensor([0.5, 2])).tolist()
        == [2, 1]
    )
    assert la.pinv(a, np.array([0.1, 0.5]))[:, 1, 1].tolist() == [1, 0]
    assert [la.matrix_rank(x).item() for x in ([0, 0], [0, 2], np.zeros((0, 3)))] == [0, 1, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("order", [0, 0.5, 1, 2, 3, -2, np.inf, -np.inf])
def test_vector_norms_at_zero(run, order):
    for power in (1, 2):
        value, grad = run(gm.value_and_grad(lambda x, p=power: la.vector_norm(x, ord=order) ** p))(
            gm.zeros(3)
        )
        assert (value.item(), grad.tolist()) == (0, [0, 0, 0])


@pytest.mark.parametrize("order", ["fro", "nuc", 1, 2, -2, np.inf])
def test_matrix_norms_at_zero(order):
    assert not gm.grad(lambda x: la.matrix_norm(x, ord=order))(gm.zeros((2, 3))).any()


def test_the_nuclear_norm_has_its_least_subgradient():
    assert_allclose(gm.grad(lambda x: la.norm(x, "nuc"))(gm.tensor(SINGULAR)).numpy(), SINGULAR / 5)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", 1e200), ("float64", 1e-200), ("float32", 1e30), ("float32", 1e-30), ("complex64", 1e30)],
)
def test_norms_neither_overflow_nor_underflow(run, dtype, scale):
    x = random(2, 3)
    norms = [lambda x, p=p: la.vector_norm(x, ord=p) for p in (2, 3, -2, 50)]
    norms += [la.matrix_norm, lambda x: la.norm(x, 2)]
    found = run(lambda x: [gm.value_and_grad(norm)(x) for norm in norms])(gm.tensor(x * scale, dtype))
    for norm, (value, grad) in zip(norms, found):
        assert value.item() / scale == pytest.approx(norm(x).item(), rel=1e-5)
        assert_allclose(grad.numpy(), differences(norm, x), atol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_norms_of_rows_that_the_loss_leaves_out(run):
    x = gm.tensor([[3, 4], [gm.inf, 1], [gm.nan, 1]])
    assert_array_equal(run(lambda x: la.norm(x, axis=1))(x).numpy(), [5, np.inf, np.nan])
    assert_allclose(
        run(gm.grad(lambda x: la.norm(x, axis=1)[0]))(x).numpy(), [[0.6, 0.8], [0, 0], [0, 0]], 1e-6
    )


def test_the_squared_norm_is_curved_at_zero():
    assert gm.grad(gm.grad(la.squared_l2_norm))(0.0).item() == 2


@pytest.mark.parametrize("p", [None, 1, "fro"])
def test_the_condition_number_of_a_singular_matrix(p):
    assert la.cond(np.stack([np.diag([1.0, 0.0]), np.zeros((2, 2))]), p).tolist() == [np.inf, np.inf]


def test_a_shared_matrix_is_factorised_once():
    a, b = gm.tensor(random(2, 1, 3, 3)), gm.tensor(random(2, 50, 3, 1))
    program = gm.trace(gm.grad(lambda a, b: la.solve(a, b).sum(), (0, 1)), a, b)
    assert [step.outputs[0].shape for step in program.ops if step.name == "solve"] == [(2, 3, 50)] * 2


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangular_system(lower):
    a, b = random(150, 150) + 30 * np.eye(150), random(150, 3)
    expected = scipy.linalg.solve_triangular(a, b, lower=lower)
    a[(np.triu_indices if lower else np.tril_indices)(150, 1 if lower else -1)] = np.nan
    assert_allclose(la.solve_triangular(a, b, lower=lower).numpy(), expected, atol=1e-14)


def test_expm_scales_each_matrix_by_itself(run):
    a = [
        [[0, 100], [-100, 0]],
        [[1, 1e8], [0, -1]],
        [[0, 1e-20], [0, 0]],
        [[-1e300, 0], [0, 1]],
        [[np.nan] * 2] * 2,
    ]
    cos, sin = np.cos(100), np.sin(100)
    expected = [
        [[cos, sin], [-sin, cos]],
        [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]],
        np.eye(2) + a[2],
        np.diag([0, np.e]),
        a[4],
    ]
    assert_allclose(run(la.expm)(gm.tensor(a, gm.float64)).numpy(), expected, 1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_the_gradient_of_expm_is_linear_at_any_scale(scale):
    a, weights = random(3, 3), random(3, 3, seed=1)
    grad = gm.grad(lambda a: (la.expm(a) * (weights * scale)).sum())(gm.tensor(a))
    assert_allclose(grad.numpy() / scale, scipy.linalg.expm_frechet(a.T, weights)[1], 1e-12)


def test_matrix_power_keeps_integers_and_copies():
    a = gm.tensor([[1, 1], [0, 1]], gm.int8)
    assert [(la.matrix_power(a, n).dtype, la.matrix_power(a, n)[0, 1].item()) for n in (0, 1, 6, -2)] == [
        (gm.int8, 0),
        (gm.int8, 1),
        (gm.int8, 6),
        (gm.float32, -2),
    ]
    la.matrix_power(a, 1)[0, 0] = 5
    assert a[0, 0] == 1


def test_multi_dot_takes_the_cheap_order():
    column, row = gm.ones((100, 1)), gm.ones((1, 100))
    program = gm.trace(lambda *xs: la.multi_dot(xs), column, row, column, row, column)
    assert max(step.outputs[0].size for step in program.ops) == 100


@pytest.mark.parametrize("solve", [la.solve, la.solve_triangular])
def test_vmap_factorises_a_shared_matrix_once(solve):
    a, b = gm.tensor(random(3, 3)), gm.tensor(random(3))
    for function in (
        gm.jacobian(solve, (0, 1)),
        lambda a, b: gm.vmap(lambda b: solve(a, b))(gm.stack([b] * 5)),
    ):
        solves = [step for step in gm.trace(function, a, b).decompose().ops if step.name.startswith("solve")]
        assert {step.outputs[0].ndim for step in solves} == {2}


def test_hard_points_hold_under_the_transforms():
    hessian = gm.hessian(la.det)(gm.zeros((2, 2))).reshape(4, 4)
    assert hessian.tolist() == [[0, 0, 0, 1], [0, 0, -1, 0], [0, -1, 0, 0], [1, 0, 0, 0]]
    step = random(3, 3)
    for function, a, expected in [
        (la.pinv, np.eye(3), -step),
        (la.det, np.diag([2.0, 3.0, 0.0]), 6 * step[2, 2]),
        (la.expm, np.zeros((3, 3)), step),
        (best_rank_one, np.diag([3.0, 0.0, 0.0]), step * [[1, 1, 1], [1, 0, 0], [1, 0, 0]]),
    ]:
        for form in (function, gm.jit(function), lambda a, f=function: gm.vmap(f)(a[None])[0]):
            assert_allclose(gm.jvp(form, (a,), (step,))[1].numpy(), expected, atol=1e-14)
