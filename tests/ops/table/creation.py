"""Ops that make tensors, or change only their dtype, device or place on the tape."""

import numpy as np

import gradmaker as gm
from tests.ops.record import ALL, DTYPE, Data, Record, Sample, always, floating, positive, unary

CPU = gm.device("cpu")


def cast_to(dtype):
    def cast(x):
        return gm.ops.cast(x, in_dtype=x.dtype, out_dtype=dtype)

    def reference(x):
        return (x if dtype.kind in "cb" else x.real).astype(dtype)

    return Record(f"cast/{dtype}", cast, reference, unary(positive), ALL, always(dtype))


RECORDS = [
    *map(cast_to, (gm.float64, gm.complex128, gm.int16, gm.bool)),
    Record("cast/same", gm.Tensor.clone, np.copy, unary()),
    Record("identity", gm.ops.identity, np.copy, unary()),
    Record("later", gm.ops.later, np.copy, unary()),
    Record("detach", gm.Tensor.detach, np.copy, unary(), differentiable=False),
    Record("to_device", lambda x: gm.ops.to_device(x, source=CPU, device=CPU), np.copy, unary()),
    Record("full", gm.full, np.full, [Sample(shape, 3, dtype=DTYPE) for shape in ((2, 19), (), (0, 3))]),
    Record("full_like", gm.full_like, np.full_like, [Sample(Data(2, 3), 2)], differentiable=False),
    Record(
        "full/tensor",
        lambda x: gm.full((2, 3), x) + gm.zeros_like(x),
        lambda x: np.full((2, 3), x),
        [Sample(Data())],
    ),
    Record(
        "iota",
        gm.arange,
        lambda *args, dtype: np.arange(*args).astype(dtype),
        [Sample(*args, dtype=DTYPE) for args in ((19,), (0,), (9, 2, -3), (0.0, 2.0, 0.25))],
    ),
    Record(
        "eye", gm.eye, np.eye, [Sample(2, 4, 1, dtype=DTYPE), Sample(3, dtype=DTYPE), Sample(0, dtype=DTYPE)]
    ),
    Record(
        "linspace",
        gm.linspace,
        lambda *args, dtype: np.linspace(*args).astype(dtype),
        [Sample(1, 9, 5, dtype=DTYPE), Sample(1, 9, 0, dtype=DTYPE)],
    ),
    Record(
        "linspace/tensors",
        gm.linspace,
        np.linspace,
        [Sample(Data(2, 1), Data(3), 4, axis=-1), Sample(Data(), 2, 3, endpoint=False)],
        result=floating,
    ),
    Record("array", gm.array, np.array, [Sample(Data(3), ndmin=2), Sample(Data())]),
]
