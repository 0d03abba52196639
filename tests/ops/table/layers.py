"""Activations, normalisation, attention and losses."""

import math

import numpy as np
import scipy.special
from scipy.special import expit

import gradmaker as gm
import gradmaker.nn.functional as F
from tests.ops.record import INEXACT, REALS, Data, Record, Sample, floating, positive, unary

BIG, MIDDLING = Data(130, 127), Data(67, 62)
IMAGES = Data(3, 4, 19, 19)
ALONG_AXES = [Sample(Data(3, 19), -1), Sample(Data(2, 3, 4), (0, 2)), Sample(Data(0, 3), 1), Sample(BIG, 1)]
LABELS = np.array([2, 0, -100, 2, 1])
VISIBLE = np.array([[True, False, True, True], [False, True, False, False], [True, True, True, False]])


def layer(name, function, reference, samples):
    return Record(name, function, reference, samples, REALS, floating)


def activation(name, reference, *others, large=BIG):
    samples = [*unary(lambda *shape: Data(*shape, low=-7, high=7)), *others, Sample(large)]
    return layer(name, getattr(F, name), reference, samples)


class Chances(Data):
    """Probabilities. Floats stay clear of 0 and 1, which are the only integers."""

    def draw(self, dtype, rng):
        low, high = (0.05, 0.95) if dtype in INEXACT else (0, 1)
        return Data(*self.shape, low=low, high=high).draw(dtype, rng)


def pairs(x, y):
    """Samples for a loss of two inputs of one shape."""
    return [Sample(x(*shape), y(*shape)) for shape in ((3, 19), (), MIDDLING.shape)]


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x * scipy.special.ndtr(x)


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def hardsigmoid(x, slope=1 / 6, offset=0.5):
    return np.clip(slope * x + offset, 0, 1)


def glu(x, axis=-1):
    values, gates = np.split(x, 2, axis)
    return values * expit(gates)


def swiglu(x, y=None):
    x, y = np.split(x, 2, -1) if y is None else (x, y)
    return x * expit(x) * y


def by_channel(values, x):
    return np.reshape(values, (-1, *[1] * (x.ndim - 2)))


def standardize(x, *, axis, eps, centre=True):
    x = x - x.mean(axis, keepdims=True) if centre else x
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + eps)


def rms_norm(x, shape, weight=1, *, eps):
    return standardize(x, axis=tuple(range(-len(shape), 0)), eps=eps, centre=False) * weight


def normalize(x, p=2, axis=1, eps=1e-12):
    return x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), eps)


def cosine_similarity(x, y, axis=1, eps=1e-8):
    x, y = (normalize(one, 2, axis, eps) for one in np.broadcast_arrays(x, y))
    return np.sum(x * y, axis)


def group_norm(x, groups, weight=1, bias=0, eps=1e-5):
    out = standardize(x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), axis=2, eps=eps)
    return out.reshape(x.shape) * by_channel(weight, x) + by_channel(bias, x)


def batch_norm(x, mean, var, weight=1, bias=0, training=False, eps=1e-5):
    if training:
        mean, var = (f(np.moveaxis(x, 1, 0).reshape(x.shape[1], -1), 1) for f in (np.mean, np.var))
    return (x - by_channel(mean, x)) * by_channel(weight / np.sqrt(var + eps), x) + by_channel(bias, x)


def instance_norm(x, mean=None, var=None, weight=1, bias=0, use_input_stats=True):
    if use_input_stats:
        return group_norm(x, x.shape[1], weight, bias)
    return batch_norm(x, mean, var, weight, bias)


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


def of_errors(function):
    def loss(x, target, reduction="mean", weight=1):
        return reduced(function(x - target) * weight, reduction, np.broadcast_to(weight, x.shape).sum())

    return loss


def weight_last(loss):
    return lambda x, target, reduction="mean", weight=None: loss(x, target, reduction, weight=weight)


def huber_loss(x, target, reduction="mean", delta=1.0, weight=1):
    return reduced(scipy.special.huber(delta, x - target) * weight, reduction, x.size)


def smooth_l1_loss(x, target, reduction="mean", beta=1.0):
    return huber_loss(x, target, reduction, beta) / beta if beta else of_errors(abs)(x, target, reduction)


def binary_cross_entropy(p, y, weight=1, reduction="mean"):
    with np.errstate(divide="ignore"):
        losses = -y * np.maximum(np.log(p), -100) - (1 - y) * np.maximum(np.log(1 - p), -100)
    return reduced(losses * weight, reduction, p.size)


