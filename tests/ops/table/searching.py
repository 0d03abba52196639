"""Finding where elements are, or where they belong. Those that cannot be traced are in test_searching.py."""

import numpy as np

import gradmaker as gm
from gradmaker.devices.dtypes import BITS
from tests.ops.record import ALL, REALS, Data, Record, Sample, always, floating
from tests.ops.table.reduction import widened

INDICES = always(gm.int64)
SLOTS = np.array([2, 0, 2, 3, 0, 2])
POINTS = np.array([0.1, 2.0, -1.0, 1.9, 0.7, 1.0])

RECORDS = [
    Record(
        "searchsorted",
        lambda x, v, side: gm.searchsorted(x, v, side, gm.argsort(x)),
        lambda x, v, side: np.searchsorted(np.sort(x), v, side),
        [Sample(Data(19), Data(3, 4), "left"), Sample(Data(5), 1, "right"), Sample(Data(0), Data(2), "left")],
        ALL,
        INDICES,
    ),
    Record(
        "require",
        lambda x: gm.ops.require(x == x, message="NaN"),
        lambda x: x == x,
        [Sample(Data(2, 3))],
        ALL,
        always(gm.bool),
    ),
    Record(
        "digitize",
        gm.digitize,
        np.digitize,
        [Sample(Data(3, 4), [-1, 0, 2]), Sample(Data(9), [2, 1, 1, -1], right=True), Sample(Data(2), [])],
        REALS,
        INDICES,
    ),
    Record(
        "count_nonzero",
        gm.count_nonzero,
        np.count_nonzero,
        [Sample(Data(3, 4), 1), Sample(Data(0))],
        ALL,
        INDICES,
    ),
    Record(
        "isin",
        lambda x, tests, **options: gm.isin(x, gm.concat([x[0, ::2], tests]), **options),
        lambda x, tests, **options: np.isin(x, np.concat([x[0, ::2], tests]), **options),
        [Sample(Data(3, 5), Data(2)), Sample(Data(2, 2), Data(0), invert=True)],
        ALL,
        always(gm.bool),
    ),
    Record(
        "bincount",
        gm.bincount,
        lambda x, weights, length: weights @ np.eye(length)[x],
        [Sample(SLOTS, Data(6), 5)],
        ALL,
        floating,
    ),
    Record(
        "histogram",
        lambda x, weights, **options: gm.histogram(x, weights=weights, **options)[0],
        lambda x, weights, **options: np.histogram(x, weights=1 * weights, **options)[0],
        [
            Sample(POINTS, Data(6), bins=4, range=(0, 2)),
            Sample(POINTS, Data(6), bins=[-2, 1, 2]),
            Sample(POINTS, Data(6), bins=3),
        ],
        ALL,
        widened,
    ),
    Record(
        "unravel_index",
        lambda x, order: gm.stack(gm.unravel_index(x, (2, 3, 4), order)),
        lambda x, order: np.unravel_index(x.astype(int), (2, 3, 4), order),
        [Sample(Data(2, 5, low=0, high=23), order) for order in "CF"],
        BITS,
        INDICES,
    ),
    Record(
        "ravel_multi_index",
        gm.ravel_multi_index,
        lambda x, *args: np.ravel_multi_index(tuple(x.astype(int)), *args),
        [Sample(Data(2, 5, low=0), (4, 5)), Sample(Data(2, 9), (2, 3), ("wrap", "clip"), "F")],
        BITS,
        INDICES,
    ),
]
