"""Layers with weights. Their names, defaults and starting distributions are PyTorch's."""

from __future__ import annotations

from typing import Any, Self

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.nn import functional as F
from gradmaker.nn import init
from gradmaker.nn.module import Module, Parameter
from gradmaker.ops.creation import as_shape, asarray, zeros
from gradmaker.ops.families import operand
from gradmaker.ops.layers.embedding import padding_row

__all__ = ["Bilinear", "Embedding", "Linear", "PReLU"]


class _Affine(Module):
    """A weight `(out, n, ...)` and a bias, which start uniform within `1 / sqrt(n)`."""

    def __init__(
        self, shape: tuple[int, ...], bias: bool, device: DeviceLike | None, dtype: DTypeLike | None
    ) -> None:
        self.weight = Parameter(zeros(shape, dtype, device))
        self.bias = Parameter(zeros(shape[0], dtype, device)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init._by_fan_in(self.weight.shape[1], self.weight, self.bias)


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
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), bias, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


class Bilinear(_Affine):
    """`x1 @ weight[k] @ x2 + bias[k]` for each output `k`, over the last axes of two inputs.

    >>> gm.nn.Bilinear(4, 5, 3)(gm.ones((8, 4)), gm.ones((8, 5))).shape
    (8, 3)
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        super().__init__((out_features, in1_features, in2_features), bias, device, dtype)

    def forward(self, x1: Any, x2: Any) -> Tensor:
        x1, x2 = operand(x1), operand(x2)
        (outputs, first, second), batch = self.weight.shape, x1.shape[:-1]
        if (x1.shape, x2.shape) != ((*batch, first), (*batch, second)):
            raise ValueError(
                f"Bilinear needs inputs (..., {first}) and (..., {second}) with the same leading axes, "
                f"got {x1.shape} and {x2.shape}"
            )
        rows = F.linear(x2, self.weight.reshape((outputs * first, second))).reshape((*batch, outputs, first))
        out: Tensor = (rows * x1[..., None, :]).sum(axis=-1)
        return out if self.bias is None else out + self.bias

    def extra_repr(self) -> str:
        return f"{self.in1_features}, {self.in2_features}, {self.out_features}, bias={self.bias is not None}"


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
        _weight: Any = None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = shape = as_shape((num_embeddings, embedding_dim))
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.weight = Parameter(zeros(shape, dtype, device) if _weight is None else _weight)
        if _weight is None:
            self.reset_parameters()
        elif self.weight.shape != shape:
            raise ValueError(f"Embedding needs a table of shape {shape}, got {self.weight.shape}")

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer with a copy of this table, which is not trained if `freeze` is set.

        >>> gm.nn.Embedding.from_pretrained([[1.0], [2.0]])([1, 1]).tolist()
        [[2.0], [2.0]]
        """
        table = asarray(embeddings)
        if table.ndim != 2:
            raise ValueError(f"from_pretrained needs a table (ids, features), got shape {table.shape}")
        return cls(table.shape[0], table.shape[1], padding_idx, _weight=table).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, ids: Any) -> Tensor:
        return F.embedding(ids, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class PReLU(Module):
    """`LeakyReLU` with a trained slope: one, or one for each channel (axis 1).

    >>> gm.nn.PReLU()(gm.tensor([-4.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(zeros(num_parameters, dtype, device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the starting slope."""
        init.constant_(self.weight, self.init)

    def forward(self, x: Any) -> Tensor:
        return F.prelu(x, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
