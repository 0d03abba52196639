"""The update rules: trajectories, groups, state and master weights."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd.tree import map_tree
from gradmaker.optim import SGD, Adam, AdamW, Optimizer, RMSprop
from gradmaker.training.stepping import COMPILE_FROM, _programs


def leaf(data, dtype=gm.float64):
    return gm.tensor(data, dtype, requires_grad=True)


def descend(opt, steps=1):
    for _ in range(steps):
        opt.zero_grad()
        sum((p * p).sum() for group in opt.param_groups for p in group["params"]).backward()
        opt.step()


@pytest.mark.parametrize(
    ("kind", "settings", "path"),
    [
        (SGD, {}, [0.8, 0.64, 0.512]),
        (SGD, {"weight_decay": 3}, [0.5, 0.25, 0.125]),
        (SGD, {"momentum": 0.5}, [0.8, 0.54, 0.302]),
        (SGD, {"momentum": 0.5, "dampening": 0.5}, [0.8, 0.62, 0.468]),
        (SGD, {"momentum": 0.5, "nesterov": True}, [0.7, 0.44, 0.248]),
        (Adam, {"betas": (0, 0), "eps": 0}, [0.9, 0.8, 0.7]),
        (Adam, {"betas": (0.5, 0.5), "eps": 0}, [0.9, 0.9 - 0.14 / 1.965**0.5]),
    ],
)
def test_stated_trajectories(kind, settings, path):
    p = leaf(1.0)
    opt = kind([p], lr=0.1, **settings)
    for expected in path:
        descend(opt)
        assert p.item() == pytest.approx(expected, 1e-14)
    assert p.is_leaf and p.requires_grad


SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "maximize": True, "weight_decay": 0.1, "foreach": False}),
    ("Adam", {"betas": (0.5, 0.5), "amsgrad": True, "maximize": True, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"betas": (0.5, 0.5), "amsgrad": True, "maximize": True, "weight_decay": 0.3, "fused": False}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 2, "weight_decay": 0.1, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
]


@pytest.mark.parametrize(
    ("name", "settings", "size", "unit"),
    [(*one, 3, unit) for one in SETTINGS for unit in (0, 1j)]
    + [(*SETTINGS[i], COMPILE_FROM, 0) for i in (2, 5, 9, 11, 13, 15)]
    + [(*SETTINGS[7], COMPILE_FROM, 1j)],
)
def test_trajectories_are_pytorchs(name, settings, size, unit):
    torch = pytest.importorskip("torch")

    def train(m):
        rng = np.random.default_rng(0)

        def draw(n):
            return rng.normal(size=n) + unit * rng.normal(size=n)

        a, b = (m.tensor(draw(n), requires_grad=True) for n in (size, 2))
        opt = getattr(m.optim, name)([{"params": [a]}, {"params": [b], "lr": 0.3}], lr=0.05, **settings)
        for step in range(12):
            a.grad = m.tensor(draw(size))
            b.grad = m.tensor(draw(2)) if step % 3 else None
            opt.step()
            opt.param_groups[0]["lr"] *= 0.9
        return a.tolist() + b.tolist()

    np.testing.assert_allclose(train(gm), train(torch), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_training_resumes_from_pytorchs_state(name, settings):
    torch = pytest.importorskip("torch")
    theirs = torch.tensor([1.0, -2.0], dtype=torch.float64, requires_grad=True)
    their_opt = getattr(torch.optim, name)([theirs], lr=0.1, **settings)
    descend(their_opt, 3)
    ours = leaf(theirs.tolist())
    opt = getattr(gm.optim, name)([ours])
    opt.load_state_dict(map_tree(lambda x: x.numpy() if torch.is_tensor(x) else x, their_opt.state_dict()))
    descend(opt, 3)
    descend(their_opt, 3)
    np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-12)


def test_state_has_pytorchs_keys():
    for opt, keys in [
        (SGD([leaf(1.0)]), {}),
        (SGD([leaf(1.0)], momentum=0.9), {0: {"momentum_buffer"}}),
        (Adam([leaf(1.0)]), {0: {"step", "exp_avg", "exp_avg_sq"}}),
    ]:
        descend(opt)
        assert {i: set(state) for i, state in opt.state_dict()["state"].items()} == keys


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16], ids=str)
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_resuming_gives_the_same_bits(name, settings, dtype):
    p = leaf([1.0, -2.0], dtype)
    opt = getattr(gm.optim, name)([p], lr=0.01, **settings)
    descend(opt, 3)
    saved, resumed, (twin, twin_opt) = opt.state_dict(), copy.deepcopy(p), copy.deepcopy((p, opt))
    descend(opt, 3)
    fresh = getattr(gm.optim, name)([resumed])
    fresh.load_state_dict(pickle.loads(pickle.dumps(saved)))
    for other, its_p in ((fresh, resumed), (twin_opt, twin)):
        descend(other, 3)
        assert its_p.tolist() == p.tolist()
        assert all((other.state[its_p][key] == x).all() for key, x in opt.state[p].items())


def test_a_state_dict_is_a_copy_that_refuses_writes():
    opt = SGD([leaf([1.0])], lr=0.1, momentum=0.5)
    descend(opt)
    saved = opt.state_dict()
    opt.load_state_dict(saved)
    descend(opt)
    opt.param_groups[0]["lr"] = 1
    assert (saved["state"][0]["momentum_buffer"].item(), saved["param_groups"][0]["lr"]) == (2, 0.1)
    with pytest.raises(RuntimeError, match="load_state_dict"):
        saved["state"][0]["momentum_buffer"][0] = 0


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: Adam([leaf([1.0]), leaf([1.0])]), r"groups of \[2\]"),
        (lambda: Adam([leaf([1.0, 2.0])]), r"shape \(2,\)"),
        (lambda: SGD([leaf([1.0])], momentum=0.9), "no betas, eps"),
    ],
)
def test_state_that_does_not_fit_changes_nothing(other, message):
    p, other = leaf([1.0]), other()
    opt = Adam([p], lr=0.5)
    descend(opt, 2)
    descend(other)
    with pytest.raises(ValueError, match=message):
        opt.load_state_dict(other.state_dict())
    assert (opt.param_groups[0]["lr"], opt.state[p]["step"].item()) == (0.5, 2)


def test_adam_on_float16_gives_no_nan():
    p = leaf([1.0, 1.0], gm.float16)
    p.grad = gm.tensor([0, 0.001], gm.float16)
    Adam([p], lr=0.01).step()
    assert (p.dtype, p.tolist()) == (gm.float16, [1, np.float16(0.99)])


def test_master_weights_keep_small_steps_and_follow_outside_writes():
    p = leaf([1.0, 1.0], gm.bfloat16)
    opt, p.grad = SGD([p], lr=2**-10), gm.ones_like(p)
    for _ in range(8):
        opt.step()
    assert p.tolist() == [1 - 2**-7] * 2
    with gm.no_grad():
        p[0] = 4
    opt.step()
    master = opt.state[p]["master"]
    assert (master.dtype, master.tolist()) == (gm.float32, [4 - 2**-10, 1 - 9 * 2**-10])


def test_state_follows_a_change_of_dtype():
    layer = gm.nn.Linear(1, 1, bias=False)
    opt = SGD(layer.parameters(), momentum=0.9)
    for dtype, expected in [
        (gm.bfloat16, {"momentum_buffer": gm.float32, "master": gm.float32}),
        (gm.float64, {"momentum_buffer": gm.float64}),
    ]:
        layer.to(dtype)
        descend(opt)
        assert {name: x.dtype for name, x in opt.state[layer.weight].items()} == expected


def test_a_parameter_with_no_gradient_does_not_move():
    p = leaf(1.0)
    opt = SGD([p], lr=0.25, momentum=0.5)
    descend(opt)
    opt.zero_grad()
    opt.step()
    assert (p.item(), p.grad) == (0.5, None)
    descend(opt)
    opt.zero_grad(set_to_none=False)
    opt.step()
    assert (p.item(), p.grad.item()) == (-0.25, 0)


def test_groups_and_closures():
    a, b = leaf(1.0), leaf(1.0)
    opt = SGD([a], lr=0.25)
    opt.add_param_group({"params": b, "lr": 0.5, "name": "head"})

    def closure():
        loss = a + b
        loss.backward()
        return loss

    with gm.no_grad():
        assert opt.step(closure).item() == 2
    assert (a.item(), b.item(), opt.param_groups[1]["name"]) == (0.75, 0.5, "head")


class Remembering(Optimizer):
    """A user's rule that keeps the last value of each parameter."""

    numbers = ("lr",)

    def slots(self, group):
        return ("last",)

    def update(self, p, grad, state, group):
        if group.get("fails"):
            raise ArithmeticError
        state["last"] = p
        return p - group["lr"] * grad


