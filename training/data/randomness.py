"""Keys: numbers from which an order, or a private sequence of `gm.random` draws, follows."""

from __future__ import annotations

import contextvars
import hashlib
import operator
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import using
from gradmaker.autograd.tensor import wrap
from gradmaker.devices import CPU, Array
from gradmaker.ops import random
from gradmaker.training.distributed.transport import exchange
from gradmaker.training.distributed.world import world_size

_CURES = {
    "generator": "pass seed=, a whole number",
    "worker_init_fn": "workers are threads, and gm.random gives each batch draws of its own",
    "multiprocessing_context": "workers are threads",
    "timeout": "set one on whatever the dataset waits for",
    "in_order": "batches always come in order",
}


def refuse_options(function: str, unknown: Mapping[str, Any]) -> None:
    """Raise for any of PyTorch's options that we lack."""
    for name in unknown:
        raise TypeError(f"{function} has no {name}; {_CURES.get(name, 'leave it out')}")


def derived(*parts: Any) -> int:
    """A key of 63 bits that follows from these numbers and strings."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def from_rank_zero(key: int) -> int:
    """The key that rank 0 passed."""
    return key if world_size() == 1 else int(exchange(np.array(key, np.uint64), "broadcast"))


def new_key(seed: int | None, purpose: str | int, shared: bool) -> int:
    """The key of a seed for a purpose. Without a seed it is drawn, and if `shared`, it is that of rank 0."""
    if seed is not None:
        return derived(operator.index(seed), purpose)
    key: int = random.draw_bits((), CPU).item() >> 1
    return from_rank_zero(key) if shared else key


def shuffled(length: int, key: int) -> Array:
    """A permutation. It sorts distinct hashes, so it is the same with every version of NumPy."""
    return np.argsort(random.mix(np.arange(length, dtype=np.uint64) * random.STEP + key))


class _OwnCounter(Level):
    """Puts another counter in the place of `gm.random`'s, so that no other thread affects the draws."""

    def __init__(self, key: int) -> None:
        super().__init__(None)
        self._counter = wrap(np.array(key, np.uint64))

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self._counter if tensor is random.counter else tensor


def private_context(key: int, recording: bool) -> contextvars.Context:
    """A context to run code in, where `gm.random` has a state of its own, which starts from `key`."""
    context = contextvars.Context()
    context.run(using(recording, _OwnCounter(key)).__enter__)
    return context


def read_privately(source: Iterable[Any], size: int, key: int, recording: bool) -> Iterator[list[Any]]:
    """The items of `source`, `size` at a time. What it draws from `gm.random` depends on `key` alone."""
    context = private_context(key, recording)
    held = [context.run(iter, source)]
    try:
        while items := context.run(list, islice(held[0], size)):
            yield items
    finally:
        context.run(held.clear)  # a generator that is dropped inside `no_grad` must leave it in that context
