"""Compiled complex arithmetic, which works on real and imaginary parts."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradmaker as gm

DTYPES = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def awkward(dtype):
    info = np.finfo(dtype)
    parts = [
        0.0,
        -0.0,
        1.0,
        -2.5,
        info.max**0.75,
        info.tiny**0.75,
        np.log(info.max) + 0.2,
        np.inf,
        -np.inf,
        np.nan,
    ]
    return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)


def assert_alike(function, *arrays):
    with np.errstate(all="ignore"):
        expected = function(*map(gm.tensor, arrays)).numpy()
    found = gm.jit(function)(*arrays).numpy()
    assert found.dtype == expected.dtype
    if expected.dtype == bool:
        return assert_array_equal(found, expected)
    assert_array_equal(np.isfinite(found), finite := np.isfinite(expected))
    assert_allclose(found[finite], expected[finite], rtol=8 * np.finfo(found.dtype).eps)


@DTYPES
@pytest.mark.parametrize("function", [gm.exp, gm.sign, gm.abs, gm.conj, gm.isfinite, gm.isinf, gm.isnan])
def test_functions_at_awkward_points(function, dtype):
    assert_alike(function, awkward(dtype))


@DTYPES
@pytest.mark.parametrize("function", [operator.mul, operator.truediv, operator.eq, operator.ne])
def test_operators_at_awkward_points(function, dtype):
    assert_alike(function, awkward(dtype)[:, None], awkward(dtype))


@pytest.mark.parametrize("function", [lambda z: z * 2, lambda z: z / 2, lambda z: -z, gm.conj, gm.exp])
def test_a_zero_keeps_the_sign_that_chooses_a_side_of_a_branch_cut(function):
    z = gm.tensor([complex(-4, 0.0), complex(-4, -0.0), complex(4, 0.0), complex(4, -0.0)])
    assert_array_equal(np.signbit(gm.jit(function)(z).imag.numpy()), np.signbit(function(z).imag.numpy()))


def test_a_chain_needs_no_library_call():
    function = gm.jit(lambda z, w: gm.exp(z * w) / (1 + abs(z)))
    z, w = np.exp(1j * np.arange(200.0).reshape(2, 100))
    assert_allclose(function(z, w).numpy(), np.exp(z * w) / 2, rtol=1e-14)
    assert "(NumPy" not in str(function.kernels())


def test_a_complex_parameter_is_updated_in_place():
    def trained(transform):
        w = gm.tensor(np.exp(1j * np.arange(12.0)).reshape(3, 4), requires_grad=True)

        @transform
        def step():
            (gradient,) = gm.autograd.grad(abs(gm.fft.fft(w @ w.T.conj())[1:] - 1j).sum(), w)
            with gm.no_grad():
                w[...] = w * (0.9 + 0.1j) - 0.01 * gradient

        for _ in range(3):
            step()
        return w.detach().numpy()

    assert_allclose(trained(gm.jit), trained(lambda step: step), rtol=1e-12)
