"""`detect_anomaly` keeps a NaN out of parameters and state, and lets a scaler overflow."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.debug import detect_anomaly
from tests.debug.test_anomalies import INF, caught, leaf


@pytest.mark.parametrize("is_nested", [False, True])
def test_running_statistics_are_kept_finite(is_nested):
    norm = gm.nn.BatchNorm1d(2)
    error = caught(gm.nn.Sequential(norm) if is_nested else norm, gm.tensor([[1e30, 1], [-1e30, 2]]))
    assert (error.value, error.index) == (INF, (0,)) and "the state of" in error.reached
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0, 0], [1, 1])


def state_of(model, opt):
    tensors = [*model.parameters(), *(x for state in opt.state.values() for x in state.values())]
    return [x.tolist() for x in tensors]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_that_raises_changes_nothing(compiled):
    model = gm.nn.Linear(2, 1)
    opt = gm.optim.Adam(model.parameters())

    def step(size):
        opt.zero_grad()
        (model.weight.sum() + model.bias.sum() * size).backward()
        opt.step()

    step = gm.jit(step) if compiled else step
    step(gm.tensor(1.0))
    before = state_of(model, opt)
    error = caught(step, gm.tensor(1e30))  # the gradient is finite, and its square is not
    assert (error.text, error.value) == ("opt.step()", INF)
    assert "the state of Optimizer.step" in error.reached
    assert state_of(model, opt) == before
    step(gm.tensor(1.0))
    assert state_of(model, opt) != before


def test_an_update_by_hand():
    params = [leaf([1.0]), leaf([1.0])]

    @gm.no_grad()
    def update():
        for p, change in zip(params, (1.0, 1e30)):
            p -= 1e30 * gm.tensor(change)

    assert "a parameter" in caught(update).reached
    assert [p.item() for p in params] == [1, 1]


def scaled_steps(loss_of, steps, dtype=gm.float32):
    gm.random.seed(0)
    model = gm.nn.Sequential(gm.nn.Linear(4, 8), gm.nn.ReLU(), gm.nn.Linear(8, 2)).to(dtype)
    opt, scaler = gm.optim.Adam(model.parameters()), gm.amp.GradScaler(init_scale=2.0**20)
    for _ in range(steps):
        opt.zero_grad()
        with gm.amp.autocast(gm.float16):
            loss = loss_of(model(gm.ones((3, 4), dtype)))
        scaler.scale(loss).backward()
        scaler.unscale_(opt)
        gm.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        scaler.step(opt)
        scaler.update()
    return scaler.get_scale(), model[0].weight.numpy()


@pytest.mark.parametrize("dtype", [gm.float32, gm.float16])
def test_a_scalers_overflows_are_deliberate(dtype):
    def loss_of(y):
        return F.cross_entropy(y, gm.tensor([0, 1, 1]))

    with np.errstate(all="ignore"):
        scale, weight = scaled_steps(loss_of, 8, dtype)
    with detect_anomaly():
        found = scaled_steps(loss_of, 8, dtype)
    assert 2**12 < found[0] == scale < 2**20
    np.testing.assert_allclose(found[1], weight, atol=1e-3)


def test_a_scaler_does_not_hide_a_real_fault():
    error = caught(scaled_steps, lambda y: gm.sqrt(y - y.detach()).sum(), 8)  # once the scale has come down
    assert (error.op, error.phase) == ("sqrt", "backward")


def test_a_gradient_that_overflows_float16_without_a_scaler():
    x = leaf([1.0, 2.0], gm.float16)

    def run():
        y = gm.sin(x)
        (y.astype(gm.float32) * gm.tensor([1.0, 1e6])).sum().backward()

    error = caught(run)
    assert (error.phase, error.index, error.value) == ("backward", (1,), INF)
    assert "cast(1e+06)" in str(error)
