"""`gm.nn.init` and `reset_parameters`."""

import math

import numpy as np
import pytest
import scipy.stats

import gradmaker as gm
from gradmaker import nn
from gradmaker.nn import init

# Each fills (60, 20, 5): fan_in 100, fan_out 300.
SPREADS = {
    "xavier_uniform_": ({"gain": 2}, 2 / math.sqrt(200)),
    "xavier_normal_": ({}, 1 / math.sqrt(200)),
    "kaiming_uniform_": ({"a": math.sqrt(5)}, 1 / math.sqrt(300)),
    "kaiming_normal_": ({"mode": "fan_out", "nonlinearity": "tanh"}, 5 / 3 / math.sqrt(300)),
}


@pytest.mark.parametrize("name", SPREADS)
def test_spread(name):
    (options, std), weight = SPREADS[name], nn.Parameter(gm.zeros((60, 20, 5)))
    assert getattr(init, name)(weight, **options) is weight and weight.is_leaf and weight.requires_grad
    values = weight.numpy() / std
    assert values.std() == pytest.approx(1, rel=0.03) and abs(values.mean()) < 0.05
    assert (abs(values).max() < 1.7321) == ("uniform" in name)


@pytest.mark.parametrize(("std", "a", "b"), [(1, -1, 2), (0.02, -2, 2), (1, 9, 10), (1, -math.inf, -9)])
def test_truncated_normal_even_far_in_a_tail(std, a, b):
    values = init.trunc_normal_(gm.zeros(4000, gm.float64), 0.5, std, a, b).numpy()
    expected = scipy.stats.truncnorm((a - 0.5) / std, (b - 0.5) / std, 0.5, std)
    assert scipy.stats.kstest(values, expected.cdf).pvalue > 0.01


@pytest.mark.parametrize("shape", [(6, 3), (3, 2, 4)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(gm.zeros(shape), 2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix)[1], [2, 2, 2], rtol=1e-5)
    assert {np.sign(init.orthogonal_(gm.zeros(shape)).numpy().flat[0]) for _ in range(12)} == {-1, 1}


def test_slices_and_transposes_write_to_the_parameter():
    weight = nn.Parameter(gm.zeros((3, 2), gm.bfloat16))
    init.eye_(weight[:2])
    init.constant_(weight.T[1][2], 5)
    assert weight.tolist() == [[1, 0], [0, 1], [0, 5]] and weight.is_leaf and weight.dtype == gm.bfloat16


def test_complex_and_empty_tensors():
    values = init.normal_(gm.zeros(4000, gm.complex64), 3, 2).numpy()
    assert values.mean() == pytest.approx(3, abs=0.1) and values.std() == pytest.approx(2, rel=0.05)
    assert init.kaiming_normal_(gm.zeros((3, 0))).shape == (3, 0)
    assert nn.Linear(0, 2).bias.tolist() == [0, 0]


@pytest.mark.parametrize(
    "build",
    [lambda: nn.Linear(2, 3), lambda: nn.Embedding(3, 2, 1), lambda: nn.BatchNorm1d(2), nn.PReLU],
)
def test_reset_parameters_gives_what_a_new_layer_has(build):
    layer = build()
    layer.load_state_dict({key: x + 7 for key, x in layer.state_dict().items()})
    gm.random.seed(1)
    layer.reset_parameters()
    gm.random.seed(1)
    for key, x in build().state_dict().items():
        assert layer.state_dict()[key].tolist() == x.tolist()


REFUSED = {
    "for a bias": lambda: init.xavier_normal_(gm.zeros(3)),
    "fan_out": lambda: init.kaiming_normal_(gm.zeros((3, 3)), mode="out"),
    "no gain for 'gelu'": lambda: init.calculate_gain("gelu"),
    "a below b": lambda: init.trunc_normal_(gm.zeros(3), a=2, b=1),
    "cannot draw": lambda: init.trunc_normal_(gm.zeros(3), a=90, b=91),
    "a matrix": lambda: init.eye_(gm.zeros(3)),
    "layer.weight": lambda: init.zeros_(nn.Linear(1, 1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_errors(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message]()
