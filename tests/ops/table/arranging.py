"""NumPy's other ways to rearrange, join, edit and pad tensors, and its grids."""

import numpy as np

import gradmaker as gm
from tests.ops.record import DTYPE, REALS, Data, Record, Sample, floating, positive
from tests.ops.table.movement import in_place, joining, like_numpy, one_of, through


def with_values(pad, x, values, width, mode):
    return pad(x, width, mode, **{"end_values" if mode == "linear_ramp" else "constant_values": values})


def combined(meshgrid, *xs, **options):
    grids = meshgrid(*xs, **options)
    return grids[0] * grids[-1]


RECORDS = [
    one_of("broadcast_arrays", 0, Sample(Data(3, 1), np.ones((2, 1, 4))), Sample(Data())),
    like_numpy("ravel", Sample(Data(2, 3, 4), "F"), Sample(Data())),
    like_numpy("fliplr", Sample(Data(2, 3))),
    like_numpy("flipud", Sample(Data(2, 3))),
    like_numpy("rot90", Sample(Data(2, 3, 4), -1, (2, 0)), *(Sample(Data(2, 3), k) for k in range(3))),
    like_numpy("rollaxis", Sample(Data(2, 3, 4), 0, 3), Sample(Data(2, 3, 4), -1, -2)),
    Record(
        "sliding_window_view",
        gm.sliding_window_view,
        np.lib.stride_tricks.sliding_window_view,
        [Sample(Data(4, 5), (2, 4)), Sample(Data(5, 2), (2, 3), (0, 0)), Sample(Data(0, 2), 1, 1)],
    ),
    through(
        "apply_along_axis",
        lambda apply, x, axis: apply(lambda line: line[::-1].reshape(2, 2), axis, x),
        Sample(Data(2, 4, 2), 1),
        Sample(Data(4), -1),
    ),
    like_numpy("atleast_1d", Sample(Data())),
    like_numpy("atleast_2d", Sample(Data(3))),
    like_numpy("atleast_3d", Sample(Data(3)), Sample(Data()), Sample(Data(2, 3))),
    joining("hstack", Sample(Data(2, 3), Data(2, 1)), Sample(Data(2), Data())),
    joining("vstack", Sample(Data(2, 3), Data(3))),
    joining("dstack", Sample(Data(2, 3), Data(2, 3, 2))),
    joining("column_stack", Sample(Data(2, 3), Data(2)), Sample(Data(), Data(1))),
    through(
        "block",
        lambda block, a, b, c: block([[a, b], [c]]),
        Sample(Data(2, 3), Data(2, 1), Data(4)),
        Sample(Data(), Data(0), Data()),
    ),
    like_numpy("append", Sample(Data(2, 3), Data(2, 1), 1), Sample(Data(2, 3), Data())),
    one_of("array_split", 2, Sample(Data(2, 8), 3, -1), Sample(Data(2), 3), Sample(Data(5), [1, 2])),
    one_of("hsplit", 1, Sample(Data(2, 4), 2), Sample(Data(4), [1])),
    one_of("vsplit", 1, Sample(Data(4, 2), 2)),
    one_of("dsplit", 1, Sample(Data(2, 1, 4), 2)),
    like_numpy("tile", Sample(Data(2, 3), (2, 1, 3)), Sample(Data(2, 3), 0), Sample(Data(), 2)),
    like_numpy("repeat", Sample(Data(2, 3), [2, 0, 3], 1), Sample(Data(2, 3), 2, 0), Sample(Data(), 3)),
    like_numpy("resize", Sample(Data(2, 3), (5, 3)), Sample(Data(4), 3)),
    through("compress", lambda compress, x, axis: compress([0, 1, 1], x, axis), Sample(Data(2, 4), 1)),
    like_numpy(
        "delete",
        Sample(Data(3, 5), [3, -2, 0], 1),
        Sample(Data(2, 3), -1),
        Sample(Data(4), np.s_[::2]),
        Sample(Data(4, 2), np.array(-3), 0),
    ),
    like_numpy(
        "insert",
        Sample(Data(2, 4), np.array([3, -1, 0]), Data(3), 1),
        Sample(Data(2, 3), -1, Data(2), 1),
        Sample(Data(2, 2), [4], Data(3)),
        Sample(Data(0), 0, Data()),
    ),
    in_place(
        "put_along_axis",
        Sample(Data(2, 4), np.array([[3, 0, 3], [-1, 1, 2]]), Data(2, 3), 1),
        Sample(Data(2, 2), np.array([2]), Data(), None),
    ),
    like_numpy(
        "pad",
        *(Sample(Data(2, 3), ((1, 0), (2, 7)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")),
        Sample(Data(2, 3), ((1, 0), (2, 3))),
        Sample(Data(2, 3), 1, constant_values=1),
        Sample(Data(3), 0),
        Sample(Data(0), (1, 2)),
    ),
    like_numpy(
        "pad",
        Sample(Data(2, 3), (1, 2), "mean", stat_length=2),
        Sample(Data(3), (1, 5), "reflect", reflect_type="odd"),
        op="pad/computed",
    ),
    like_numpy("pad", Sample(Data(2, 3), 2, "maximum"), op="pad/extreme", dtypes=REALS),
    through("pad", with_values, Sample(Data(2, 3), Data(2, 2), (1, 2), "constant"), op="pad/values"),
    through(
        "meshgrid",
        combined,
        Sample(Data(3), Data(2, 2)),
        Sample(Data(2), Data(0), indexing="ij"),
        Sample(Data(2), Data(), sparse=True),
        Sample(Data(2), Data(3), copy=False),
    ),
    like_numpy("indices", Sample((2, 1, 2), dtype=DTYPE), Sample((), dtype=DTYPE), differentiable=False),
    like_numpy(
        "logspace",
        Sample(Data(2, low=-1, high=1), Data(3, 1, low=-1, high=1), 4, axis=-1),
        Sample(Data(), Data(), 3, False, positive()),
        result=floating,
    ),
    like_numpy(
        "geomspace",
        Sample(Data(2, low=1), Data(low=1), 4, axis=1),
        Sample(Data(low=1), Data(low=1), 3, False),
        result=floating,
    ),
]
