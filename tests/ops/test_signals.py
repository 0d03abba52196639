"""Differences, convolutions of vectors and curves, beyond what the table checks."""

import itertools
import tracemalloc
from math import inf, nan, pi

import numpy as np
import pytest

import gradmaker as gm


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_every_mode_agrees_with_numpy_whichever_vector_is_longer(name):
    rng = np.random.default_rng(0)
    for n, k, mode in itertools.product(range(1, 6), range(1, 6), ("full", "same", "valid")):
        x, y = (rng.integers(-9, 9, (length, 2)) @ [1, 1j] for length in (n, k))
        assert getattr(gm, name)(x, y, mode).tolist() == getattr(np, name)(x, y, mode).tolist()


def test_a_long_convolution_and_its_gradients_take_little_memory():
    x = gm.ones(4000)
    gradients = gm.grad(lambda x, y: gm.convolve(x, y).sum(), (0, 1))
    tracemalloc.start()
    try:
        of_x, _ = gradients(x, x[:3000])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert of_x.tolist() == [3000] * 4000 and peak < 1e6


def test_gradient_along_several_axes():
    f, x = np.random.default_rng(0).normal(size=(4, 3)), [0.1, 0.3, 0.4, 1.0]
    for spacings, order in itertools.product([(), (0.1,), (x, 0.3)], (1, 2)):
        found = gm.gradient(f, *spacings, edge_order=order)
        assert type(found) is tuple
        np.testing.assert_allclose(found, np.gradient(f, *spacings, edge_order=order), rtol=1e-12)


def test_integer_coordinates_are_subtracted_exactly():
    times = np.array([2**40 + 3, 2**40 + 1, 2**40], np.uint64)
    y = gm.tensor([6.0, 2.0, 0.0])
    assert gm.gradient(y, times).tolist() == [2, 2, 2] and gm.trapezoid(y, times).item() == -9


def test_unwrap_agrees_with_numpy_at_half_a_period():
    p = np.array([0, 2, 8, 6, 0, 3, 13, 12, 5])
    for period, discont in itertools.product((4, 5, 4.0), (None, 1, 6)):
        assert gm.unwrap(p, discont, period=period).tolist() == np.unwrap(p, discont, period=period).tolist()
    np.testing.assert_allclose(gm.unwrap(np.array([0, 2 * pi, nan, 1])).numpy(), [0, 0, nan, nan])


CURVES = [
    ([0, 1, 1, 2, 2], [0, 1, 5, 7, 9]),
    ([0, 0, 2], [3, 1, 2]),
    ([0, 1, 2, 3], [-inf, -inf, 1, inf]),
    ([0, 1, 2, 3], [inf, -inf, nan, 1]),
    ([0, 1, 3], [1j, 2, 3 - 1j]),
]


@pytest.mark.parametrize(("xp", "fp"), CURVES, ids=str)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_interp_agrees_with_numpy_at_jumps_and_infinities(xp, fp, run):
    x = np.array([-inf, *np.arange(-1, 4, 0.5), inf, nan])
    found = run(lambda x: gm.interp(x, xp, fp, right=-1))(gm.tensor(x))
    np.testing.assert_allclose(found.numpy(), np.interp(x, xp, fp, right=-1), strict=True)


def test_interp_has_the_smallest_slope_on_a_point(run):
    def total(x, xp, fp):
        return gm.interp(x, xp, fp).sum()

    xp, fp = gm.arange(5.0), gm.tensor([0.0, 3, 4, 6, 1])
    of_x, of_xp, of_fp = run(gm.grad(total, (0, 1, 2)))(gm.tensor([-inf, 0, 1, 2, 3, 4, 9]), xp, fp)
    assert of_x.tolist() == [0, 3, 1, 1, 0, -5, 0] and of_xp.tolist() == [-3, -1, -1, 0, 5]
    assert of_fp.tolist() == [2, 1, 1, 1, 2]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_infinity_elsewhere_on_the_curve_reaches_no_gradient(run):
    gradients = run(gm.grad(gm.interp, (0, 1, 2)))(
        gm.tensor(1.5), gm.arange(4.0), gm.tensor([-inf, 1, 3, inf])
    )
    assert [grad.tolist() for grad in gradients] == [2, [0, -1, -1, 0], [0, 0.5, 0.5, 0]]


def test_polyval_at_the_edges():
    assert gm.polyval([1, 0], inf).item() == inf and gm.polyval([], [1.0]).tolist() == [0]


@pytest.mark.parametrize("options", [{"full": True}, {"cov": True}, {"cov": "unscaled"}], ids=str)
def test_polyfit_reports_what_numpy_does(options):
    rng = np.random.default_rng(0)
    for shape in [(6,), (6, 2)]:
        x, y, w = rng.normal(size=6), rng.normal(size=shape), rng.uniform(1, 2, 6)
        found, expected = (m.polyfit(x, y, 2, w=w, **options) for m in (gm, np))
        for ours, theirs in zip(found, expected, strict=True):
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-10)


ERRORS = {
    "diff": (lambda x: gm.diff(x, -1), ValueError, "n=-1"),
    "diff with dim": (lambda x: gm.diff(x, dim=0), TypeError, "PyTorch"),
    "too few samples": (lambda x: gm.gradient(x, edge_order=2), ValueError, "3 samples along axis 0"),
    "coordinates": (lambda x: gm.gradient(x, [0, 1], axis=1), ValueError, r"spacing of shape \(2,\)"),
    "spacings": (lambda x: gm.gradient(x, 1, 1, 1), TypeError, "each of 2 axes"),
    "edge_order": (lambda x: gm.gradient(x, edge_order=0), ValueError, "1 or 2"),
    "trapezoid": (lambda x: gm.trapezoid(x, [0, 1]), ValueError, r"x \(2,\) as long as y \(2, 3\)"),
    "convolve": (lambda x: gm.convolve(x, x), ValueError, "two vectors"),
    "correlate": (lambda x: gm.correlate(x[0], []), ValueError, "correlate needs.*not empty"),
    "a mode": (lambda x: gm.convolve(x[0], x[0], "circular"), ValueError, "'full', 'same' or 'valid'"),
    "interp": (lambda x: gm.interp(x, [0, 1], [1]), ValueError, r"\(2,\) and \(1,\)"),
    "a period": (lambda x: gm.interp(x, [0], [1], period=0), ValueError, "other than 0"),
    "polyfit": (lambda x: gm.polyfit(x[0], x, 1), ValueError, r"a row of y \(2, 3\)"),
    "too few points": (lambda x: gm.polyfit(x[0], x[0], 2, cov=True), ValueError, "two more points"),
    "polyval": (lambda x: gm.polyval(1, x), ValueError, "coefficients"),
}


@pytest.mark.parametrize(("function", "kind", "message"), ERRORS.values(), ids=ERRORS)
def test_errors(function, kind, message):
    with pytest.raises(kind, match=message):
        function(gm.ones((2, 3)))
