"""The ops behind random draws, at a fixed state."""

import math

import numpy as np

import gradmaker as gm
from tests.ops.record import ALL, Data, Record, Sample, always, floating

START = np.array(2**64 - 12345, np.uint64)


def split_mix(start, *, shape):
    """SplitMix64, one draw at a time, in Python's integers."""
    state, draws = int(start), []
    for _ in range(math.prod(shape)):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        draws.append(z ^ z >> 31)
    return np.array(draws, np.uint64).reshape(shape)


def dropout(x, start, *, p, scale):
    return np.where(split_mix(start, shape=x.shape) / 2**64 >= p, x * scale, 0)


RECORDS = [
    Record(
        "random_bits",
        gm.ops.random_bits,
        split_mix,
        [Sample(START, shape=shape) for shape in ((3, 19), (), (0, 2))],
        ALL,
        always(gm.uint64),
    ),
    Record(
        "sort_order",
        gm.ops.sort_order,
        lambda keys: np.argsort(keys, kind="stable"),
        [Sample(Data(3, 19)), Sample(Data(0))],
        ALL,
        always(gm.int64),
    ),
    Record(
        "dropout",
        gm.ops.dropout,
        dropout,
        [Sample(Data(*shape), START, p=0.25, scale=4 / 3) for shape in ((3, 19), (), (0, 2), (130, 127))],
        ALL,
        floating,
    ),
]
