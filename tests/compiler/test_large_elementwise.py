"""Large eager elementwise ops and their makers run as generated loops, and agree with NumPy's kernels."""

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd import running
from gradmaker.autograd.running import LARGE
from gradmaker.compiler.eager import _spans
from gradmaker.compiler.pipeline import compilations

FUNCTIONS = {
    "product": lambda x, y: x * y,
    "numbers": lambda x, y: (0.3 - x) / 7 * y,
    "powers": lambda x, y: x**3 + abs(y) ** 2.5 + 2.0**x,
    "one element": lambda x, y: gm.sin(y.reshape(-1)[0] * x),
    "selection": lambda x, y: gm.where(x > y, gm.exp(x), 0) + gm.maximum(x, y) + gm.clip(x, -0.5, 0.5),
    "dropped NaN": lambda x, y: gm.where(x > 0, gm.sqrt(x) * gm.log(x), y),
    "no generated code": lambda x, y: gm.special.erfinv(x / 2) * y,
    "broadcast": lambda x, y: gm.hypot(x, y[0]) + x * y[0],
}


def results(function, x, y, seed):
    x, y = (one.detach().requires_grad_() for one in (x, y))
    with np.errstate(all="ignore"):
        out = function(x, y)
    return [one.astype(gm.float64).numpy() for one in (out.detach(), *gm.autograd.grad(out, [x, y], seed))]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "layout", "tolerance"),
    [("float32", "C", 1e-4), ("float64", "F", 1e-12), ("float64", "strided", 1e-12), ("bfloat16", "C", 2e-2)],
)
def test_it_agrees_with_numpy(name, dtype, layout, tolerance, monkeypatch):
    rng, views = (
        np.random.default_rng(0),
        {"C": lambda x: x, "F": lambda x: x.T, "strided": lambda x: x[::-1]},
    )
    x, y, seed = (views[layout](gm.tensor(rng.uniform(-1, 1, (521, 509)), dtype)) for _ in range(3))
    ours = results(FUNCTIONS[name], x, y, seed)
    monkeypatch.setattr(running, "as_loop", lambda *_: NotImplemented)
    for found, expected in zip(ours, results(FUNCTIONS[name], x, y, seed)):
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_new_sizes_and_numbers_stop_compiling():
    def run(sizes):
        before = compilations.count
        for size in sizes:
            x = gm.arange(size, dtype=gm.float32)
            assert np.array_equal((x * (size / 7)).numpy(), x.numpy() * np.float32(size / 7))
        return compilations.count - before

    run(range(LARGE, LARGE + 20_000, 2000))
    assert run(range(LARGE + 1, LARGE + 18_000, 777)) == 0


def test_spans_cover_everything_with_few_lengths():
    lengths = set()
    for size in [*range(1024, 5000), *range(LARGE, 2 * LARGE, 37)]:
        spans = _spans(size)
        assert (spans[0].start, spans[-1].stop) == (0, size) and 0 <= spans[-1].start <= spans[0].stop
        lengths.update(span.stop - span.start for span in spans)
    assert len(lengths) < 40


def test_shapes_that_do_not_fit_are_explained():
    with pytest.raises(ValueError, match="do not broadcast"):
        gm.hypot(gm.ones(LARGE), gm.ones(LARGE + 1))
    assert (
        (gm.ones(LARGE) * gm.ones((1, 1))).shape
        == gm.hypot(gm.ones(LARGE), gm.ones((1, 1))).shape
        == (1, LARGE)
    )


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_large_casts_give_numpys_bits(half):
    x = gm.tensor(np.random.default_rng(0).integers(2**32, size=(300, 71), dtype=np.uint32).view(np.float32))
    with np.errstate(all="ignore"):
        for view in (x, x.T, x[:, ::-1], gm.broadcast_to(x[0], (500, 71))):
            rounded, expected = view.astype(half), view.numpy().astype(getattr(gm, half))
            np.testing.assert_array_equal(rounded.astype(gm.float32).numpy(), expected.astype(np.float32))


@pytest.mark.parametrize("function", [gm.multiply, gm.hypot])
def test_an_empty_operand_broadcasts_as_usual(function):
    assert function(gm.ones((1, LARGE)), gm.ones((0, 1))).shape == (0, LARGE)
    with pytest.raises(ValueError, match="do not broadcast"):
        function(gm.ones(LARGE), gm.ones(0))


def test_a_power_of_zero_has_no_slope_even_at_nan():
    x = gm.full(LARGE, np.nan, requires_grad=True)
    assert not gm.autograd.grad((x**0).sum(), x)[0].any()
