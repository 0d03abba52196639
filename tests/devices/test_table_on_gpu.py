"""Every record of the op table gives on a GPU what it gives on the CPU, and stays there."""

import gradmaker as gm
from tests.devices.fake_cupy import machine
from tests.ops.record import LARGE
from tests.ops.table import RECORDS
from tests.ops.test_table import Case, assert_same, cases, main_dtype, ordered, table

HOST_ONLY = {"get_items", "set_items", "to_device"}
"""The first two serve only eager indexing on the CPU, and the record of the third names the CPU."""

UPLOADING = {
    *("all", "any", "masked_mean", "max", "min", "prod", "spread/std", "spread/var", "sum"),
    *("compress", "cov", "delete", "digitize", "histogram", "insert", "repeat"),
    *("nanquantile", "percentile", "quantile", "gradient/coordinates", "interp", "polyfit"),
    *("diag_indices", "tril_indices", "triu_indices"),
}
"""These records pass lists or NumPy arrays, or make indices on the host."""

WAITING = {
    *("bincount", "cofactors", "det", "expm", "expm_slope"),
    *("binomial_draw", "log_gamma_draw", "log_gamma_slope", "poisson_draw"),
}
"""What these do next depends on the data."""


def check(case, gpu):
    gm.set_default_device("cpu")  # so that a constant on the default device is an error
    inputs = [case.cotangent(), *case.tensors()]
    expected = case.with_gradients(*inputs)
    inputs = [x.to(gpu) for x in inputs]
    if not case.arrays:
        gm.set_default_device(gpu)
    machine.log.clear()
    with gm.debug.transfers() as seen:
        found = case.with_gradients(*inputs)
    assert seen or not machine.log, f"{case.label}: the audit missed {machine.log}"
    if case.record.name in UPLOADING:
        assert all(one.target == gpu for one in seen), case.label
    elif case.record.name not in WAITING:
        assert seen == [], case.label
    assert {x.device for x in found} == {gpu}, case.label
    assert_same([x.to("cpu") for x in found], expected, case.label)


@table([record for record in RECORDS if record.name not in HOST_ONLY])
def test_values_and_gradients(record, each_gpu):
    """Each sample in one dtype and, on the first GPU, the first in every other."""
    main = main_dtype(record)
    others = ordered(record.dtypes - {main}) if each_gpu == "cuda:0" else []
    for case in [*cases(record, [main]), *(Case(record, 0, dtype) for dtype in others)]:
        if case.sample.size < LARGE:  # the others are there to reach the CPU's compiled kernels
            check(case, each_gpu)
