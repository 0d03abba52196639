"""Ops that rearrange elements."""

import operator
from functools import partial

import numpy as np

import gradmaker as gm
from tests.ops.record import Data, Record, Sample

KEYS = [np.s_[1:, ::-2], np.s_[..., None, -1], np.s_[1, 2], np.s_[2:1,], np.s_[()]]


def like_numpy(name, *samples, op=None, **options):
    return Record(op or name, getattr(gm, name), getattr(np, name), samples, **options)


def through(name, use, *samples, op=None, **options):
    """A record of `use(function, *args)`, for a function that does not take and give single tensors."""
    return Record(
        op or name, partial(use, getattr(gm, name)), partial(use, getattr(np, name)), samples, **options
    )


def joining(name, *samples):
    return through(name, lambda join, *xs, **options: join(xs, **options), *samples)


def one_of(name, index, *samples, **options):
    return through(
        name, lambda function, *args, **kwargs: function(*args, **kwargs)[index], *samples, **options
    )


def in_place(name, *samples):
    def written(write, x, *args, **options):
        x = x.copy()
        write(x, *args, **options)
        return x

    return through(name, written, *samples)


def assigned(x, values, key):
    x = x.copy()
    x[key] = values
    return x


def assembled(*pieces, shape, keys):
    out = np.zeros(shape, pieces[0].dtype)
    for piece, key in zip(pieces, keys):
        out[key] += piece
    return out


RECORDS = [
    like_numpy(
        "reshape",
        Sample(Data(2, 3, 4), (4, -1)),
        Sample(Data(2, 3, 4), (3, -1), "F"),
        Sample(Data(), (1, 1)),
        Sample(Data(0, 3), (3, 0)),
    ),
    like_numpy(
        "permute_dims",
        Sample(Data(2, 3, 4), (1, -1, 0)),
        Sample(Data(), ()),
        Sample(Data(0, 3), (1, 0)),
        op="permute",
    ),
    like_numpy("transpose", Sample(Data(2, 3, 4)), Sample(Data(2, 3, 4), (2, 0, 1)), Sample(Data())),
    like_numpy("swapaxes", Sample(Data(2, 3, 4), 0, -1)),
    like_numpy("matrix_transpose", Sample(Data(2, 3, 4))),
    like_numpy("moveaxis", Sample(Data(2, 3, 4, 5), (0, 1), (-1, 0)), Sample(Data(2, 3, 4), -1, 0)),
    like_numpy("expand_dims", Sample(Data(2, 3), (0, -1)), Sample(Data(), 0)),
    like_numpy("squeeze", Sample(Data(1, 3, 1)), Sample(Data(1, 3, 1), -1), Sample(Data(1))),
    like_numpy("flip", Sample(Data(3, 19)), Sample(Data(2, 3, 4), (0, -1)), Sample(Data()), Sample(Data(0))),
    like_numpy(
        "broadcast_to",
        Sample(Data(3, 1), (2, 3, 4)),
        Sample(Data(), ()),
        Sample(Data(1), (0,)),
        op="broadcast",
    ),
    like_numpy(
        "roll",
        Sample(Data(3, 19), (1, -23), (0, 1)),
        Sample(Data(2, 3), 2),
        Sample(Data(2, 3), 3, (0, 1)),
        Sample(Data(), 1),
        Sample(Data(0, 2), 1, 0),
        op="rotate",
    ),
    joining(
        "concat",
        Sample(Data(2, 3), Data(2, 0), Data(2, 19), axis=-1),
        Sample(Data(2, 3), Data(1, 3)),
        Sample(Data(2, 3), Data(), axis=None),
        Sample(Data(0)),
    ),
    joining(
        "stack",
        Sample(Data(2, 3), Data(2, 3), axis=1),
        Sample(Data(), Data(), Data()),
        Sample(Data(0), Data(0), axis=-1),
    ),
    one_of("split", 1, Sample(Data(2, 6), 3, 1), Sample(Data(7), [2, -1]), Sample(Data(3), [5, 9])),
    Record("unstack", lambda x: gm.unstack(x, 1)[2], lambda x: x[:, 2], [Sample(Data(2, 3))]),
    Record("get_slice", operator.getitem, operator.getitem, [Sample(Data(3, 19), key) for key in KEYS]),
    Record(
        "set_slice",
        assigned,
        assigned,
        [
            Sample(Data(3, 19), Data(2, 10), KEYS[0]),
            *(Sample(Data(3, 4), Data(), key) for key in KEYS),
            Sample(Data(), Data(), ...),
        ],
    ),
    Record(
        "assemble",
        gm.ops.assemble,
        assembled,
        [
            Sample(Data(2, 19), Data(3), shape=(3, 19), keys=(np.s_[1:,], np.s_[::-1, 4])),
            Sample(Data(), Data(), shape=(), keys=((), (...,))),
            Sample(Data(0), shape=(2,), keys=(np.s_[:0,],)),
        ],
    ),
]
