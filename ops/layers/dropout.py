"""Dropout, of single elements or of whole channels."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.creation import ones
from gradmaker.ops.families import COMPILE_FROM, Promoting, operand
from gradmaker.ops.layers.common import written_to
from gradmaker.ops.logic import where
from gradmaker.ops.random import fractions, random_bits, reserve
from gradmaker.ops.scripts import scripted
from gradmaker.ops.sliding import for_each_rank, images


@scripted(Promoting(computes=True, floating=True, keeps=(1,)), COMPILE_FROM, name="dropout")
def dropout_op(x: Tensor, start: Tensor, *, p: float, scale: float) -> Tensor:
    """`x * scale`, with each element set to 0 with probability `p`."""
    return where(fractions(random_bits(start, shape=x.shape), dtypes.float32) >= p, x * scale, 0)


def dropout(x: Any, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train") -> Tensor:
    """In training, set each element to 0 with probability `p`.

    `"upscale_in_train"` divides the others by `1 - p`; `"downscale_in_infer"` multiplies in evaluation.

    >>> sorted(set(F.dropout(gm.ones(100), 0.75).tolist()))
    [0.0, 4.0]
    """
    x = operand(x)
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs p from 0 to 1, got {p}")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f"dropout takes mode='upscale_in_train' or 'downscale_in_infer', got {mode!r}")
    upscale = mode == "upscale_in_train"
    if not training or p == 0:
        unchanged: Tensor = x if upscale or p == 0 else x * (1.0 - p)
        return unchanged
    scale = 1 / (1 - p) if upscale and p < 1 else 1.0
    return dropout_op(x, reserve(x.shape, x.device), p=float(p), scale=float(scale))


def _dropout(rank: int, x: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, set each whole channel to 0 with probability `p`, and divide the others by `1 - p`.

    As in PyTorch, `dropout2d` takes three axes for `(batch, channels, length)`.

    >>> sorted(set(F.dropout2d(gm.ones((8, 8, 2, 2)), 0.5).sum((2, 3)).ravel().tolist()))
    [0.0, 8.0]
    """
    batch = images(x, rank, f"dropout{rank}d")
    if not training or p == 0:
        return written_to(x, dropout(batch, p, training), inplace)
    lead = 2 if rank == 2 else batch.ndim - rank
    channels = ones(batch.shape[:lead] + (1,) * (batch.ndim - lead), dtypes.float32, batch.device.runner)
    out = where(dropout(channels, p) > 0, batch * (1 / (1 - p) if p < 1 else 1.0), 0)
    return written_to(x, out, inplace)


dropout1d, dropout2d, dropout3d = for_each_rank(_dropout)
