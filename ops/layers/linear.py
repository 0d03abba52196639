"""The fully connected layer."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Op, Tensor
from gradmaker.ops.contraction import contract
from gradmaker.ops.families import contraction
from gradmaker.ops.reducers import sum_op
from gradmaker.ops.scripts import scripted


def _width_cure(shape: tuple[int, ...], weight: tuple[int, ...]) -> str:
    if len(weight) != 2 or not shape:
        return ""
    if weight[1] == 1:
        return ". For one feature a sample, pass x[..., None]"
    if len(shape) > 2 and math.prod(shape[1:]) == weight[1]:
        return ". Flatten each sample first, with x.flatten(1) or gm.nn.Flatten()"
    flat = f", or in_features={math.prod(shape[1:])} after gm.nn.Flatten()" if len(shape) > 2 else ""
    return f". Make the layer with in_features={shape[-1]}{flat}"


@scripted(contraction, compile_from=1 << 15, name="linear")
def linear_op(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"linear got an input of shape {x.shape} and a weight of shape {weight.shape}; the weight "
            "must be (out_features, in_features), and the input's last axis in_features long"
            + _width_cure(x.shape, weight.shape)
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"linear needs a bias of shape {weight.shape[:1]}, got {bias.shape}")
    batch = string.ascii_uppercase[: x.ndim - 1]
    product = contract(x, weight, spec=f"{batch}k,jk->{batch}j")
    return product if bias is None else product + bias


@linear_op.grad_maker_with(x="weight", weight="x", bias="")
def linear_grad(grad: Tensor, x: Tensor, weight: Tensor) -> Any:
    # The derived maker would compute the product again whenever the gradient is itself recorded.
    batch = string.ascii_uppercase[: grad.ndim - 1]
    return (
        lambda: contract(grad, weight, spec=f"{batch}j,jk->{batch}k"),
        lambda: contract(grad, x, spec=f"{batch}j,{batch}k->jk"),
        lambda: sum_op(grad, axis=tuple(range(grad.ndim - 1)), keepdims=False),
    )


@linear_op.batch_rule
def linear_batch(op: Op, mapped: Sequence[bool], x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    return op(x, weight, bias) if x.ndim > 1 and not any(mapped[1:]) else NotImplemented


def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """`x @ weight.T + bias`, with `weight` of shape `(out_features, in_features)`.

    >>> F.linear([1.0, 2.0], [[3.0, 4.0]], [0.5]).tolist()
    [11.5]
    """
    return linear_op(x, weight, bias)
