"""Ops in which every rank takes part. Their gradients are those of the sum of all ranks' losses."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Never

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.mode import Mode
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tracer import Tracer
from gradmaker.devices import CPU, Array, Device
from gradmaker.ops import reduction
from gradmaker.ops.casting import clone
from gradmaker.ops.creation import zeros
from gradmaker.ops.families import movement, operand, same
from gradmaker.ops.logic import where
from gradmaker.ops.movement import moveaxis, stack
from gradmaker.training.distributed.transport import exchange
from gradmaker.training.distributed.world import agree, rank, world_size

_latest: weakref.WeakKeyDictionary[Tracer, Tensor] = weakref.WeakKeyDictionary()
"""The result of the last collective in each trace."""


class Collective(Op):
    """An op `(x, after)` that talks to the other ranks, so that it must run once, and in its turn.

    The compiler keeps only the order that values impose. So in a trace, `after` is the previous one's result.
    """

    def __init__(self, kernel: Callable[..., Any], rule: Callable[..., Any] = same) -> None:
        super().__init__(kernel, movement, rule, kernel.__name__)
        self.checks = self.communicates = True

    def apply(self, operands: Sequence[Any], attrs: Attrs, mode: Mode) -> Any:
        x = operands[0]
        if not isinstance(mode.level, Tracer):
            return super().apply([x, None], attrs, mode)
        result = super().apply([x, _latest.get(mode.level)], attrs, mode)
        _latest[mode.level] = wrap(result._data)
        return result

    def device(self, arrays: Sequence[Any], attrs: Attrs) -> Device:
        return super().device(arrays[:1], attrs)


def collective(xp: Any, x: Array, after: Any, *, kind: str, root: int) -> Array:
    """The sum, mean, gather or broadcast of every rank's `x`."""
    return exchange(x, kind, root)


def _collective_rule(x: Any, after: Any, *, kind: str, root: int) -> Any:
    return (world_size(), *x.shape) if kind == "gather" else x.shape, x.dtype


collective_op = Collective(collective, _collective_rule)


def collect(x: Any, kind: str, root: int = 0) -> Tensor:
    """`collective`, unless there is nobody to talk to or nothing to say."""
    if world_size() == 1 or x.size == 0:
        return stack([x] * world_size()) if kind == "gather" else clone(x)
    return collective_op(x, None, kind=kind, root=root)


@collective_op.grad_maker
def collective_grad(grad: Any, *, kind: str, root: int) -> Any:
    total = collect(grad, "mean" if kind == "mean" else "sum")
    if kind == "broadcast":
        return where(rank() == root, total, 0), None
    return total[rank()] if kind == "gather" else total, None


@collective_op.batch_rule
def _collective_batch(op: Op, mapped: Sequence[bool], x: Any, after: Any, *, kind: str, root: int) -> Any:
    result = collect(x, kind, root)
    return moveaxis(result, 0, 1) if kind == "gather" else result


def all_reduce(x: Any, op: str | None = None) -> Tensor:
    """The "sum", "mean", "max" or "min" of every rank's `x`, element by element, as a new tensor.

    `x` itself does not change, unlike in PyTorch; that is why `op` has to be given.

    >>> gm.distributed.all_reduce(gm.tensor([1, 2]), "mean").tolist()
    [1.0, 2.0]
    """
    if not isinstance(op, str) or op not in ("sum", "mean", "max", "min"):
        raise ValueError(
            f"all_reduce takes 'sum', 'mean', 'max' or 'min', got {op!r}. It leaves its argument as it is "
            "and returns the result: total = gm.distributed.all_reduce(x, 'sum')"
        )
    reduce: Callable[..., Tensor] = getattr(reduction, op)
    if op in ("max", "min"):
        return reduce(all_gather(x), axis=0)
    return collect(reduce(operand(x)[None], axis=0), op)  # which has the dtype that gm.sum or gm.mean gives


def all_gather(x: Any, *others: Never) -> Tensor:
    """Every rank's `x`, in order along a new first axis. All must have one shape.

    >>> gm.distributed.all_gather(gm.tensor([1, 2])).tolist()
    [[1, 2]]
    """
    if others:
        raise TypeError("all_gather fills no list, but returns a tensor: rows = gm.distributed.all_gather(x)")
    return collect(operand(x), "gather")


def broadcast(x: Any, *others: Never, root: int = 0, **unknown: Never) -> Tensor:
    """The `x` of the rank `root`, as a new tensor. The other ranks pass any tensor of its shape and dtype.

    >>> gm.distributed.broadcast(gm.tensor([1, 2]), root=0).tolist()
    [1, 2]
    """
    if others or unknown:
        raise TypeError(
            "broadcast takes the rank as root=. It leaves its argument as it is and returns the result: "
            "x = gm.distributed.broadcast(x, root=0)"
        )
    if not 0 <= operator.index(root) < world_size():
        raise ValueError(f"broadcast got root={root}, and the ranks go from 0 to {world_size() - 1}")
    return collect(operand(x), "broadcast", operator.index(root))


def meet(xp: Any, x: Array, after: Any) -> Array:
    """`x`, once every rank has got here."""
    agree("waits at a barrier")
    return x


_meet_op = Collective(meet)


def barrier() -> None:
    """Wait until every rank has got here.

    >>> gm.distributed.barrier()
    """
    if world_size() > 1:
        _meet_op(zeros((), device=CPU), None)
