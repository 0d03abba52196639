"""`F.gumbel_softmax`."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

LOGITS, COTANGENT = np.random.default_rng(0).normal(size=(2, 2, 4, 3))


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("axis", [-1, 1])
def test_it_is_pytorchs_for_the_same_noise(hard, axis, monkeypatch):
    torch = pytest.importorskip("torch")
    gm.random.seed(0)
    noise = gm.random.gumbel(size=LOGITS.shape, dtype=gm.float64).numpy()
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda _: torch.tensor(np.exp(-noise)))
    theirs, ours = (m.tensor(LOGITS, requires_grad=True) for m in (torch, gm))
    gm.random.seed(0)
    found = F.gumbel_softmax(ours, 0.5, hard, axis=axis)
    expected = torch.nn.functional.gumbel_softmax(theirs, 0.5, hard, dim=axis)
    found.backward(gm.tensor(COTANGENT))
    expected.backward(torch.tensor(COTANGENT))
    np.testing.assert_allclose(found.numpy(), expected.tolist(), atol=1e-14)
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-14)


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16], ids=str)
def test_hard_draws_are_exactly_one_hot_and_follow_the_softmax(dtype):
    gm.random.seed(0)
    logits = gm.tensor([[0.0, 1.0, -gm.inf, 2.0]] * 20_000, dtype)
    draws = F.gumbel_softmax(logits, 100, hard=True)
    assert draws.dtype == dtype and np.unique(draws.numpy()).tolist() == [0, 1]
    draws = draws.astype(gm.float32)
    assert (draws.sum(axis=1) == 1).all()
    np.testing.assert_allclose(draws.mean(axis=0).numpy(), [0.090, 0.245, 0, 0.665], atol=0.012)


def test_a_compiled_call_draws_the_same_while_tau_is_annealed():
    def loss(x, tau):
        return (F.gumbel_softmax(x, tau, hard=True) * COTANGENT).sum()

    def run(function):
        gm.random.seed(0)
        return [function(LOGITS, 0.9**step).numpy() for step in range(8)]

    compiled = gm.jit(gm.grad(loss))
    np.testing.assert_allclose(run(compiled), run(gm.grad(loss)), atol=1e-13)
    assert compiled.traces <= 3


def test_mistakes():
    with pytest.raises(ValueError, match="tau above 0"):
        F.gumbel_softmax(LOGITS, 0)
    with pytest.raises(TypeError, match="axis="):
        F.gumbel_softmax(LOGITS, dim=1)
