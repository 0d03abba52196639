"""Resizing, padding and rearranging images."""

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F
from tests.ops.record import NUMBERS, REALS, Data, Record, Sample, floating


def adaptive(reduce):
    def pool(x, shape):
        for axis, count in zip((-2, -1), shape):
            n = x.shape[axis]
            bins = [range(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
            x = np.stack([reduce(x.take(places, axis), axis) for places in bins], axis)
        return x

    return pool


def nearest(x, size):
    rows, columns = (np.arange(m) * n // m for n, m in zip(x.shape[2:], size))
    return x[:, :, rows][..., columns]


def linear(x, size):
    places = (np.arange(size) + 0.5) * x.shape[-1] / size - 0.5
    return x @ np.array([np.interp(places, np.arange(len(row)), row) for row in np.eye(x.shape[-1])])


def unfold(x, size):
    seen = np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))
    return seen.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * size**2, -1)


def fold(x, output_size, size):
    out = np.zeros((len(x), x.shape[1] // size**2, *output_size), x.dtype)
    np.add.at(out.reshape(-1), unfold(np.arange(out.size).reshape(out.shape), size), x)
    return out


RECORDS = [
    Record(
        "among_zeros",
        lambda x: gm.ops.among_zeros(x, shape=(4, 6), key=np.s_[1:3, 1:4]),
        lambda x: np.pad(x, ((1, 1), (1, 2))),
        [Sample(Data(2, 3))],
    ),
    Record(
        "row_major", gm.ops.row_major, np.copy, [Sample(Data(2, 3, 4)), Sample(Data()), Sample(Data(2, 0))]
    ),
    Record(
        "adaptive_avg_pool",
        F.adaptive_avg_pool2d,
        adaptive(np.mean),
        [Sample(Data(2, 5, 4), (3, 2)), Sample(Data(0, 2, 3, 2), (2, 3)), Sample(Data(3, 5, 17, 18), (5, 1))],
        result=floating,
    ),
    Record(
        "adaptive_max_pool",
        F.adaptive_max_pool2d,
        adaptive(np.max),
        [
            Sample(Data(2, 2, 5, 4), (3, 2)),
            Sample(Data(2, 4, 4), (2, 1)),
            Sample(Data(0, 2, 3, 2), (2, 3)),
            Sample(Data(3, 5, 17, 18), (5, 1)),
        ],
        REALS & NUMBERS,
    ),
    Record(
        "resize_nearest",
        F.interpolate,
        nearest,
        [
            Sample(Data(2, 2, 3, 2), (4, 4)),
            Sample(Data(0, 2, 3, 2), (2, 2)),
            Sample(Data(3, 5, 17, 18), (8, 36)),
        ],
    ),
    Record(
        "resize_smoothly",
        lambda x, size: F.interpolate(x, size, mode="linear"),
        linear,
        [
            Sample(Data(2, 2, 3), 8),
            Sample(Data(2, 1, 4), 8),
            Sample(Data(0, 2, 3), 2),
            Sample(Data(3, 5, 300), 128),
        ],
        result=floating,
    ),
    Record(
        "F.pad",
        lambda x: F.pad(x, (2, -1, 0, 1), "reflect"),
        lambda x: np.pad(x, [(0, 0), (0, 1), (2, 0)], "reflect")[..., :-1],
        [Sample(Data(2, 3, 4))],
    ),
    Record(
        "pixel_shuffle",
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: x.reshape(2, 2, 2, 3, 1).transpose(0, 3, 1, 4, 2).reshape(2, 6, 2),
        [Sample(Data(8, 3, 1))],
    ),
    Record("unfold", F.unfold, unfold, [Sample(Data(2, 2, 3, 4), 2)]),
    Record("fold", F.fold, fold, [Sample(Data(2, 8, 6), (3, 4), 2)]),
]
