"""Copies between memories: those that are asked for, the audit of them, and the absence of any others."""

import inspect

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.devices import watching
from gradmaker.devices.dtypes import ALL
from tests.devices.fake_cupy import machine


def test_the_audit_gives_the_line_the_direction_and_the_bytes(gpu):
    x, line = gm.ones(500), inspect.currentframe().f_lineno
    with gm.debug.transfers() as found:
        ys = [x.to(gpu) for _ in range(2)]
        with gm.debug.transfers() as inner:
            ys[0].sum().item()
        gm.cuda.synchronize(gpu)
    ys[0].tolist()
    assert str(found).replace(__file__, "").splitlines() == [
        f":{line + 2}: cpu -> {gpu}, 2,000 bytes (2 times)",
        f":{line + 4}: {gpu} -> cpu, 4 bytes",
        f":{line + 5}: wait for {gpu}",
    ]
    assert [(one.source, one.target, one.bytes) for one in inner] == [(gpu, "cpu", 4)]
    assert len(found) == 4 and watching.watchers == []


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
def test_every_dtype_makes_the_round_trip(gpu, shape):
    for dtype in ALL | {gm.bfloat16}:
        x = (gm.arange(int(np.prod(shape))).reshape(shape) + 1).astype(dtype).T
        for route in ([gpu], ["pinned", gpu, "pinned"], ["cuda:0", gpu]):
            y = x
            for device in [*route, "cpu"]:
                y = y.to(device)
                assert y.device == device
            assert (y.shape, y.dtype, y.tolist()) == (x.shape, dtype, x.tolist())


def test_a_number_keeps_its_bits_and_needs_no_copy(gpu, no_transfers):
    with no_transfers():
        made = [gm.tensor(-0.0).to(gpu), gm.full(1, -0.0, device=gpu), gm.tensor(2**64 - 1, gm.uint64, gpu)]
    assert [repr(x.item()) for x in made] == ["-0.0", "-0.0", str(2**64 - 1)]


def test_between_gpus_nothing_goes_through_the_host(install_cupy):
    install_cupy(2)
    x = gm.ones(2, device="cuda:0", requires_grad=True)
    (3 * x.to("cuda:1")).sum().backward()
    there = ["1 follows 0", "between gpus", "0 follows 1"]  # neither overtakes the other's use of the source
    assert machine.log == there + there[::-1]
    assert (x.grad.device, x.grad.tolist()) == ("cuda:0", [3, 3])


def test_copies_that_do_not_block(gpu):
    x = gm.tensor([1.0, 2.0]).pin_memory().requires_grad_()
    y = (x.to(gpu, non_blocking=True) ** 2).to("pinned", non_blocking=True)
    gm.cuda.synchronize()
    y.sum().backward()
    assert (y.device, y.tolist(), x.grad.tolist()) == ("pinned", [1, 4], [2, 4])


def test_a_copy_that_does_not_block_leaves_an_error_for_later(gpu):
    y = gm.ones(1, device=gpu)[gm.ones(1, int, device=gpu)].to("pinned", non_blocking=True)
    with pytest.raises(IndexError):
        gm.cuda.synchronize()
    assert y.device == "pinned"


def test_draws_are_the_cpus_and_need_no_copy(each_gpu, no_transfers):
    def draws(device):
        gm.random.seed(3)
        return [
            gm.random.random(5, device=device),
            gm.random.integers(2**62, size=5, device=device),
            F.dropout(gm.ones(50, device=device)),
            gm.random.permutation(gm.arange(9, device=device)),
            gm.random.get_state(),
        ]

    with no_transfers():
        found = draws(each_gpu)
    assert [x.tolist() for x in found] == [x.tolist() for x in draws("cpu")]


def classes(x):
    return gm.arange(x.shape[0], device=x.device)


def statistics(x):
    return gm.zeros(4, x.dtype, x.device), gm.ones(4, x.dtype, x.device)


