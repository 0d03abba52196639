"""PyTorch with fused Adam, eager or with forward and backward under `torch.compile`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from benchmarks.problem import LEARNING_RATE, Ops, Problem, Trainer


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    q, k, v = [x.transpose(1, 2) for x in (q, k, v)]
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def grad(f: Callable[[torch.Tensor], tuple[torch.Tensor, Any]], x: torch.Tensor) -> tuple[torch.Tensor, Any]:
    if not x.requires_grad:
        x = x.detach().requires_grad_()
    total, extra = f(x)
    return torch.autograd.grad(total, [x], create_graph=True)[0], extra


EAGER_OPS = Ops(
    xp=torch,
    roll=torch.roll,
    split=lambda x, parts: x.chunk(parts, dim=-1),
    relu=torch.relu,
    sigmoid=torch.sigmoid,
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
# torch.compile cannot differentiate twice through torch.autograd.grad, but it can through torch.func.
COMPILED_OPS = replace(EAGER_OPS, grad=lambda f, x: torch.func.grad(f, has_aux=True)(x))


def to_tensor(array: NDArray[Any], device: str) -> torch.Tensor:
    """A copy, with images and filters laid out channels last, where convolution and pooling are fastest."""
    tensor = torch.tensor(array, device=device)
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def load(problem: Problem, *, compiled: bool, device: str = "cpu") -> Trainer:
    uses_graphs = compiled and device != "cpu"
    torch.backends.cudnn.allow_tf32 = False  # every framework computes in float32
    params = {name: to_tensor(value, device).requires_grad_() for name, value in problem.params.items()}
    optimizer = torch.optim.Adam(params.values(), lr=LEARNING_RATE, fused=True)
    ops = COMPILED_OPS if compiled else EAGER_OPS

    def forward(*batch: torch.Tensor) -> torch.Tensor:
        return problem.loss(ops, params, *batch)

    mode = "reduce-overhead" if uses_graphs else None
    loss_of = torch.compile(forward, fullgraph=True, dynamic=False, mode=mode) if compiled else forward

    def step(*batch: torch.Tensor) -> torch.Tensor:
        if uses_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss

    return Trainer(step, params, tuple(to_tensor(x, device) for x in problem.batch))
