"""Matrix products, windows, convolution and pooling."""

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F
from tests.ops.record import NUMBERS, REALS, Data, Record, Sample, always, floating

MATMUL_SHAPES = [
    ((5, 7), (7, 19)),
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
    ((2, 1, 2, 3), (4, 3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (1, 3, 2)),
]


def pair(value):
    return np.broadcast_to(value, 2)


def windows(x, *, size, stride, dilation):
    extent = [d * (k - 1) + 1 for k, d in zip(size, dilation)]
    dense = np.lib.stride_tricks.sliding_window_view(x, extent, axis=range(-len(size), 0))
    return dense[..., *(slice(None, None, step) for step in (*stride, *dilation))]


def overlap_add(x, *, shape, stride, dilation):
    out = np.zeros(np.prod(shape), x.dtype)
    size = x.shape[-len(stride) :]
    np.add.at(
        out, windows(np.arange(out.size).reshape(shape), size=size, stride=stride, dilation=dilation), x
    )
    return out.reshape(shape)


def image_windows(x, size, stride, padding, dilation, fill=0):
    margins = [(0, 0)] * (x.ndim - 2) + [(n, n) for n in pair(padding)]
    padded = np.pad(x, margins, constant_values=fill)
    return windows(padded, size=pair(size), stride=pair(stride), dilation=pair(dilation))


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    seen = image_windows(x, weight.shape[2:], stride, padding, dilation)
    parts = zip(np.split(seen, groups, axis=-5), np.split(weight, groups))
    out = np.concatenate([np.einsum("...cyxij,mcij->...myx", *part) for part in parts], axis=-3)
    return out if bias is None else out + bias[:, None, None]


def conv_transpose2d(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    parts = zip(np.split(x, groups, axis=-3), np.split(weight, groups))
    spread = np.concatenate([np.einsum("...cyx,cmij->...myxij", *part) for part in parts], axis=-5)
    lengths = (np.array(x.shape[-2:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1
    shape = (*spread.shape[:-4], *(lengths + output_padding))
    out = overlap_add(spread, shape=shape, stride=pair(stride), dilation=pair(dilation))
    out = out[..., *(slice(a, n - a) for n, a in zip(shape[-2:], pair(padding)))]
    return out if bias is None else out + bias[:, None, None]


def correlate_channels(x, y):
    seen = windows(np.pad(x, [(0, 0), (0, 0), (1, 0)]), size=(3,), stride=(2,), dilation=(1,))
    return np.einsum("ncxi,nmx->mci", seen, y)


def max_pool2d(x, size, stride=None, padding=0, dilation=1):
    return image_windows(x, size, stride or size, padding, dilation, x.min(initial=0)).max((-2, -1))


def avg_pool2d(x, size, stride=None, padding=0):
    return image_windows(x, size, stride or size, padding, 1).mean((-2, -1))


RECORDS = [
    Record(
        "contract",
        gm.ops.contract,
        lambda x, y, spec: np.einsum(spec, x, y),
        [
            Sample(Data(2, 3, 4, 5), Data(5, 2, 19, 3), spec="bkil,lbjk->jbi"),
            Sample(Data(2), Data(3), spec="i,j->ji"),
            Sample(Data(2, 3), Data(3, 2), spec="ij,ji->ij"),
            Sample(Data(), Data(), spec=",->"),
            Sample(Data(0), Data(0), spec="k,k->"),
        ],
    ),
    Record(
        "compiled_contract",
        gm.ops.compiled_contract,
        lambda x, y, spec: np.einsum(spec, x, y),
        [
            Sample(Data(2, 3), Data(4, 3), spec="ik,jk->ji"),
            Sample(Data(5, 70), Data(70, 940), spec="ik,kj->ij"),
        ],
    ),
    Record("matmul", gm.matmul, np.matmul, [Sample(Data(*x), Data(*y)) for x, y in MATMUL_SHAPES]),
    Record(
        "linear",
        F.linear,
        lambda x, weight, bias=False: x @ weight.T + bias,
        [
            Sample(Data(2, 3, 4), Data(19, 4), Data(19)),
            Sample(Data(4), Data(2, 4)),
            Sample(Data(0, 4), Data(2, 4), Data(2)),
            Sample(Data(5, 70), Data(470, 70), Data(470)),
        ],
    ),
    Record(
        "windows",
        gm.ops.windows,
        windows,
        [
            Sample(Data(2, 7, 6), size=(2, 3), stride=(2, 1), dilation=(3, 2)),
            Sample(Data(7), size=(2,), stride=(3,), dilation=(1,)),
            Sample(Data(0, 3), size=(3,), stride=(1,), dilation=(1,)),
        ],
    ),
    Record(
        "overlap_add",
        gm.ops.overlap_add,
        overlap_add,
        [
            Sample(Data(2, 2, 2, 2, 3), shape=(2, 7, 6), stride=(2, 1), dilation=(3, 2)),
            Sample(Data(4, 3), shape=(6,), stride=(1,), dilation=(1,)),
            Sample(Data(0, 1, 3), shape=(0, 3), stride=(1,), dilation=(1,)),
        ],
    ),
    Record(
        "convolve",
        F.conv2d,
        conv2d,
        [
            Sample(Data(2, 3, 5, 4), Data(2, 3, 3, 2), padding=1),
            Sample(Data(2, 4, 7, 6), Data(6, 2, 2, 3), stride=(2, 3), dilation=(2, 1), padding=1, groups=2),
            Sample(Data(4, 5, 5), Data(4, 1, 2, 2), dilation=2, groups=4),
            Sample(Data(1, 1, 2, 2), Data(1, 1, 1, 1), padding=2),
            Sample(Data(0, 2, 3, 3), Data(3, 2, 2, 2)),
            Sample(Data(3, 5, 17, 18), Data(7, 5, 3, 3), padding=1),
            Sample(Data(3, 5, 17, 18), Data(7, 5, 3, 2), stride=2),
            Sample(Data(2, 17, 11, 12), Data(17, 1, 3, 3), stride=(2, 1), groups=17),
        ],
        result=floating,
    ),
    Record(
        "convolve/bias",
        F.conv2d,
        conv2d,
        [
            Sample(Data(2, 3, 5, 4), Data(2, 3, 3, 2), Data(2)),
            Sample(Data(1, 3, 3), Data(2, 1, 2, 2), Data(2)),
            Sample(Data(3, 5, 17, 18), Data(7, 5, 3, 3), Data(7)),
        ],
        result=floating,
    ),
    Record(
        "convolve_transposed",
        F.conv_transpose2d,
        conv_transpose2d,
        [
            Sample(Data(2, 4, 3, 2), Data(4, 3, 3, 2), Data(6), (2, 1), (1, 0), (1, 0), 2, (1, 2)),
            Sample(Data(1, 2, 2), Data(1, 2, 2, 1), stride=3),
            Sample(Data(0, 2, 3, 3), Data(2, 3, 2, 2)),
            Sample(Data(3, 5, 17, 18), Data(5, 7, 4, 1), stride=2),
        ],
        result=floating,
    ),
    Record(
        "correlate_channels",
        lambda x, y: gm.ops.correlate_channels(x, y, stride=(2,), padding=((1, 0),), dilation=(1,), groups=1),
        correlate_channels,
        [Sample(Data(2, 3, 8), Data(2, 2, 4)), Sample(Data(3, 5, 300), Data(3, 2, 150))],
        result=floating,
    ),
    Record(
        "max_pool",
        F.max_pool2d,
        max_pool2d,
        [
            Sample(Data(2, 3, 5, 4), 2),
            Sample(Data(2, 6, 7), (3, 2), (2, 1), 1, (1, 2)),
            Sample(Data(1, 1, 3, 3, high=0), 2, 1, 1),
            Sample(Data(0, 1, 2, 2), 2),
            Sample(Data(3, 5, 17, 18), 2),
            Sample(Data(2, 17, 11, 12), 3, 2, 1),
        ],
        REALS & NUMBERS,
    ),
    Record(
        "avg_pool",
        F.avg_pool2d,
        avg_pool2d,
        [
            Sample(Data(2, 3, 5, 4), 2),
            Sample(Data(2, 6, 7), (3, 2), (2, 1), 1),
            Sample(Data(0, 1, 2, 2), 2),
            Sample(Data(3, 5, 17, 18), 3, 2),
        ],
        result=floating,
    ),
    Record(
        "to_greatest",
        lambda grad, x: gm.ops.to_greatest(
            grad,
            x.astype(grad.dtype),
            F.max_pool1d(x.astype(grad.dtype), 3),
            size=(3,),
            stride=(3,),
            padding=((0, 0),),
            dilation=(1,),
        ),
        lambda grad, x: np.where(
            x.reshape(*grad.shape, 3).argmax(-1)[..., None] == range(3), grad[..., None], 0
        ).reshape(x.shape),
        [
            Sample(Data(2, 4), np.arange(24, dtype=np.uint8).reshape(2, 12) % 5),
            Sample(Data(20, 210), np.arange(12600).reshape(20, 630).astype(np.uint8) % 5),
        ],
        REALS & NUMBERS,
    ),
    Record(
        "max_pool_indices",
        lambda x, size: F.max_pool1d(x, size, return_indices=True)[1],
        lambda x, size: x.reshape(*x.shape[:-1], -1, size).argmax(-1) + np.arange(0, x.shape[-1], size),
        [Sample(Data(2, 3, 6), 3), Sample(Data(3, 5, 300), 2)],
        REALS & NUMBERS,
        always(gm.int64),
    ),
]