def with_logits(x, y, weight=1, pos_weight=1, reduction="mean"):
    losses = (1 - y) * x + (1 + (pos_weight - 1) * y) * np.logaddexp(0, -x)
    return reduced(losses * weight * (y != -100), reduction, np.sum(y != -100))


def log_loss(p, y, epsilon=1e-4):
    return -y * np.log(p + epsilon) - (1 - y) * np.log(1 - p + epsilon)


def kl_div(x, y, reduction="mean", log_target=False):
    y = np.exp(y) if log_target else y
    losses = scipy.special.xlogy(y, y) - y * x
    return losses.sum() / len(x) if reduction == "batchmean" else reduced(losses, reduction, x.size)


def nll_loss(x, target, weight=None, reduction="mean"):
    counted = target != -100
    shares = counted * (1 if weight is None else weight[target * counted])
    picked = np.take_along_axis(x, (target * counted)[:, None], 1)[:, 0]
    return reduced(-picked * shares, reduction, shares.sum())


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


PAIRS = [*pairs(Data, Data)[:2], Sample(BIG, BIG, "none")]
ERRORS = [
    *PAIRS,
    Sample(Data(4), Data(4), "none"),
    Sample(Data(2, 3), Data(2, 3), "mean", positive(3)),
    Sample(Data(0), Data(0), "sum"),
]
RUNNING = Data(3), positive(3)

