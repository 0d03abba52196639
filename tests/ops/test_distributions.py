"""The distributions of `gm.random`: their laws, gradients, dtypes and refusals, eager and compiled."""

import collections
import itertools
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import gradmaker as gm
from gradmaker.ops.random import STEP

COUNT = 20_000
LEVEL = 1e-4  # there are a few hundred tests of fit
COV = [[2.0, -1.0], [-1.0, 1.5]]

CONTINUOUS = [
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=math.e)),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (1e-20,), stats.expon(scale=1e-20)),
    ("laplace", (1, 3), stats.laplace(1, 3)),
    ("logistic", (1, 3), stats.logistic(1, 3)),
    ("gumbel", (1, 3), stats.gumbel_r(1, 3)),
    ("standard_cauchy", (), stats.cauchy()),
    ("rayleigh", (3,), stats.rayleigh(scale=3)),
    *(("weibull", (a,), stats.weibull_min(a)) for a in (0.2, 2, 500)),
    *(("pareto", (a,), stats.lomax(a)) for a in (0.3, 3, 1e9)),
    *(("triangular", (1, 1 + 4 * c, 5), stats.triang(c, 1, 4)) for c in (0, 0.3, 1)),
    *(("standard_gamma", (a,), stats.gamma(a)) for a in (0.1, 0.999, 1, 3.5, 1e6)),
    ("gamma", (2, 3), stats.gamma(2, scale=3)),
    *(("beta", ab, stats.beta(*ab)) for ab in ((0.5, 0.5), (2, 5), (0.1, 1e4), (1e6, 1e6))),
    *(("chisquare", (df,), stats.chi2(df)) for df in (0.5, 7)),
    *(("standard_t", (df,), stats.t(df)) for df in (0.3, 4, 1e12, math.inf)),
]


def named(table):
    return pytest.mark.parametrize(
        ("name", "parameters", "law"), table, ids=[f"{name}{parameters}" for name, parameters, _ in table]
    )


def assert_frequencies(counts, chances):
    counts, chances = np.asarray(counts), np.asarray(chances)
    assert not counts[chances == 0].any()
    counts, chances = counts[chances > 0], chances[chances > 0]
    assert stats.chisquare(counts, chances / chances.sum() * counts.sum()).pvalue > LEVEL


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64], ids=str)
@named(CONTINUOUS)
def test_continuous_laws(name, parameters, law, dtype):
    x = getattr(gm.random, name)(*parameters, size=COUNT, dtype=dtype).numpy()
    assert x.dtype == dtype and np.isfinite(x).all()
    assert stats.kstest(x.astype(float), law.cdf).pvalue > LEVEL


@named(
    [
        *(("poisson", (lam,), stats.poisson(lam)) for lam in (0.002, 0.7, 1, 2.5, 17, 1000, 1e6)),
        *(
            ("binomial", n_p, stats.binom(*n_p))
            for n_p in ((1, 0.3), (1, 0.5), (3, 0.25), (20, 0.9), (1000, 0.5), (10**15, 2e-15), (10**7, 0.7))
        ),
        *(("geometric", (p,), stats.geom(p)) for p in (0.99, 0.3, 1e-12)),
    ]
)
def test_discrete_laws(name, parameters, law):
    x = getattr(gm.random, name)(*parameters, size=5 * COUNT).numpy()
    low, high = law.support()
    assert x.dtype == gm.int64 and low <= x.min() and x.max() <= high
    edges = np.unique(law.ppf([0.001, *np.linspace(0.02, 0.98, 25), 0.999]))
    edges = edges[law.sf(edges) * len(x) > 5]
    counts = np.bincount(np.searchsorted(edges, x), minlength=len(edges) + 1)
    assert_frequencies(counts, np.diff([0, *law.cdf(edges), 1]))


@pytest.mark.parametrize(
    ("name", "parameters", "mean", "variance"),
    [
        ("poisson", (1e18,), 1e18, 1e18),
        ("binomial", (10**18, 0.75), 0.75e18, 0.1875e18),
        ("gamma", (np.array(1e18),), 1e18, 1e18),
    ],
)
def test_huge_parameters_give_the_normal_limit(name, parameters, mean, variance):
    x = getattr(gm.random, name)(*parameters, size=COUNT).numpy()
    assert stats.kstest((x - mean) / variance**0.5, "norm").pvalue > LEVEL


