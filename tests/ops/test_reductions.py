"""Reductions, products and running totals at awkward points, and their errors."""

import itertools
import math

import numpy as np
import pytest
import scipy.special

import gradmaker as gm
from gradmaker.ops.cumulative import cumulative_max

inf, nan = math.inf, math.nan
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def double(values):
    return gm.tensor(values, gm.float64)


def assert_close(actual, expected, rtol=1e-6):
    np.testing.assert_allclose(actual.numpy(), expected, rtol, strict=False)


def slope(function, places):
    """The function's derivative in the element at each of `places` in turn."""
    for place in places:
        function = lambda x, function=function, place=place: gm.grad(function)(x)[place]  # noqa: E731
    return function


@pytest.mark.parametrize("values", [[2, 0, 3, 5], [0, 2, 0, 5], [0, 0, 3, 0], [0, 0, 0, 0]])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_products_have_exact_derivatives_at_zeros(values, order):
    x, weights = double(values), [7, 11, 13, 17]
    for places in itertools.combinations_with_replacement(range(4), order):
        terms = [
            math.prod(values[i] for i in range(last + 1) if i not in places)
            * (len(set(places)) == order and max(places) <= last)
            for last in range(4)
        ]
        assert slope(gm.prod, places)(x).item() == terms[-1]
        assert slope(lambda x: gm.sum(gm.cumprod(x) * weights), places)(x).item() == np.dot(terms, weights)


GRADIENTS = {
    "prod whose second half overflows": (gm.prod, [1e-30, 1, 1e30, 1e30], [inf, 1e30, 1, 1]),
    "prod that underflows": (gm.prod, [1e-30, 1e-30, 1e30, 1e30], [1e30, 1e30, 1e-30, 1e-30]),
    "prod of a zero and huge numbers": (gm.prod, [0, 1e30, 1e30, 1e30], [inf, 0, 0, 0]),
    "prod of an infinity": (gm.prod, [2, inf, 3], [inf, 6, inf]),
    "prod of complex numbers": (
        lambda x: gm.prod(x * 1j).real,
        [1e-30, 1e-30, 1e30, 1e30],
        [1e30, 1e30, 1e-30, 1e-30],
    ),
    "cumprod before a NaN": (lambda x: gm.cumprod(x)[1], [2, 3, nan, inf], [3, 2, 0, 0]),
    "cumprod that underflows": (lambda x: gm.cumprod(x)[1], [1e-30, 2e-30, 1e30], [2e-30, 1e-30, 0]),
    "running maximum with ties": (
        lambda x: gm.sum(cumulative_max(x) * [1, 2, 4, 8]),
        [0, -1, 0, 5],
        [5, 0, 2, 8],
    ),
    "std of huge numbers": (gm.std, [3e38, 2e38], [0.5, -0.5]),
    "std of tiny numbers": (gm.std, [3e-30, 1e-30], [0.5, -0.5]),
    "std of a constant": (gm.std, [0.1] * 7, [0] * 7),
    "std far from zero": (gm.std, [2**24 - 1, 2**24 - 2], [0.5, -0.5]),
    "var that overflows": (gm.var, [3e30, 1e30], [1e30, -1e30]),
    "var that underflows": (gm.var, [3e-30, 1e-30], [1e-30, -1e-30]),
    "var beside a row of NaN": (lambda x: gm.var(x, 1)[0], [[1, 3], [nan, 0]], [[-1, 1], [0, 0]]),
    "mean where": (lambda x: gm.mean(x, where=x < 5), [1, nan, 2, inf], [0.5, 0, 0.5, 0]),
    "max where": (lambda x: gm.max(x, where=x < 5, initial=0), [1, nan, 2, 9], [0, 0, 1, 0]),
    "logsumexp's weights": (lambda b: gm.special.logsumexp([0.0, 0.0], b=b), [0, 2], [0.5, 0.5]),
    "logsumexp of what has no weight": (
        lambda x: gm.special.logsumexp(x, b=[0, 0, 2]),
        [1e3, nan, 1],
        [0, 0, 1],
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_at_awkward_points(name, run):
    function, x, expected = GRADIENTS[name]
    assert_close(run(gm.grad(function))(gm.tensor(x, gm.float32)), expected)


@pytest.mark.parametrize("length", range(1, 20))
def test_the_gradient_of_a_product_is_right_for_every_length(length):
    x = 2.0 ** np.resize([900, -900, -900, 900], length) * np.arange(1, length + 1)
    exponents = np.resize([900, -900, -900, 900], length)
    expected = np.ldexp(math.factorial(length) / np.arange(1, length + 1), exponents.sum() - exponents)
    assert_close(gm.grad(gm.prod)(gm.tensor(x)), expected, 1e-14)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (gm.std, [3e38, 2e38], 5e37),
        (gm.std, [3e-30, 1e-30], 1e-30),
        (gm.var, [1e19, -1e19] * 4, 1e38),
        (gm.var, [3e38] * 3, 0),
        (gm.var, [1, inf], nan),
        (gm.var, [], nan),
        (lambda x: gm.var(x, ddof=2), [1, 2], inf),
        (lambda x: gm.var(x * (3 + 4j)), [1, -1], 25),
        (lambda x: gm.max(x, 0, initial=2), np.zeros((0, 2)), [2, 2]),
        (lambda x: gm.min(x, where=False, initial=7), [1], 7),
        (lambda x: gm.special.logsumexp(x, b=-1), [0], nan),
    ],
)
def test_values_at_awkward_points(function, x, expected, run):
    assert_close(run(function)(gm.tensor(x, gm.float32)), expected)


