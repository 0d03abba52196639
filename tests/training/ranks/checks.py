"""Checks that every rank runs together. Name some on the command line, or none for all."""

import contextlib
import copy
import os
import sys

import numpy as np
import pytest
import threadpoolctl

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler.cpu import runtime
from gradmaker.distributed import DataParallel, all_gather, all_reduce, barrier, broadcast

RANK, SIZE = gm.distributed.rank(), gm.distributed.world_size()
MEAN_RANK = (SIZE - 1) / 2
MODES = (lambda function: function, gm.jit)


def close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-5, atol=2e-6)


def same_everywhere(*tensors):
    return all(
        len({row.tobytes() for row in all_gather(x.detach().reshape(-1)).numpy()}) == 1 for x in tensors
    )


def network(seed=0):
    gm.random.seed(seed)
    return gm.nn.Sequential(gm.nn.Linear(5, 7), gm.nn.Tanh(), gm.nn.Linear(7, 3))


def batch(seed, rows=12):
    rng = np.random.default_rng(seed)
    return gm.tensor(rng.normal(size=(rows, 5)), gm.float32), gm.tensor(rng.integers(3, size=rows))


def shard(tensors):
    return [x[RANK::SIZE] for x in tensors]


def stepper(model):
    opt = gm.optim.Adam(model.parameters(), lr=0.05)

    def step(x, y, weight=1.0):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y) * weight
        loss.backward()
        opt.step()
        return loss

    return step


def assert_like(model, reference):
    assert same_everywhere(*model.parameters())
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        close(ours, theirs.numpy())


class Heads(gm.nn.Module):
    def __init__(self):
        self.heads = gm.nn.ModuleList([gm.nn.Linear(5, 3) for _ in range(4)])

    def forward(self, x, head):
        return self.heads[head](x)


