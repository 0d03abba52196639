"""Loss scaling, float32 gradients, and training in 16 bits."""

import copy

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.amp import GradScaler
from gradmaker.nn.utils import clip_grad_norm_
from tests.devices.fake_cupy import machine
from tests.training.test_optimizers import SignMomentum

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered in multiply")
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])


def scaled_step(p, opt, scaler, clip=clip_grad_norm_):
    def step(slope):
        opt.zero_grad()
        scaler.scale((p * p * slope).sum()).backward()
        scaler.unscale_(opt)
        clip([p], 1.5)
        scaler.step(opt)
        scaler.update()

    return step


@both_ways
def test_a_scaled_run_is_pytorchs(wrap):
    torch = pytest.importorskip("torch")

    def train(m, wrap):
        p = m.tensor([1.0, -2.0], requires_grad=True)
        opt, scaler = m.optim.AdamW([p], lr=0.1), m.amp.GradScaler("cpu", growth_interval=3)
        step, seen = wrap(scaled_step(p, opt, scaler, m.nn.utils.clip_grad_norm_)), []
        for slope in (np.inf, 1, 0.1, np.nan, 1, 2, 0.1, 1, 1e35, 1):
            step(m.tensor(float(slope)))
            seen += [*p.tolist(), scaler.get_scale()]
        assert getattr(step, "traces", 0) <= 2  # the first makes the optimizer's state
        return seen, scaler.state_dict(), opt.state[p]["step"].item()

    ours, theirs = train(gm, wrap), train(torch, lambda f: f)
    assert ours[0] == pytest.approx(theirs[0], 1e-5) and ours[1:] == theirs[1:]


@both_ways
def test_float16_gradients_are_unscaled_in_float32(wrap):
    p = gm.zeros(3, gm.float16, requires_grad=True)
    opt, scaler = gm.optim.SGD([p], lr=2.0**20, momentum=0.5), GradScaler()

    @wrap
    def step(slope):
        opt.zero_grad()
        scaler.scale((p.astype(gm.float32) * slope).sum()).backward()
        scaler.step(opt)
        scaler.update()

    step(gm.tensor(2.0**-30))
    assert (p.grad.dtype, p.grad.tolist(), p.tolist()) == (gm.float32, [2**-30] * 3, [-(2**-10)] * 3)
    before = {name: x.tolist() for name, x in opt.state[p].items()}
    step(gm.tensor(1.0))  # 65536 is too much for float16
    assert {name: x.tolist() for name, x in opt.state[p].items()} == before
    assert (p.tolist(), scaler.get_scale()) == ([-(2**-10)] * 3, 32768)


@both_ways
def test_two_optimizers_skip_separately_and_the_calls_may_be_compiled_apart(wrap):
    a, b = (gm.ones((), requires_grad=True) for _ in range(2))
    first, second, scaler = gm.optim.SGD([a], lr=1), gm.optim.SGD([b], lr=1), GradScaler(init_scale=16)
    step = wrap(lambda: (scaler.step(first), scaler.step(second)))
    for slope in (np.inf, 1.0, np.nan, 1.0, 1.0):
        a.grad = b.grad = None
        scaler.scale(a * slope + b).backward()
        step()
        scaler.update()
    assert (a.item(), b.item(), scaler.get_scale()) == (-2, -4, 4)
    assert getattr(step, "traces", 0) <= 2


def test_an_optimizer_with_its_own_step_is_skipped_eagerly():
    p = gm.ones(1, requires_grad=True)
    step = scaled_step(p, SignMomentum([p]), GradScaler())
    with pytest.raises(gm.TraceError, match="cannot skip"):
        gm.jit(step)(gm.ones(()))
    for slope in (np.nan, 1.0):
        step(slope)
    assert p.item() == 0.75


def test_a_scaler_that_is_off():
    p, scaler = gm.ones(1, requires_grad=True), GradScaler(enabled=False)
    scaled_step(p, gm.optim.SGD([p], lr=0.25), scaler)(0.5)
    assert (p.item(), scaler.scale(p) is p, scaler.get_scale(), scaler.state_dict()) == (0.75, True, 1, {})


@both_ways
def test_loading_and_setting_the_scale(wrap):
    p, scaler = gm.ones(1, requires_grad=True), GradScaler()
    step = wrap(scaled_step(p, gm.optim.SGD([p]), scaler))
    step(gm.ones(()))
    scaler.load_state_dict({**scaler.state_dict(), "scale": 8.0, "growth_interval": 2})
    step(gm.ones(()))
    assert scaler.get_scale() == 16
    scaler.update(2.0**-126)
    step(gm.tensor(np.nan))
    assert scaler.get_scale() == 2.0**-126


