"""Draws from `gm.random`: their gradients, dtypes and refusals, eager, compiled and transformed."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, special

import gradmaker as gm
from tests.ops.test_distributions import COUNT, COV

FORMULAS = {
    "uniform": ([-1, 0], 2),
    **dict.fromkeys(("normal", "lognormal", "laplace", "logistic", "gumbel"), ([-1, 0], 0.7)),
    **dict.fromkeys(("exponential", "rayleigh", "weibull", "pareto"), ([1.5, 3],)),
    "triangular": (0, [0.5, 1.5], 2),
    "multivariate_normal": ([1, 2], COV),
}
GAMMAS = {
    **dict.fromkeys(("gamma", "beta"), ([0.5, 3], 2)),
    **dict.fromkeys(("standard_gamma", "chisquare", "standard_t", "dirichlet"), ([0.5, 3],)),
}
COUNTS = {
    "poisson": ([0.5, 300],),
    "geometric": ([0.1, 0.9],),
    "binomial": ([5, 500], 0.6),
    "multinomial": (50, [0.2, 0.3, 0.5]),
    "categorical": ([[0, 1, 2], [2, 1, 0]],),
}
EVERY = FORMULAS | GAMMAS | COUNTS


def tensors(name, dtype=gm.float64, **options):
    return [gm.tensor(x, dtype, **options) for x in EVERY[name]]


def seeded(name, *parameters, size=(7, 2)):
    gm.random.seed(1)
    return getattr(gm.random, name)(*parameters, size=size)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_fixed_draw_is_smooth_in_its_parameters(name):
    def along_a_line(t):
        return (seeded(name, *[x * (1 + (i + 1) * t) + t for i, x in enumerate(tensors(name))]) ** 2).sum()

    for function in (along_a_line, gm.grad(along_a_line)):
        ahead, behind = (function(gm.tensor(t, gm.float64)).item() for t in (1e-6, -1e-6))
        assert gm.grad(function)(0.0).item() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("a", [0.01, 0.5, 1, 2.2, 6, 50, 3000, 1e5])
def test_a_gamma_draw_keeps_its_quantile(a):
    shapes = gm.full(200, a, gm.float64, requires_grad=True)
    x = gm.random.standard_gamma(shapes)
    x.sum().backward()
    level, step = special.gammainc(a, x.numpy()), 1e-6 * a
    slopes = (special.gammaincinv(a + step, level) - special.gammaincinv(a - step, level)) / (2 * step)
    np.testing.assert_allclose(shapes.grad, slopes, rtol=1e-6, atol=1e-290)


@pytest.mark.parametrize(("a", "x"), [(1e-8, 2.1), (1e-8, 1.9), (0.5, 40), (2.1, 2.01), (40, 2.1), (40, 150)])
def test_the_slope_of_gamma_in_the_far_tails(a, x):
    def slope_of_density(t):
        return (math.log(t) - special.digamma(a)) * math.exp((a - 1) * math.log(t / x) - (t - x))

    expected, _ = integrate.quad(slope_of_density, x, math.inf if x > a else 0, epsabs=0, epsrel=1e-12)
    assert x * gm.ops.log_gamma_slope(np.array(float(a)), np.log([x])).item() == pytest.approx(expected, 1e-8)


@pytest.mark.parametrize(("a", "slope"), [(0, 0), (1e-30, 0), (9e8, 1), (1e12, 1), (1e30, 1)])
def test_the_slope_of_gamma_at_extreme_shapes(a, slope, run):
    grad = run(gm.grad(lambda a: gm.random.gamma(a).sum()))(gm.full(50, float(a)))
    np.testing.assert_allclose(grad, slope, atol=1e-4)


@pytest.mark.parametrize(
    ("statistic", "a", "slope"),
    [
        (lambda a: gm.random.gamma(a, a, COUNT), 1.5, 3),
        (lambda a: gm.random.chisquare(a, COUNT), 3, 1),
        (lambda a: gm.random.beta(a, 3, COUNT), 1, 3 / 16),
        (lambda b: gm.random.beta(3, b, COUNT), 1, -3 / 16),
        (lambda a: gm.random.dirichlet([a, 1, 2], COUNT)[:, 2], 1, -1 / 8),
        (lambda df: gm.random.standard_t(df, 10 * COUNT) ** 2, 12, -2 / 100),
    ],
)
def test_gradients_of_draws_average_to_that_of_the_mean(statistic, a, slope):
    assert gm.grad(lambda a: statistic(a).mean())(float(a)).item() == pytest.approx(slope, rel=0.03)


def test_a_second_derivative_in_the_shape_is_refused(run):
    a, scale = gm.tensor(2.0), gm.tensor(3.0)
    with pytest.raises(NotImplementedError, match="only a first derivative"):
        run(gm.grad(gm.grad(gm.random.gamma)))(a)
    mixed = run(gm.grad(gm.grad(gm.random.gamma), argnums=1))
    gm.random.seed(0)
    expected = gm.grad(gm.random.gamma)(a).item()
    gm.random.seed(0)
    assert mixed(a, scale).item() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64], ids=str)
def test_compiled_draws_and_gradients_are_the_eager_ones(dtype):
    def everything(given):
        found = {}
        for name, parameters in given.items():
            parameters = [x.detach().requires_grad_() for x in parameters]
            x = getattr(gm.random, name)(*parameters, size=(7, 2))
            assert x.requires_grad == (name not in COUNTS)
            found[name] = [
                x.detach(),
                *(gm.autograd.grad((x * x).sum(), parameters) if x.requires_grad else ()),
            ]
        rows, p = gm.arange(12).reshape(3, 4), gm.tensor([0.2, 0.3, 0.5])
        found["choice"] = [
            gm.random.choice(rows, 2, *way) for way in itertools.product((True, False), (p, None))
        ]
        found["others"] = [
            gm.random.choice(10**6, 3, False),
            gm.random.permuted(rows, axis=1),
            gm.random.integers(rows, 20),
            gm.random.standard_cauchy(3, dtype),
        ]
        return found

    given, runs = {name: tensors(name, dtype) for name in EVERY}, []
    for function in (everything, gm.jit(everything)):
        gm.random.seed(5)
        runs.append([function(given), function(given)])
    for eager, compiled in zip(*runs):
        for name in eager:
            for x, y in zip(eager[name], compiled[name], strict=True):
                assert x.dtype == y.dtype
                np.testing.assert_allclose(x, y, *[200 * np.finfo(dtype).eps] * 2, err_msg=name)


def test_compiled_draws_follow_changing_parameters():
    means = np.zeros(2)
    draw = gm.jit(lambda lam: (gm.random.normal(means, 0), gm.random.poisson(lam, COUNT).mean()))
    for lam in (1.0, 2.0, 30.0, 400.0):
        means += 1
        x, average = draw(lam)
        assert x.tolist() == means.tolist() and average.item() == pytest.approx(lam, rel=0.03)


@pytest.mark.parametrize("name", FORMULAS | GAMMAS)
def test_draws_take_the_precision_of_their_parameters(name):
    for dtype in (gm.float16, gm.bfloat16, gm.float32, gm.float64):
        assert seeded(name, *tensors(name, dtype)).dtype == dtype
    assert seeded(name, *EVERY[name]).dtype == gm.float32
    assert getattr(gm.random, name)(*tensors(name), dtype=gm.float32).dtype == gm.float32


def test_lists_lose_no_precision():
    assert gm.random.normal([0.1], 0, dtype=gm.float64).item() == 0.1


@pytest.mark.parametrize("name", EVERY)
def test_no_draws(name):
    assert seeded(name, *EVERY[name], size=(0, 2)).shape[:2] == (0, 2)


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "words"),
    [
        ("uniform", (1, 0), ValueError, "low <= high"),
        ("uniform", (0, math.inf), ValueError, "finite"),
        ("normal", (0, [1, -2]), ValueError, "normal needs scale to be 0 or more, got -2"),
        ("normal", (math.nan,), ValueError, "loc"),
        ("normal", (1j,), TypeError, "real"),
        ("normal", ([0, 1], [1, 2, 3]), ValueError, r"\(2,\) and \(3,\)"),
        ("triangular", (0, 2, 1), ValueError, "left <= mode <= right"),
        ("gamma", (-1,), ValueError, "shape"),
        ("gamma", (1, 1, None, gm.int32), TypeError, "float"),
        ("beta", (1, 0), ValueError, "b to be above 0"),
        ("dirichlet", (1.0,), ValueError, "vector"),
        ("poisson", (1e19,), ValueError, "lam"),
        ("geometric", (0,), ValueError, "above 0"),
        ("binomial", (2.5, 0.5), ValueError, "whole"),
        ("binomial", (2, 1.5), ValueError, "from 0 to 1"),
        ("multinomial", (2, [0.5, 0.4]), ValueError, "sum of pvals"),
        ("multinomial", ([0.5, 0.5], 2), ValueError, "vector"),
        ("multivariate_normal", ([0, 0, 0], COV), ValueError, "3 by 3"),
        ("categorical", ([],), ValueError, "nothing"),
        ("choice", (0,), ValueError, "1 from 0"),
        ("choice", (3, 4, False), ValueError, "without replacement"),
        ("choice", (3, 1, True, [0.5, 0.5]), ValueError, "each of 3"),
        ("choice", (2, 1, True, [2, 1]), ValueError, "sum of p"),
        ("choice", (2, 1, True, [2, -1]), ValueError, "0 or more"),
        ("choice", (2, 2, False, [1, 0]), ValueError, "above 0"),
        ("permutation", (2.0,), ValueError, "an axis"),
        ("shuffle", ([1, 2],), TypeError, "permutation"),
        ("integers", ([0, 3], 3), ValueError, "between its bounds"),
        ("integers", ([0.5], 3), TypeError, "whole"),
        ("integers", ([0], 300, None, gm.int8), ValueError, "int8"),
    ],
)
def test_a_refused_draw_says_why_and_leaves_the_state(name, arguments, kind, words):
    state = gm.random.get_state().item()
    with pytest.raises(kind, match=words):
        getattr(gm.random, name)(*arguments)
    assert gm.random.get_state().item() == state


@pytest.mark.parametrize(
    ("draw", "bad"),
    [
        *((gm.random.poisson, lam) for lam in (-1.0, math.nan, math.inf)),
        (lambda p: gm.random.binomial(3, p), math.nan),
        (lambda n: gm.random.binomial(n, 0.5), -1),
        (lambda p: gm.random.choice(gm.ones(2), p=p), [0.0, 0.0]),
        *((gm.random.categorical, logits) for logits in ([-math.inf] * 2, [0, math.nan], [0, math.inf])),
    ],
)
def test_whole_numbers_check_tensors_too(draw, bad, run):
    state = gm.random.get_state().item()
    with pytest.raises(ValueError, match="needs"):
        run(draw)(gm.tensor(bad))
    assert gm.random.get_state().item() == state


def test_counts_do_not_wrap_round():
    assert set(gm.random.binomial(1, 0.5, 100, gm.bool).tolist()) == {False, True}
    with pytest.raises(ValueError, match="uint8"):
        gm.random.poisson(1000, dtype=gm.uint8)


def test_gamma_of_a_bad_tensor_is_nan():
    np.testing.assert_equal(
        gm.random.gamma(gm.tensor([-0.1, gm.nan, gm.inf])).numpy(), [gm.nan, gm.nan, gm.inf]
    )


@pytest.mark.parametrize("name", FORMULAS | GAMMAS)
def test_forward_mode_agrees_with_reverse_mode(name):
    def total(*parameters):
        return gm.sin(seeded(name, *parameters)).sum()

    parameters = tensors(name)
    grads = gm.grad(total, tuple(range(len(parameters))))(*parameters)
    _, slope = gm.jvp(total, parameters, parameters)
    assert slope.item() == pytest.approx(sum((x * grad).sum().item() for x, grad in zip(parameters, grads)))


@pytest.mark.parametrize("name", EVERY)
def test_mapped_calls_draw_their_own_numbers(name):
    first, *others = tensors(name)
    x = gm.vmap(lambda first: getattr(gm.random, name)(first, *others, size=(40, 2)))(gm.stack([first] * 3))
    assert x.shape[:3] == (3, 40, 2) and len({str(draws) for draws in x.tolist()}) == 3


def test_mapped_choices():
    def picks(row):
        p = row / row.sum()
        ways = itertools.product((True, False), (p, None))
        return [*(gm.random.choice(row, 5, *way) for way in ways), gm.random.permuted(row, axis=0)]

    rows = gm.broadcast_to(gm.arange(1, 1001), (3, 1000))
    for x in gm.vmap(picks)(rows):
        assert len({tuple(row) for row in x.tolist()}) == 3
