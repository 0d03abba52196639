"""Large 3x3 convolutions take fewer multiplications, and give what the plain sum over each window gives."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.ops.layers import winograd


def plain(x, weight, padding):
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    return np.einsum("ncHWhw,mchw->nmHW", sliding_window_view(padded, (3, 3), (2, 3)), weight, optimize=True)


def whole_numbers(*shapes):
    """With these, every order of summation is exact."""
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


def products_in(function, *args):
    return sum(step.name == "contract" for step in gm.trace(function, *args).decompose().ops)


@pytest.mark.parametrize(
    ("shape", "channels", "padding"),
    [((4, 32, 16, 16), 32, (1, 1)), ((3, 37, 19, 14), 50, (0, 3)), ((70, 64, 2, 3), 65, (1, 1))],
)
def test_values_and_gradients_are_those_of_the_plain_sum(shape, channels, padding, monkeypatch):
    x, weight = whole_numbers(shape, (channels, shape[1], 3, 3))
    expected = plain(x, weight, padding)
    (seed,) = whole_numbers(expected.shape)

    def with_gradients(x, weight):
        out, pull = gm.vjp(lambda x, w: F.conv2d(x, w, padding=padding), x, weight)
        return out, *pull(gm.tensor(seed))

    assert products_in(with_gradients, x, weight) == 3 * 16
    results = [with_gradients(x, weight), gm.jit(with_gradients)(x, weight)]
    monkeypatch.setattr(winograd, "pays", lambda *_: False)
    _, *gradients = gm.trace(with_gradients, x, weight).decompose()(x, weight)
    for found in results:
        for ours, theirs in zip(found, [expected, *gradients], strict=True):
            assert_array_equal(ours.numpy(), theirs)


def test_a_transposed_convolution_that_cuts_off_more_than_it_adds():
    x, weight = whole_numbers((4, 40, 23, 20), (40, 33, 3, 3))
    expected = plain(x, weight[:, :, ::-1, ::-1].swapaxes(0, 1), (2, 2))[:, :, 3:-3, 4:-4]
    assert products_in(lambda x: F.conv_transpose2d(x, weight, padding=(3, 4)), x) == 16
    assert_array_equal(F.conv_transpose2d(x, weight, padding=(3, 4)).numpy(), expected)


def test_an_element_reads_only_its_own_window():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(1, 32, 32, 32)), rng.normal(size=(32, 32, 3, 3))
    x[..., :7, :] = 0
    x[0, 3, 20, 11], x[0, 5, 13, 20] = np.nan, 1e30
    found, expected = F.conv2d(x, weight, padding=1).numpy(), plain(x, weight, (1, 1))
    assert not found[..., :6, :].any()
    assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_rounding_errors_are_no_larger_than_those_of_a_long_sum():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(2, 128, 14, 14)), rng.normal(size=(64, 128, 3, 3))
    found = F.conv2d(gm.tensor(x, gm.float32), gm.tensor(weight, gm.float32), padding=1).numpy()
    expected = plain(x, weight, (1, 1))
    assert abs(found - expected).max() < 1e-6 * abs(expected).max()


CAUSAL = np.float32([[1, 1, 1], [1, 1, 0], [0, 0, 0]])


def masked_in_place(x, weight):
    weight = weight.clone()
    weight *= CAUSAL
    return F.conv2d(x, weight * 0.5, padding=1)


def masked_in_a_loop(x, weight):
    def body(_, image):
        return None, F.conv2d(image, gm.where(CAUSAL > 0, weight, 0), padding=1)

    return gm.scan(body, None, x)[1]


MASKED = {
    "product": lambda x, w: F.conv2d(x, w * CAUSAL, padding=1),
    "transposed": lambda x, w: F.conv_transpose2d(x, w * CAUSAL[::-1, ::-1], padding=1),
    "tangent": lambda x, w: gm.jvp(lambda w: F.conv2d(x, w, padding=1), (w * CAUSAL,), (w * CAUSAL,))[1],
    "in place": masked_in_place,
    "in a loop": masked_in_a_loop,
}


@pytest.mark.parametrize("transform", [lambda f: f, gm.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", MASKED)
def test_a_masked_convolution_is_exactly_causal(name, transform):
    rng = np.random.default_rng(0)
    x, weight = (gm.tensor(rng.normal(size=s), gm.float32) for s in ((1, 32, 32, 32), (32, 32, 3, 3)))
    is_past = gm.arange(32 * 32).reshape(32, 32) <= 14 * 32 + 14

    @transform
    def pixel_and_slopes(x):
        pixel, pull = gm.vjp(lambda x: MASKED[name](x, weight)[0, :, 14, 14], x)
        return pixel, *pull(gm.ones(32))

    pixel, slopes = pixel_and_slopes(x)
    assert np.argwhere(slopes.numpy().any((0, 1))).tolist() == [
        [13, 13],
        [13, 14],
        [13, 15],
        [14, 13],
        [14, 14],
    ]
    assert pixel_and_slopes(gm.where(is_past, x, 1e9))[0].tolist() == pixel.tolist()


def test_an_identity_filter_gives_its_input():
    x = np.random.default_rng(0).normal(size=(1, 32, 32, 32)).astype(np.float32)
    weight = np.pad(np.eye(32, dtype=np.float32)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
    assert_array_equal(F.conv2d(x, weight, padding=1).numpy(), x)


def test_filters_that_are_scaled_pruned_or_all_zero_are_not_masked():
    x, weight = map(gm.tensor, whole_numbers((1, 32, 32, 32), (32, 32, 3, 3)))
    assert products_in(lambda w: F.conv2d(x, w * w[:, :1, :1, :1], padding=1), weight) == 16
    assert not winograd.is_masked(gm.maximum(weight, 3) - 3)
    assert not winograd.is_masked(gm.zeros_like(weight))