def test_a_users_rule_and_a_step_that_fails():
    a, b = leaf(1.0), leaf(1.0)
    opt = Remembering([{"params": [a]}, {"params": [b]}], {"lr": 0.25})
    descend(opt)
    assert (a.item(), opt.state[a]["last"].item()) == (0.5, 1)
    opt.param_groups[1]["fails"] = True
    with pytest.raises(ArithmeticError):
        descend(opt)
    assert (a.item(), opt.state[a]["last"].item()) == (0.5, 1)


@pytest.mark.parametrize("dtype", [gm.float64, gm.bfloat16])
def test_a_step_does_not_depend_on_which_gradients_earlier_ones_had(dtype):
    rng = np.random.default_rng(0)
    sizes = [COMPILE_FROM, COMPILE_FROM, 3, 3, 3]
    slopes = [
        [rng.normal(size=n) if step >> i & 1 else None for i, n in enumerate(sizes)] for step in range(32)
    ]

    def train(resumes):
        params = [leaf(np.ones(n), dtype) for n in sizes]
        opt = Adam(params, lr=0.1)
        for step, grads in enumerate(slopes):
            if resumes and step % 8 == 0:
                state, opt = opt.state_dict(), Adam(params)
                opt.load_state_dict(state)
            opt.param_groups[0]["note"] = f"step {step}"
            for p, grad in zip(params, grads):
                p.grad = None if grad is None else gm.tensor(grad, dtype)
            opt.step()
        return [p.tolist() for p in params]

    assert train(resumes=True) == train(resumes=False)


