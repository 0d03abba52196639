"""Small eager calls that run from a script give what the decomposition gives."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd.node import Rest
from gradmaker.ops import scripts
from gradmaker.ops.logic import times

LABELS = gm.tensor([1, -100, 0])
CALLS = {
    "cross_entropy": lambda x: F.cross_entropy(x[:, 0, 0], LABELS),
    "softmax": F.softmax,
    "group_norm": lambda x: F.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]),
    "max_pool": lambda x: F.max_pool2d(x, 2),
    "resize_smoothly": lambda x: F.interpolate(x, 7, mode="bicubic"),
    "attention": lambda x: F.scaled_dot_product_attention(3 * x, -x, 2 * x, is_causal=True),
    "convolve": lambda x: F.conv2d(x, x[..., :2, :2], padding=1),
}


def images(dtype=gm.float32):
    return gm.tensor(np.random.default_rng(0).normal(size=(3, 4, 5, 5)), dtype, requires_grad=True)


def value_and_gradient(call, x):
    out = call(x)
    seed = np.random.default_rng(1).normal(size=out.shape)
    return out, gm.autograd.grad(out, x, gm.tensor(seed, out.dtype))[0]


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_a_script_is_written_once_and_gives_the_same_bits(name, dtype, monkeypatch):
    x = images(dtype)
    assert type(CALLS[name](x).grad_fn.saved[-1]) is Rest
    written = scripts._scripts.cache_info().misses
    ours = value_and_gradient(CALLS[name], x)
    assert scripts._scripts.cache_info().misses == written
    monkeypatch.setattr(scripts, "_scripts", lambda *_: None)
    out, grad = value_and_gradient(CALLS[name], x)
    assert ours[0].tolist() == out.tolist()
    np.testing.assert_allclose(ours[1].tolist(), grad.tolist(), 1e-6, 1e-6)  # sums may come in another order


@pytest.mark.parametrize(
    "call",
    [
        lambda x: gm.linalg.cholesky(x @ x.mT + gm.eye(5)),
        lambda x: gm.linalg.qr(x).Q,
        lambda x: gm.linalg.eigh(x + x.mT).eigenvectors,
        lambda x: gm.linalg.svd(x).U,
        lambda x: gm.fft.irfft(gm.fft.rfft(x), 6),
    ],
)
def test_the_script_of_a_maker_gives_the_same_bits(call, monkeypatch):
    x, found, usual = images(), [], scripts._maker_script
    monkeypatch.setattr(scripts, "_maker_script", lambda *key: found.append(usual(*key)) or found[-1])
    ours = value_and_gradient(call, x)[1]
    assert found and all(found)
    monkeypatch.setattr(scripts, "_maker_script", lambda *_: None)
    assert ours.tolist() == value_and_gradient(call, x)[1].tolist()


def test_writes_reach_neither_the_next_call_nor_the_gradient():
    x = images()
    out, grad = value_and_gradient(F.softmax, x)

    def then_written(x):
        given = x.clone()
        result = F.softmax(given)
        kept = result * 1
        given[0], result[0] = 9, 9
        return kept

    for _ in range(2):
        again = value_and_gradient(then_written, x)
        assert (again[0].tolist(), again[1].tolist()) == (out.tolist(), grad.tolist())
        again[1][...] = 0


def test_a_script_checks_values_on_every_call():
    logits = gm.zeros((2, 3))
    assert F.cross_entropy(logits, gm.tensor([0, 2])).item() == pytest.approx(np.log(3))
    with pytest.raises(IndexError, match="label 3 is out of range"):
        F.cross_entropy(logits, gm.tensor([0, 3]))


def test_a_small_input_with_a_large_result_gets_no_script():
    out = F.interpolate(gm.ones((1, 1, 2, 2), requires_grad=True), 300, mode="bilinear")
    assert out.grad_fn.name != "resize_smoothly"
    np.testing.assert_allclose(out.numpy(), 1, 1e-6)


def test_a_large_16_bit_gradient_is_summed_in_float32():
    x = gm.ones((1, 1, 2, 2), gm.bfloat16, requires_grad=True)
    F.interpolate(x, 64).sum().backward()
    assert x.grad.tolist() == [[[[1024, 1024], [1024, 1024]]]]


@pytest.mark.parametrize("size", [3, 1 << 18])
def test_a_replaced_maker_is_used_inside_code_that_was_written_before(size):
    x, op = gm.ones(size, requires_grad=True), gm.ops.subtract
    usual = op.maker

    def slope():
        return gm.autograd.grad(F.mse_loss(x, gm.zeros(size), reduction="sum"), x)[0][0].item()

    assert slope() == 2
    try:
        op.grad_maker(lambda grad: (10 * grad, None))
        assert slope() == 20
    finally:
        op.grad_maker(usual.function)
    assert slope() == 2


def test_a_users_maker_runs_on_every_call():
    x, op, seen = gm.ones(3, requires_grad=True), gm.ops.gelu, []
    usual = op.maker
    try:
        op.grad_maker(lambda grad: seen.append(grad.sum().item()) or grad * len(seen))
        assert [gm.autograd.grad(F.gelu(x).sum(), x)[0][0].item() for _ in range(2)] == [1, 2]
    finally:
        op.grad_maker(usual.function)
    assert seen == [3, 3]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("call", [F.softmax, F.gelu, lambda x: F.layer_norm(x, 3), lambda x: x.var(1)])
def test_a_row_that_is_dropped_spreads_no_nan(call, bad):
    x = gm.tensor([[1, bad, 2], [3, 5, 4]], requires_grad=True)
    with np.errstate(invalid="ignore"):
        (grad,) = gm.autograd.grad((call(x)[1] ** 2).sum(), x)
    alone = gm.grad(lambda x: (call(x) ** 2).sum())(x.detach()[1:])
    assert grad.tolist() == [[0, 0, 0], *alone.tolist()]


def test_a_guard_stays_where_its_nan_would_be_hidden():
    def is_zero(x):
        return gm.where(times(x, 1 / x) + times(x, 2 / x) == 0, x + 1, x)

    x = np.array([0.0, 3.0])
    with np.errstate(all="ignore"):
        assert scripts.script_of(is_zero, x)(x)[0].tolist() == [1, 3]


@pytest.mark.parametrize("function", [gm.median, lambda x: gm.quantile(x, 0.5)])
def test_a_quantile_of_integers_follows_the_default_dtype_of_each_call(function):
    x = gm.tensor([2**24, 2**24 + 1])
    assert function(x).dtype == gm.float32
    gm.set_default_dtype(gm.float64)
    assert function(x).item() == 2**24 + 0.5
