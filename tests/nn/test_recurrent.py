"""Recurrent layers, their cells, and sequences of different lengths."""

import numpy as np
import pytest

import gradmaker as gm
from gradmaker import nn
from gradmaker.nn.utils import rnn
from tests.nn.twins import assert_alike, normal, twins

DEEP = {"num_layers": 2, "bidirectional": True}


def state_for(layer, *batch):
    count = layer.num_layers * (1 + layer.bidirectional)
    h = normal(count, *batch, layer.proj_size or layer.hidden_size)
    return (h, normal(count, *batch, layer.hidden_size)) if layer.mode == "LSTM" else h


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RNN", DEEP),
        ("RNN", {"nonlinearity": "relu", "bias": False}),
        ("GRU", {**DEEP, "batch_first": True}),
        ("GRU", {"bias": False}),
        ("LSTM", {"batch_first": True}),
        ("LSTM", {**DEEP, "proj_size": 2}),
    ],
)
def test_layers_match_pytorch(name, options):
    layers = twins(name, 3, 5, **options)
    x = normal(2, 4, 3) if options.get("batch_first") else normal(4, 2, 3)
    assert_alike(layers, x)
    assert_alike(layers, x, state_for(layers[0], 2))
    assert_alike(layers, normal(4, 3), state_for(layers[0]))
    assert repr(layers[0]).replace("nonlinearity='relu', ", "").startswith(repr(layers[1]))


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
@pytest.mark.parametrize("compiled", [False, True])
def test_machine_code_matches_pytorch(name, compiled):
    layers = twins(name, 3, 29)
    assert_alike(layers, normal(5, 3, 3), state_for(layers[0], 3), compiled=compiled)


@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize(("batch", "bias"), [((2,), True), ((), False)])
def test_cells_match_pytorch(name, batch, bias):
    layers, h = twins(name, 3, 5, bias), normal(*batch, 5)
    assert_alike(layers, normal(*batch, 3))
    assert_alike(layers, normal(*batch, 3), (h, normal(*batch, 5)) if name == "LSTMCell" else h)


@pytest.mark.parametrize(("name", "compiled"), [("GRU", False), ("LSTM", False), ("LSTM", True)])
def test_packed_sequences_match_pytorch(name, compiled):
    layers, lengths = twins(name, 3, 5, bidirectional=True), np.array([2, 4, 1])
    x = normal(3, 5, 3)
    x[np.arange(5) >= lengths[:, None]] = np.nan

    def call(layer, x, lengths, state):
        tools = rnn if layer is layers[0] else pytest.importorskip("torch").nn.utils.rnn
        packed, last = layer(tools.pack_padded_sequence(x, lengths, True, enforce_sorted=False), state)
        return tools.pad_packed_sequence(packed, True, -1.0, 6 if compiled else None)[0], last

    assert_alike(layers, x, lengths, state_for(layers[0], 3), call=call, compiled=compiled)


def test_other_lengths_need_no_trace_and_are_checked():
    layer, x = nn.RNN(2, 3), gm.random.standard_normal((4, 2, 2))
    last = gm.jit(lambda lengths: layer(rnn.pack_padded_sequence(x, lengths))[1])
    for first in (4, 1, 3):
        expected = layer(x[:first, 0])[1].numpy()
        np.testing.assert_allclose(last(gm.tensor([first, 2]))[:, 0].numpy(), expected, 1e-5, 1e-6)
    for first in (0, 5):
        with pytest.raises(ValueError, match="from 1 to 4"):
            last(gm.tensor([first, 2]))
    assert last.traces == 1


def test_pytorchs_import_path_works():
    from gradmaker.nn.utils.rnn import pad_sequence

    assert pad_sequence is gm.nn.utils.rnn.pad_sequence


def test_padding():
    sequences = [gm.tensor([1, 2, 3]), gm.tensor([4])]
    assert rnn.pad_sequence(sequences).tolist() == [[1, 4], [2, 0], [3, 0]]
    assert rnn.pad_sequence(sequences, True, 9, "left").tolist() == [[1, 2, 3], [9, 9, 4]]
    packed = rnn.pack_sequence(sequences)
    with pytest.raises(ValueError, match="longer than total_length=2"):
        rnn.pad_packed_sequence(packed, total_length=2)
    with pytest.raises(gm.autograd.TraceError, match="total_length="):
        gm.jit(rnn.pad_packed_sequence)(packed)
    with pytest.raises(AttributeError, match="Use pad_packed_sequence"):
        _ = packed.data