def check_place_and_threads():
    assert all_gather(gm.distributed.local_rank()).tolist() == list(range(SIZE))
    share = max(1, len(os.sched_getaffinity(0)) // SIZE) if sys.platform == "linux" else os.cpu_count()
    assert runtime.pool().threads <= share
    assert all(library["num_threads"] <= share for library in threadpoolctl.threadpool_info())


def check_collectives():
    def everything(x):
        barrier()
        all_reduce(x, "sum")
        reduced = [all_reduce(x, op) for op in ("sum", "mean", "max", "min")]
        return *reduced, all_gather(x), broadcast(x, root=1)

    rows = np.array([[rank, -2 * rank] for rank in range(SIZE)])
    expected = rows.sum(0), rows.mean(0), rows.max(0), rows.min(0), rows, rows[1]
    for mode in MODES:
        for dtype in (gm.int64, gm.bfloat16):
            x = gm.tensor(rows[RANK], dtype)
            assert [y.tolist() for y in mode(everything)(x)] == [y.tolist() for y in expected]
            assert x.tolist() == rows[RANK].tolist()
    assert all_reduce(RANK > 0, "sum").item() == SIZE - 1
    assert all_reduce(1j * RANK, "mean").item() == 1j * MEAN_RANK
    assert np.isnan(all_reduce(np.nan if RANK == 1 else 0.0, "max").item())
    assert all_reduce(gm.tensor(60000, gm.float16), "mean").item() == 60000
    assert all_gather(gm.zeros((0, 2))).shape == (SIZE, 0, 2)
    matrix = gm.arange(6.0).reshape(2, 3).T
    close(all_reduce(matrix * RANK, "mean"), matrix.numpy() * MEAN_RANK)
    assert gm.vmap(all_gather)(gm.tensor(rows[RANK])).tolist() == rows.T.tolist()


def check_gradients_of_collectives():
    def slopes(x):
        functions = [
            lambda x: all_reduce(x, "sum"),
            lambda x: all_reduce(x, "mean"),
            lambda x: all_reduce(x, "max"),
            lambda x: broadcast(x, root=1),
            lambda x: all_gather(x)[0],
        ]
        return [gm.grad(lambda x, f=f: (RANK + 1) * f(x))(x) for f in functions]

    total = SIZE * (SIZE + 1) / 2
    expected = [total, total / SIZE, total * (RANK == SIZE - 1), total * (RANK == 1), total * (RANK == 0)]
    x = gm.tensor(float(RANK))
    for mode in MODES:
        assert [slope.item() for slope in mode(slopes)(x)] == expected
    assert gm.jvp(lambda x: all_reduce(x * x, "sum"), (x,), (x * 0 + 1,))[1].item() == SIZE * (SIZE - 1)


def check_order_does_not_depend_on_the_program():
    def function(x, y):
        for _ in range(3 if RANK == 0 else 0):  # on this rank alone, the first operand is ready last
            x = gm.sort(x)
        return all_reduce(x, "sum"), all_reduce(y, "sum")

    first, second = gm.jit(function)(gm.ones(2), gm.full(2, 10.0))
    assert (first.tolist(), second.tolist()) == ([SIZE] * 2, [10 * SIZE] * 2)


def check_losses_are_those_of_the_whole_batch():
    for mode in (*MODES, MODES[RANK % 2]):
        model, reference = DataParallel(network(seed=RANK), bucket_cap_mb=1e-4), network()
        step, whole_step = mode(stepper(model)), stepper(reference)
        for i in range(4):
            close(all_reduce(step(*shard(batch(i))), "mean"), whole_step(*batch(i)).item())
        assert getattr(step, "traces", 1) == 1
        assert_like(model, reference)
    # Rank 0 alone has a longer batch, so it alone traces again.
    model, reference = DataParallel(network()), network()
    step, whole_step = gm.jit(stepper(model)), stepper(reference)
    for rows in (12, 13, 12):
        x, y = shard(batch(rows, rows))
        step(x, y, gm.tensor(len(x) * SIZE / rows))
        whole_step(*batch(rows, rows))
    assert step.traces == (2 if RANK == 0 else 1)
    assert_like(model, reference)


def check_steps_in_a_loop():
    model, reference = DataParallel(network()), network()
    step, whole_step = stepper(model), stepper(reference)
    batches = tuple(map(gm.stack, zip(*[shard(batch(i)) for i in range(3)])))
    _, losses = gm.scan(lambda carry, one: (carry, all_reduce(step(*one), "mean")), gm.zeros(()), batches)
    close(losses, [whole_step(*batch(i)).item() for i in range(3)])
    assert_like(model, reference)


def check_no_sync():
    for mode in MODES:
        model, reference = DataParallel(network()), network()
        accumulate = mode(lambda x, y, model=model: F.cross_entropy(model(x), y).backward())
        for _ in range(2):
            model.zero_grad()
            reference.zero_grad()
            for i in range(3):
                with model.no_sync() if i < 2 else contextlib.nullcontext():
                    accumulate(*shard(batch(i)))
                assert same_everywhere(model.module[0].weight.grad) == (i == 2)
                F.cross_entropy(reference(batch(i)[0]), batch(i)[1]).backward()
            for ours, theirs in zip(model.parameters(), reference.parameters()):
                close(ours.grad, theirs.grad.numpy())
        assert getattr(accumulate, "traces", 3) == 3


def check_unused_parameters():
    def assert_right(model, unused):
        for i, head in enumerate(model.module.heads):
            if i < SIZE or unused is not None:
                close(head.bias.grad, [1 / SIZE if i < SIZE else unused] * 3)
            else:
                assert head.bias.grad is None

    x = gm.ones(5)
    for mode, find in (MODES[0], False), (MODES[0], True), (gm.jit, True):
        model = DataParallel(Heads(), find_unused_parameters=find)
        mode(lambda model=model: model(x, RANK).sum().backward())()
        assert_right(model, 0 if mode is gm.jit else None)
    model = DataParallel(Heads())
    step = gm.jit(lambda head: model(x, head).sum().backward())
    step(0)
    assert [head.bias.grad is None for head in model.module.heads] == [False, True, True, True]
    model.zero_grad()
    with pytest.raises(gm.TraceError, match=r"heads\.0\.weight has a gradient on some ranks only"):
        step(RANK)
    assert all(p.grad is None for p in model.parameters())
    step(RANK)
    assert_right(model, None)


def check_dtypes_and_buffers():
    class Mixed(gm.nn.Module):
        def __init__(self):
            self.half_ = gm.nn.Parameter(gm.ones(3, gm.float16))
            self.wide = gm.nn.Parameter(gm.tensor(1.0, gm.float64))
            self.register_buffer("seen", gm.tensor(10 * RANK))
            self.register_buffer("mask", gm.broadcast_to(gm.tensor(RANK == 0), (2,)))

        def forward(self):
            self.seen += RANK + 1
            return (self.half_.astype(gm.float64) * 60000).sum() + self.wide * (1 + RANK * 2**-40)

    for mode in MODES:
        model = DataParallel(Mixed())
        assert (model.module.seen.item(), model.module.mask.tolist()) == (0, [True, True])
        mode(lambda model=model: model().backward())()
        assert model.module.half_.grad.tolist() == [60000] * 3
        assert model.module.wide.grad.item() == 1 + MEAN_RANK * 2**-40
        assert model.module.seen.item() == 1


def check_mixed_precision():
    for mode in MODES:
        model = DataParallel(Heads().to(gm.float16), find_unused_parameters=True)
        for p in model.parameters():
            p.grad_dtype = gm.float32
        opt, scaler = gm.optim.SGD(model.parameters(), lr=0.1), gm.amp.GradScaler(init_scale=8.0)

        @mode
        def step(weight, model=model, opt=opt, scaler=scaler):
            opt.zero_grad()
            scaler.scale(model(gm.ones(5, gm.float16), RANK).sum() * weight).backward()
            scaler.step(opt)
            scaler.update()

        before = model.module.heads[0].bias.numpy()
        step(gm.tensor(np.inf if RANK == 1 else 1.0))  # one rank overflows, and all skip the step
        assert (scaler.get_scale(), model.module.heads[0].bias.tolist()) == (4, before.tolist())
        step(gm.tensor(1.0))
        np.testing.assert_allclose(model.module.heads[0].bias.numpy(), before - 0.1 / SIZE, atol=1e-3)
        assert same_everywhere(*model.parameters())


def check_dropout_differs_and_other_draws_do_not():
    for mode in MODES:
        gm.random.seed(0)
        dropped = mode(DataParallel(gm.nn.Dropout()))(gm.ones(100))
        assert len({row.tobytes() for row in all_gather(dropped).numpy()}) == SIZE
        assert same_everywhere(gm.random.random(3))


def check_averaging_follows_the_model():
    def is_averaged(model, forward=None):
        model.zero_grad()
        (forward or model)(gm.full(5, RANK + 1.0)).sum().backward()
        return same_everywhere(*(p.grad for p in model.parameters()))

    model = DataParallel(network())
    assert is_averaged(model.module)
    assert is_averaged(model, gm.jit(model))
    assert is_averaged(model, gm.checkpoint(model))
    assert is_averaged(model.requires_grad_(False).requires_grad_())
    assert is_averaged(copy.deepcopy(model))
    assert is_averaged(model.to(gm.float64))
    inner = model.module
    model = DataParallel(inner)
    assert is_averaged(copy.copy(model)) and is_averaged(model)
    inner[0].bias = gm.nn.Parameter(gm.zeros(7))
    with pytest.raises(RuntimeError, match="Wrap it again"):
        model(gm.ones(5))
    inner = DataParallel(network()).module
    assert not is_averaged(inner)


def check_a_model_that_is_thawed_inside_a_compiled_step_is_averaged():
    model = DataParallel(network()).requires_grad_(False)

    @gm.jit
    def step(x):
        model.requires_grad_()(x).sum().backward()
        model.requires_grad_(False)

    step(shard(batch(0))[0])
    assert same_everywhere(*[p.grad for p in model.parameters()])


def check_mismatches_raise_on_every_rank():
    with pytest.raises(
        RuntimeError, match=r"rank 0 has weight, float32 of shape \(1, 2\).* rank 1 .*\(2, 2\)"
    ):
        DataParallel(gm.nn.Linear(2, RANK + 1))
    with pytest.raises(RuntimeError, match=r"rank 0 waits at a barrier, while rank 1 waits for the sum"):
        all_reduce(1.0, "sum") if RANK else barrier()
    assert all_reduce(1, "sum").item() == SIZE


if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in dir() if name.startswith("check_")]:
        globals()[name]()
    print(f"rank {RANK} of {SIZE} is done")
