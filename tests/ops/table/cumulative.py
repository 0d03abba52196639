"""Products, and running sums, products and extremes."""

import numpy as np

import gradmaker as gm
from gradmaker.ops import cumulative
from tests.ops.record import ALL, INEXACT, REALS, Data, Record, Sample
from tests.ops.table.reduction import widened


def near_one(*shape):
    return Data(*shape, low=-1.2, high=1.2)


def running(data=Data, **kwargs):
    return [
        Sample(data(3, 11), axis=-1, **kwargs),
        Sample(data(4, 2, 3), axis=0, **kwargs),
        Sample(data(2, 0), axis=1, **kwargs),
    ]


def recurrence(factors, terms):
    out = terms.copy()
    for k in range(1, terms.shape[-1]):
        out[..., k] += factors[..., k] * out[..., k - 1]
    return out


def cumprod_pullback(weights, x):
    places = np.arange(x.shape[-1])
    slopes = [(weights * np.cumprod(np.where(places == i, 1, x), -1))[..., i:].sum(-1) for i in places]
    return np.stack(slopes, -1)


PAIRS = [Sample(near_one(3, 11), near_one(3, 11)), Sample(near_one(1), near_one(1))]
PRODUCTS = [
    Sample(near_one(3, 7), axis=-1),
    Sample(near_one(2, 3, 2), axis=(2, 0), keepdims=True),
    Sample(near_one(2, 3), where=[True, False, True], initial=2),
    Sample(Data(2, 0), axis=1),
    Sample(Data()),
]

RECORDS = [
    Record("prod", gm.prod, np.prod, PRODUCTS, ALL, widened),
    Record("cumsum", gm.cumsum, np.cumsum, [*running(), Sample(Data(2, 3)), Sample(Data())], ALL, widened),
    Record("cumprod", gm.cumprod, np.cumprod, [*running(near_one), Sample(Data())], ALL, widened),
    Record(
        "cumulative_sum", gm.cumulative_sum, np.cumulative_sum, running(include_initial=True), ALL, widened
    ),
    Record(
        "cumulative_prod",
        gm.cumulative_prod,
        np.cumulative_prod,
        running(near_one, include_initial=True),
        ALL,
        widened,
    ),
    Record("running_extreme/max", cumulative.cumulative_max, np.maximum.accumulate, running(), REALS),
    Record("running_extreme/min", cumulative.cumulative_min, np.minimum.accumulate, running()[:1], REALS),
    Record("recurrence", gm.ops.recurrence, recurrence, PAIRS, INEXACT),
    Record("cumprod_pullback", gm.ops.cumprod_pullback, cumprod_pullback, PAIRS, INEXACT),
]