def test_the_program_does_not_grow_with_the_length():
    layer = nn.LSTM(2, 3)
    gradient = gm.grad(lambda x: layer(x)[0].sum())
    short, long = (gm.trace(gradient, gm.ones((steps, 2, 2))).decompose() for steps in (3, 300))
    assert [op.name for op in short.ops] == [op.name for op in long.ops]


@pytest.mark.parametrize(("name", "options"), [("GRU", {}), ("LSTM", {"proj_size": 1})])
def test_higher_orders_forward_mode_and_vmap(name, options):
    layer = getattr(nn, name)(2, 2, dtype=gm.float64, **options)
    x, v = gm.tensor(normal(2, 3, 2)), gm.tensor(normal(2, 3, 2))
    gradient = gm.grad(lambda x: (layer(x)[0] ** 2).sum())
    expected = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)).numpy() / 2e-6
    reverse = gm.grad(lambda x: (gradient(x) * v).sum())
    for product in (reverse(x), gm.jit(reverse)(x), gm.jvp(gradient, (x,), (v,))[1]):
        np.testing.assert_allclose(product.numpy(), expected, 1e-5, 1e-9)
    recomputed = gm.jit(gm.grad(gm.checkpoint(lambda x: (layer(x)[0] ** 2).sum())))
    np.testing.assert_allclose(recomputed(x).numpy(), gradient(x).numpy())
    np.testing.assert_allclose(gm.vmap(gradient, 1, 1)(x).numpy(), gradient(x).numpy())


def test_dropout_comes_between_layers_and_only_in_training():
    x, y = gm.random.standard_normal((2, 4, 2, 3))
    layer = nn.GRU(3, 5, num_layers=2, dropout=1.0)
    assert layer(x)[0].tolist() == layer(y)[0].tolist() != gm.zeros((4, 2, 5)).tolist()
    assert layer(x)[1][0].tolist() != layer(y)[1][0].tolist()
    assert layer.eval()(x)[0].tolist() != layer(y)[0].tolist()


def test_starting_weights_are_bounded_by_the_hidden_size():
    for parameter in nn.LSTM(7, 100, proj_size=9).parameters():
        assert 0.095 < abs(parameter).max().item() <= 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.LSTM(3, 5)(gm.ones((4, 2, 2))), r"shape \(time, batch, 3\)"),
        (lambda: nn.LSTM(3, 5)(gm.ones((4, 2, 3)), gm.ones((1, 2, 5))), r"a pair \(h, c\)"),
        (lambda: nn.GRU(3, 5)(gm.ones((4, 2, 3)), gm.ones((1, 1, 5))), r"shape \(1, 2, 5\)"),
        (lambda: nn.GRU(3, 5)(gm.ones((0, 2, 3))), "one step or more"),
        (lambda: nn.GRUCell(3, 5)(gm.ones((2, 3)), gm.ones(5)), r"shape \(2, 5\)"),
        (lambda: nn.GRU(2, 5)(rnn.pack_sequence([gm.ones(3), gm.ones(2)])), "an axis of features"),
        (lambda: nn.GRU(3, 5, proj_size=2), "only for an LSTM"),
        (lambda: nn.RNN(3, 5, nonlinearity="gelu"), "'tanh' or 'relu'"),
        (lambda: nn.RNN(3, 5, dropout=2), "from 0 to 1"),
        (lambda: rnn.pack_padded_sequence(gm.ones((4, 2, 3)), [1, 1, 1, 1]), "batch_first=False"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", [gm.nn.LSTM, gm.nn.GRUCell])
def test_reset_parameters_draws_what_a_new_layer_does(kind):
    gm.random.seed(0)
    expected, layer = [p.tolist() for p in kind(3, 4).parameters()], kind(3, 4)
    gm.random.seed(0)
    layer.reset_parameters()
    assert [p.tolist() for p in layer.parameters()] == expected
    assert 0.4 < abs(gm.nn.utils.parameters_to_vector(layer.parameters())).max() <= 0.5
