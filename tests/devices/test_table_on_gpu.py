"""Every record of the op table gives on a GPU what it gives on the CPU, and stays there."""

import gradmaker as gm
from tests.devices.fake_cupy import machine
from tests.ops.record import LARGE
from tests.ops.table import RECORDS
from tests.ops.test_table import Case, assert_same, cases, main_dtype, ordered, table

HOST_ONLY = {"get_items", "set_items", "to_device"}


@table([record for record in RECORDS if record.name not in HOST_ONLY])
def test_values_and_gradients(record, each_gpu):
    gpu = each_gpu
    main = main_dtype(record)
    chosen = [*cases(record, [main]), *(Case(record, 0, dtype) for dtype in ordered(record.dtypes - {main}))]
    for case in chosen if gpu == "cuda:0" else chosen[:1]:
        if case.sample.size >= LARGE:
            continue
        inputs = [case.cotangent(), *case.tensors()]
        gm.set_default_device("cpu")
        expected = case.with_gradients(*inputs)
        inputs = [x.to(gpu) for x in inputs]
        if not case.arrays:
            gm.set_default_device(gpu)
        machine.log.clear()
        with gm.debug.transfers() as seen:
            found = case.with_gradients(*inputs)
        assert {x.device for x in found} == {gpu}, case.label
        if machine.log:
            print("LOG", case.label, sorted(set(machine.log)))
        assert bool(seen) == bool(machine.log)
        assert_same([x.to("cpu") for x in found], expected, case.label)
