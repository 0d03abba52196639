"""The rules by which `vmap` turns many calls of an op into one. Each is a `BatchRule`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradmaker.autograd.op import Op, registry


def batch_size(mapped: Sequence[bool], operands: Sequence[Any]) -> int:
    """The number of calls."""
    return next(x.shape[0] for x, is_mapped in zip(operands, mapped) if is_mapped)  # type: ignore[no-any-return]


def all_mapped(mapped: Sequence[bool], operands: Sequence[Any]) -> list[Any]:
    """The operands, with the shared ones repeated along a first axis, as views."""
    size = batch_size(mapped, operands)
    return [
        x if is_mapped or x is None else registry["broadcast"](x, shape=(size, *x.shape))
        for x, is_mapped in zip(operands, mapped)
    ]


def aligned(x: Any, rank: int) -> Any:
    """A mapped operand with axes of length 1 after the first, so that `rank` axes follow that one."""
    missing = rank + 1 - x.ndim
    return registry["reshape"](x, shape=(x.shape[0], *(1,) * missing, *x.shape[1:])) if missing else x


def pointwise(op: Op, mapped: Sequence[bool], *operands: Any, **attrs: Any) -> Any:
    """For ops that broadcast their operands against each other."""
    rank = max(getattr(x, "ndim", 0) - is_mapped for x, is_mapped in zip(operands, mapped))
    return op(*[aligned(x, rank) if is_mapped else x for x, is_mapped in zip(operands, mapped)], **attrs)


def leading(op: Op, mapped: Sequence[bool], *operands: Any, **attrs: Any) -> Any:
    """For ops that work on the last axes, and carry along any others."""
    return op(*all_mapped(mapped, operands), **attrs)


def along_axis(op: Op, mapped: Sequence[bool], *operands: Any, axis: Any, **attrs: Any) -> Any:
    """For ops whose attribute `axis`, a position or a tuple of them, counts from the first axis."""
    axis = tuple(i + 1 for i in axis) if type(axis) is tuple else axis + 1
    return leading(op, mapped, *operands, axis=axis, **attrs)
