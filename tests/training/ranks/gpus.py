"""Ranks with GPU tensors. The command line says how they are to talk, and whether the GPUs are real."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.devices import dtypes
from gradmaker.distributed import DataParallel, all_gather, all_reduce, broadcast

how, is_real = sys.argv[1], "real" in sys.argv
RANK, SIZE = gm.distributed.rank(), gm.distributed.world_size()
GPU = "cuda:0" if how == "one GPU" else f"cuda:{gm.distributed.local_rank()}"
if not is_real:
    sys.path.insert(0, str(Path(__file__).parents[3]))
    from tests.devices import fake_cupy

    sys.modules.update(fake_cupy.make(SIZE))
if how == "a rank lacks NCCL" and RANK == 1:
    sys.modules["cupy.cuda.nccl"] = None


@contextlib.contextmanager
def as_expected():
    with gm.debug.transfers() as found:
        yield
    assert (found == []) == (how == "NCCL"), found


def check_collectives(dtype, shape):
    values = np.random.default_rng(RANK).uniform(0, 100, shape) * (1 + 2j if dtype in dtypes.COMPLEXES else 1)
    x = gm.tensor(np.asarray(values)).astype(dtype)
    there = x.to(GPU).T
    for call in (
        all_gather,
        lambda x: broadcast(x, root=1),
        lambda x: all_reduce(x, "sum"),
        lambda x: all_reduce(x, "mean"),
    ):
        with as_expected():
            found = call(there)
        expected = call(x.T)
        assert (found.device, found.dtype, found.shape) == (GPU, expected.dtype, expected.shape)
        np.testing.assert_allclose(found.numpy().astype(complex), expected.numpy().astype(complex), 1e-6)


def training(device, mode):
    gm.random.seed(RANK)
    model = DataParallel(
        gm.nn.Sequential(gm.nn.Linear(3, 4), gm.nn.BatchNorm1d(4), gm.nn.Dropout()).to(device)
    )
    opt, x = gm.optim.SGD(model.parameters(), lr=0.1), gm.random.normal(size=(4, 3)).to(device)

    def step(labels):
        opt.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        opt.step()

    return model, mode(step), gm.arange(4, device=device)


def weights(model):
    return gm.nn.utils.parameters_to_vector(model.parameters()).numpy()


def check_training(mode):
    results = []
    for device in ("cpu", GPU):
        model, step, labels = training(device, mode)
        step(labels)
        with as_expected() if device == GPU and mode is not gm.jit else contextlib.nullcontext():
            step(labels)
        results.append(weights(model))
    np.testing.assert_allclose(*results, atol=1e-5)


def check_a_bad_label_on_one_rank_changes_no_parameter_on_any():
    model, step, labels = training(GPU, lambda step: step)
    before = weights(model)
    step(labels + RANK)
    with pytest.raises(
        IndexError if RANK else RuntimeError, match="out of range" if RANK else "another rank"
    ):
        gm.cuda.synchronize(GPU)
    np.testing.assert_array_equal(weights(model), before)


assert gm.bfloat16 in dtypes.ALL
for dtype in sorted(dtypes.ALL, key=str):
    check_collectives(dtype, (2, 3))
check_collectives(gm.complex64, ())
check_training(lambda step: step)
check_training(gm.jit)
with pytest.raises(RuntimeError, match=r"the ranks differ.*on a GPU"):
    all_reduce(gm.ones(2, device=GPU if RANK else "cpu"), "sum")
if how == "NCCL":
    check_a_bad_label_on_one_rank_changes_no_parameter_on_any()
print(f"rank {RANK} of {SIZE} is done")
