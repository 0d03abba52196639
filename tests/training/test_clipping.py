"""Gradient clipping, and parameters as one vector."""

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.nn.utils import clip_grad_norm_, clip_grad_value_, parameters_to_vector, vector_to_parameters

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])


def with_gradients(*grads, m=gm, dtype=None):
    params = [m.zeros_like(m.tensor(grad, dtype=dtype), requires_grad=True) for grad in grads]
    for p, grad in zip(params, grads):
        p.grad = m.tensor(grad, dtype=dtype)
    return params


@both_ways
@pytest.mark.parametrize(
    ("order", "limit", "unit"),
    [(2, 1, 1), (2, 100, 1), (2, 1, 1 + 2j), (1, 1, 1), (3.5, 1, 1), (0.5, 1, 1), ("inf", 1, 1)],
)
def test_clipping_is_pytorchs(order, limit, unit, wrap):
    torch = pytest.importorskip("torch")
    grads = [np.array(unit * np.random.default_rng(0).normal(size=shape)) for shape in [(3, 2), (), (4,)]]
    ours, theirs = with_gradients(*grads), with_gradients(*grads, m=torch)
    norm = wrap(lambda: clip_grad_norm_([*ours, gm.ones(1)], limit, order))()
    assert norm.item() == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, limit, order).item(), 1e-12)
    for p, q in zip(ours, theirs):
        np.testing.assert_allclose(p.grad.numpy(), q.grad.numpy(), rtol=1e-12)


@both_ways
@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 2.0**13), ("float32", 1e30), ("float32", 1e-30), ("float64", 1e300)]
)
def test_no_square_overflows_or_underflows(dtype, size, wrap):
    params = with_gradients([3 * size] * 4, [4 * size] * 4, dtype=dtype)
    norm = wrap(lambda: clip_grad_norm_(params, 10))()
    assert norm.item() == pytest.approx(10 * size, 1e-6, 0)
    assert (params[0].grad.dtype, params[0].grad[0].item()) == (
        dtype,
        pytest.approx(3 * min(size, 1), 1e-6, 0),
    )


def test_a_long_gradient_is_summed_accurately():
    params = with_gradients(np.full(2**22, 0.1, np.float32))
    assert clip_grad_norm_(params, np.inf).item() == pytest.approx(204.8, 1e-5)


@both_ways
def test_a_norm_that_is_not_finite(wrap):
    params = with_gradients([1.0], [np.inf])
    with pytest.raises(RuntimeError, match="inf or NaN"):
        wrap(lambda: clip_grad_norm_(params, 1, error_if_nonfinite=True))()
    assert params[0].grad.item() == 1
    assert wrap(lambda: clip_grad_norm_(params, 1))().item() == np.inf


def test_shared_parameters_and_arrays_are_clipped_once():
    a, b = (gm.zeros(2, requires_grad=True) for _ in range(2))
    (a + b).sum().backward()
    earlier = a.grad.detach()
    assert clip_grad_norm_([a, b, a], 1).item() == 2
    assert [*a.grad.tolist(), *b.grad.tolist(), *earlier.tolist()] == pytest.approx([0.5] * 4 + [1, 1])


@both_ways
@pytest.mark.parametrize("dtype", [gm.bfloat16, gm.float32], ids=str)
def test_clipping_values(dtype, wrap):
    (p,) = with_gradients([-3, 0.5, np.inf], dtype=dtype)
    wrap(lambda: clip_grad_value_(p, 2))()
    assert (p.grad.dtype, p.grad.tolist()) == (dtype, [-2, 0.5, 2])


@both_ways
def test_parameters_as_a_vector(wrap):
    layer, vector = gm.nn.Linear(2, 1), gm.tensor([1, 2, 3], gm.float64)
    wrap(lambda v: vector_to_parameters(v, layer.parameters()))(vector)
    vector[0] = 9
    flat = parameters_to_vector(layer.parameters())
    (flat * flat).sum().backward()
    assert (flat.dtype, flat.tolist(), layer.weight.grad.tolist()) == (gm.float32, [1, 2, 3], [[2, 4]])


def test_mistakes():
    layer = gm.nn.Linear(2, 1)
    assert clip_grad_norm_(layer.parameters(), 1).item() == 0
    for call, error, message in [
        (lambda: clip_grad_norm_(layer, 1), TypeError, r"model\.parameters\(\)"),
        (lambda: clip_grad_norm_(iter([]), 1), ValueError, "only once"),
        (lambda: clip_grad_norm_(layer.parameters(), -1), ValueError, "max_norm"),
        (lambda: clip_grad_value_(with_gradients([1j]), 1), TypeError, "complex"),
        (lambda: vector_to_parameters(gm.ones(4), layer.parameters()), ValueError, r"\(3,\)"),
    ]:
        with pytest.raises(error, match=message):
            call()
