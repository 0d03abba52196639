"""gradmaker, eager or with the whole step under `gm.jit`."""

from collections.abc import Callable
from typing import Any

import gradmaker as gm
import gradmaker.nn.functional as F
from benchmarks.problem import LEARNING_RATE, Ops, Problem, Trainer


def causal_attention(q: gm.Tensor, k: gm.Tensor, v: gm.Tensor) -> gm.Tensor:
    q, k, v = [gm.permute_dims(x, (0, 2, 1, 3)) for x in (q, k, v)]
    return gm.permute_dims(F.scaled_dot_product_attention(q, k, v, is_causal=True), (0, 2, 1, 3))


def grad(f: Callable[[gm.Tensor], tuple[gm.Tensor, Any]], x: gm.Tensor) -> tuple[gm.Tensor, Any]:
    if not x.requires_grad:
        x = x.detach().requires_grad_()
    total, extra = f(x)
    return gm.autograd.grad(total, [x], create_graph=True)[0], extra


OPS = Ops(
    xp=gm,
    roll=lambda x, shift, axis: gm.roll(x, shift, axis=axis),
    split=lambda x, parts: gm.split(x, parts, axis=-1),
    relu=F.relu,
    sigmoid=F.sigmoid,
    gelu=F.gelu,
    linear=F.linear,
    conv3x3=lambda x, weight, bias: F.conv2d(x, weight, bias, padding=1),
    pool2x2=lambda x: F.max_pool2d(x, 2),
    layer_norm=lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    embedding=F.embedding,
    causal_attention=causal_attention,
    cross_entropy=F.cross_entropy,
    mse_loss=F.mse_loss,
    grad=grad,
)


def load(problem: Problem, *, compiled: bool, device: str = "cpu") -> Trainer:
    params = {
        name: gm.tensor(value, device=device, requires_grad=True) for name, value in problem.params.items()
    }
    optimizer = gm.optim.Adam(list(params.values()), lr=LEARNING_RATE)
    loss_of = problem.loss

    def step(*batch: gm.Tensor) -> gm.Tensor:
        optimizer.zero_grad()
        loss = loss_of(OPS, params, *batch)
        loss.backward()
        optimizer.step()
        return loss

    batch = tuple(gm.tensor(x, device=device) for x in problem.batch)
    return Trainer(gm.jit(step) if compiled else step, params, batch)
