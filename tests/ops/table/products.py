"""Products of vectors and tensors, triangles and diagonals."""

import numpy as np

import gradmaker as gm
from gradmaker.ops.matrices import matrix_trace
from tests.ops.record import DTYPE, INEXACT, NUMBERS, Data, Record, Sample
from tests.ops.table.movement import in_place, like_numpy, through


def summing(dtype):
    return dtype if dtype in INEXACT else gm.uint64 if dtype.kind == "u" else gm.int64


def widened(dtype):
    return dtype if dtype in INEXACT or dtype == gm.uint64 else gm.int64


def index_record(name, *args):
    return through(name, lambda indices, x: x[indices(*args)], Sample(Data(3, 4)))


RECORDS = [
    like_numpy(
        "einsum",
        Sample("bij,jk,bk->ib", Data(2, 3, 4), Data(4, 2), Data(1, 2)),
        Sample("...ii,...->...i", Data(2, 3, 3), Data(4, 1)),
        Sample("ij,ij->j", Data(3, 2), Data(3, 2)),
        Sample("iji", Data(2, 3, 2)),
        Sample("ij,kl->ki", Data(2, 0), Data(3, 2)),
        Sample(",", Data(), Data()),
    ),
    like_numpy(
        "tensordot",
        Sample(Data(2, 3, 4), Data(4, 2, 3), ([1, -1], [2, 0])),
        Sample(Data(2, 3), Data(2, 3)),
        Sample(Data(2), Data(), 0),
        Sample(Data(2, 0), Data(0, 3), 1),
    ),
    like_numpy("dot", Sample(Data(2, 3), Data(2, 3, 4)), Sample(Data(3), Data(3)), Sample(Data(), Data(2))),
    like_numpy("inner", Sample(Data(2, 3), Data(4, 3)), Sample(Data(2), Data())),
    like_numpy("vdot", Sample(Data(2, 3), Data(3, 2)), Sample(Data(), Data(1))),
    like_numpy("outer", Sample(Data(2, 2), Data(3)), Sample(Data(0), Data())),
    like_numpy("kron", Sample(Data(2, 3), Data(2, 1, 2)), Sample(Data(0, 2), Data())),
    like_numpy("vecdot", Sample(Data(2, 3, 1), Data(3, 4), axis=-2), Sample(Data(0), Data(2, 0))),
    Record(
        "matvec",
        gm.matvec,
        lambda x, y: (x @ y[..., None])[..., 0],
        [Sample(Data(2, 1, 2, 3), Data(4, 3)), Sample(Data(2, 3), Data(3))],
    ),
    Record(
        "vecmat",
        gm.vecmat,
        lambda x, y: (x.conj()[..., None, :] @ y)[..., 0, :].astype(x.dtype),
        [Sample(Data(2, 1, 3), Data(4, 3, 2)), Sample(Data(3), Data(3, 2))],
    ),
    like_numpy(
        "cross",
        Sample(Data(2, 1, 3), Data(4, 3)),
        Sample(Data(3), Data(3)),
        Sample(Data(3, 2), Data(2, 3), axisa=0, axisc=0),
        dtypes=NUMBERS,
    ),
    like_numpy("tril", Sample(Data(2, 3, 4), 1), Sample(Data(3)), Sample(Data(0, 2), -5)),
    like_numpy("triu", Sample(Data(2, 4, 3), -1), Sample(Data(2, 2), 7)),
    like_numpy("tri", Sample(3, 4, -1, dtype=DTYPE), Sample(0, dtype=DTYPE), differentiable=False),
    like_numpy("diagonal", Sample(Data(3, 2, 4), -1, -1, 0), Sample(Data(3, 4), 2), Sample(Data(2, 2), 3)),
    Record("trace", matrix_trace, np.trace, [Sample(Data(3, 4, 2), 1), Sample(Data(0, 2))], result=summing),
    like_numpy("diag", Sample(Data(3), -2), Sample(Data(3, 4), 1), Sample(Data(0), 1)),
    like_numpy("diagflat", Sample(Data(2, 2), 1), Sample(Data())),
    like_numpy(
        "vander", Sample(Data(3), 6), Sample(Data(3), increasing=True), Sample(Data(2), 0), result=widened
    ),
    in_place(
        "fill_diagonal",
        Sample(Data(7, 2), Data(3), wrap=True),
        Sample(Data(5, 2), Data(3)),
        Sample(Data(2, 2, 2), Data()),
    ),
    Record("identity_matrix", gm.identity, np.identity, [Sample(3, dtype=DTYPE)], differentiable=False),
    index_record("tril_indices", 3, 1, 4),
    index_record("triu_indices", 3, 1),
    index_record("diag_indices", 3),
]
