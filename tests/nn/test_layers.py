"""Layers and losses, by stated values."""

import math

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import nn


@pytest.mark.parametrize(
    ("build", "shape", "fan_in"),
    [
        (lambda: nn.Linear(25, 400), (400, 25), 25),
        (lambda: nn.Conv2d(8, 400, (2, 3), groups=2), (400, 4, 2, 3), 24),
    ],
)
def test_weights_start_uniform_within_the_root_of_the_fan_in(build, shape, fan_in):
    layer = build()
    assert (layer.weight.shape, layer.bias.shape) == (shape, shape[:1])
    for values in (layer.weight.numpy() * fan_in**0.5, layer.bias.numpy() * fan_in**0.5):
        assert -1 <= values.min() < -0.95 and 0.95 < values.max() <= 1
        assert values.std() == pytest.approx(3**-0.5, rel=0.1)


def test_layer_norm_starts_as_plain_standardisation():
    layer = nn.LayerNorm(2, eps=0)
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([1, 1], [0, 0])
    assert layer(gm.tensor([[1.0, 5.0]])).tolist() == [[-1, 1]]


@pytest.mark.parametrize("dtype", [gm.bfloat16, gm.float64], ids=str)
def test_layers_take_a_dtype(dtype):
    layers = [nn.Linear(2, 2, dtype=dtype), nn.Conv2d(1, 1, 1, dtype=dtype), nn.LayerNorm(2, dtype=dtype)]
    model = nn.Sequential(nn.Embedding(3, 2, dtype=dtype), *layers)
    out = model([[0, 1]])
    out.sum().backward()
    assert {x.dtype for p in model.parameters() for x in (p, p.grad, out)} == {dtype}


def test_linear_and_convolution(run):
    assert run(F.linear)(gm.tensor([1.0, 2.0]), gm.tensor([[3.0, 4.0]]), gm.tensor([5.0])).tolist() == [16]
    image, weight = gm.arange(6.0).reshape(1, 2, 3), gm.tensor([[[[1.0, 10.0]]]])
    assert run(F.conv2d)(image, weight, gm.ones(1)).tolist() == [[[11, 22], [44, 55]]]


def test_the_padding_row_starts_at_zero_is_read_as_stored_and_gets_no_gradient(run):
    layer = nn.Embedding(3, 2, padding_idx=-1)
    assert layer.padding_idx == 2 and layer.weight[2].tolist() == [0, 0]
    total = gm.value_and_grad(lambda weight: F.embedding([2, 0, 0], weight, -1).sum())
    value, grad = run(total)(gm.tensor([[1.0], [2.0], [4.0]]))
    assert (value.item(), grad.tolist()) == (6, [[2], [0], [0]])


def test_cross_entropy_of_equal_logits(run):
    value, grad = run(gm.value_and_grad(F.cross_entropy))(gm.zeros((2, 4)), gm.tensor([1, -100]))
    assert value.item() == pytest.approx(math.log(4))
    np.testing.assert_allclose(grad, [[0.25, -0.75, 0.25, 0.25], [0] * 4], rtol=1e-6)


def test_cross_entropy_with_every_label_ignored(run):
    value, grad = run(gm.value_and_grad(F.cross_entropy))(gm.ones((2, 2)), gm.tensor([-100, -100]))
    assert (value.item(), grad.tolist()) == (0, [[0, 0], [0, 0]])


def test_a_negative_label_can_be_the_ignored_one(run):
    loss = run(lambda x, y: F.cross_entropy(x, y, ignore_index=-1))(gm.zeros((2, 2)), gm.tensor([-1, 0]))
    assert loss.item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("bad", [-1, 3, 2**32])
@pytest.mark.parametrize(
    ("use", "what"),
    [
        (lambda ids: F.cross_entropy(gm.zeros((2, 3)), ids), "label"),
        (lambda ids: F.embedding(ids, gm.zeros((3, 2))), "embedding id"),
        (lambda ids: F.one_hot(ids, 3), "class"),
    ],
)
def test_an_id_out_of_range_is_an_error_that_names_it(use, what, bad, run):
    with pytest.raises(IndexError, match=f"{what} {bad} is out of range"):
        run(use)(gm.tensor([0, bad]))


def test_narrow_ids_reach_long_tables(run):
    ids = gm.tensor([255], gm.uint8)
    assert run(F.embedding)(ids, gm.arange(300.0)[:, None]).tolist() == [[255]]
    assert run(lambda ids: F.one_hot(ids, 300).argmax())(ids).item() == 255


@pytest.mark.parametrize("mask", [[[True, False], [False, False]], [[0, -math.inf], [-math.inf] * 2]])
def test_a_query_that_sees_nothing_gives_zeros(mask, run):
    def attend(query, values):
        out = F.scaled_dot_product_attention(query, query, values, gm.tensor(mask))
        return out.sum(), out

    grads, out = run(gm.grad(attend, (0, 1), has_aux=True))(gm.ones((2, 1)), gm.tensor([[2.0], [6.0]]))
    assert out.tolist() == [[2], [0]] and [g.tolist() for g in grads] == [[[0], [0]], [[1], [0]]]


def test_attention_drops_weights():
    out = F.scaled_dot_product_attention(gm.zeros((50, 1)), gm.zeros((4, 1)), gm.eye(4), dropout_p=0.5)
    assert set(out.ravel().tolist()) == {0, 0.5}


