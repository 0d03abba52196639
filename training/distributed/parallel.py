"""`DataParallel`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any, Never

from gradmaker.autograd import no_grad
from gradmaker.autograd.mode import is_transformed
from gradmaker.autograd.tensor import assign
from gradmaker.nn.module import Module
from gradmaker.ops import random
from gradmaker.training.distributed.averaging import Attachment, Averager, copy_from_first_rank
from gradmaker.training.distributed.world import agree, rank, world_size


class DataParallel(Module):
    """A model that every rank trains on its own part of each batch.

    It starts with rank 0's parameters and buffers. After `backward()`, each `.grad` is the mean over the
    ranks, and with `broadcast_buffers` the buffers are rank 0's again. Calling it communicates nothing,
    and draws other random numbers on each rank. The model is `.module`, as in PyTorch.

    `find_unused_parameters` matters only under `jit`, where it lets the ranks use different parameters.

    >>> model = gm.distributed.DataParallel(gm.nn.Linear(4, 3))
    >>> model(gm.ones((2, 4))).shape, list(model.state_dict())
    ((2, 3), ['module.weight', 'module.bias'])
    """

    def __init__(
        self,
        module: Module,
        *,
        broadcast_buffers: bool = True,
        bucket_cap_mb: float = 25,
        find_unused_parameters: bool = False,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise TypeError(
                f"DataParallel takes no {next(iter(unknown))}=; leave it out. The model stays on its device"
            )
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel wraps a gm.nn.Module, not {type(module).__name__}")
        if not bucket_cap_mb > 0:
            raise ValueError(f"bucket_cap_mb must be positive, got {bucket_cap_mb}")
        if is_transformed():
            raise RuntimeError(
                "a model cannot be wrapped inside jit or a transform; make DataParallel outside"
            )
        self.module, self.training = module, module.training
        self._averager = Averager(module, broadcast_buffers, bucket_cap_mb * 2**20, find_unused_parameters)
        if world_size() > 1:
            _start_equal(module, self._averager.bucket_bytes)
        self._attachment = Attachment(self._averager)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the model gives."""
        if world_size() == 1:
            return self.module(*args, **kwargs)
        now, wrapped = list(self.module.parameters()), self._averager.parameters.values()
        if len(now) != len(wrapped) or not all(map(is_, now, wrapped)):
            raise RuntimeError(
                "the model's parameters were replaced after it was wrapped, so the ranks would drift apart. "
                "Wrap it again: model = gm.distributed.DataParallel(model.module)"
            )
        # Each rank draws from its own stretch of the sequence, and then rejoins the others.
        distance = rank() * (2**64 // world_size())
        _skip_draws(distance)
        try:
            return self.module(*args, **kwargs)
        finally:
            _skip_draws(-distance)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """A block in which `backward()` only adds to this rank's gradients. The next one averages the total.

        >>> model = gm.distributed.DataParallel(gm.nn.Linear(1, 1))
        >>> with model.no_sync():
        ...     model(gm.ones(1)).backward()
        >>> model(gm.ones(1)).backward()
        >>> model.module.bias.grad.item()
        2.0
        """
        was_on, self._averager.is_on = self._averager.is_on, world_size() == 1
        try:
            yield
        finally:
            self._averager.is_on = was_on

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(vars(self).get("module"), name):
            raise AttributeError(f"DataParallel has no attribute {name!r}; the model's is .module.{name}")
        return object.__getattribute__(self, name)


def _start_equal(module: Module, bucket_bytes: float) -> None:
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    lines = [
        f"has {name}, {x.dtype} of shape {x.shape}" + " to train" * x.requires_grad
        for name, x in tensors.items()
    ]
    agree("\n".join(["waits to wrap a model in DataParallel", *lines]))
    for tensor in tensors.values():
        tensor._origin = None  # a buffer may have been made as a view that refuses writes
    copy_from_first_rank(list(tensors.values()), bucket_bytes)


def _skip_draws(count: int) -> None:
    if count:
        with no_grad():
            assign(random.counter, random.counter + count * random.STEP % 2**64)
