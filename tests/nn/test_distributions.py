"""`gm.distributions`."""

import math

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.distributions import Bernoulli, Categorical, Independent, Normal, Uniform, kl_divergence

# How to build one from a (2, 3) tensor between 0 and 1, and values for it.
KINDS = {
    "Normal": (lambda d, x: d.Normal(x[0], x[:, :1]), np.linspace(-2, 2, 12).reshape(4, 1, 3)),
    "Normal with a number": (lambda d, x: d.Normal(x, 0.3), np.array(0.5)),
    "Uniform": (lambda d, x: d.Uniform(-x, 1 + x[0]), np.array([0.1, 0.5, 0.9])),
    "Categorical of probs": (lambda d, x: d.Categorical(x), np.array([[0], [2], [1]])),
    "Categorical of logits": (lambda d, x: d.Categorical(logits=x), np.array([2.0, 0.0])),
    "Bernoulli of probs": (lambda d, x: d.Bernoulli(x), np.array([0.0, 1.0, 1.0])),
    "Bernoulli of logits": (lambda d, x: d.Bernoulli(logits=x), np.array([0.0, 1.0, 1.0])),
    "Independent": (lambda d, x: d.Independent(d.Normal(x, x), 1), np.ones((4, 1, 3))),
}


@pytest.mark.parametrize("name", KINDS)
def test_against_pytorch(name):
    torch, (build, value) = pytest.importorskip("torch"), KINDS[name]

    def results(lib):
        x = lib.tensor(np.random.default_rng(0).uniform(0.1, 0.6, (2, 3)), requires_grad=True)
        p, q = build(lib.distributions, x), build(lib.distributions, x * 1.5)
        found = [p.log_prob(lib.tensor(value)), p.entropy(), lib.distributions.kl_divergence(p, q)]
        grads = [lib.autograd.grad((y**2).sum() + 0 * x.sum(), x, retain_graph=True)[0] for y in found]
        shapes = [tuple(shape) for shape in (p.batch_shape, p.event_shape, p.sample((5,)).shape)]
        return shapes, [y.detach().numpy() for y in (*found, *grads, p.mean, p.variance)]

    (shapes, ours), (expected_shapes, theirs) = results(gm), results(torch)
    assert shapes == expected_shapes
    for mine, other in zip(ours, theirs):
        np.testing.assert_allclose(mine, other, rtol=1e-10, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", KINDS)
def test_draws_have_the_entropy_and_are_the_same_compiled(name):
    def surprise(x):
        p = KINDS[name][0](gm.distributions, x)
        drawn = p.sample((4000,))
        return drawn, -p.log_prob(drawn).mean(axis=0) - p.entropy()

    x, compiled = gm.tensor([[0.1, 0.3, 0.6], [0.8, 0.5, 0.2]], requires_grad=True), gm.jit(surprise)
    eager = [surprise(x) for _ in range(2)]
    gm.random.seed(0)
    for drawn, error in eager:
        assert abs(error).max().item() < 0.06 and not drawn.requires_grad
        np.testing.assert_allclose(compiled(x)[0], drawn, atol=1e-5)
    assert compiled.traces == 1


def test_rsample_passes_gradients_and_a_trained_parameter_is_followed():
    loc, scale = gm.nn.Parameter(1.0), gm.nn.Parameter([2.0, 2.0])
    normal = Normal(loc, scale)
    drawn = normal.rsample()
    drawn.sum().backward()
    assert loc.grad.item() == 2
    np.testing.assert_allclose(scale.grad, (drawn.numpy() - 1) / 2, rtol=1e-5)
    gm.nn.init.zeros_(loc)
    assert normal.mean.tolist() == [0, 0]


@pytest.mark.filterwarnings("error")
def test_masked_logits_give_finite_results(run):
    def loss(logits):
        p = Categorical(logits=logits)
        return p.entropy() + kl_divergence(p, Categorical([1.0, 1.0, 2.0])) + p.log_prob(0)

    value, grad = run(gm.value_and_grad(loss))(gm.tensor([3.0, -math.inf, 3.0]))
    assert value.item() == pytest.approx(math.log(2) / 2)
    np.testing.assert_allclose(grad, [0.5 + math.log(2) / 4, 0, -0.5 - math.log(2) / 4], rtol=1e-5)


def test_numbers_take_the_dtype_of_the_tensors():
    assert Normal(gm.zeros(1, gm.float16), np.sqrt(2)).log_prob(np.sqrt(2)).dtype == gm.float16
    assert Normal(0.1, gm.ones((), gm.float64)).mean.item() == 0.1


def test_certainty():
    assert Categorical([0.0, 2.0]).sample((50,)).tolist() == [1] * 50
    assert kl_divergence(Categorical([1.0, 1.0]), Categorical([0.0, 1.0])).item() == math.inf
    assert kl_divergence(Categorical([0.0, 1.0]), Categorical(logits=[0.0, -200.0])).item() == pytest.approx(
        200
    )
    sure = Bernoulli(logits=[math.inf, -math.inf])
    assert (sure.entropy().tolist(), sure.log_prob(1).tolist()) == ([0, 0], [0, -math.inf])


REFUSED = {
    "scale to be above 0, got -1": lambda x: Normal(0, -x).entropy(),
    "probs .* 0 or more": lambda x: Categorical(-x).entropy(),
    "greatest logit": lambda x: Categorical(logits=-math.inf * x).entropy(),
    "Categorical -1 is out of range": lambda x: Categorical(x).log_prob(-x),
    "whole number, got 0.5": lambda x: Categorical(x).log_prob(x / 2),
    "0 or 1, got 0.5": lambda x: Bernoulli(x).log_prob(x / 2),
    "from low to high, got 1": lambda x: Uniform(2, 3).log_prob(x),
    "either probs= or logits=": lambda x: Categorical(x, x),
    "do not broadcast": lambda x: Normal(x, gm.ones(3)),
    "cannot take 2 axes": lambda x: Independent(Normal(x, 1), 2),
    "use sample": lambda x: Categorical(x).rsample(),
    "of one kind": lambda x: kl_divergence(Normal(x, 1), Uniform(0, x)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_errors(message, run):
    with pytest.raises((ValueError, IndexError, NotImplementedError), match=message):
        run(REFUSED[message])(gm.ones(2))


def test_checks_can_be_left_out():
    program = gm.trace(lambda x: Normal(x, x, validate_args=False).log_prob(x), gm.ones(2))
    assert not any(step.op.checks for step in program.ops)
    assert Uniform(0, 1, validate_args=False).log_prob(2).item() == -math.inf
