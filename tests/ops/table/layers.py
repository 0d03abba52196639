"""Activations, normalisation, attention and losses."""

import numpy as np
import scipy.special

import gradmaker as gm
import gradmaker.nn.functional as F
from tests.ops.record import REALS, Data, Record, Sample, floating, positive, unary

BIG = Data(130, 127)
ALONG_AXES = [Sample(Data(3, 19), -1), Sample(Data(2, 3, 4), (0, 2)), Sample(Data(0, 3), 1), Sample(BIG, 1)]
LABELS = np.array([2, 0, -100, 2, 1])
VISIBLE = np.array([[True, False, True, True], [False, True, False, False], [True, True, True, False]])


def layer(name, function, reference, samples):
    return Record(name, function, reference, samples, REALS, floating)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x * scipy.special.ndtr(x)


def standardize(x, *, axis, eps):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def layer_norm(x, shape, weight=None, bias=0, eps=1e-5):
    out = standardize(x, axis=tuple(range(-len(shape), 0)), eps=eps)
    return out * (1 if weight is None else weight) + bias


def attention(query, key, value, mask=None, is_causal=False, scale=None):
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    return scipy.special.softmax(scores, -1) @ value


def reduced(losses, reduction, count):
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


def mse_loss(x, target, reduction="mean"):
    return reduced((x - target) ** 2, reduction, x.size)


def cross_entropy(logits, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    axis = min(logits.ndim - 1, 1)
    classes = logits.shape[axis]
    weight = np.ones(classes) if weight is None else weight
    surprise = -np.moveaxis(scipy.special.log_softmax(logits, axis), axis, -1) * weight
    if target.dtype.kind == "f":
        chances, counted, count = np.moveaxis(target, axis, -1), True, target.size / classes
    else:
        chances, counted = target[..., None] == np.arange(classes), target != ignore_index
        count = (chances * weight)[counted].sum()
    chances = chances * (1 - label_smoothing) + label_smoothing / classes
    return reduced((surprise * chances).sum(-1) * counted, reduction, count)


RECORDS = [
    Record("relu", F.relu, lambda x: np.where(x > 0, x, 0), [*unary(), Sample(BIG)], REALS - {gm.bool}),
    layer("sigmoid", F.sigmoid, scipy.special.expit, [*unary(), Sample(BIG)]),
    layer("gelu", F.gelu, gelu, [*unary(), Sample(Data(19), "tanh"), Sample(BIG)]),
    layer("softmax", F.softmax, scipy.special.softmax, ALONG_AXES),
    layer("log_softmax", F.log_softmax, scipy.special.log_softmax, ALONG_AXES),
    layer(
        "standardize",
        gm.ops.standardize,
        standardize,
        [Sample(Data(3, 4, 5), axis=(0, 2), eps=0.1), Sample(Data(), axis=(), eps=0.1)],
    ),
    layer(
        "layer_norm",
        F.layer_norm,
        layer_norm,
        [
            Sample(Data(3, 19), (19,), Data(19), Data(19)),
            Sample(Data(2, 3, 4), (3, 4), eps=0.1),
            Sample(Data(9), (9,), None, Data(9)),
            Sample(Data(0, 3), (3,), Data(3)),
            Sample(BIG, (127,), Data(127), Data(127)),
        ],
    ),
    layer(
        "attention",
        F.scaled_dot_product_attention,
        attention,
        [
            Sample(Data(2, 3, 5), Data(2, 4, 5), Data(2, 4, 6)),
            Sample(Data(3, 2), Data(4, 2), Data(4, 3), is_causal=True, scale=0.3),
            Sample(Data(2, 3, 2), Data(1, 4, 2), Data(4, 3), VISIBLE),
            Sample(Data(3, 2), Data(4, 2), Data(4, 3), np.log(VISIBLE + 0.5)),
            Sample(Data(0, 2), Data(4, 2), Data(4, 3)),
            Sample(Data(2, 3, 41, 17), Data(2, 3, 41, 17), Data(2, 3, 41, 5), is_causal=True),
        ],
    ),
    layer(
        "mse_loss",
        F.mse_loss,
        mse_loss,
        [
            Sample(Data(3, 19), Data(3, 19)),
            Sample(Data(), Data(), "none"),
            Sample(Data(4), Data(4), "sum"),
            Sample(Data(0), Data(0), "sum"),
        ],
    ),
    layer(
        "cross_entropy",
        F.cross_entropy,
        cross_entropy,
        [
            Sample(Data(5, 19), LABELS),
            Sample(Data(5, 3), LABELS, positive(3), label_smoothing=0.2),
            Sample(Data(5, 3), LABELS % 3, ignore_index=0, reduction="none"),
            Sample(Data(1, 3, 5), LABELS[None], reduction="sum"),
            Sample(Data(3), np.array(1, np.uint8)),
            Sample(Data(3, 4), VISIBLE / VISIBLE.sum(1, keepdims=True), positive(4), label_smoothing=0.1),
            Sample(Data(0, 3), LABELS[:0], reduction="none"),
            Sample(BIG, np.arange(130) % 127),
        ],
    ),
]
