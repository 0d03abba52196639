"""What happens at the end of a backward pass: gradients are averaged, and buffers copied from rank 0."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, TraceError, no_grad
from gradmaker.autograd.node import Finisher, finishers, leaf_node
from gradmaker.autograd.tensor import assign, local, wrap
from gradmaker.autograd.tracer import is_tracing
from gradmaker.devices import CPU, Array
from gradmaker.nn.module import Module
from gradmaker.ops.creation import zeros
from gradmaker.ops.movement import concat
from gradmaker.training.distributed.collectives import Collective, collect
from gradmaker.training.distributed.transport import exchange
from gradmaker.training.distributed.world import agree, world_size

Flags = tuple[bool, ...]


def _buckets(tensors: Sequence[Tensor], limit: float) -> Iterator[list[int]]:
    """The positions of tensors that travel together: of one dtype, and within `limit` bytes unless alone."""
    filling: dict[Any, tuple[list[int], int]] = {}
    for i, x in enumerate(tensors):
        key, size = (x.dtype, x.device.runner), x.size * x.dtype.itemsize
        if key in filling and filling[key][1] + size > limit:
            yield filling.pop(key)[0]
        bucket, filled = filling.get(key, ([], 0))
        bucket.append(i)
        filling[key] = bucket, filled + size
    yield from (bucket for bucket, _ in filling.values())


def collect_all(tensors: Sequence[Tensor], kind: str, limit: float) -> list[Tensor]:
    """`collect` for each tensor, in few messages."""
    results = list(tensors)
    for bucket in _buckets(tensors, limit):
        flat, start = collect(concat([tensors[i].reshape(-1) for i in bucket]), kind), 0
        for i in bucket:
            part = flat[start : start + tensors[i].size].reshape(tensors[i].shape)
            results[i], start = wrap(part._data, part._node), start + part.size  # no longer a view
    return results


@no_grad()
def copy_from_first_rank(tensors: Sequence[Tensor], limit: float) -> None:
    """Give each tensor the value that it has on rank 0."""
    for tensor, value in zip(tensors, collect_all(tensors, "broadcast", limit)):
        assign(tensor, value)


class Averager(Finisher):
    """The hook on a model's parameters. As `jit` watches hooks, it sees these settings from any of them."""

    def __init__(self, module: Module, copies_buffers: bool, bucket_bytes: float, traces_all: bool) -> None:
        super().__init__()
        self.module, self.bucket_bytes = module, bucket_bytes
        self.copies_buffers, self.traces_all = copies_buffers, traces_all
        self.parameters: dict[str, Tensor] = dict(module.named_parameters())
        self.is_on = True
        self.used_elsewhere: Flags = (False,) * len(self.parameters)  # what a new trace takes for granted

    def __traced_state__(self) -> Iterable[tuple[dict[Any, Any], Iterable[Any] | None]]:
        yield vars(self), None

    def finish(self, grads: dict[Tensor, Tensor]) -> None:
        if not self.is_on:
            return
        parameters = [local(p) for p in self.parameters.values()]
        totals = [grads.get(p, p.grad) if p.requires_grad else None for p in parameters]
        used = tuple(total is not None for total in totals)
        if is_tracing():
            if self.traces_all:
                used = tuple(p.requires_grad for p in parameters)
            sent = tuple(map(max, used, self.used_elsewhere))
            _check_used(zeros((), device=CPU), None, averager=self, used=used, sent=sent)
        else:
            sent = self.used_anywhere(used, None)
        terms = {
            p: zeros(p.shape, p.grad_dtype, p.device.runner) if total is None else total
            for p, total, is_sent in zip(parameters, totals, sent)
            if is_sent
        }
        grads.update(zip(terms, collect_all(list(terms.values()), "mean", self.bucket_bytes)))
        if self.copies_buffers:
            copy_from_first_rank(list(self.module.buffers()), self.bucket_bytes)

    def used_anywhere(self, used: Flags, sent: Flags | None) -> Flags:
        """Which parameters have a gradient on some rank.

        A trace cannot ask, and has to guess which are to be `sent`. If any rank's guess is wrong, all raise.
        """
        agree("waits to average the gradients of a backward pass")
        flags = exchange(np.array([used, sent or used, [sent is not None] * len(used)]), "gather")
        anywhere = flags[:, 0].any(axis=0)
        wrong = ((flags[:, 1] != anywhere) & flags[:, 2]).any(axis=0)
        if wrong.any():
            self.used_elsewhere = tuple((anywhere & ~np.array(used)).tolist())
            raise WrongGuess(
                f"{list(self.parameters)[wrong.argmax()]} has a gradient on some ranks only, and a compiled "
                "step cannot know that ahead. Pass find_unused_parameters=True to DataParallel"
            )
        return tuple(anywhere.tolist())


class WrongGuess(TraceError):
    """A compiled step stopped on every rank, before it changed anything. The next call traces it better."""


def check_used(xp: Any, x: Array, after: Any, *, averager: Averager, used: Flags, sent: Flags) -> Array:
    """`x`, if the gradients that a trace sends are those that some rank has."""
    averager.used_anywhere(used, sent)
    return x


_check_used = Collective(check_used)


class Attachment:
    """While this lives, an averager is the hook of its parameters, in place of any earlier one."""

    def __init__(self, averager: Averager) -> None:
        self._averager = averager
        if world_size() > 1:
            Finisher.__init__(averager)  # a copy needs a turn of its own
            for p in averager.parameters.values():
                _set_finisher(p, averager)
            weakref.finalize(self, _detach, averager)

    def __reduce__(self) -> tuple[Any, ...]:
        return Attachment, (self._averager,)


def _detach(averager: Averager) -> None:
    for p in averager.parameters.values():
        if finishers.get(id(p)) is averager:
            _set_finisher(p, None)


def _set_finisher(p: Tensor, finisher: Finisher | None) -> None:
    old = finishers.pop(id(p), None)
    if finisher is not None:
        finishers[id(p)] = finisher
    node = leaf_node(p)
    node.hooks = tuple(hook for hook in (*node.hooks, finisher) if hook and hook is not old)
