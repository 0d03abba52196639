"""Schedules: their sequences, resuming, and compiled steps."""

import json
import math

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd.tree import flatten
from gradmaker.optim import lr_scheduler as ours

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")

SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda t: np.float64(0.5) ** t, lambda t: min(t / 4, 1)]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda t: 0.9 + t / 100),
    "step": lambda s, o: s.StepLR(o, np.int64(3), 0.5),
    "milestones": lambda s, o: s.MultiStepLR(o, [7, 0, 3, 3], 0.5),
    "constant": lambda s, o: s.ConstantLR(o, total_iters=8),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.9, 8),
    "linear to 0": lambda s, o: s.LinearLR(o, 1, 0, 8),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 1.5),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 5, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    "slower restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01),
    "one cycle": lambda s, o: s.OneCycleLR(o, [1, 2], 20),
    "three phases": lambda s, o: s.OneCycleLR(o, 1, None, 3, 7, 0.25, "linear", three_phase=True),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, [1, 2], 3, 2),
    "halving": lambda s, o: s.CyclicLR(o, 0.1, 1, 3, mode="triangular2", max_momentum=[0.9, 0.95]),
    "shrinking": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, mode="exp_range", gamma=0.9, cycle_momentum=False),
    "scaled": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, scale_fn=lambda cycle: 1 / cycle),
    "warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 4), s.CosineAnnealingLR(o, 16)], [4]),
    "no warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 0), s.StepLR(o, 2)], [0]),
    "four parts": lambda s, o: s.SequentialLR(
        o,
        [
            s.ExponentialLR(o, 0.5),
            s.ConstantLR(o),
            s.MultiplicativeLR(o, lambda t: 0.9),
            s.CosineAnnealingWarmRestarts(o, 3),
        ],
        [3, 9, 12],
    ),
    "chain": lambda s, o: s.ChainedScheduler(
        [s.LinearLR(o), s.ExponentialLR(o, 0.9), s.CosineAnnealingLR(o, 7)]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=[0.1, 0]),
    "rising plateau": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.3, "abs", eps=0.01),
}
METRICS = [5, 4, 4, 4.5, 3, 3, 3, np.nan, 6, 6.2, 7, 2, 2, 2, 2, 2, 2, 2, 1, 1]


def optimizer(m=gm, kind="Adam"):
    a, b = (m.ones(1, requires_grad=True) for _ in range(2))
    return getattr(m.optim, kind)([{"params": [a]}, {"params": [b], "lr": 0.2}], lr=1.0)


def run(opt, schedule, steps):
    """The rates and momenta before each step."""
    seen = []
    for step in steps:
        assert schedule.get_last_lr() == [group["lr"] for group in opt.param_groups]
        seen += flatten(
            [[group.get(k, 0) for k in ("lr", "momentum", "betas")] for group in opt.param_groups]
        )[0]
        schedule.step(*[METRICS[step]] * hasattr(schedule, "patience"))
    return seen


