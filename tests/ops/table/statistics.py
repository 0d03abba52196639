"""Averages, quantiles and correlations, and the reductions that skip NaN."""

import numpy as np

import gradmaker as gm
from tests.ops.record import (
    ALL,
    BOOLEANS,
    REALS,
    Data,
    Record,
    Sample,
    always,
    floating,
    positive,
)
from tests.ops.table.cumulative import near_one
from tests.ops.table.reduction import spread

GAPS = np.array([[0, 1, 0, 0, 0], [0, 0, 0, 0, 0], [1, 0, 0, 1, 0]], bool)


def skipping(name, *args, dtypes=ALL, result=floating):
    """The record of a function that skips NaN, on data with gaps."""

    def ours(x, gaps, **options):
        return getattr(gm, name)(gm.where(gaps, np.nan, x), *args, **options)

    def reference(x, gaps, **options):
        return getattr(np, name)(np.where(gaps, np.nan, x), *args, **options)

    samples = [Sample(near_one(3, 5), GAPS, axis=1), Sample(near_one(3, 5), GAPS)]
    return Record(name, ours, reference, samples, dtypes, result)


RECORDS = [
    Record(
        "ranked",
        lambda x, places: gm.ops.ranked(x, places),
        lambda x, places: np.take_along_axis(np.sort(x), places, -1),
        [Sample(Data(2, 5), np.array([[1, 4], [0, 0]])), Sample(Data(12), np.arange(9))],
        REALS,
    ),
    Record(
        "median",
        gm.median,
        np.median,
        [Sample(Data(3, 8), 1), Sample(Data(3, 2, 3), (2, 0), keepdims=True), Sample(Data())],
        REALS,
        floating,
    ),
    Record(
        "quantile",
        gm.quantile,
        np.quantile,
        [
            Sample(Data(9, 2), [0, 0.3, 0.35, 0.8, 1], 0),
            Sample(Data(2, 6), [[0.1], [0.7]], 1, method="midpoint"),
        ],
        REALS,
        floating,
    ),
    Record(
        "percentile",
        gm.percentile,
        np.percentile,
        [Sample(Data(2, 7), [10, 65], -1, method="nearest")],
        REALS,
    ),
    Record(
        "ptp", gm.ptp, np.ptp, [Sample(Data(3, 5), 1), Sample(Data(2, 2), keepdims=True)], REALS - BOOLEANS
    ),
    Record(
        "average",
        gm.average,
        np.average,
        [
            Sample(Data(3, 4), 1, positive(3, 4)),
            Sample(Data(2, 3, 4), (2, 0), positive(4, 2), keepdims=True),
            Sample(Data(3)),
        ],
        ALL,
        floating,
    ),
    Record(
        "cov",
        gm.cov,
        np.cov,
        [
            Sample(Data(3, 7)),
            Sample(Data(4, 2), Data(4), rowvar=False, bias=True),
            Sample(Data(2, 4), fweights=[1, 0, 2, 3], aweights=[0.5, 1, 2, 1]),
            Sample(Data(5), ddof=2),
        ],
        ALL,
        floating,
    ),
    Record(
        "corrcoef", gm.corrcoef, np.corrcoef, [Sample(Data(3, 19)), Sample(Data(19), Data(19))], ALL, floating
    ),
    *(skipping(name) for name in ("nansum", "nanprod", "nancumsum", "nancumprod", "nanmean")),
    *(skipping(name, result=spread) for name in ("nanvar", "nanstd")),
    *(skipping(name, dtypes=REALS) for name in ("nanmax", "nanmin", "nanmedian")),
    *(skipping(name, dtypes=REALS, result=always(gm.int64)) for name in ("nanargmax", "nanargmin")),
    skipping("nanquantile", [0.2, 0.9], dtypes=REALS),
    skipping("nanpercentile", 30, dtypes=REALS),
]
