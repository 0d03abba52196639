"""Ops that combine the elements along some axes."""

import numpy as np
import scipy.special

import gradmaker as gm
from gradmaker.devices.dtypes import real_dtype
from tests.ops.record import ALL, INEXACT, REALS, Data, Record, Sample, always, floating, reductions

SAMPLES = [*reductions(), Sample(Data()), Sample(Data(2, 3), axis=())]
OVER_NOTHING = Sample(Data(2, 0), axis=1)
ONE_AXIS = [
    Sample(Data(3, 19), axis=-1),
    Sample(Data(2, 3), keepdims=True),
    Sample(Data(5, 3), axis=0),
    Sample(Data()),
    Sample(Data(0, 3), axis=1),
]
MASK = np.array([[True, True, False, True], [False, True, True, True]])
MASKED = Sample(Data(2, 4), axis=1, where=MASK.tolist())
FROM_ONE = Sample(Data(2, 4), axis=0, where=MASK[0].tolist(), initial=1)
SHORT_ROWS = Sample(Data(400, 3), axis=1)


def widened(dtype):
    return dtype if dtype in INEXACT else gm.uint64 if dtype.kind == "u" else gm.int64


def spread(dtype):
    return real_dtype(floating(dtype))


RECORDS = [
    Record("sum", gm.sum, np.sum, [*SAMPLES, OVER_NOTHING, FROM_ONE, SHORT_ROWS], ALL, widened),
    Record("mean", gm.mean, np.mean, SAMPLES, ALL, floating),
    Record("max", gm.max, np.max, [*SAMPLES, FROM_ONE, SHORT_ROWS], REALS),
    Record("min", gm.min, np.min, [*SAMPLES, FROM_ONE, SHORT_ROWS], REALS),
    Record("any", gm.any, np.any, [*SAMPLES, OVER_NOTHING, MASKED], ALL, always(gm.bool)),
    Record("all", gm.all, np.all, [*SAMPLES, OVER_NOTHING, MASKED], ALL, always(gm.bool)),
    Record("arg_extreme/max", gm.argmax, np.argmax, ONE_AXIS, REALS, always(gm.int64)),
    Record("arg_extreme/min", gm.argmin, np.argmin, ONE_AXIS, REALS, always(gm.int64)),
    Record("masked_mean", gm.mean, np.mean, [MASKED], ALL, floating),
    Record(
        "spread/var",
        gm.var,
        np.var,
        [*reductions(), Sample(Data(5), ddof=1), Sample(Data()), MASKED, Sample(Data(130, 127), axis=0)],
        ALL,
        spread,
    ),
    Record("spread/std", gm.std, np.std, [*reductions(), Sample(Data(5), correction=1), MASKED], ALL, spread),
    Record(
        "weighted_logsumexp",
        gm.special.logsumexp,
        scipy.special.logsumexp,
        [Sample(Data(3, 5), 1, Data(3, 5, low=0.5)), Sample(Data(2, 3), None, 2)],
        REALS,
        floating,
    ),
    Record(
        "logsumexp",
        gm.special.logsumexp,
        scipy.special.logsumexp,
        [*SAMPLES, Sample(Data(130, 127), axis=1)],
        REALS,
        floating,
    ),
]