@pytest.mark.parametrize("kind", ["Adam", "SGD"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_sequences_are_pytorchs(name, kind):
    torch = pytest.importorskip("torch")
    opt, theirs = optimizer(gm, kind), optimizer(torch, kind)
    their_schedule = SCHEDULES[name](torch.optim.lr_scheduler, theirs)
    expected = run(theirs, their_schedule, range(6))
    assert run(opt, SCHEDULES[name](ours, opt), range(6)) == pytest.approx(expected, 1e-12)
    schedule = SCHEDULES[name](ours, opt)
    opt.load_state_dict(theirs.state_dict())
    schedule.load_state_dict(their_schedule.state_dict())
    expected = run(theirs, their_schedule, range(6, 20))
    assert run(opt, schedule, range(6, 20)) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("order", ["build opt schedule", "build schedule opt", "opt build schedule"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_in_any_order(name, order):
    first, opt = optimizer(), optimizer()
    first_schedule = SCHEDULES[name](ours, first)
    run(first, first_schedule, range(6))
    saved, state = first.state_dict(), first_schedule.state_dict()
    assert {type(x) for x in flatten(state)[0]} <= {int, float, bool, str, type(None)}
    expected = run(first, first_schedule, range(6, 20))
    for action in order.split():
        if action == "build":
            schedule = SCHEDULES[name](ours, opt)
        else:
            opt.load_state_dict(saved) if action == "opt" else schedule.load_state_dict(state)
    assert run(opt, schedule, range(6, 20)) == expected


@pytest.mark.parametrize(
    "halving",
    [
        lambda opt, **k: ours.StepLR(opt, 1, 0.5, **k),
        lambda opt, **k: ours.ExponentialLR(opt, 0.5, **k),
        lambda opt, **k: ours.LambdaLR(opt, lambda t: 0.5**t, **k),
    ],
)
def test_resuming_by_last_epoch(halving):
    first, opt = optimizer(), optimizer()
    run(first, halving(first), range(3))
    opt.load_state_dict(first.state_dict())
    schedule = halving(opt, last_epoch=2)
    assert opt.param_groups[0]["lr"] == 0.125
    schedule.step()
    assert opt.param_groups[0]["lr"] == 0.0625


def test_a_callable_objects_attributes_are_saved():
    class Decay:
        def __init__(self, rate):
            self.rate = rate

        def __call__(self, step):
            return self.rate**step

    state = json.loads(json.dumps(ours.LambdaLR(optimizer(), Decay(0.5)).state_dict()))
    schedule = ours.LambdaLR(optimizer(), Decay(0.1))
    schedule.load_state_dict(state)
    schedule.step()
    assert schedule.get_last_lr() == [0.5, 0.1]


def test_fractional_epochs_and_a_warm_up_from_zero():
    restarts = ours.CosineAnnealingWarmRestarts(optimizer(), 1, 2)
    restarts.step(1 + 2 / 3)
    assert restarts.get_last_lr() == pytest.approx([0.75, 0.15])
    warm_up = ours.LinearLR(optimizer(), 0, 1, 2)
    assert [(warm_up.get_last_lr()[0], warm_up.step())[0] for _ in range(4)] == [0, 0.5, 1, 1]


class Harmonic(ours.LRScheduler):
    def get_lr(self):
        return [group["initial_lr"] / (1 + self.last_epoch) for group in self.optimizer.param_groups]


class WarmCosine(ours.CosineAnnealingLR):
    def get_lr(self):
        ramp = min(1, (self.last_epoch + 1) / 5)
        return [base * ramp * (1 + math.cos(self.last_epoch / self.T_max)) / 2 for base in self.base_lrs]


@pytest.mark.parametrize("inside", [False, True])
def test_overriding_a_built_in_schedule_stops_tracing(inside):
    def train(wrap):
        p = gm.ones(1, gm.float64, requires_grad=True)
        opt = gm.optim.SGD([p], lr=0.1)
        schedule = WarmCosine(opt, 40)

        @wrap
        def step():
            opt.zero_grad()
            (p * p).backward()
            opt.step()
            if inside:
                schedule.step()

        for _ in range(40):
            step()
            if not inside:
                schedule.step()
        return p.item(), step

    (eager, _), (compiled, step) = train(lambda f: f), train(gm.jit)
    assert compiled == eager and step.traces <= 5


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "make", [*map(SCHEDULES.get, ["one cycle", "lambda", "warm-up"]), lambda s, o: Harmonic(o)]
)
def test_a_compiled_step_is_not_traced_again(make, inside):
    def train(wrap):
        opt = optimizer()
        schedule, (a, b) = make(ours, opt), (group["params"][0] for group in opt.param_groups)

        @wrap
        def step():
            (a * a + b * b * b * b).backward()
            opt.step()
            if inside:
                schedule.step()
            opt.zero_grad()

        for _ in range(10):
            step()
            if not inside:
                schedule.step()
        assert getattr(step, "traces", 0) <= 2  # the first makes the optimizer's state
        return [a.item(), b.item(), schedule.last_epoch, *schedule.get_last_lr()]

    assert train(gm.jit) == pytest.approx(train(lambda f: f), 1e-4)


def test_a_schedule_that_lives_inside_a_compiled_function():
    def fit(x):
        p = x.detach().requires_grad_()
        opt = gm.optim.SGD([p], lr=1)
        schedule = ours.ExponentialLR(opt, 0.5)
        p.backward()
        for _ in range(3):
            opt.step()
            schedule.step()
        return p.detach()

    compiled = gm.jit(fit)
    assert [compiled(gm.tensor(x)).item() for x in (2.0, 3.0)] == [0.25, 1.25]


def test_what_would_be_stale_in_a_compiled_step_is_refused():
    opt = optimizer()
    schedule, plateau = ours.ExponentialLR(opt, 0.5), ours.ReduceLROnPlateau(opt)
    for function, message in [
        (lambda: (schedule.step(), opt.step()), r"test_schedules\.py.*Put scheduler\.step\(\) last"),
        (lambda: (schedule.step(), opt.param_groups[0]["lr"]), "param_groups cannot follow"),
        (lambda: (schedule.step(), schedule.last_epoch), "last_epoch cannot follow"),
        (lambda: schedule.get_last_lr(), "outside"),
        (lambda: ours.StepLR(opt, 1), "outside"),
        (lambda: plateau.step(gm.ones(())), "ReduceLROnPlateau.step needs"),
    ]:
        with pytest.raises(gm.TraceError, match=message):
            gm.jit(function)()
    assert (schedule.last_epoch, opt.param_groups[0]["lr"]) == (0, 1)


def test_a_call_that_fails_changes_nothing():
    opt = optimizer()
    schedule = ours.OneCycleLR(opt, 1, 4)
    run(opt, schedule, range(4))
    before = schedule.state_dict()
    for call, message in [
        (schedule.step, "over after 4 steps"),
        (lambda: schedule.load_state_dict(ours.StepLR(optimizer(), 1).state_dict()), "not from OneCycleLR"),
        (lambda: schedule.load_state_dict({**before, "_groups": [{}]}), "1 group"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
        assert schedule.state_dict() == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o: ours.StepLR([], 1), TypeError, "optimizer first"),
        (lambda o: ours.StepLR(o, 0), ValueError, "step_size"),
        (lambda o: ours.StepLR(o, 1, last_epoch=3), ValueError, "load the optimizer"),
        (lambda o: ours.StepLR(o, 1).step(0.3), TypeError, "no epoch or loss"),
        (lambda o: ours.StepLR(gm.optim.SGD([gm.ones(1)], gm.ones(())), 1), TypeError, "Python number"),
        (lambda o: ours.LambdaLR(o, 0.5), TypeError, "function"),
        (lambda o: ours.OneCycleLR(o, [1], 5), ValueError, "max_lr has 1"),
        (lambda o: ours.OneCycleLR(o, 1, epochs=5), ValueError, "steps_per_epoch"),
        (lambda o: ours.CyclicLR(optimizer(kind="Adagrad"), 1, 2), ValueError, "cycle_momentum=False"),
        (lambda o: ours.SequentialLR(o, [ours.StepLR(o, 1)], [3]), ValueError, "milestone"),
        (lambda o: ours.SequentialLR(o, [ours.StepLR(optimizer(), 1)], []), ValueError, "same optimizer"),
        (lambda o: ours.ChainedScheduler([ours.ReduceLROnPlateau(o)]), ValueError, "by itself"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(optimizer())
