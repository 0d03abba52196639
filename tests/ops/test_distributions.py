"""The laws of the distributions of `gm.random`."""

import collections
import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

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