@pytest.mark.parametrize("shape", [(5, 3), (4000, 3), (100_003, 2)])
def test_equal_elements_have_no_spread(shape):
    assert not gm.any(gm.std(gm.full(shape, 0.1), axis=0))


def test_a_long_running_sum_does_not_stall(run):
    x = gm.concat([gm.tensor([2.0**24]), gm.ones(1000)])
    assert run(gm.cumsum)(x)[-1].item() == 2**24 + 1000


def test_short_rows_keep_nan_and_their_axis():
    x = np.arange(3000.0).reshape(10, 100, 3)
    x[0, 0, 1] = nan
    for name in ("sum", "prod", "max", "min", "cumsum", "cumprod"):
        options = {} if name.startswith("cum") else {"keepdims": True}
        ours, theirs = (getattr(xp, name)(x, -1, **options) for xp in (gm, np))
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64])
def test_a_long_product_of_probabilities_has_the_gradient_of_its_first_terms(dtype):
    found = gm.grad(lambda x: gm.cumprod(x).sum())(gm.full(5000, 0.5, dtype))
    assert_close(found[:100], 2 * 0.5 ** np.arange(100))
    assert found[-1].item() == 0


def test_logsumexp_gives_signs_as_scipy_does():
    x, b = np.array([[1.0, 2.0], [2.0, 1.0], [0.0, 0.0]]), np.array([1.0, -1.0])
    ours, theirs = (special.logsumexp(x, 1, b, return_sign=True) for special in (gm.special, scipy.special))
    assert_close(gm.stack(ours), theirs)


def test_dtype_sets_the_precision_of_the_work():
    x = gm.tensor([100, 100, 101], gm.int8)
    assert gm.var(x, dtype=gm.float64).item() == pytest.approx(2 / 9, rel=1e-14)
    assert (gm.prod(x).item(), gm.prod(x, dtype=gm.int8).item()) == (1_010_000, 80)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gm.sum(x, out=x), TypeError, "sum cannot write to out"),
        (lambda x: gm.any(x, 1, True), TypeError, "keepdims by keyword"),
        (lambda x: gm.prod(x, 1, True), TypeError, "keepdims=True"),
        (lambda x: gm.special.logsumexp(x, 1, True), TypeError, "keepdims by keyword"),
        (lambda x: gm.cumsum(x, dim=0), TypeError, "axis="),
        (lambda x: gm.cumulative_sum(x), ValueError, r"needs axis= for shape \(2, 3\)"),
        (lambda x: gm.max(x, where=x > 0), ValueError, "needs initial="),
        (lambda x: gm.sum(x[0], where=x > 0), ValueError, r"where= of shape \(2, 3\) .* shape \(3,\)"),
        (lambda x: gm.var(x, ddof=1, correction=1), ValueError, "only one"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(gm.ones((2, 3)))


@pytest.mark.parametrize("run", [lambda f: f, gm.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (gm.special.logsumexp, [inf, 0], [1, 0]),
        (gm.special.logsumexp, [inf, -inf, inf, 1000], [0.5, 0, 0.5, 0]),
        (gm.nanmax, [-inf, nan], [1, 0]),
        (gm.nanmin, [inf, nan, inf], [0.5, 0, 0.5]),
        (gm.nanmax, [-inf, nan, 2], [0, 0, 1]),
    ],
)
def test_an_infinite_result_gives_its_gradient_to_the_infinities(function, x, expected, run):
    assert run(gm.grad(function))(double(x)).tolist() == expected
    assert not run(gm.hessian(function))(double(x)).any()


@pytest.mark.parametrize("axis", [0, 1, (0, 1), (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_across_short_rows(axis, keepdims):
    x = np.random.default_rng(0).normal(size=(9, 40, 5, 3))
    x[0, 0, 0] = np.inf, np.nan, 0
    np.testing.assert_allclose(
        gm.tensor(x).sum(axis, keepdims=keepdims), x.sum(axis, keepdims=keepdims), atol=1e-13
    )