def test_a_float_mask_gets_its_gradient(run):
    def attend(mask):
        return F.scaled_dot_product_attention(gm.zeros((1, 1)), gm.zeros((2, 1)), [[2.0], [6.0]], mask).sum()

    assert run(gm.grad(attend))(gm.zeros((1, 2))).tolist() == [[-1, 1]]


def test_dropout_follows_the_mode():
    layer, x = nn.Dropout(0.5), gm.ones(64)
    assert set(layer(x).tolist()) == {0, 2} and layer.eval()(x) is x


IMAGE, MATRIX = gm.ones((1, 2, 4, 4)), gm.ones((3, 2))
REFUSED = {
    r"\(3, 1\) and \(3,\)": lambda: F.mse_loss(gm.ones((3, 1)), gm.ones(3)),
    "reduction must be": lambda: F.mse_loss(MATRIX, MATRIX, "average"),
    "without the class axis": lambda: F.cross_entropy(MATRIX, gm.zeros(3)),
    "target of shape": lambda: F.cross_entropy(MATRIX, gm.zeros((3, 1), gm.int64)),
    "a weight for each of 2": lambda: F.cross_entropy(MATRIX, [0, 0, 0], gm.ones(3)),
    "label_smoothing": lambda: F.cross_entropy(MATRIX, [0, 0, 0], label_smoothing=2),
    "in_features": lambda: nn.Linear(3, 2)(MATRIX),
    "linear needs a bias": lambda: F.linear(MATRIX, MATRIX, gm.ones((3, 1))),
    "channels / groups": lambda: nn.Conv2d(3, 2, 1)(IMAGE),
    "conv2d needs a bias": lambda: F.conv2d(IMAGE, IMAGE, gm.ones(2)),
    "does not fit": lambda: nn.Conv2d(2, 2, 5)(IMAGE),
    "stride of 1": lambda: nn.Conv2d(2, 2, 3, 2, "same")(IMAGE),
    "must divide": lambda: nn.Conv2d(3, 2, 1, groups=2),
    "stride must be": lambda: F.max_pool2d(IMAGE, 2, 0),
    "more than half": lambda: F.avg_pool2d(IMAGE, 2, padding=2),
    "max_pool2d needs": lambda: F.max_pool2d(MATRIX, 2),
    "last axes": lambda: nn.LayerNorm(3)(MATRIX),
    "padding_idx 3": lambda: nn.Embedding(3, 2, 3),
    "4 axes": lambda: nn.BatchNorm2d(2)(MATRIX),
    "num_groups=2": lambda: nn.GroupNorm(2, 3),
    "same leading axes": lambda: nn.Bilinear(2, 2, 1)(MATRIX, MATRIX[:1]),
    "cannot split axis 1": lambda: nn.Unflatten(1, (3, -1))(MATRIX),
    "p from 0 to 1": lambda: nn.Dropout(50),
    "got False": lambda: nn.MSELoss(False),
    r"target of shape \(3,\)": lambda: nn.CosineEmbeddingLoss()(MATRIX, MATRIX, gm.ones((3, 1))),
    "approximate": lambda: F.gelu(MATRIX, "fast"),
    "must end in": lambda: F.scaled_dot_product_attention(MATRIX, MATRIX.T, MATRIX),
}


@pytest.mark.parametrize("message", REFUSED)
def test_errors_say_what_is_wrong(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


def test_batch_norm_of_one_value_a_channel_leaves_its_statistics(run):
    layer = nn.BatchNorm2d(2, momentum=None)
    with pytest.raises(ValueError, match="one value a channel"):
        run(layer)(gm.ones((1, 2, 1, 1)))
    assert [x.tolist() for x in layer.buffers()] == [[0, 0], [1, 1], 0]


def test_a_bad_label_in_a_compiled_step_leaves_the_statistics():
    layer, loss = nn.BatchNorm1d(2), nn.CrossEntropyLoss([1.0, 2.0])
    with pytest.raises(IndexError, match="label -1"):
        gm.jit(lambda x, y: loss(layer(x), y))(gm.ones((2, 2)), gm.tensor([0, -1]))
    assert [x.tolist() for x in layer.buffers()] == [[0, 0], [1, 1], 0]


def test_a_pretrained_table_is_copied_and_frozen():
    table = gm.ones((2, 1), gm.float64)
    layer = nn.Embedding.from_pretrained(table, padding_idx=0)
    table[0] = 5
    assert (
        layer([0]).tolist() == [[1]] and layer.weight.dtype == gm.float64 and not layer.weight.requires_grad
    )


def test_channel_dropout_drops_whole_channels():
    out = nn.Dropout2d()(gm.ones((4, 8, 2, 2)))
    assert set(out.sum(axis=(2, 3)).ravel().tolist()) == {0, 8}


def test_losses_check_values_when_they_run(run):
    with pytest.raises(ValueError, match="targets of 1 and -1"):
        run(nn.HingeEmbeddingLoss())(gm.ones(2), gm.tensor([0, 1]))
    with pytest.raises(ValueError, match="negative var"):
        run(nn.GaussianNLLLoss())(gm.ones(2), gm.ones(2), gm.tensor([1.0, -1.0]))
