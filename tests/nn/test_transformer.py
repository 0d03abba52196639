"""Attention and transformer layers."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import nn
from tests.nn.twins import assert_alike, normal, twins

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")

PADDING = np.array([[False, False, False, True], [False, True, False, False]])
LATER = ~np.tri(3, 4, dtype=bool)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kdim": 5, "vdim": 2, "bias": False},
        {"add_bias_kv": True, "add_zero_attn": True, "batch_first": True},
    ],
)
def test_attention_matches_pytorch(options, need_weights):
    layers = twins("MultiheadAttention", 6, 3, **options)
    inputs = normal(3, 2, 6), normal(4, 2, layers[0].kdim), normal(4, 2, layers[0].vdim)
    assert_alike(layers, *(x[:, 0] for x in inputs), PADDING[0], need_weights, normal(3, 3, 4))
    inputs = [x.swapaxes(0, 1) if layers[0].batch_first else x for x in inputs]
    for padding, mask in [
        (None, None),
        (PADDING, LATER),
        (normal(2, 4), normal(6, 3, 4)),
        (normal(2, 4), LATER),
    ]:
        assert_alike(layers, *inputs, padding, need_weights, mask, mask is None)


def test_is_causal_needs_no_mask():
    layer, x = nn.MultiheadAttention(4, 2, add_zero_attn=True), gm.random.standard_normal((3, 2, 4))
    masked = layer(x, x, x, attn_mask=nn.Transformer.generate_square_subsequent_mask(3))
    for got, expected in zip(layer(x, x, x, is_causal=True), masked):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), 1e-6)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("padding", [[[False, True], [True, True]], [[0, -np.inf], [-np.inf, -np.inf]]])
def test_a_query_that_sees_nothing_gives_zeros(padding, need_weights):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), gm.ones((2, 2, 4), requires_grad=True)
    out, weights = layer(x, x, x, padding, need_weights)
    out.sum().backward()
    assert out[0].all() and not out[1].any() and not x.grad[1].any()
    assert all(gm.isfinite(p.grad).all() for p in layer.parameters())
    assert weights.tolist() == [[[1, 0]] * 2, [[0, 0]] * 2] if need_weights else weights is None


def test_dropout_falls_on_the_weights_in_training():
    layer, x = nn.MultiheadAttention(4, 2, dropout=0.5), gm.ones((4, 4))
    assert set(layer(x, x, x, average_attn_weights=False)[1].numpy().flat) == {0, 0.5}
    gm.random.seed(1)
    expected = layer(x, x, x)[0]
    gm.random.seed(1)
    np.testing.assert_allclose(layer(x, x, x, need_weights=False)[0].numpy(), expected.numpy(), 1e-6)
    assert set(layer.eval()(x, x, x)[1].numpy().flat) == {0.25}


@pytest.mark.parametrize(
    ("options", "compiled"),
    [({}, False), ({"norm_first": True, "activation": "gelu", "bias": False, "batch_first": True}, True)],
)
def test_transformer_matches_pytorch(options, compiled):
    layers = twins("Transformer", 6, 2, 2, 1, 7, dropout=0.0, **options)
    inputs = [x.swapaxes(0, 1) if options else x for x in (normal(4, 2, 6), normal(3, 2, 6))]
    masks = (
        np.eye(4, k=1, dtype=bool),
        LATER[:, :3],
        normal(3, 4),
        PADDING,
        PADDING[:, :3],
        PADDING[::-1].copy(),
    )
    assert_alike(layers, *inputs, *masks, compiled=compiled)


def test_starting_weights_are_spread_as_in_pytorch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for name, args in [
        ("Transformer", (64, 2, 1, 1, 96)),
        ("MultiheadAttention", (64, 2, 0, 1, 1, 0, 32, 16)),
    ]:
        theirs = getattr(torch.nn, name)(*args).state_dict()
        for key, x in getattr(nn, name)(*args).state_dict().items():
            assert x.std().item() == pytest.approx(theirs[key].std().item(), rel=0.3), key


def test_a_stack_has_its_own_copy_of_each_layer():
    first, second = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 3, activation=F.silu), 2).layers
    assert set(first.parameters()).isdisjoint(second.parameters())
    assert first.linear1.weight.tolist() == second.linear1.weight.tolist()


def test_grouped_queries_match_pytorch():
    torch = pytest.importorskip("torch")

    def call(layer, *args):
        functions = F if isinstance(layer, nn.Module) else torch.nn.functional
        return functions.scaled_dot_product_attention(*args, enable_gqa=True)

    inputs = normal(2, 6, 3, 5), normal(2, 2, 4, 5), normal(2, 3, 4, 2), normal(6, 3, 4)
    assert_alike(twins("Identity"), *inputs, call=call)


X = gm.ones((3, 2, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda layer: layer(X, X[:, :1], X[:, :1]), ValueError, r"\(queries, batch, 4\)"),
        (lambda layer: layer(X, X, X, gm.zeros((3, 2))), ValueError, r"must have shape \(2, 3\)"),
        (lambda layer: layer(X, X, X, attn_mask=gm.zeros((2, 3, 3))), ValueError, r"or \(4, 3, 3\)"),
        (lambda layer: layer(X, X, X, gm.ones((2, 3), gm.int64)), TypeError, "mask == 0"),
        (lambda _: nn.MultiheadAttention(4, 3), ValueError, "multiple of num_heads=3"),
        (lambda _: nn.TransformerEncoderLayer(4, 2, activation="swish"), ValueError, "or a function"),
        (lambda _: F.scaled_dot_product_attention(X, X[:2], X[:2], enable_gqa=True), ValueError, "divide"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.MultiheadAttention(4, 2))


def test_a_custom_encoder_counts_even_if_it_is_an_empty_container():
    encoder = gm.nn.Sequential()
    assert gm.nn.Transformer(4, 2, 1, 1, 4, custom_encoder=encoder).encoder is encoder