def test_a_compiled_step_does_not_keep_its_optimizer():
    opt = SGD([leaf(np.ones(COMPILE_FROM))])
    descend(opt)
    gone = weakref.ref(opt)
    del opt
    assert gone() is None


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda p: SGD(p), TypeError, "list of tensors"),
        (lambda p: SGD({p}), TypeError, "list of tensors"),
        (lambda p: SGD(gm.nn.Linear(1, 1)), TypeError, r"model\.parameters\(\)"),
        (lambda p: SGD([[p]]), TypeError, "not list"),
        (lambda p: SGD([{"lr": 1}]), TypeError, "params"),
        (lambda p: SGD([p], lr="1e-3"), ValueError, "lr must be a number"),
        (lambda p: SGD([p], lr=gm.ones(2)), ValueError, "one number"),
        (lambda p: SGD([p], momentun=0.9), TypeError, "momentun"),
        (lambda p: Adam([p], betas=0.9), ValueError, "two numbers"),
        (lambda p: Adam([p], differentiable=True), ValueError, r"gm\.grad"),
        (lambda p: gm.optim.Adadelta([p], rho=1.5), ValueError, "rho"),
        (lambda p: SGD([]), ValueError, "no parameters"),
        (lambda p: SGD([p * 2]), ValueError, "leaves"),
        (lambda p: SGD([{"params": [p]}, {"params": [p]}]), ValueError, "twice"),
        (lambda p: SGD([p], lr=-1), ValueError, "lr"),
        (lambda p: SGD([p], lr=np.nan), ValueError, "lr"),
        (lambda p: SGD([p], nesterov=True), ValueError, "momentum"),
        (lambda p: Adam([p], betas=(0.9, 1)), ValueError, "betas"),
        (lambda p: SGD([{"params": [p], "amsgrad": True}]), ValueError, "amsgrad"),
    ],
)
def test_mistakes(build, error, message):
    with pytest.raises(error, match=message):
        build(leaf([1.0]))


def test_a_large_step_may_run_a_rule_that_looks_at_values():
    class Cautious(SGD):
        def update(self, p, grad, state, group):
            return super().update(p, grad, state, group) if grad.max() < 2 else p

    p = gm.zeros(COMPILE_FROM, requires_grad=True)
    opt = Cautious([p], lr=1)
    for slope in (1.0, 3.0):
        p.grad = gm.full(COMPILE_FROM, slope)
        opt.step()
    assert p.tolist() == [-1] * COMPILE_FROM


def test_named_parameters_and_repr():
    opt = SGD(gm.nn.Linear(1, 1).named_parameters(), lr=0.5)
    assert opt.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]
    assert repr(opt).startswith("SGD(\n  2 tensor(s), lr=0.5, momentum=0,")


@pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])
def test_a_rate_may_be_a_tensor(wrap):
    p, lr = leaf(1.0), gm.tensor(0.25)
    opt = SGD([p], lr=lr)
    step = wrap(lambda: descend(opt))
    step()
    lr[...] = 0.125
    step()
    assert p.item() == 0.375


def test_adadelta_in_a_compiled_step_is_as_in_an_eager_one():
    a, b = leaf([1.0, -2.0]), leaf([1.0, -2.0])
    descend(gm.optim.Adadelta([a]), 4)
    opt = gm.optim.Adadelta([b])
    step = gm.jit(lambda: descend(opt))
    for _ in range(4):
        step()
    assert (b.tolist(), step.traces) == (pytest.approx(a.tolist(), 1e-14), 1)


def test_adamw_stays_decoupled_after_loading_adams_state():
    p = leaf(1.0)
    opt = AdamW([p])
    opt.load_state_dict(Adam([p], lr=0.5, weight_decay=0.5).state_dict())
    p.grad = gm.zeros_like(p)
    opt.step()
    assert p.item() == 0.75


def test_centered_rmsprop_survives_a_steady_gradient():
    p = leaf(np.zeros(50), gm.float32)
    opt, p.grad = RMSprop([p], alpha=0.3, centered=True), gm.linspace(0.1, 3, 50)
    for _ in range(30):
        opt.step()
    assert (p < 0).all()


def test_other_gradients_each_step_do_not_compile_each_step(recwarn):
    params = [leaf(np.ones(COMPILE_FROM)) for _ in range(5)]
    opt = SGD(params, lr=1)
    for pattern in range(32):
        for i, p in enumerate(params):
            p.grad = gm.ones_like(p) if pattern >> i & 1 else None
        opt.step()
    assert [p[0].item() for p in params] == [-15] * 5 and not recwarn
    assert [program.traces for program in _programs[opt].values()] == [1] * 9


def with_gradients(count, idle):
    params = [leaf([1.0]) for _ in range(count)]
    for i, p in enumerate(params):
        p.grad = None if i in idle else gm.ones_like(p)
    return params


def test_an_unused_branch_leaves_the_step_compiled_and_may_join_later():
    params = with_gradients(20, idle=(18, 19))
    opt = SGD(params, lr=1, momentum=0.5)
    opt.step()
    assert params[18] not in opt.state
    params[18].grad = gm.ones_like(params[18])
    opt.step()
    assert [p.item() for p in params] == [-1.5] * 18 + [0, 1]
    assert {span: program.traces for span, program in _programs[opt].items()} == dict.fromkeys(
        [(0, 10), (10, 15), (15, 17), (17, 18), (18, 19)], 1
    )
    opt.state.clear()
    opt.param_groups[0]["lr"] = 0.5
    opt.step()
    assert [p.item() for p in params] == [-2] * 18 + [-0.5, 1]


@pytest.mark.parametrize(("steps", "name", "value"), [(0, "betas", (0.5,)), (2, "lr", None)])
def test_a_step_in_parts_that_fails_changes_nothing(steps, name, value):
    params = with_gradients(20, idle=[10])
    opt = Adam([{"params": params[:10]}, {"params": params[10:]}])
    for _ in range(steps):
        opt.step()
    before, opt.param_groups[1][name] = [p.item() for p in params], value
    with pytest.raises((TypeError, ValueError)):
        opt.step()
    assert [p.item() for p in params] == before and opt.state[params[0]]["step"].item() == steps


class SignMomentum(Optimizer):
    """Written as for PyTorch: its own `step`, and state that it makes itself."""

    def __init__(self, params, lr=0.25):
        super().__init__(params, {"lr": lr})

    @gm.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(mean=gm.zeros_like(p), name="kept")
                state["mean"] += p.grad
                p -= group["lr"] * gm.sign(state["mean"])


@pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])
def test_a_subclass_with_its_own_step(wrap):
    p = leaf([1.0, -0.25])
    opt = SignMomentum([p])
    step = wrap(lambda: descend(opt))
    for _ in range(4):
        step()
    assert (p.tolist(), getattr(step, "traces", 2)) == ([0, 0], 2)
    saved = opt.state_dict()
    opt.param_groups[0]["lr"] = 1
    step()
    assert p.tolist() == [-1, -1]
    opt.load_state_dict(saved)
    assert (opt.state[p]["mean"].tolist(), opt.state[p]["name"]) == ([5, 0.5], "kept")