RECORDS = [
    Record("relu", F.relu, lambda x: np.where(x > 0, x, 0), [*unary(), Sample(BIG)], REALS - {gm.bool}),
    layer("sigmoid", F.sigmoid, scipy.special.expit, [*unary(), Sample(BIG)]),
    layer("gelu", F.gelu, gelu, [*unary(), Sample(Data(19), "tanh"), Sample(BIG)]),
    Record(
        "relu6",
        F.relu6,
        lambda x: np.clip(x, 0, 6),
        [Sample(Data(3, 19, low=-3, high=9)), *unary()[1:], Sample(BIG)],
        REALS - {gm.bool},
    ),
    activation("hardtanh", lambda x, low=-1, high=1: np.clip(x, low, high), Sample(Data(9), -0.5, 2)),
    activation("leaky_relu", lambda x, slope=0.01: np.where(x > 0, x, slope * x), Sample(Data(9), -2)),
    activation("elu", elu, Sample(Data(9), 0.3)),
    activation("celu", lambda x, alpha=1.0: alpha * elu(x / alpha), Sample(Data(9), 0.3)),
    activation("selu", lambda x: 1.05070098735548049 * elu(x, 1.67326324235437728)),
    activation("hardsigmoid", hardsigmoid, Sample(Data(9), slope=0.2, offset=0.3)),
    activation("hardswish", lambda x: x * hardsigmoid(x)),
    activation("softsign", lambda x: x / (1 + abs(x))),
    activation("tanhshrink", lambda x: x - np.tanh(x)),
    activation("softplus", softplus, Sample(Data(9), 2, 1.5), large=MIDDLING),
    activation("logsigmoid", scipy.special.log_expit, large=MIDDLING),
    activation("silu", lambda x: x * expit(x), large=MIDDLING),
    activation("mish", lambda x: x * np.tanh(softplus(x)), large=MIDDLING),
    layer(
        "prelu",
        F.prelu,
        lambda x, weight: np.where(x > 0, x, x * weight.squeeze()),
        [Sample(Data(3, 19), Data(19)), Sample(Data(), Data(1)), Sample(BIG, Data(127))],
    ),
    layer("glu", F.glu, glu, [Sample(Data(3, 38)), Sample(Data(4, 0), 0), Sample(MIDDLING)]),
    layer("swiglu", F.swiglu, swiglu, [Sample(Data(3, 38)), Sample(Data(2, 3), Data(3)), Sample(MIDDLING)]),
    layer("softmin", F.softmin, lambda x, axis: scipy.special.softmax(-x, axis), ALONG_AXES),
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
        "rms_norm",
        F.rms_norm,
        rms_norm,
        [
            Sample(Data(3, 19), (19,), Data(19), eps=1e-6),
            Sample(Data(0, 2, 3), (2, 3), eps=0.1),
            Sample(MIDDLING, (62,), Data(62), eps=1e-6),
        ],
    ),
    layer(
        "group_norm",
        F.group_norm,
        group_norm,
        [
            Sample(Data(2, 6, 5), 2, Data(6), Data(6)),
            Sample(Data(3, 8), 2, eps=0.1),
            Sample(Data(0, 4, 2), 4),
            Sample(IMAGES, 2, Data(4), Data(4)),
        ],
    ),
    layer(
        "batch_norm",
        F.batch_norm,
        batch_norm,
        [
            Sample(Data(4, 3, 5), None, None, Data(3), Data(3), training=True),
            Sample(Data(9, 2), None, None, training=True, eps=0.1),
            Sample(Data(2, 3, 2), *RUNNING, Data(3), Data(3)),
            Sample(Data(0, 3), *RUNNING),
            Sample(IMAGES, None, None, Data(4), Data(4), training=True),
        ],
    ),
    layer(
        "instance_norm",
        F.instance_norm,
        instance_norm,
        [
            Sample(Data(2, 3, 9), None, None, Data(3), Data(3)),
            Sample(Data(2, 3, 2), *RUNNING, use_input_stats=False),
            Sample(IMAGES),
        ],
    ),
    layer(
        "normalize",
        F.normalize,
        normalize,
        [Sample(Data(3, 19)), Sample(Data(4, 3), 3, 0, 3.5), Sample(Data(0, 3)), Sample(MIDDLING)],
    ),
    layer(
        "cosine_similarity",
        F.cosine_similarity,
        cosine_similarity,
        [Sample(Data(3, 19), Data(3, 19)), Sample(Data(2, 1, 5), Data(3, 5), -1), Sample(MIDDLING, Data(62))],
    ),
    Record(
        "channel_moments",
        lambda x, axis: gm.stack(gm.ops.channel_moments(x, axis=axis)),
        lambda x, axis: np.stack([x.mean(axis), x.var(axis, ddof=1)]).reshape(2, -1, x.shape[1]).mean(1),
        [Sample(Data(4, 3, 5), (0, 2)), Sample(Data(4, 3, 5), (2,)), Sample(IMAGES, (0, 2, 3))],
        REALS,
        floating,
        differentiable=False,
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
    layer("mse_loss", weight_last(F.mse_loss), of_errors(np.square), ERRORS),
    layer("l1_loss", weight_last(F.l1_loss), of_errors(abs), ERRORS),
    layer(
        "huber_loss",
        F.huber_loss,
        huber_loss,
        [*PAIRS, Sample(Data(2, 5), Data(2, 5), "mean", 2.5, Data(5))],
    ),
    layer(
        "smooth_l1_loss",
        F.smooth_l1_loss,
        smooth_l1_loss,
        [*PAIRS, Sample(Data(9), Data(9), "none", 2.5), Sample(Data(9), Data(9), "sum", 0)],
    ),
    layer(
        "binary_cross_entropy",
        F.binary_cross_entropy,
        binary_cross_entropy,
        [
            *pairs(Chances, Chances),
            Sample(Chances(2, 3), Chances(2, 3), positive(3), reduction="none"),
            Sample(Chances(0), Chances(0), reduction="sum"),
        ],
    ),
    layer(
        "binary_cross_entropy_with_logits",
        lambda x, y, weight=None, pos_weight=None, **options: F.binary_cross_entropy_with_logits(
            x, y, weight, pos_weight=pos_weight, **options
        ),
        with_logits,
        [
            *pairs(Data, Chances),
            Sample(Data(2, 3), Chances(2, 3), positive(2, 1), positive(3), reduction="none"),
            Sample(Data(5), np.minimum(LABELS, 1)),
        ],
    ),
    layer(
        "log_loss",
        F.log_loss,
        log_loss,
        [*pairs(Chances, Chances), Sample(Chances(4), Chances(4), 0.1)],
    ),
    layer(
        "kl_div",
        F.kl_div,
        kl_div,
        [
            *pairs(Data, Chances),
            Sample(Data(2, 3), Data(2, 3), reduction="batchmean", log_target=True),
            Sample(Data(0), Chances(0), reduction="none"),
        ],
    ),
    layer(
        "nll_loss",
        F.nll_loss,
        nll_loss,
        [
            Sample(Data(5, 19), LABELS),
            Sample(Data(5, 3), LABELS, positive(3)),
            Sample(Data(1, 3, 5), LABELS[None], reduction="none"),
            Sample(MIDDLING, np.arange(67) % 62),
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
