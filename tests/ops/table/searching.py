"""Finding where elements are, or where they belong."""

import numpy as np

import gradmaker as gm
from tests.ops.record import ALL, Data, Record, Sample, always

INDICES = always(gm.int64)

RECORDS = [
    Record(
        "searchsorted",
        lambda x, v, side: gm.searchsorted(x, v, side, gm.argsort(x)),
        lambda x, v, side: np.searchsorted(np.sort(x), v, side),
        [Sample(Data(19), Data(3, 4), "left"), Sample(Data(5), 1, "right"), Sample(Data(0), Data(2), "left")],
        ALL,
        INDICES,
    ),
]
