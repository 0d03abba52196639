"""Quantiles, correlations and the reductions that skip NaN, at awkward points, and their errors."""

import math

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.ops.quantiles import METHODS

inf, nan = math.inf, math.nan
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
GAPPY = np.array([[0.5, nan, 2, 0, -1], [nan] * 5, [nan, nan, 3, nan, nan]])


def assert_close(actual, expected, rtol=1e-6):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.numpy(), expected, rtol)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_agrees_with_numpy(method):
    q = np.linspace(0, 100, 41)
    for length in (1, 2, 5, 8):
        x = np.random.default_rng(length).normal(size=(length, 2))
        assert_close(gm.percentile(x, q, 0, method=method), np.percentile(x, q, 0, method=method), 1e-12)
    for name in ("percentile", "nanpercentile"):
        assert_close(
            getattr(gm, name)(GAPPY, q, 1, method=method), getattr(np, name)(GAPPY, q, 1, method=method)
        )


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (gm.median, [1, 2, inf], 2),
        (gm.median, [-inf, 2], -inf),
        (gm.median, [inf, inf], inf),
        (gm.median, [3e38, -3e38], 0),
        (gm.median, [3e38, 2e38], 2.5e38),
        (gm.median, [1, nan, 2], nan),
        (gm.median, [], nan),
        (lambda x: gm.median(x, 1), np.zeros((0, 3)), []),
        (lambda x: gm.quantile(x, [0, 1]), [-inf, 1, inf], [-inf, inf]),
        (gm.corrcoef, [[1e30, 3e30], [2e-30, 1e-30]], [[1, -1], [-1, 1]]),
        (gm.corrcoef, [[0.1, 0.1, 0.1], [1, 2, 3]], [[nan, nan], [nan, 1]]),
        (gm.cov, [2**24 - 1, 2**24 - 2], 0.5),
        (gm.nanmax, [nan, -inf], -inf),
        (gm.nanargmax, [nan, -inf], 1),
        (lambda x: gm.nanmax(x, initial=2), [nan], 2),
        (lambda x: gm.nanvar(x, ddof=2), [1, nan, 2], nan),
        (lambda x: gm.nanmean(x, where=x != 1), [1, nan, 2], 2),
    ],
)
def test_values_at_awkward_points(function, x, expected, run):
    assert_close(run(function)(gm.tensor(x, gm.float32)), expected)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (gm.median, [2, 2, 2, 2], [0.25] * 4),
        (gm.median, [1, 5, 1, 9], [0.25, 0.5, 0.25, 0]),
        (lambda x: gm.quantile(x, 1), [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: gm.quantile(x, [0, 0, 0.5, 0.75, 1]).sum(), [3, 1, 3], [1.5, 2, 1.5]),
        (lambda x: gm.median(x, axis=1)[0], [[1, 2], [nan, 3]], [[0.5, 0.5], [0, 0]]),
        (lambda q: gm.quantile(gm.tensor([0.0, 1.0, 5.0]), q).sum(), [0, 0.25, 0.75, 1], [2, 2, 8, 8]),
    ],
)
def test_gradients_at_awkward_points(function, x, expected, run):
    assert_close(run(gm.grad(function))(gm.tensor(x, gm.float32)), expected)


SKIPPING = ["sum", "prod", "mean", "var", "std", "max", "min", "median", "cumsum", "cumprod"]


@pytest.mark.parametrize("name", SKIPPING)
def test_skipped_entries_change_no_derivative(name, run):
    """To third order, each row gives what it would without its NaN, even beside a row with nothing else."""

    def derivatives(function, x):
        def weighted(x):
            out = function(x, axis=-1)
            out = out[..., -1] if name.startswith("cum") else out
            return gm.sum(gm.where(gm.isnan(out), 0, out) ** 3)

        first = gm.grad(weighted)
        second = gm.grad(lambda x: gm.sum(gm.sin(first(x))))
        return gm.stack([first(x), second(x), gm.grad(lambda x: gm.sum(gm.sin(second(x))))(x)])

    assert_close(getattr(gm, "nan" + name)(GAPPY, axis=1), getattr(np, "nan" + name)(GAPPY, axis=1))
    found = run(lambda x: derivatives(getattr(gm, "nan" + name), x))(gm.tensor(GAPPY)).numpy()
    assert not found[:, np.isnan(GAPPY)].any()
    for row in (0, 2):
        present = ~np.isnan(GAPPY[row])
        expected = derivatives(getattr(gm, name), gm.tensor(GAPPY[row, present]))
        np.testing.assert_allclose(found[:, row, present], expected.numpy(), 1e-7, 1e-9)


def test_integers_have_nothing_to_skip():
    x = gm.tensor([3, 1, 2], gm.int8)
    found = [function(x) for function in (gm.nansum, gm.nanmax, gm.nanargmin, gm.nanmean, gm.nanmedian)]
    assert [y.item() for y in found] == [6, 3, 1, 2, 2]
    assert [y.dtype for y in found] == [gm.int64, gm.int8, gm.int64, gm.float32, gm.float32]


@pytest.mark.parametrize("weights", [None, [1.0, 2.0, 0.1]])
def test_average_returns_the_sum_of_its_weights(weights):
    x = np.arange(6.0).reshape(2, 3)
    assert_close(gm.stack(gm.average(x, 1, weights, True)), np.average(x, 1, weights, True), 1e-14)


def test_correlations_stay_within_one_and_keep_their_curvature():
    x = gm.tensor(np.random.default_rng(0).normal(size=(50, 7)))
    assert gm.max(abs(gm.corrcoef(x))).item() == 1
    for row in x[:8]:
        bend = gm.grad(gm.grad(lambda t, row=row: gm.corrcoef(row, row + t * x[9])[0, 1]))(0.0)
        (a, b), (_, c) = np.cov(row.numpy(), x[9].numpy())
        assert bend.item() == pytest.approx((b / a) ** 2 - c / a)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gm.quantile(x, 1.5), ValueError, "q from 0 to 1"),
        (lambda x: gm.percentile(x, -x), ValueError, "q from 0 to 100"),
        (lambda x: gm.quantile(x, nan), ValueError, "q from 0 to 1"),
        (lambda x: gm.quantile(x, 0.5, method="cubic"), ValueError, "no method 'cubic'"),
        (lambda x: gm.median(x, dim=0), TypeError, "axis="),
        (lambda x: gm.average(x, weights=[1, 2, 3]), ValueError, r"weights of shape \(2, 3\)"),
        (lambda x: gm.cov(x[None]), ValueError, "vectors and matrices"),
        (lambda x: gm.cov(x, [1, 2]), ValueError, "3 and 2"),
        (lambda x: gm.cov(x, aweights=-x[0]), ValueError, "not negative"),
        (lambda x: gm.cov(x, fweights=[1, 2]), ValueError, r"fweights of shape \(3,\)"),
        (lambda x: gm.nanargmin(x * [[1], [nan]], 1), ValueError, "every element is NaN"),
    ],
)
def test_errors(call, error, message, run):
    with pytest.raises(error, match=message):
        run(call)(gm.ones((2, 3)))


def test_a_row_with_nan_gives_q_no_gradient():
    rows = gm.tensor([[1.0, 3.0, 7.0], [2.0, gm.nan, 5.0]])
    assert gm.grad(lambda q: gm.quantile(rows, q, 1).sum())(0.25).item() == 4
