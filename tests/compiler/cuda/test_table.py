"""The first sample of every record of the op table, with its gradients, compiled for a GPU.

Many records share a program, because starting a compiler takes longer than compiling a kernel.
`GRADMAKER_TEST_DTYPES=all` tries every dtype.
"""

import os

import pytest

import gradmaker as gm
from tests.compiler.cuda.comparing import compiled
from tests.devices.test_table_on_gpu import HOST_ONLY
from tests.ops.record import ALL
from tests.ops.table import RECORDS
from tests.ops.test_table import Case, assert_same, main_dtype, ordered

BATCHES = 8
DTYPES = [None, *(ordered(ALL) if os.environ.get("GRADMAKER_TEST_DTYPES") == "all" else [])]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: str(dtype or "main"))
@pytest.mark.parametrize("batch", range(BATCHES))
def test_values_and_gradients(batch, dtype, cuda):
    records = [x for x in RECORDS if x.name not in HOST_ONLY and (dtype is None or dtype in x.dtypes)]
    records = records[batch * len(records) // BATCHES : (batch + 1) * len(records) // BATCHES]
    cases = [Case(record, 0, dtype or main_dtype(record)) for record in records]
    inputs = {case: [case.cotangent(), *case.tensors()] for case in cases}
    expected = {case: case.with_gradients(*inputs[case]) for case in cases}
    gm.set_default_device(cuda)

    def all_cases(*tensors):
        given = iter(tensors)
        return [y for case in cases for y in case.with_gradients(*[next(given) for _ in inputs[case]])]

    results = iter(compiled(cuda, all_cases, *[x for case in cases for x in inputs[case]])[0])
    gm.set_default_device("cpu")
    for case in cases:
        assert_same([next(results) for _ in expected[case]], expected[case], case.label)
