"""Freezing, thawing and writes under `no_grad` decide where gradients go, as in the plain function."""

import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from tests.compiler.scenarios import batch, same_as_eager


def leaf(*values):
    return gm.tensor(values, gm.float32, requires_grad=True)


def traced(function):
    return lambda *args: gm.trace(function, *args)(*args)


def in_a_loop(function):
    """Two calls, of which only the last counts."""
    return gm.jit(lambda x: gm.scan(lambda _, __: (function(x), None), gm.zeros(()), length=2)[0])


@pytest.mark.parametrize("order", ["within a step", "between steps"])
def test_two_networks_take_turns(order):
    def scenario(transform, critic):
        maker = gm.nn.Linear(5, 5)
        optimizers = {model: gm.optim.Adam(model.parameters(), 0.05) for model in (critic, maker)}

        def train(model, loss):
            for one in optimizers:
                one.requires_grad_(one is model)
            optimizers[model].zero_grad()
            (total := loss()).backward()
            optimizers[model].step()
            return total

        def judge(real):
            def loss():
                (slope,) = gm.autograd.grad(critic(real.requires_grad_()).sum(), real, create_graph=True)
                return F.softplus(critic(maker(real)) - critic(real)).mean() + (slope**2).mean()

            return train(critic, loss)

        def forge(real):
            return train(maker, lambda: F.softplus(-critic(maker(real))).mean())

        parts = [lambda x: judge(x) + forge(x)] if order == "within a step" else [judge, forge]
        steps = list(map(transform, parts))
        for i in range(8):
            if i == 4:
                traces = [getattr(step, "traces", 0) for step in steps]
            real = batch(i)[0]
            yield from [step(real) for step in steps]
            yield from (real.grad, critic[0].weight.grad, maker.weight.clone())
            assert real.requires_grad and maker.weight.requires_grad and not critic[0].bias.requires_grad
        assert traces == [getattr(step, "traces", 0) for step in steps]

    same_as_eager(scenario)


@pytest.mark.parametrize("transform", [gm.jit, traced, in_a_loop])
def test_only_the_uses_before_and_after_a_freeze_reach_the_parameter(transform):
    w, x = leaf(2), leaf(3)

    def loss(x):
        before = w * x
        w.requires_grad_(False)
        during = 10 * w * x + gm.grad(lambda w: (w**2).sum())(w)
        w.requires_grad_(True)
        return (before + during + 100 * w).sum()

    transform(loss)(x).backward()
    assert (w.grad.item(), x.grad.item()) == (103, 22)


@pytest.mark.parametrize("transform", [lambda f: f, gm.jit, traced, in_a_loop])
@pytest.mark.parametrize("freezes", [False, True])
def test_a_write_that_is_not_recorded_lets_the_gradient_through(transform, freezes):
    w, x = leaf(5), leaf(1.5)

    def loss(x):
        with gm.enable_grad() if freezes else gm.no_grad():
            w.requires_grad_(not freezes)
            w[...] = w.clip(0, 2)
        h, kept = x * w.requires_grad_(), gm.zeros(1)
        with gm.no_grad():
            kept[...] = h
            h[...] = h + 1
        total = (h**2 + kept).sum()
        with gm.no_grad():
            total[...] = total + 1
        return total

    total = transform(loss)(x)
    total.backward()
    assert (total.item(), w.item(), w.grad.item(), x.grad.item()) == (20, 2, 12, 16)


def test_a_layer_that_loads_another_keeps_its_own_gradient():
    source, target = gm.nn.Linear(1, 1), gm.nn.Linear(1, 1)

    @gm.jit
    def loaded(x):
        target.load_state_dict(dict(source.named_parameters()))
        return target(x).sum()

    loaded(gm.tensor([3.0])).backward()
    assert target.weight.grad.item() == 3 and not (source.weight.grad or 0)


def test_a_result_of_a_clamped_parameter_has_second_derivatives_and_can_be_mapped():
    w = leaf(5)

    @gm.jit
    def loss(x):
        with gm.no_grad():
            w[...] = w.clip(0, 2)
        return (x * w**3).sum()

    (slope,) = gm.autograd.grad(loss(gm.ones(1)), w, create_graph=True)
    assert (slope.item(), gm.autograd.grad(slope, w)[0].item()) == (12, 12)

    def rounded(x):
        h = 2 * x
        with gm.no_grad():
            h[...] = gm.floor(h)
        return (h**2).sum()

    program = gm.trace(rounded, leaf(1))
    assert gm.vmap(gm.grad(program))(gm.tensor([[1.25], [2.25]])).tolist() == [[8], [16]]


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_thawed_tensor_has_the_hooks_that_it_has_now(is_argument):
    w = gm.ones(1)

    def slope(w):
        (found,) = gm.autograd.grad((3 * w.requires_grad_()).sum(), w)
        w.requires_grad_(False)
        return found

    compiled, args = (gm.jit(slope), [w]) if is_argument else (gm.jit(lambda: slope(w)), [])
    assert [compiled(*args).item() for _ in range(3)] == [3] * 3
    factors = [2]
    handle = w.requires_grad_().register_hook(lambda grad: factors[0] * grad)
    w.requires_grad_(False)
    assert compiled(*args).item() == 6
    factors[0] = 5
    assert compiled(*args).item() == 15
    handle.remove()
    assert compiled(*args).item() == 3


def test_a_step_that_fails_freezes_nothing():
    w = leaf(1, 2)
    step = gm.jit(lambda i: w.requires_grad_(False)[i])
    with pytest.raises(IndexError):
        step(gm.tensor(2))
    assert w.requires_grad
    assert step(gm.tensor(1)).item() == 2 and not w.requires_grad


def test_a_program_freezes_at_once_inside_a_compiled_function():
    w, x = leaf(2), leaf(3)
    freeze = gm.trace(lambda: w.requires_grad_(False).shape)
    gm.jit(lambda: (freeze(), (w * x).backward()))()
    assert (w.requires_grad, w.grad, x.grad.item()) == (False, None, 2)


@pytest.mark.parametrize(
    ("function", "cure"),
    [
        (lambda frozen, w: 2 * frozen.requires_grad_(), "Set it before the call, or detach"),
        (
            lambda frozen, w: gm.scan(lambda c, _: (c * w.requires_grad_(False), None), frozen, length=2),
            "frozen",
        ),
        (lambda frozen, w: (w.register_hook(abs), w.backward())[1], "Register it before the call"),
    ],
)
def test_what_cannot_be_replayed_is_refused_and_changes_nothing(function, cure):
    frozen, w = gm.ones(1), leaf(1)
    with pytest.raises(gm.TraceError, match=rf"test_freezing\.py:\d+.*{cure}"):
        gm.jit(lambda: function(frozen, w))()
    assert (frozen.requires_grad, w.requires_grad, w.grad) == (False, True, None)


def test_a_hook_on_an_argument_needs_the_backward_pass_inside():
    def doubled(x):
        x.register_hook(lambda grad: 2 * grad)
        return 3 * x

    gm.jit(lambda x: doubled(x).backward())(x := leaf(1))
    assert x.grad.item() == 6
    with pytest.raises(gm.TraceError, match=r"Call backward\(\) inside"):
        gm.jit(doubled)(x)