COMPOSITES = {
    **{name: getattr(F, name) for name in ("relu", "relu6", "leaky_relu", "elu", "softsign", "silu")},
    **{name: getattr(F, name) for name in ("hardswish", "hardsigmoid", "gelu", "swiglu", "dropout")},
    **{name: getattr(gm, name) for name in ("mean", "square", "reciprocal")},
    "gelu/tanh": lambda x: F.gelu(x, approximate="tanh"),
    "heaviside": lambda x: gm.heaviside(x, x),
    "pow": lambda x: x**0 + x**x + 2**x,
    "stack": lambda x: gm.stack([x, x]) / x.size,
    "meshgrid": lambda x: gm.meshgrid(x[0, 0], x[1, 0])[0],
    **{
        f"vector_norm/{p}": lambda x, p=p: gm.linalg.vector_norm(x, ord=p) for p in (1, 2, 3, np.inf, -np.inf)
    },
    "vector_norm/0": lambda x: x * gm.linalg.vector_norm(x, ord=0),
    "squared_l2_norm": gm.linalg.squared_l2_norm,
    "take_along_axis": lambda x: gm.take_along_axis(x, classes(x).reshape(-1, 1, 1), axis=1),
    "one_hot": lambda x: x[..., 0] * F.one_hot(classes(x), 4),
    "embedding": lambda x: F.embedding(classes(x), x[0], padding_idx=-1),
    "layer_norm": lambda x: F.layer_norm(x, (2,), x[0, 0], x[0, 1]),
    "group_norm": lambda x: F.group_norm(x, 2),
    "instance_norm": F.instance_norm,
    "batch_norm": lambda x: F.batch_norm(x, *statistics(x), training=True),
    "batch_norm/evaluation": lambda x: F.batch_norm(x, *statistics(x)),
    **{
        name: lambda x, name=name: getattr(F, name)(x, x / 2) for name in ("huber_loss", "log_loss", "kl_div")
    },
    "binary_cross_entropy": lambda x: F.binary_cross_entropy(x, x / 2),
    "with_logits": lambda x: F.binary_cross_entropy_with_logits(x, x, pos_weight=x[0, 0], ignore_index=-1),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_makes_none(each_gpu, no_transfers, name):
    for dtype in (gm.float32, gm.bfloat16):
        x = gm.random.uniform(0.1, 0.9, (3, 4, 2), dtype, each_gpu).requires_grad_()
        with no_transfers():
            COMPOSITES[name](x).sum().backward()
            program = gm.trace(gm.grad(lambda x: COMPOSITES[name](x).sum()), x.detach()).decompose()
            assert program(x.detach()).device == x.grad.device == each_gpu


class Trainer:
    def __init__(self, device):
        layers = gm.nn.Conv2d(1, 2, 3), gm.nn.BatchNorm2d(2), gm.nn.ReLU(), gm.nn.Flatten(), gm.nn.Dropout()
        self.model = gm.nn.Sequential(*layers, gm.nn.Linear(8, 3)).to(device)
        self.opt, self.scaler = gm.optim.AdamW(self.model.parameters(), lr=0.01), gm.amp.GradScaler()
        self.parts = {"model": self.model, "opt": self.opt, "scaler": self.scaler}

    def step(self, x, y):
        self.opt.zero_grad()
        with gm.amp.autocast(gm.bfloat16):
            loss = F.cross_entropy(self.model(x), y)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.opt)
        gm.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.scaler.step(self.opt)
        self.scaler.update()
        return loss.detach()


def test_a_training_step_makes_none_before_or_after_a_resume(each_gpu, no_transfers, tmp_path):
    gm.random.seed(0)
    trainer, path = Trainer(each_gpu), tmp_path / "state.safetensors"
    batch = gm.random.normal(size=(3, 1, 4, 4), device=each_gpu), gm.arange(3, device=each_gpu)
    with gm.debug.transfers() as first:
        trainer.step(*batch)
    assert [(one.target, one.bytes) for one in first] == [(each_gpu, 40)]  # the optimizer's five numbers
    gm.save({k: x.state_dict() for k, x in trainer.parts.items()} | {"random": gm.random.get_state()}, path)
    with no_transfers():
        expected = [trainer.step(*batch) for _ in range(2)]
    resumed, saved = Trainer(each_gpu), gm.load(path)
    for name, part in resumed.parts.items():
        part.load_state_dict(saved[name])
    gm.random.set_state(saved["random"])
    with no_transfers():
        losses = [resumed.step(*batch) for _ in range(2)]
    assert gm.stack(losses).tolist() == pytest.approx(gm.stack(expected).tolist(), rel=0.02)


def test_an_optimizers_numbers_travel_only_when_they_change(gpu):
    p = gm.zeros(1, device=gpu, requires_grad=True)
    opt, counts = gm.optim.SGD([p], lr=1.0), []
    p.grad = gm.ones_like(p)
    for lr in (0.125, 0.125, 0.375, 0.375):
        opt.param_groups[0]["lr"] = lr
        with gm.debug.transfers() as found:
            opt.step()
        counts.append(len(found))
    assert (counts, p.item()) == ([1, 0, 1, 0], -1)
