"""L-BFGS and its line search."""

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd.tree import map_tree
from gradmaker.optim import LBFGS


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def rugged(x):
    return (abs(x - 0.3) ** 1.5).sum() + (x[0] * x[1] - 2) ** 4 + (x * x).sum() ** 0.5


def problem(m, loss_of=rosenbrock, start=(-1.2, 1, 0.5, 2), **settings):
    x = m.tensor(np.array(start), requires_grad=True)
    unused = m.tensor(np.ones((2, 1)), requires_grad=True)
    opt = m.optim.LBFGS([x, unused], **settings)

    def closure():
        opt.zero_grad()
        loss = loss_of(x)
        loss.backward()
        return loss

    return x, opt, closure


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.1, "max_iter": 4},
        {"lr": 0.5, "max_iter": 9, "max_eval": 5, "history_size": 2},
        {"line_search_fn": "strong_wolfe", "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 1},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "max_eval": 30, "lr": 1e-4},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "max_eval": 30, "lr": 300, "loss_of": rugged},
        {
            "line_search_fn": "strong_wolfe",
            "loss_of": lambda z: (abs(z * z - 2j) ** 2).sum(),
            "start": [1 + 3j, 2],
        },
    ],
)
def test_trajectories_are_pytorchs(settings):
    torch = pytest.importorskip("torch")
    (x, opt, closure), (y, their_opt, their_closure) = problem(gm, **settings), problem(torch, **settings)
    for _ in range(4):
        assert opt.step(closure).item() == pytest.approx(their_opt.step(their_closure).item(), 1e-7, 1e-12)
        np.testing.assert_allclose(x.tolist(), y.tolist(), rtol=1e-7)
        for count in ("func_evals", "n_iter"):
            assert opt.state[x][count] == their_opt.state[y][count]


@pytest.mark.parametrize("source", ["gradmaker", "torch"])
def test_resuming(source):
    y, first, first_closure = problem(pytest.importorskip(source), max_iter=5, line_search_fn="strong_wolfe")
    first.step(first_closure)
    x, opt, closure = problem(gm, start=y.tolist())
    opt.load_state_dict(map_tree(lambda x: x.numpy() if hasattr(x, "numpy") else x, first.state_dict()))
    first.step(first_closure)
    opt.step(closure)
    np.testing.assert_allclose(x.tolist(), y.tolist(), rtol=1e-9 if source == "torch" else 0)


def test_a_compiled_closure_is_traced_once():
    x, opt, closure = problem(gm, start=[-1.2, 1], max_iter=30, line_search_fn="strong_wolfe")
    closure = gm.jit(closure)
    for _ in range(3):
        opt.step(closure)
    assert closure.traces == 1
    np.testing.assert_allclose(x.tolist(), 1, rtol=1e-4)


def test_the_search_backs_away_from_nan():
    settings = {"lr": 100, "max_eval": 100, "line_search_fn": "strong_wolfe"}
    x, opt, closure = problem(gm, lambda x: (x - gm.log(x)).sum(), [5.0], **settings)
    with np.errstate(all="ignore"):
        opt.step(closure)
    assert x.item() == pytest.approx(1, 1e-4)


def test_small_steps_add_up_in_16_bits():
    p = gm.ones(1, gm.bfloat16, requires_grad=True)
    opt, p.grad = LBFGS([p], lr=2**-10, max_iter=1), gm.ones_like(p)
    for _ in range(8):
        opt.step(lambda: 0.0)
    assert (p.dtype, p.item()) == (gm.bfloat16, 1 - 2**-7)


def test_a_closure_that_fails_changes_nothing():
    x, opt, closure = problem(gm)
    calls = iter(range(3))
    with pytest.raises(StopIteration):
        opt.step(lambda: (next(calls), closure())[1])
    assert (x.tolist(), opt.state_dict()["state"]) == ([-1.2, 1, 0.5, 2], {})


def test_mistakes():
    x, opt, closure = problem(gm)
    for call, error, message in [
        (gm.jit(lambda: opt.step(closure)), gm.TraceError, r"test_lbfgs\.py.*Compile only its closure"),
        (opt.step, TypeError, "needs a closure"),
        (lambda: opt.step(lambda: None), TypeError, "return the loss"),
        (lambda: opt.add_param_group({"params": [gm.ones(1)]}), ValueError, "one group"),
        (lambda: LBFGS([x], line_search_fn="wolfe"), ValueError, "strong_wolfe"),
        (lambda: LBFGS([x], history_size=0), ValueError, "history_size"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_state_follows_the_parameters_to_a_gpu(gpu):
    def train(device):
        layer = gm.nn.Linear(2, 1, bias=False).to(gm.float64)
        layer.load_state_dict({"weight": [[-1.2, 1.0]]})
        opt = LBFGS(layer.parameters(), max_iter=4, line_search_fn="strong_wolfe")

        def closure():
            opt.zero_grad()
            loss = rosenbrock(layer.weight[0])
            loss.backward()
            return loss

        for where in ("cpu", device):
            layer.to(where)
            opt.step(closure)
        assert opt.state[layer.weight]["old_dirs"][0].device == device
        return layer.weight[0].tolist()

    assert train(gpu) == pytest.approx(train("cpu"), 1e-10)
