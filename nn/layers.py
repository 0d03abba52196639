"""Layers with parameters. Their names, defaults and starting distributions are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module, Parameter
from gradmaker.ops.creation import as_shape, ones, zeros
from gradmaker.ops.distributions.continuous import standard_normal, uniform
from gradmaker.ops.indexing import padding_row


class _Affine(Module):
    """A weight `(out, ...)` and a bias, uniform within `1 / sqrt(n)` when each output sees `n` inputs."""

    def __init__(
        self, shape: Sequence[int], bias: bool, device: DeviceLike | None, dtype: DTypeLike | None
    ) -> None:
        shape = as_shape(shape)
        bound = 1 / math.sqrt(max(math.prod(shape[1:]), 1))
        self.weight = Parameter(uniform(-bound, bound, shape, dtype, device))
        self.bias = Parameter(uniform(-bound, bound, shape[0], dtype, device)) if bias else None


class Linear(_Affine):
    """`x @ weight.T + bias`.

    >>> gm.nn.Linear(4, 3)(gm.ones((8, 4))).shape
    (8, 3)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__((out_features, in_features), bias, device, dtype)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, x: Any) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


class LayerNorm(Module):
    """Standardises over the last axes, then scales and shifts.

    >>> gm.nn.LayerNorm(2, eps=0)(gm.tensor([1.0, 5.0])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.weight = Parameter(ones(normalized_shape, dtype, device)) if elementwise_affine else None
        self.bias = Parameter(zeros(normalized_shape, dtype, device)) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class Embedding(Module):
    """A table with a row for each id. The row at `padding_idx` starts at zero and gets no gradient.

    >>> gm.nn.Embedding(10, 2, padding_idx=0)(gm.tensor([0])).tolist()
    [[0.0, 0.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        table = standard_normal((num_embeddings, embedding_dim), dtype, device)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        self.weight = Parameter(table)

    def forward(self, ids: Any) -> Tensor:
        return F.embedding(ids, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"