def test_mistakes():
    p, scaler = gm.ones(1, requires_grad=True), GradScaler()
    opt = gm.optim.SGD([p])
    for call, error, message in [
        (lambda: GradScaler(1024.0), TypeError, "init_scale="),
        (lambda: GradScaler(growth_factor=1), ValueError, "growth_factor"),
        (lambda: scaler.update(0.0), ValueError, "above 0"),
        (lambda: scaler.load_state_dict({}), ValueError, "enabled"),
        (lambda: scaler.step(opt), RuntimeError, "no gradients"),
        (scaler.update, RuntimeError, r"scaler\.step"),
        (lambda: scaler.step(opt, p.backward), TypeError, "closure"),
        (lambda: (p.backward(), scaler.unscale_(opt), scaler.unscale_(opt)), RuntimeError, "update"),
        (lambda: (scaler.step(opt), scaler.step(opt)), RuntimeError, "update"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert p.grad.item() == 2**-16


@both_ways
def test_a_scaled_and_clipped_step_reads_nothing_back_before_or_after_a_resume(gpu, wrap):
    def train(device):
        p = gm.tensor([1.0, -2.0], device=device, requires_grad=True)
        opt, scaler = gm.optim.Adam([p], lr=0.1), GradScaler()
        step = wrap(scaled_step(p, opt, scaler))
        for slope in (1.0, np.inf, 2.0):
            machine.log.clear()
            step(gm.full((), slope, device=device))
            assert "to host" not in machine.log
            for part in (opt, scaler):
                part.load_state_dict(part.state_dict())
        return [*p.tolist(), scaler.get_scale()]

    assert train(gpu) == pytest.approx(train("cpu"))


@both_ways
def test_gradients_add_up_in_float32_on_request(wrap):
    p = gm.ones(2, gm.bfloat16, requires_grad=True)
    accumulate = wrap(lambda weight: (p * weight).sum().backward())
    for dtype, expected in [(gm.bfloat16, 256), (gm.float32, 259), (gm.bfloat16, 256)]:
        p.grad_dtype, p.grad = dtype, None
        for weight in (256, 1, 1, 1):
            accumulate(gm.tensor(weight, gm.bfloat16))
        assert (p.grad.dtype, p.grad.tolist()) == (dtype, [expected] * 2)


def test_grad_dtype_lasts_and_spares_the_last_rounding():
    layer = gm.nn.Linear(1, 1, bias=False).to(gm.bfloat16).requires_grad_(False)
    layer.weight.grad_dtype = gm.float32
    layer = copy.deepcopy(layer).requires_grad_().to(gm.float16)
    layer(gm.tensor([[2048], [1]], gm.float16)).sum().backward()
    assert (layer.weight.grad_dtype, layer.weight.grad.item()) == (gm.float32, 2049)
    assert layer.to(gm.float16).weight.grad.item() == 2049
    gm.optim.SGD(layer.parameters()).zero_grad(set_to_none=False)
    assert layer.weight.grad.dtype == gm.float32
    assert layer.to(gm.float64).weight.grad_dtype == gm.float64
    with pytest.raises(ValueError, match="float32 gradient"):
        layer.weight.grad_dtype = gm.float32
    with pytest.raises(RuntimeError, match="leaf"):
        (layer.weight * 2).grad_dtype = gm.float64


def test_a_bfloat16_adamw_run_tracks_the_float32_one():
    """Each step is a fraction of the spacing of bfloat16 at these weights."""

    def train(dtype):
        gm.random.seed(0)
        model = gm.nn.Sequential(gm.nn.Linear(8, 16), gm.nn.Tanh(), gm.nn.Linear(16, 1)).to(dtype)
        opt, x = gm.optim.AdamW(model.parameters(), lr=4e-4), gm.random.standard_normal((64, 8))

        @gm.jit
        def step():
            opt.zero_grad()
            loss = F.mse_loss(model(x.astype(dtype)).astype(gm.float32), gm.sin(x[:, :1]))
            loss.backward()
            opt.step()
            return loss

        return [step().item() for _ in range(400)]

    narrow, wide = train(gm.bfloat16), train(gm.float32)
    assert wide[-1] < wide[0] / 4
    np.testing.assert_allclose(narrow, wide, rtol=0.02)
