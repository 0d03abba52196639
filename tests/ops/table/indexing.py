"""Gathers and scatters."""

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F
from tests.ops.record import DTYPE, INTEGERS, Data, Record, Sample, always

ROWS = np.array([[2, 0], [2, -1]])
COLUMNS = np.array([1, 1], np.uint8)
IDS = np.array([[2, 0, 2], [1, 2, 3]])
NONE = np.zeros(0, np.int64)


def indexed(x, *indices):
    return x[indices]


def assigned(x, values, *indices):
    x = x.copy()
    x[indices] = values
    return x


def scattered(values, *indices, shape):
    out = np.zeros(shape, values.dtype)
    np.add.at(out, indices, values)
    return out


def last_writers(targets, *, length):
    writers = {int(target): position for position, target in enumerate(targets)}
    return np.array([writers.get(place, -1) for place in range(length)])


def natural(*shape):
    return Data(*shape, low=0)


RECORDS = [
    Record(
        "gather",
        indexed,
        indexed,
        [
            Sample(Data(4, 19), ROWS),
            Sample(Data(3, 2), ROWS, COLUMNS),
            Sample(Data(3, 2, 2), ROWS, slice(None), COLUMNS),
            Sample(Data(3), np.array(1)),
            Sample(Data(3, 2), NONE),
        ],
    ),
    Record(
        "scatter_add",
        gm.ops.scatter_add,
        scattered,
        [
            Sample(Data(2, 2, 19), ROWS, shape=(3, 19)),
            Sample(Data(2, 2), ROWS, COLUMNS, shape=(3, 2)),
            Sample(Data(), np.array(1), shape=(3,)),
            Sample(Data(0), NONE, shape=(3,)),
        ],
    ),
    Record(
        "setitem",
        assigned,
        assigned,
        [
            Sample(Data(4, 3), Data(2, 2, 3), ROWS),
            Sample(Data(3, 2), Data(), ROWS, COLUMNS),
            Sample(Data(2, 3), Data(), IDS == 2),
        ],
    ),
    Record(
        "last_writer",
        gm.ops.last_writer,
        last_writers,
        [Sample(natural(9), length=5), Sample(natural(0), length=2)],
        INTEGERS,
        always(gm.int64),
    ),
    Record(
        "check_index",
        lambda index: gm.ops.check_index(index, length=4, what="index"),
        np.copy,
        [Sample(natural(3, 19)), Sample(natural()), Sample(natural(0))],
        INTEGERS,
    ),
    Record(
        "take",
        gm.take,
        np.take,
        [Sample(Data(2, 3, 2), ROWS, 1), Sample(Data(2, 3), ROWS), Sample(Data(2, 3), NONE, -1)],
    ),
    Record(
        "take_along_axis",
        gm.take_along_axis,
        np.take_along_axis,
        [Sample(Data(2, 4), IDS, 1), Sample(Data(3, 2), ROWS, 0), Sample(Data(2, 4), IDS[:1], -1)],
    ),
    Record(
        "one_hot",
        F.one_hot,
        lambda ids, classes, dtype: np.eye(classes, dtype=dtype)[ids],
        [Sample(ids, 4, dtype=DTYPE) for ids in (IDS, np.array(3), NONE)],
    ),
    Record(
        "embedding",
        F.embedding,
        lambda ids, weight, padding_idx=None: weight[ids],
        [
            Sample(IDS, Data(5, 19)),
            Sample(IDS, Data(5, 2), padding_idx=-1),
            Sample(np.array(1), Data(2, 3)),
            Sample(NONE, Data(2, 3)),
        ],
    ),
]

REPEATS = np.array([2, 0, 2])
KEYS = [
    (slice(None), REPEATS),
    (REPEATS[:, None], ..., REPEATS),
    (np.array([True, False, True]), 1),
    (REPEATS[:0],),
]


def with_items(x, values, key):
    x = x.copy()
    x[key] = values
    return x


RECORDS += [
    Record(
        "get_items", gm.ops.get_items, lambda x, key: x[key], [Sample(Data(3, 3, 4), key=key) for key in KEYS]
    ),
    Record(
        "set_items",
        gm.ops.set_items,
        with_items,
        [Sample(Data(3, 3, 4), Data(*np.empty((3, 3, 4))[key].shape), key=key) for key in KEYS],
    ),
]
