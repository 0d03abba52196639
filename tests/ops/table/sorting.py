"""Sorting and selection."""

import numpy as np

import gradmaker as gm
from tests.ops.record import ALL, Data, Record, Sample, always

LINES = [
    Sample(Data(3, 19)),
    Sample(Data(4, 2, 3), axis=0),
    Sample(Data(2, 3), axis=None),
    Sample(Data(2, 0)),
]
INDICES = always(gm.int64)


def argsort(x, axis=-1, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def sort(x, axis=-1, descending=False):
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


def sorted_parts(xp, parts, kth):
    """A partition along the first axis, in a form that does not depend on the algorithm."""
    return xp.concat([xp.sort(parts[:kth], 0), parts[kth:][:1], xp.sort(parts[kth:][1:], 0)])


def topk(x, k, axis=-1, largest=True):
    return np.take(sort(x, axis, largest), range(k), axis)


DOWN = Sample(Data(5, 3), axis=0, descending=True)
KTH = [Sample(Data(19, 3), 7), Sample(Data(5), -2)]
TOP = [Sample(Data(3, 19), 4), Sample(Data(5, 2), 5, 0, False), Sample(Data(3), 0)]
TOP += [Sample(Data(2, 130), 2, -1, largest) for largest in (True, False)]

RECORDS = [
    Record("sort", gm.sort, sort, [*LINES, DOWN]),
    Record("argsort", gm.argsort, argsort, [*LINES, DOWN], ALL, INDICES),
    Record(
        "inverse_permutation",
        lambda x: gm.ops.inverse_permutation(gm.argsort(x)),
        lambda x: np.argsort(argsort(x)),
        [Sample(Data(3, 19)), Sample(Data(2, 0))],
        ALL,
        INDICES,
    ),
    Record("lexsort", gm.lexsort, np.lexsort, [Sample(Data(3, 19)), Sample(Data(2, 4, 3), 0)], ALL, INDICES),
    Record(
        "partition_order",
        lambda x, kth: sorted_parts(gm, gm.take_along_axis(x, gm.argpartition(x, kth, 0), 0), kth),
        lambda x, kth: np.sort(x, 0),
        KTH,
    ),
    Record(
        "partition",
        lambda x, kth: sorted_parts(gm, gm.partition(x, kth, 0), kth),
        lambda x, _: np.sort(x, 0),
        KTH,
    ),
    Record("top_order", lambda *args: gm.topk(*args).values, topk, TOP),
]
