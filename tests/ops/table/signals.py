"""Differences, integrals, convolutions of vectors, and curves."""

import numpy as np

import gradmaker as gm
from tests.ops.record import REALS, Data, Record, Sample, floating
from tests.ops.table.movement import like_numpy, through


def rising(x):
    """Coordinates that depend on the data, and rise whatever it is."""
    steps = np.arange(x.shape[-1], dtype=np.int8)
    return x * 0.125 + (gm.tensor(steps, device=x.device) if isinstance(x, gm.Tensor) else steps) - 2


def convolve_rows(x, y, *, full):
    rows = zip(x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1]))
    return np.array([np.convolve(a, b, "full" if full else "valid") for a, b in rows]).reshape(
        *x.shape[:-1], -1
    )


def wide(x):
    """`x` in at least 32 bits, so that a record can compute with it and round nothing."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 or x.dtype.kind in "iu" else x


def like(x, result):
    return result.astype(floating(x.dtype))


RECORDS = [
    like_numpy(
        "diff",
        Sample(Data(3, 5), 2),
        Sample(Data(2, 3), 1, 0, Data(), Data(2, 3)),
        Sample(Data(2), 3),
    ),
    Record(
        "ediff1d",
        gm.ediff1d,
        lambda x, end, begin: np.hstack([begin, np.diff(x.ravel()), end]),
        [Sample(Data(2, 3), Data(), Data(2))],
    ),
    like_numpy(
        "gradient",
        Sample(Data(3, 5), np.array([0, 1, 3, 4, 8]), axis=1, edge_order=2),
        Sample(Data(4, 2), Data(low=1), axis=0, edge_order=2),
        Sample(Data(2)),
        result=floating,
    ),
    through(
        "gradient",
        lambda gradient, f, x: like(f, gradient(wide(f), rising(wide(x)))),
        Sample(Data(4), Data(4)),
        op="gradient/coordinates",
        result=floating,
    ),
    like_numpy(
        "trapezoid",
        Sample(Data(4, 3), Data(4), axis=0),
        Sample(Data(4), Data(2, 4)),
        Sample(Data(2, 3), None, Data()),
        Sample(Data(1)),
        result=floating,
    ),
    Record(
        "convolve_rows",
        gm.ops.convolve_rows,
        convolve_rows,
        [
            Sample(Data(2, 2, 5), Data(2, 2, 3), full=True),
            Sample(Data(4, 2), Data(4, 5), full=False),
            Sample(Data(2, 4), Data(2, 4), full=False),
        ],
    ),
    like_numpy(
        "convolve",
        Sample(Data(7), Data(4), "same"),
        Sample(Data(2), Data(5), "valid"),
        Sample(Data(), Data(3)),
        op="convolve/vectors",
    ),
    like_numpy(
        "correlate",
        Sample(Data(4), Data(7), "same"),
        Sample(Data(5), Data(2)),
        Sample(Data(2), Data(3), "full"),
    ),
    like_numpy("polyval", Sample(Data(4), Data(2, 3)), Sample(Data(2, 3), Data()), Sample(Data(1), Data(2))),
    through(
        "polyfit",
        lambda polyfit, x, y, *args, **options: like(x, polyfit(rising(wide(x)), y, *args, **options)),
        Sample(Data(5), Data(5), 2, w=[1, 2, 1, 3, 1]),
        Sample(Data(3), Data(3, 2), 1),
        result=floating,
    ),
    through(
        "interp",
        lambda interp, x, xp, *args, **options: like(x, interp(wide(x), rising(wide(xp)), *args, **options)),
        Sample(Data(3, 5), Data(4), Data(4), Data(), Data()),
        Sample(Data(7), Data(3), Data(3), period=2.5),
        Sample(Data(), Data(1), Data(1)),
        Sample(Data(0), Data(2), Data(2)),
        dtypes=REALS,
        result=floating,
    ),
    like_numpy(
        "unwrap",
        Sample(Data(5, 3), axis=0, period=2.5),
        Sample(Data(9), 2.5, period=1.5),
        Sample(Data(2, 0)),
        dtypes=REALS,
        result=floating,
    ),
]
