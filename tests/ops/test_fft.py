"""Fourier transforms: their lengths, axes and norms, and what they refuse."""

import itertools

import numpy as np
import pytest

import gradmaker as gm

NORMS = [None, "backward", "ortho", "forward"]


def data(name, *shape):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    return real if name.startswith(("rfft", "ihfft")) else real + 1j * imag


def assert_as_numpy_with_its_adjoint(name, array, *args):
    """The transforms are linear, so one inner product checks the whole gradient."""
    x = gm.tensor(array, requires_grad=True)
    out, expected = getattr(gm.fft, name)(x, *args), getattr(np.fft, name)(array, *args)
    assert (out.shape, out.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(out.numpy(), expected, atol=1e-12)
    weights = np.cos(3 * expected.real + 1) + (1j * np.sin(expected.real) if np.iscomplexobj(expected) else 0)
    (grad,) = gm.autograd.grad(out, x, gm.tensor(weights))
    direction = np.flip(array) + 1
    moved = getattr(np.fft, name)(direction, *args)
    assert np.vdot(grad.numpy(), direction).real == pytest.approx(np.vdot(weights, moved).real, abs=1e-10)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_every_length_and_norm(name):
    for n, axis, norm in itertools.product([None, 1, 2, 3, 4, 5, 10, 11], [0, -1], NORMS):
        assert_as_numpy_with_its_adjoint(name, data(name, 4, 5), n, axis, norm)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"])
def test_several_axes(name):
    extents = [
        (None, (2, 0)),
        ((2, 7), (0, 1)),
        ((6, 1, 2), (1, -1, 0)),
        ((-1, 8), (0, 2)),
        ((3, -1), (0, 2)),
    ]
    for (s, axes), norm in itertools.product([*extents, (None, None), (None, (1,))], NORMS):
        assert_as_numpy_with_its_adjoint(name, data(name, 3, 4, 5), s, axes, norm)


def test_lengths_alone_mean_the_last_axes():
    assert gm.fft.rfftn(gm.ones((2, 3, 4)), (5, 6)).shape == (2, 5, 4)


def test_nothing_can_be_padded():
    assert gm.fft.fft(gm.ones(0), 2).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["fftn", "fftshift", "ifftshift"])
def test_no_axes_give_a_copy(name):
    x = gm.tensor(2j)
    out = getattr(gm.fft, name)(x)
    assert out.item() == 2j
    out[...] = 0
    assert x.item() == 2j


def test_integers_follow_the_default_dtype():
    gm.set_default_dtype(gm.float64)
    assert (gm.fft.fft([1, 2]).dtype, gm.fft.fftfreq(2).dtype) == (gm.complex128, gm.float64)


def test_half_precision_does_not_overflow():
    assert gm.fft.rfft(gm.full(128, 1024.0, gm.float16))[0].item() == 2**17


def test_a_spacing_brings_its_precision():
    assert gm.fft.rfftfreq(4, gm.tensor(0.1, gm.float64)).tolist() == [0, 2.5, 5]


def test_third_derivative_through_the_spectrum(run):
    def energy(t):  # by Parseval's theorem, 14 t^4
        back = gm.fft.irfft(gm.fft.rfft(t * t * gm.tensor([1, 2, 3])), 3)
        return (abs(gm.fft.fft(back, norm="ortho")) ** 2).sum()

    assert run(gm.grad(gm.grad(gm.grad(energy))))(gm.tensor(0.5, gm.float64)).item() == pytest.approx(168)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: gm.fft.fft(x, 0), ValueError, "1 or more"),
        (lambda x: gm.fft.fft(x, -1), ValueError, "1 or more"),
        (lambda x: gm.fft.fft(x[:, :0]), ValueError, r"fft of shape \(2, 0\)"),
        (lambda x: gm.fft.irfft(x[:, :1]), ValueError, "1 or more"),
        (lambda x: gm.fft.fft(x, 2.5), TypeError, "integer"),
        (lambda x: gm.fft.fft(x, axis=2), IndexError, "out of bounds"),
        (lambda x: gm.fft.fft(x[0, 0]), IndexError, "out of bounds"),
        (lambda x: gm.fft.fft(x, norm="unit"), ValueError, "ortho"),
        (lambda x: gm.fft.fft(x, dim=0), TypeError, "axis"),
        (lambda x: gm.fft.fftn(x, dim=(0,)), TypeError, "PyTorch"),
        (lambda x: gm.fft.fftshift(x, dim=0), TypeError, "PyTorch"),
        (lambda x: gm.fft.fftn(x, (2,), (0, 1)), ValueError, "for each"),
        (lambda x: gm.fft.fftn(x, axes=(0, -2)), ValueError, "repeated"),
        (lambda x: gm.fft.rfftn(x, axes=()), ValueError, "needs an axis"),
        (lambda x: gm.fft.ihfft(x * 1j), TypeError, "real"),
        (lambda x: gm.fft.fftfreq(0), ValueError, "1 or more"),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words):
        call(gm.ones((2, 3)))