def test_tiny_shapes_do_not_underflow_to_nan():
    x = gm.random.beta(1e-30, 3e-30, COUNT).numpy()
    assert_frequencies([(x == 1).sum(), (x == 0).sum()], [1, 3])
    corners = gm.random.dirichlet([1e-9, 0, 3e-9], COUNT).numpy()
    assert (corners.sum(-1) == 1).all()
    assert_frequencies(corners.round().sum(0), [1, 0, 3])


@pytest.mark.parametrize(
    ("name", "parameters", "value"),
    [
        ("gamma", (0,), 0),
        ("exponential", (0,), 0),
        ("triangular", (2, 2, 2), 2),
        ("poisson", (0,), 0),
        ("geometric", (1,), 1),
        ("geometric", (1e-320,), 9e18),
        ("binomial", (7, 0), 0),
        ("binomial", (7, 1), 7),
        ("binomial", (0, 0.5), 0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_certain_outcomes(name, parameters, value):
    assert set(getattr(gm.random, name)(*parameters, size=1000).tolist()) == {value}


def state_before(bits):
    """The state whose next draw has these bits: the hash can be undone."""
    for shift, factor in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
        bits = (bits ^ bits >> shift ^ bits >> 2 * shift) * pow(factor, -1, 2**64) % 2**64
    return np.uint64((bits - STEP) % 2**64)


@pytest.mark.parametrize(("bits", "fraction"), [(0, 0), (2**64 - 1, 1 - 2**-53)])
@pytest.mark.filterwarnings("error")
def test_the_most_extreme_bits_give_ordinary_draws(bits, fraction):
    def after_reset(draw, *args, **kwargs):
        gm.random.set_state(state_before(bits))
        return draw(*args, **kwargs).item()

    assert after_reset(gm.random.random, dtype=gm.float64) == fraction
    for (name, parameters, law), dtype in itertools.product(CONTINUOUS, (gm.float32, gm.float64)):
        if name != "pareto" or parameters[0] > 1:  # that tail does reach beyond float32
            x, (low, high) = after_reset(getattr(gm.random, name), *parameters, dtype=dtype), law.support()
            assert math.isfinite(x) and low <= x <= high, name
    assert after_reset(gm.random.categorical, [-gm.inf, 0, 0, -gm.inf]) == (2 if bits else 1)
    assert after_reset(gm.random.geometric, 1) == 1


def test_each_element_follows_its_own_parameters():
    x = gm.random.poisson([0, 3, 3000], (COUNT, 3)).numpy()
    np.testing.assert_allclose([x.mean(0), x.var(0)], [[0, 3, 3000]] * 2, rtol=0.05)
    assert abs(np.corrcoef(x[:, 1:].T)[0, 1]) < 0.03


def test_dirichlet():
    x = gm.random.dirichlet([[0.5, 2, 4], [1, 1, 1]], (COUNT, 2)).numpy()
    np.testing.assert_allclose(x.sum(-1), 1, rtol=1e-6)
    for column, ab in ((x[:, 0, 0], (0.5, 6)), (x[:, 0, 2], (4, 2.5)), (x[:, 1, 1], (1, 2))):
        assert stats.kstest(column, stats.beta(*ab).cdf).pvalue > LEVEL


def test_multinomial():
    chances = np.array([0.1, 0, 0.4, 0.3, 0.2])
    x = gm.random.multinomial([3, 10**12], chances, (COUNT, 2)).numpy()
    assert (x.sum(-1) == [3, 10**12]).all()
    outcomes, counts = np.unique(x[:, 0], axis=0, return_counts=True)
    assert len(outcomes) == 20
    assert_frequencies(counts, stats.multinomial(3, chances).pmf(outcomes))
    expected = np.diag(chances) - np.outer(chances, chances)
    np.testing.assert_allclose(np.cov(x[:, 1].T) / 1e12, expected, atol=0.01)
    assert gm.random.multinomial(4, [[1.0], [1.0]]).tolist() == [[4], [4]]


def test_multivariate_normal():
    covs = np.array([COV, np.diag([1e-12, 1e12])])
    x = gm.random.multivariate_normal([1, -2], covs, (COUNT, 2)).numpy() - [1, -2]
    for rows, cov in zip(x.swapaxes(0, 1), covs):
        distances = (rows @ np.linalg.inv(cov) * rows).sum(-1)
        assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > LEVEL


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64], ids=str)
def test_a_singular_covariance(dtype):
    basis = np.random.default_rng(0).normal(size=(30, 3))
    basis[0] = 0
    cov = basis @ basis.T
    x = gm.random.multivariate_normal(gm.zeros(30), gm.tensor(cov, dtype), COUNT).numpy()
    np.testing.assert_allclose(np.cov(x.T), cov, atol=0.03 * cov.max())
    with pytest.raises(np.linalg.LinAlgError):
        gm.random.multivariate_normal([0, 0], [[1, 2], [2, 1]])


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16], ids=str)
def test_categorical(dtype):
    logits = np.array([[-np.inf, 0, 1, -np.inf, 2], [2.0**100, 0, 2.0**100, -(2.0**100), -np.inf]])
    x = gm.random.categorical(gm.tensor(logits.T[:, :, None], dtype), 0, (4, 2, COUNT // 4)).numpy()
    for row in range(2):
        assert_frequencies(np.bincount(x[:, row].ravel(), minlength=5), special.softmax(logits[row]))
    assert gm.random.categorical(logits).shape == (2,) and gm.random.categorical(logits[0]).shape == ()
    assert gm.random.categorical(gm.ones((0, 3))).shape == (0,)


@pytest.mark.parametrize("p", [None, [0.5, 0, 0.125, 0.375]])
def test_choice_with_replacement(p):
    x = gm.random.choice(4, (2, COUNT), p=p).numpy()
    assert_frequencies(np.bincount(x.ravel(), minlength=4), p or [1] * 4)


@pytest.mark.parametrize("p", [None, [0.5, 0, 0.125, 0.375]])
def test_choice_without_replacement_draws_one_after_another(p):
    draw = gm.jit(lambda: gm.random.choice(4, 2, False, p))
    counts = collections.Counter(tuple(draw().tolist()) for _ in range(2000))
    pairs, p = list(itertools.product(range(4), repeat=2)), p or [0.25] * 4
    assert_frequencies(
        [counts[pair] for pair in pairs], [(i != j) * p[i] * p[j] / (1 - p[i]) for i, j in pairs]
    )


@pytest.mark.parametrize("population", [COUNT, 17 * COUNT, 10**14])
def test_choice_without_replacement_from_many(population):
    x = gm.random.choice(population, COUNT, replace=False).numpy()
    assert len(set(x)) == COUNT and x.min() >= 0 and x.max() < population
    assert stats.kstest(x[: COUNT // 10] / population, "uniform").pvalue > LEVEL


def test_choice_takes_slices_and_passes_their_gradients():
    a = gm.tensor([[0.0, 1, 2], [10, 11, 12]], requires_grad=True)
    x = gm.random.choice(a, (4, 5), axis=1)
    assert x.shape == (2, 4, 5) and (x[1] - x[0] == 10).all()
    x.sum().backward()
    assert a.grad.tolist() == [[(x[0] == i).sum().item() for i in range(3)]] * 2
    assert gm.random.choice(a).shape == (3,) and gm.random.choice([], 0).shape == (0,)


def test_shuffle_moves_whole_slices_in_place(run):
    def shuffled(x):
        x = x.clone()
        gm.random.shuffle(x[1:], axis=1)
        return x

    rows = gm.arange(30).reshape(3, 10)
    first, second, third = run(shuffled)(rows).tolist()
    assert first == list(range(10)) and second != sorted(second) == list(range(10, 20))
    assert third == [x + 10 for x in second]


def test_permuted_moves_each_line_on_its_own():
    x = gm.random.permuted(gm.broadcast_to(gm.arange(3)[:, None], (3, COUNT)), axis=0).numpy()
    orders, counts = np.unique(x.T, axis=0, return_counts=True)
    assert list(map(tuple, orders)) == list(itertools.permutations(range(3)))
    assert_frequencies(counts, [1] * 6)
    mixed = gm.random.permuted(gm.arange(40).reshape(2, 20)).numpy()
    assert sorted(mixed.ravel()) == list(range(40)) and mixed[0].max() >= 20


def test_integers_between_arrays():
    x = gm.random.integers([-128, 5], gm.tensor([-126, 127]), (COUNT, 2), gm.int8, endpoint=True)
    assert (x.dtype, x.min(axis=0).tolist(), x.max(axis=0).tolist()) == (gm.int8, [-128, 5], [-126, 127])
    assert set(gm.random.integers(gm.tensor(2), size=100).tolist()) == {0, 1}
    assert set(gm.random.integers(255, 255, 9, gm.uint8, endpoint=True).tolist()) == {255}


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
