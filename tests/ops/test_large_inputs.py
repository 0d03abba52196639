"""Kernels that take another way when their operands are large give NumPy's and SciPy's values."""

import numpy as np
import pytest
import scipy.special

import gradmaker as gm

EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e30]


def values(shape, dtype, seed=0):
    x = np.random.default_rng(seed).uniform(-3, 3, shape).astype(dtype)
    x.flat[: len(EDGES)] = EDGES
    return x


@pytest.mark.parametrize("power", [-3, -2, -1, 0, 1, 3, 4.0, 7, 2.5, 2.0**40])
def test_whole_powers(power):
    x = values(100, "float32")
    with np.errstate(all="ignore"):
        got, expected = (gm.tensor(x) ** power).numpy(), x**power
    np.testing.assert_allclose(got, expected, rtol=3e-7)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, y: gm.special.erf(x), lambda x, y: scipy.special.erf(x)),
        (lambda x, y: gm.special.erfc(x), lambda x, y: scipy.special.erfc(x)),
        (gm.hypot, np.hypot),
        (gm.logaddexp, np.logaddexp),
    ],
    ids=["erf", "erfc", "hypot", "logaddexp"],
)
def test_generated_kernels(ours, theirs, dtype):
    x, y = values((130, 301), dtype).T, values(130, dtype, seed=1)[::-1]
    with np.errstate(all="ignore"):
        expected = theirs(x.astype(float), y.astype(float))
    got, tolerance = ours(gm.tensor(x), gm.tensor(y)), 8 * np.finfo(dtype).eps
    assert got.dtype == dtype
    np.testing.assert_allclose(got.numpy(), expected, rtol=tolerance, atol=tolerance)


def test_the_gradient_of_repeated_and_negative_rows():
    x, rows = gm.zeros((5, 2, 3), requires_grad=True), gm.tensor([[0, -1], [4, 0], [2, 4]], "int8")
    x[rows].sum().backward()
    assert x.grad.tolist() == [[[n] * 3] * 2 for n in (2, 0, 1, 0, 3)]
